//! Keeps a shared store told of how many leases this node holds, and asks it for more.
//!
//! Each key with open calls has a task, and the task has one claim under way at a time. So claims cannot overtake each
//! other, the calls of one round trip share the next, and a call that is dropped while it asks leaks nothing.

use std::{
    hash::{BuildHasher, RandomState},
    mem,
    sync::Arc,
    time::Duration,
};

use futures_util::FutureExt;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use super::{Claim, Leases, table::Bucket};
use crate::{
    Clock, Eager,
    limit::counters::{Key, OnStoreError, Store, StoreError},
};

/// Several renewals in a row can fail before a lease runs out. These times are real ones, as a store's deadline is.
const RENEW_INTERVAL: Duration = Duration::from_secs(5);
/// How often a waiting call asks whether another node has given a lease back.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// The most calls that one claim asks for, which bounds the work of a round.
const MAX_WANTED: usize = 1024;

pub(super) struct Shared {
    pub(super) store: Arc<dyn Store>,
    pub(super) clock: Clock,
    node: u64,
}

impl Shared {
    /// A node that never holds a lease, and so sees those of all others.
    pub(super) const OBSERVER: u64 = 0;

    pub(super) fn new(store: Arc<dyn Store>, clock: Clock) -> Self {
        Self { store, clock, node: RandomState::new().hash_one(std::process::id()).max(Self::OBSERVER + 1) }
    }
}

/// The task of one key.
struct SyncTask {
    leases: Leases,
    key: Key,
    changed: Arc<Notify>,
}

impl Leases {
    pub(super) fn start_sync(&self, key: Key, changed: Arc<Notify>) {
        tokio::spawn(SyncTask { leases: self.clone(), key, changed }.run());
    }
}

impl SyncTask {
    /// Returns when the key has no calls, and the store has nothing of this node's.
    async fn run(self) -> Option<()> {
        let (table, key) = (&self.leases.0, self.key);
        let Shared { store, clock, node } = table.shared.as_ref()?;
        // Until then the store may count leases for this node, so it has to be told when there are none.
        let mut stored_until = Instant::now();
        loop {
            let (claim, numbers, on_synced) = {
                let mut buckets = table.buckets.lock();
                let bucket = buckets.get_mut(&key)?;
                // This claim covers every change so far.
                self.changed.notified().now_or_never();
                let (claim, numbers) = bucket.next_claim(key, *node, clock.now());
                (claim, numbers, mem::take(&mut bucket.on_synced))
            };
            // A store that is known to be down fails at once, with nothing sent.
            let room = match store.lease(&claim, clock.now()).try_now() {
                Ok(Err(error)) => Err(error),
                answer => {
                    stored_until = Instant::now() + Claim::LIFETIME;
                    answer.map_or_else(|later| later, Eager::now).await
                }
            };
            if room.as_ref().is_ok_and(|room| claim.held + claim.granted(*room) == 0 && claim.waited.is_none()) {
                stored_until = Instant::now();
            }
            drop(on_synced);

            let pause = {
                let mut buckets = table.buckets.lock();
                let bucket = buckets.get_mut(&key)?;
                let pause = bucket.answer(&claim, &numbers, room);
                if bucket.is_empty() && stored_until <= Instant::now() {
                    buckets.remove(&key);
                    return Some(());
                }
                pause
            };
            if !pause.is_zero() {
                let _ = timeout(pause, self.changed.notified()).await;
            }
        }
    }
}

/// If a store panics or the runtime ends, the key's calls fail instead of hanging, and its next call starts afresh.
impl Drop for SyncTask {
    fn drop(&mut self) {
        let mut buckets = self.leases.0.buckets.lock();
        let is_own = |bucket: &Bucket| bucket.changed.as_ref().is_some_and(|it| Arc::ptr_eq(it, &self.changed));
        if buckets.get(&self.key).is_some_and(is_own) {
            buckets.remove(&self.key);
        }
    }
}

impl Bucket {
    /// The claim for the first requests that have the same limit, and their numbers.
    fn next_claim(&mut self, key: Key, node: u64, now: Duration) -> (Claim, Vec<u64>) {
        if !self.waiting.is_empty() {
            // They must not overtake the calls that wait.
            mem::take(&mut self.asking).into_values().for_each(|request| drop(request.reply.send(Ok(None))));
        }
        let line = if self.waiting.is_empty() { &self.asking } else { &self.waiting };
        let (limit, since) = line.values().next().map_or((0, None), |first| (first.limit, first.waiting_since));
        let alike = line.iter().take_while(|(_, request)| request.limit == limit);
        let numbers: Vec<u64> = alike.map(|(number, _)| *number).take(MAX_WANTED).collect();
        let waited = since.map(|since| now.saturating_sub(since));
        (Claim { key, node, limit, held: self.count(), wanted: numbers.len() as u64, waited }, numbers)
    }

    /// Answers the requests that `claim` was made for, and returns how long the next claim can wait.
    fn answer(&mut self, claim: &Claim, numbers: &[u64], room: Result<u64, StoreError>) -> Duration {
        let requests = || numbers.iter().filter_map(|number| self.asking.get(number).or(self.waiting.get(number)));
        let usable = match (&room, requests().next().map(|request| request.on_store_error)) {
            (Ok(room), _) => Ok(*room),
            (Err(error), Some(OnStoreError::Deny)) => Err(error),
            (Err(_), Some(OnStoreError::Allow)) => Ok(u64::MAX),
            (Err(_), _) => Ok(claim.limit),
        };
        let granted = usable.map_or(0, |room| claim.granted(room));
        let mut left = granted;
        for &number in numbers {
            let (request, answer) = match usable {
                Ok(room) if left > 0 => {
                    left -= u64::from(self.grant(number, room));
                    continue;
                }
                Ok(_) => (self.asking.remove(&number), Ok(None)),
                Err(error) => (self.take_request(number), Err(error.clone())),
            };
            drop(request.map(|request| request.reply.send(answer)));
        }

        // After a grant, the place that the store keeps for this node is that of a call which no longer waits.
        if !self.asking.is_empty() || (granted > 0 && !self.waiting.is_empty()) {
            Duration::ZERO
        } else if room.is_err() {
            RETRY_INTERVAL
        } else if self.next_in_line().is_some() {
            POLL_INTERVAL
        } else {
            RENEW_INTERVAL
        }
    }
}
