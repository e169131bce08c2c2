//! A deadline and a circuit breaker for each shard of a remote store.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::RwLock;

use super::{Charge, Store, StoreError};
use crate::{Eager, util::LogThrottle};

/// The pause between attempts to reach a shard that is down.
const PROBE_INTERVAL: Duration = Duration::from_millis(100);

/// A store that can be slow or down.
pub(super) trait Remote: Send + Sync + 'static {
    fn store(&self) -> &impl Store;

    /// Finds out, in a bounded time, whether the shard of `charge` works. It changes no counter.
    fn probe(&self, charge: &Charge, now: Duration) -> impl Future<Output = Result<(), StoreError>> + Send;

    /// Identifies the part of the store that has the counter of `charge`, and that can fail by itself.
    fn shard(&self, _: &Charge) -> u64 {
        0
    }

    /// Counts the events, besides failed operations, in which the store may have lost counters.
    fn disruptions(&self) -> u64 {
        0
    }
}

pub(super) struct Breaker<R> {
    remote: R,
    deadline: Duration,
    /// The shards that are being probed.
    circuits: RwLock<HashMap<u64, Circuit>>,
    failures: AtomicU64,
    log: LogThrottle,
}

struct Circuit {
    /// The charge that the shard is probed with.
    probe: Charge,
    /// While this is set, no call waits for the shard. After the failure of an operation on several shards, it is set
    /// only once a probe has shown that this one was the cause.
    is_open: bool,
}

impl<R: Remote> Breaker<R> {
    pub(super) fn new(remote: R, deadline: Duration) -> Arc<Self> {
        let (circuits, failures) = Default::default();
        Arc::new(Self { remote, deadline, circuits, failures, log: LogThrottle::single() })
    }

    pub(super) fn remote(&self) -> &R {
        &self.remote
    }

    pub(super) fn is_open_for(&self, charge: &Charge) -> bool {
        let circuits = self.circuits.read();
        if circuits.is_empty() {
            return false;
        }
        // A probe that has gone on to another shard says nothing about this one.
        let shard = self.remote.shard(charge);
        circuits.get(&shard).is_some_and(|circuit| circuit.is_open && self.remote.shard(&circuit.probe) == shard)
    }

    pub(super) fn is_any_open(&self) -> bool {
        self.circuits.read().values().any(|circuit| circuit.is_open)
    }

    pub(super) fn failures(&self) -> u64 {
        self.failures.load(Relaxed)
    }

    /// Waits for an operation on `charges` until the deadline.
    pub(super) async fn call<T>(
        self: &Arc<Self>,
        operation: Eager<'_, Result<T, StoreError>>,
        charges: &[Charge],
        now: Duration,
    ) -> Result<T, StoreError> {
        with_deadline(self.deadline, operation).await.inspect_err(|error| self.record_failure(error, charges, now))
    }

    pub(super) fn record_failure(self: &Arc<Self>, error: &StoreError, charges: &[Charge], now: Duration) {
        self.failures.fetch_add(1, Relaxed);
        metrics::counter!("wrpc_limit_store_errors_total").increment(1);
        let shards: HashMap<_, _> = charges.iter().map(|charge| (self.remote.shard(charge), *charge)).collect();
        let is_open = shards.len() == 1;
        for (shard, charge) in shards {
            match self.circuits.write().entry(shard) {
                Entry::Occupied(_) => continue,
                Entry::Vacant(vacant) => vacant.insert(Circuit { probe: charge, is_open }),
            };
            let recovery = Recovery { breaker: Arc::downgrade(self), shard };
            if !is_open {
                tokio::spawn(recovery.confirm(charge, now));
                continue;
            }
            let is_logged = self.log.admit_now().is_some();
            if is_logged {
                tracing::warn!(%error, "each limit's `on_store_error` applies until the store works again");
            }
            tokio::spawn(recovery.run(charge, now, is_logged));
        }
    }
}

/// Probes a shard until it works. Dropping it closes the circuit, so calls try again even if its runtime has ended.
struct Recovery<R> {
    breaker: Weak<Breaker<R>>,
    shard: u64,
}

impl<R: Remote> Recovery<R> {
    /// Opens the circuit if the shard also fails by itself.
    async fn confirm(self, charge: Charge, now: Duration) {
        let Some(breaker) = self.breaker.upgrade() else { return };
        let probed = with_deadline(breaker.deadline, breaker.remote.probe(&charge, now)).await;
        drop(self);
        if let Err(error) = probed {
            breaker.record_failure(&error, &[charge], now);
        }
    }

    async fn run(self, charge: Charge, now: Duration, is_logged: bool) {
        loop {
            tokio::time::sleep(PROBE_INTERVAL).await;
            let Some(breaker) = self.breaker.upgrade() else { return };
            if breaker.remote.probe(&charge, now).await.is_ok() {
                if is_logged {
                    tracing::info!("the rate limit store works again");
                }
                return;
            }
        }
    }
}

impl<R> Drop for Recovery<R> {
    fn drop(&mut self) {
        if let Some(breaker) = self.breaker.upgrade() {
            breaker.circuits.write().remove(&self.shard);
        }
    }
}

/// Uses real time and not the router's clock, because it is the network that is being timed.
pub(in crate::limit) async fn with_deadline<T>(
    deadline: Duration,
    operation: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let answer = tokio::time::timeout(deadline, operation).await;
    answer.unwrap_or_else(|_| Err(StoreError::new(format!("no answer within {deadline:?}"))))
}
