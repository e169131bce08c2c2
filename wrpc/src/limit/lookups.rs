//! Keeps simultaneous lookups of tokens within a limit that is charged only when they end.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Key, Verdict64};
use crate::Result;

/// The lookups of this node that are running or waiting, by bucket.
#[derive(Clone, Default)]
pub(super) struct Lookups(Arc<Mutex<HashMap<Key, Bucket>>>);

#[derive(Default)]
struct Bucket {
    permits: usize,
    gate: Arc<Gate>,
}

#[derive(Default)]
struct Gate {
    running: AtomicU64,
    ended: Notify,
}

/// One lookup's share of its bucket. It is held until the lookup has been charged.
pub(super) struct LookupPermit {
    lookups: Lookups,
    key: Key,
    gate: Arc<Gate>,
    is_running: bool,
}

impl Lookups {
    /// Waits until `peek` refuses, or finds room for this lookup even if every running one turns out to be a guess.
    ///
    /// A lookup waits instead of being refused, so a burst of valid tokens passes in full.
    pub(super) async fn acquire<F>(&self, key: Key, peek: impl Fn() -> F) -> Result<(Verdict64, LookupPermit)>
    where
        F: Future<Output = Result<Verdict64>>,
    {
        let mut permit = self.join(key);
        loop {
            // Counting comes first, so that a lookup that ends meanwhile shows either here or in the verdict.
            let ahead = permit.gate.running.fetch_add(1, SeqCst);
            permit.is_running = true;
            let verdict = peek().await?;
            if ahead == 0 || ahead < verdict.remaining || !verdict.is_allowed() {
                return Ok((verdict, permit));
            }
            permit.is_running = false;
            // If nothing else is running, no notification would come.
            if permit.gate.running.fetch_sub(1, SeqCst) > 1 {
                permit.gate.ended.notified().await;
            }
        }
    }

    fn join(&self, key: Key) -> LookupPermit {
        let mut buckets = self.0.lock();
        let bucket = buckets.entry(key).or_default();
        bucket.permits += 1;
        LookupPermit { lookups: self.clone(), key, gate: Arc::clone(&bucket.gate), is_running: false }
    }
}

impl Drop for LookupPermit {
    fn drop(&mut self) {
        self.gate.running.fetch_sub(self.is_running.into(), SeqCst);
        self.gate.ended.notify_one();
        if let Entry::Occupied(mut bucket) = self.lookups.0.lock().entry(self.key) {
            bucket.get_mut().permits -= 1;
            if bucket.get().permits == 0 {
                bucket.remove();
            }
        }
    }
}
