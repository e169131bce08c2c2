//! Sends each charge to the store that counts it.

use std::{any::Any, sync::Arc, time::Duration};

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tokio::runtime::Handle;
use tokio_util::task::TaskTracker;

use super::{
    Policy,
    counters::{Charge, Feature, Guarded, MemoryStore, Receipt, Store, StoreError, Verdict64, Verdicts64, guarded},
    policy::Cost,
};
use crate::{Clock, Eager, Error, Result};

/// This node's memory, and the application's store if that is something else.
#[derive(Clone, Default)]
pub(super) struct Stores {
    pub(super) node: MemoryStore,
    pub(super) shared: Option<Arc<dyn Guarded>>,
    /// The operations that no call waits for.
    pub(super) detached: TaskTracker,
}

/// How one node fares with its stores.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Health {
    is_available: bool,
    failures: u64,
    /// How many keys are counted in the node's memory, if that is its store.
    keys: Option<usize>,
}

impl Stores {
    pub(super) fn new(store: impl Store) -> Self {
        match (&store as &dyn Any).downcast_ref::<MemoryStore>() {
            Some(memory) => Self { node: memory.clone(), shared: None, detached: TaskTracker::new() },
            None => Self { node: MemoryStore::new(), shared: Some(guarded(store)), detached: TaskTracker::new() },
        }
    }

    pub(super) fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    pub(super) fn is_available(&self) -> bool {
        self.shared.as_ref().is_none_or(|shared| shared.health().0)
    }

    pub(super) fn health(&self) -> Health {
        let (is_available, failures) = self.shared.as_ref().map_or((true, 0), |shared| shared.health());
        Health { is_available, failures, keys: self.shared.is_none().then(|| self.node.len()) }
    }

    /// Forgets what this node itself holds of the key of `charge`.
    pub(super) fn forget(&self, charge: &Charge, now: Duration) {
        drop(self.node.reset(charge, now));
        self.shared.iter().for_each(|shared| shared.forget(charge));
    }

    /// Says what is missing, if the application's store lacks `feature`.
    pub(super) fn require(&self, feature: Feature) -> Result<(), String> {
        match self.pick(false).supports(feature) {
            true => Ok(()),
            false => Err(format!("it needs `Feature::{feature:?}`, which the limit store does not support")),
        }
    }

    /// Says what is missing, if the application's store cannot count for `policy`.
    pub(super) fn fit(&self, policy: &Policy) -> Result<(), String> {
        let needs = [
            (policy.rule.is_large(), Feature::LargeNumbers),
            (policy.cost == Cost::Bytes, Feature::Settling),
            (policy.is_concurrency, Feature::Leases),
        ];
        needs.into_iter().filter(|(is_needed, _)| *is_needed).try_for_each(|(_, feature)| self.require(feature))
    }

    pub(super) fn pick(&self, is_local: bool) -> &dyn Store {
        self.shared.as_deref().filter(|_| !is_local).map_or(&self.node, |shared| shared as &dyn Store)
    }

    /// Takes all charges or none; the first `is_local` of them are counted in this node's memory.
    ///
    /// If one of those refuses, the shared store is spared the question, and only they have verdicts.
    pub(super) fn charge(&self, charges: &[Charge], is_local: usize, now: Duration) -> Eager<'_, Result<Verdicts64>> {
        let verdicts = self.charge_windows(charges, is_local, now);
        if charges.iter().all(|charge| charge.period_left(now).is_none()) {
            return verdicts;
        }
        let left: SmallVec<[_; 4]> = charges.iter().map(|charge| charge.period_left(now)).collect();
        verdicts
            .map(|verdicts| Ok(verdicts?.into_iter().zip(left).map(|(verdict, left)| verdict.within(left)).collect()))
    }

    fn charge_windows(&self, charges: &[Charge], is_local: usize, now: Duration) -> Eager<'_, Result<Verdicts64>> {
        let (local, remote) = charges.split_at(is_local);
        let Some(shared) = self.shared.as_ref().filter(|_| !remote.is_empty()) else {
            return Eager::now(Ok(self.node.charge_all(charges, now)));
        };
        let mut verdicts = if local.is_empty() { Verdicts64::new() } else { self.node.charge_all(local, now) };
        if is_refused(local, &verdicts) {
            return Eager::now(Ok(verdicts));
        }
        let answer = match shared.charge_u64(remote, now).try_now() {
            Ok(answer) if local.is_empty() => return Eager::now(answer.map_err(|_| denied())),
            Ok(answer) => Eager::now(answer),
            Err(answer) => answer,
        };
        let charges = charges.to_vec();
        Eager::later(async move {
            let answer = answer.await;
            if answer.as_ref().map_or(true, |answer| is_refused(&charges[is_local..], answer)) {
                for (charge, verdict) in charges.iter().zip(&mut verdicts) {
                    self.refund_unawaited(*charge, verdict.receipt.take(), true, now);
                }
            }
            verdicts.extend(answer.map_err(|_| denied())?);
            Ok(verdicts)
        })
    }

    pub(super) async fn peek(&self, charge: &Charge, is_local: bool, now: Duration) -> Result<Verdict64> {
        let verdict = self.pick(is_local).peek_u64(charge, now).await.map_err(|_| denied())?;
        Ok(verdict.within(charge.period_left(now)))
    }

    /// Changes the cost of a charge, and returns the verdict on a further cost of 1.
    pub(super) async fn settle(
        &self,
        charge: Charge,
        receipt: Option<Receipt>,
        cost: u64,
        is_local: bool,
        clock: &Clock,
    ) -> Result<Verdict64> {
        settle(self.pick(is_local), charge, receipt, cost, clock).await.map_err(|_| denied())
    }

    pub(super) fn settle_unawaited(
        &self,
        charge: Charge,
        receipt: Option<Receipt>,
        cost: u64,
        is_local: bool,
        clock: &Clock,
    ) {
        let clock = clock.clone();
        self.detach(is_local, move |store| settle(store, charge, receipt, cost, &clock));
    }

    pub(super) fn charge_unawaited(&self, charge: Charge, is_local: bool, now: Duration) {
        self.detach(is_local, move |store| store.charge_u64(&[charge], now));
    }

    /// If this fails, the charge just stays until its window ends.
    pub(super) fn refund_unawaited(&self, charge: Charge, receipt: Option<Receipt>, is_local: bool, now: Duration) {
        if let Some(receipt) = receipt {
            self.detach(is_local, move |store| store.refund(&charge, receipt, now));
        }
    }

    pub(super) fn detach<T: Send>(
        &self,
        is_local: bool,
        operation: impl FnOnce(&dyn Store) -> Eager<'_, T> + Send + 'static,
    ) {
        let Some(shared) = self.shared.clone().filter(|_| !is_local) else {
            // Memory has done it by the time that it resolved.
            return drop(operation(&self.node));
        };
        let Ok(runtime) = Handle::try_current() else { return };
        // The first poll happens here, so that the store hears of it ahead of the caller's next charge.
        let mut operation = Box::pin(async move { drop(operation(&*shared).await) });
        if operation.as_mut().now_or_never().is_none() {
            self.detached.spawn_on(operation, &runtime);
        }
    }
}

/// What a call costs beyond its charge counts in the present period, so that staying open past a boundary is not free.
fn settle<'a>(
    store: &'a dyn Store,
    charge: Charge,
    receipt: Option<Receipt>,
    cost: u64,
    clock: &Clock,
) -> Eager<'a, Result<Verdict64, StoreError>> {
    let (charge, receipt, cost) = match charge.in_later_period(clock).zip(cost.checked_sub(charge.cost_u64())) {
        Some((later, more)) => (later.with_cost(0), None, more),
        None => (charge, receipt, cost),
    };
    let now = clock.now();
    store.settle(&charge, receipt, cost, now).map(move |verdict| Ok(verdict?.within(charge.period_left(now))))
}

pub(super) fn is_refused(charges: &[Charge], verdicts: &[Verdict64]) -> bool {
    charges.iter().zip(verdicts).any(|(charge, verdict)| !charge.shadow && !verdict.is_allowed())
}

/// It has no cause, which would be logged with every call. The store's guard logs it once.
pub(super) fn denied() -> Error {
    Error::refusal(503, "limit_store_unavailable", "The rate limit cannot be checked right now")
}

pub(super) fn unavailable(cause: StoreError) -> Error {
    denied().with_cause(cause)
}
