//! The leases that one node holds, and the calls that ask or wait for one.

use std::{
    collections::{BTreeMap, hash_map::Entry},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::{Claim, sync::Shared};
use crate::{
    Clock, Eager,
    limit::counters::{Charge, Key, OnStoreError, Store, StoreError},
};

/// A key has an entry only while calls are open under it, so the bounds on calls are its bound. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Leases(pub(super) Arc<Table>);

#[derive(Default)]
pub(super) struct Table {
    pub(super) buckets: Mutex<HashMap<Key, Bucket>>,
    last_number: AtomicU64,
    pub(super) shared: Option<Shared>,
}

/// The leases of one key, by their numbers.
#[derive(Default)]
pub(super) struct Bucket {
    pub(super) held: HashSet<u64>,
    /// The calls that take the store's next answer as final.
    pub(super) asking: BTreeMap<u64, Request>,
    pub(super) waiting: BTreeMap<u64, Request>,
    /// Wakes the task that keeps a shared store up to date. That task also removes the bucket.
    pub(super) changed: Option<Arc<Notify>>,
    /// These are dropped once the store has been told.
    pub(super) on_synced: Vec<oneshot::Sender<()>>,
}

pub(super) struct Request {
    pub(super) limit: u64,
    pub(super) on_store_error: OnStoreError,
    pub(super) waiting_since: Option<Duration>,
    pub(super) reply: oneshot::Sender<Answer>,
}

/// How many leases are left after the one that was granted, or `None` for a refusal.
pub(super) type Answer = Result<Option<u64>, StoreError>;

/// One call's lease, from before it is granted. Dropping it gives the lease back, or the call's place in line.
pub(crate) struct Lease {
    leases: Leases,
    key: Key,
    number: u64,
}

impl Leases {
    /// A table whose leases count together with those of the other nodes on `store`.
    pub(crate) fn shared(store: Arc<dyn Store>, clock: Clock) -> Self {
        Self(Arc::new(Table { shared: Some(Shared::new(store, clock)), ..Table::default() }))
    }

    /// A lease that is yet to be granted. Those that wait are granted in the order of these calls.
    pub(crate) fn prepare(&self, key: Key) -> Lease {
        Lease { leases: self.clone(), key, number: self.0.last_number.fetch_add(1, Relaxed) }
    }

    /// How many more leases the key of `charge` can have.
    pub(crate) async fn remaining(&self, charge: &Charge) -> Result<u64, StoreError> {
        let (limit, on_store_error) = (charge.rule.limit_u64(), charge.rule.on_store_error());
        if let Some(shared) = &self.0.shared {
            match shared.store.lease(&Claim::new(charge.key, Shared::OBSERVER, limit), shared.clock.now()).await {
                Err(_) if on_store_error != OnStoreError::Deny => {}
                room => return room,
            }
        }
        Ok(limit.saturating_sub(self.0.buckets.lock().get(&charge.key).map_or(0, Bucket::count)))
    }
}

impl Lease {
    /// Asks for the lease. With `waiting_since` it is never refused, but granted when its turn comes.
    pub(crate) fn request(
        &self,
        limit: u64,
        on_store_error: OnStoreError,
        waiting_since: Option<Duration>,
    ) -> Eager<'static, Answer> {
        let mut buckets = self.leases.0.buckets.lock();
        let (count, has_line) = buckets.get(&self.key).map_or((0, false), |it| (it.count(), !it.waiting.is_empty()));
        // There is then no need to ask, unless the call is to pass if the store turns out to be down.
        let fails_open = on_store_error == OnStoreError::Allow && self.leases.0.shared.is_some();
        let is_full = has_line || (count >= limit && !fails_open);
        if is_full && waiting_since.is_none() {
            return Eager::now(Ok(None));
        }
        let bucket = buckets.entry(self.key).or_default();
        if !is_full && self.leases.0.shared.is_none() {
            bucket.held.insert(self.number);
            return Eager::now(Ok(Some(limit - bucket.count())));
        }
        let (reply, answer) = oneshot::channel();
        let line = if waiting_since.is_some() { &mut bucket.waiting } else { &mut bucket.asking };
        line.insert(self.number, Request { limit, on_store_error, waiting_since, reply });
        if self.leases.0.shared.is_none() || bucket.changed.is_some() {
            bucket.advance();
        } else {
            let changed = Arc::clone(bucket.changed.insert(Arc::default()));
            // A runtime that is shutting down drops the task at once, and that takes the lock.
            drop(buckets);
            self.leases.start_sync(self.key, changed);
        }
        Eager::later(async { answer.await.unwrap_or_else(|_| Err(StoreError::new("its task has ended"))) })
    }

    /// Gives the lease back. The future is ready once a call on any other node would find it free.
    pub(crate) fn release(self) -> impl Future<Output = ()> + use<> {
        let mut synced = None;
        self.leave(|bucket| {
            let (sender, receiver) = oneshot::channel();
            bucket.on_synced.extend(bucket.changed.is_some().then_some(sender));
            synced = Some(receiver);
        });
        async {
            if let Some(synced) = synced {
                let _ = synced.await;
            }
        }
    }

    /// Takes the lease out of its bucket, and runs `on_release` if it was held.
    fn leave(&self, on_release: impl FnOnce(&mut Bucket)) {
        let mut buckets = self.leases.0.buckets.lock();
        let Entry::Occupied(mut entry) = buckets.entry(self.key) else { return };
        let bucket = entry.get_mut();
        if bucket.held.remove(&self.number) {
            on_release(bucket);
        } else if bucket.take_request(self.number).is_none() {
            return;
        }
        bucket.advance();
        if bucket.changed.is_none() && bucket.is_empty() {
            entry.remove();
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.leave(|_| {});
    }
}

impl Bucket {
    pub(super) fn count(&self) -> u64 {
        self.held.len() as u64
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty() && self.asking.is_empty() && self.waiting.is_empty() && self.on_synced.is_empty()
    }

    pub(super) fn take_request(&mut self, number: u64) -> Option<Request> {
        self.asking.remove(&number).or_else(|| self.waiting.remove(&number))
    }

    /// Grants a request if it is still there, out of `room` leases for this node.
    pub(super) fn grant(&mut self, number: u64, room: u64) -> bool {
        let Some(request) = self.take_request(number) else { return false };
        self.held.insert(number);
        drop(request.reply.send(Ok(Some(room.min(request.limit).saturating_sub(self.count())))));
        true
    }

    /// The number and limit of the first call that waits, unless this node by itself holds as many leases.
    pub(super) fn next_in_line(&self) -> Option<(u64, u64)> {
        let (number, first) = self.waiting.first_key_value()?;
        (self.count() < first.limit).then_some((*number, first.limit))
    }

    /// Acts on a change: tells the store's task, or where there is no store, lets in the calls that now fit.
    fn advance(&mut self) {
        match &self.changed {
            Some(changed) => changed.notify_one(),
            None => {
                while let Some((number, limit)) = self.next_in_line() {
                    self.grant(number, limit);
                }
            }
        }
    }
}
