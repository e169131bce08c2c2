//! Protects the router from a store that can be slow or down.

use std::{sync::Arc, time::Duration};

use smallvec::SmallVec;

use super::{
    Charge, Claim, Feature, MemoryStore, OnStoreError, Outcome, Receipt, Records, Store, StoreError, Verdict64,
    Verdicts64,
    breaker::{Breaker, Remote, with_deadline},
    refusals::RefusalCache,
    store::{Stamp, narrow_methods},
    undercount::Undercount,
};
use crate::Eager;

/// How long a store has for one operation, unless it is told otherwise.
pub(super) const DEADLINE: Duration = Duration::from_millis(500);

/// A remote store with a deadline and the failure rules. Its `charge` fails only under [`OnStoreError::Deny`].
pub(in crate::limit) trait Guarded: Store {
    /// Whether calls go to the store, and how many operations have failed.
    fn health(&self) -> (bool, u64);

    /// Forgets what this node itself holds of the key of `charge`.
    fn forget(&self, charge: &Charge);
}

/// Guards `store`, unless it is guarded already.
pub(in crate::limit) fn guarded(store: impl Store) -> Arc<dyn Guarded> {
    #[cfg(feature = "redis")]
    if let Some(redis) = (&store as &dyn std::any::Any).downcast_ref::<super::RedisStore>() {
        return redis.guarded();
    }
    Arc::new(Failover::new(Breaker::new(CustomStore(store), DEADLINE), MemoryStore::new()))
}

/// A store of the application's own.
struct CustomStore<S>(S);

impl<S: Store> Remote for CustomStore<S> {
    fn store(&self) -> &impl Store {
        &self.0
    }

    async fn probe(&self, charge: &Charge, now: Duration) -> Result<(), StoreError> {
        with_deadline(DEADLINE, self.0.peek_u64(charge, now)).await.map(drop)
    }
}

/// Caches a remote store's refusals, and falls back on local memory for the shards of it that are down.
pub(super) struct Failover<R> {
    breaker: Arc<Breaker<R>>,
    /// What this node has admitted under rules that fall back on it.
    local: MemoryStore,
    refusals: RefusalCache,
    undercount: Undercount,
}

/// One item for each charge of a call.
type PerCharge<T> = SmallVec<[T; 2]>;

impl<R: Remote> Failover<R> {
    pub(super) fn new(breaker: Arc<Breaker<R>>, local: MemoryStore) -> Self {
        Self { breaker, local, refusals: RefusalCache::new(), undercount: Undercount::default() }
    }

    #[cfg(feature = "redis")]
    pub(super) fn breaker(&self) -> &Breaker<R> {
        &self.breaker
    }

    fn remote(&self) -> &impl Store {
        self.breaker.remote().store()
    }

    /// Whether this node's own count must admit the charge, given the remote store's verdict if there is one.
    fn is_judged_locally(&self, charge: &Charge, remote: Option<&Verdict64>, now: Duration) -> bool {
        self.undercount.observe_incidents(self.breaker.failures() + self.breaker.remote().disruptions(), now);
        is_local(charge) && remote.is_none_or(|remote| remote.is_allowed() && self.undercount.affects(charge, now))
    }

    /// Decides a call by the remote store's verdicts, where it has given any, and by this node's own count.
    ///
    /// Also returns the charges that the remote store has taken and this node refuses, which must be given back.
    fn decide(
        &self,
        charges: &[Charge],
        remote: PerCharge<Option<Verdict64>>,
        now: Duration,
    ) -> (Verdicts64, Vec<(Charge, Receipt)>) {
        let local = self.judge_locally(charges, &remote, now);
        let is_stopped = any_stops_others(charges, &remote) || any_stops_others(charges, &local);
        let mut refunds = Vec::new();
        let verdicts = charges.iter().zip(remote).zip(local).map(|((charge, remote), local)| {
            let Some(mut remote) = remote else { return local.unwrap_or_else(|| uncounted(charge)) };
            let is_refused = is_stopped || local.as_ref().is_some_and(|local| !local.is_allowed());
            if let Some(receipt) = remote.receipt.take_if(|_| is_refused) {
                refunds.push((*charge, receipt));
                remote.remaining = remote.remaining.saturating_add(charge.cost_u64());
            }
            match local {
                Some(local) => stricter(remote, local),
                None => self.mirror(charge, remote, now),
            }
        });
        (verdicts.collect(), refunds)
    }

    /// Takes the charges that this node's own count must admit, unless one of the call's charges is refused.
    fn judge_locally(
        &self,
        charges: &[Charge],
        remote: &[Option<Verdict64>],
        now: Duration,
    ) -> PerCharge<Option<Verdict64>> {
        let mut verdicts: PerCharge<Option<Verdict64>> = charges.iter().map(|_| None).collect();
        let is_judged = |&index: &usize| self.is_judged_locally(&charges[index], remote[index].as_ref(), now);
        let indices: PerCharge<usize> = (0..charges.len()).filter(is_judged).collect();
        if indices.is_empty() {
            return verdicts;
        }
        for &index in indices.iter().filter(|&&index| remote[index].is_none()) {
            self.undercount.record_miss(now);
            verdicts[index] = self.refusals.unexpired(&charges[index], now);
        }
        let judged: PerCharge<Charge> = indices.iter().map(|&index| charges[index]).collect();
        let own = if any_stops_others(charges, remote) || any_stops_others(charges, &verdicts) {
            judged.iter().map(|charge| self.local.attempt(charge, now)).collect()
        } else {
            self.local.charge_all(&judged, now)
        };
        for (index, mut own) in indices.into_iter().zip(own) {
            if let Some(receipt) = &mut own.receipt {
                *receipt = Receipt { stamp: Stamp::NONE, local: receipt.stamp };
                self.undercount.record_charge(&charges[index], now);
            }
            verdicts[index] = Some(verdicts[index].take().into_iter().fold(own, stricter));
        }
        verdicts
    }

    /// Repeats in this node's memory what the remote store has counted.
    fn mirror(&self, charge: &Charge, mut verdict: Verdict64, now: Duration) -> Verdict64 {
        match &mut verdict.receipt {
            _ if !is_local(charge) => {}
            Some(receipt) => receipt.local = self.local.record(charge, now),
            None if verdict.outcome != Outcome::Allowed => self.local.keep_quota(charge, now),
            None => {}
        }
        verdict
    }

    /// Answers a peek by the remote store's answer and this node's own count.
    fn decide_peek(
        &self,
        charge: &Charge,
        remote: Result<Verdict64, StoreError>,
        now: Duration,
    ) -> Result<Verdict64, StoreError> {
        let is_judged = self.is_judged_locally(charge, remote.as_ref().ok(), now);
        match (remote, is_judged.then(|| self.local.peek_one(charge, now))) {
            (Ok(remote), own) => Ok(own.into_iter().fold(remote, stricter)),
            (Err(_), Some(own)) => Ok(self.refusals.unexpired(charge, now).into_iter().fold(own, stricter)),
            (Err(error), None) if fails_closed(charge) => Err(error),
            (Err(_), None) => Ok(uncounted(charge)),
        }
    }

    fn fall_back(&self, charges: &[Charge], error: StoreError, now: Duration) -> Result<Verdicts64, StoreError> {
        if charges.iter().any(fails_closed) {
            return Err(error);
        }
        Ok(self.decide(charges, charges.iter().map(|_| None).collect(), now).0)
    }

    fn cached_refusal(&self, charges: &[Charge], now: Duration) -> Option<Verdicts64> {
        self.refusals.recent_verdicts(charges, now, |charge| self.local.peek_one(charge, now))
    }
}

impl<R: Remote> Guarded for Failover<R> {
    fn health(&self) -> (bool, u64) {
        (!self.breaker.is_any_open(), self.breaker.failures())
    }

    fn forget(&self, charge: &Charge) {
        self.local.forget(charge);
        self.refusals.record_reset(charge);
    }
}

impl<R: Remote> Store for Failover<R> {
    narrow_methods!();

    fn records(&self) -> Option<&dyn Records> {
        self.remote().records()
    }

    fn supports(&self, feature: Feature) -> bool {
        self.remote().supports(feature)
    }

    fn charge_u64(&self, charges: &[Charge], now: Duration) -> Eager<'_, Result<Verdicts64, StoreError>> {
        if let Some(verdicts) = self.cached_refusal(charges, now) {
            return Eager::now(Ok(verdicts));
        }
        // The shards that work still decide their part of a call.
        let is_sent: PerCharge<bool> = charges.iter().map(|charge| !self.breaker.is_open_for(charge)).collect();
        let with_flag = || charges.iter().zip(&is_sent);
        let sent: PerCharge<Charge> = with_flag().filter(|(_, is_sent)| **is_sent).map(|(charge, _)| *charge).collect();
        if sent.is_empty() || with_flag().any(|(charge, is_sent)| !is_sent && fails_closed(charge)) {
            return Eager::now(self.fall_back(charges, still_down(), now));
        }
        let sequences = self.refusals.sequences(&sent);
        let operation = self.remote().charge_u64(&sent, now);
        let charges = PerCharge::from_slice(charges);
        Eager::later(async move {
            let answers = match self.breaker.call(operation, &sent, now).await {
                Ok(answers) if answers.len() == sent.len() => answers,
                Ok(_) => {
                    return self.fall_back(&charges, StoreError::new("it must give one verdict for each charge"), now);
                }
                Err(error) => return self.fall_back(&charges, error, now),
            };
            self.refusals.remember(&sent, &sequences, &answers, now);
            let mut answers = answers.into_iter();
            let remote = is_sent.iter().map(|is_sent| is_sent.then(|| answers.next()).flatten()).collect();
            let (verdicts, refunds) = self.decide(&charges, remote, now);
            if !refunds.is_empty() && sent.len() == charges.len() {
                self.refusals.remember(&sent, &sequences, &verdicts, now);
            }
            for (charge, receipt) in refunds {
                // The refusal stands even if this fails.
                drop(self.breaker.call(self.remote().refund(&charge, receipt, now), &[charge], now).await);
            }
            Ok(verdicts)
        })
    }

    fn peek_u64(&self, &charge: &Charge, now: Duration) -> Eager<'_, Result<Verdict64, StoreError>> {
        if let Some(refusal) = self.cached_refusal(&[charge], now).and_then(|mut verdicts| verdicts.pop()) {
            return Eager::now(Ok(refusal));
        }
        let decide = move |remote| self.decide_peek(&charge, remote, now);
        if self.breaker.is_open_for(&charge) {
            return Eager::now(decide(Err(still_down())));
        }
        let operation = self.remote().peek_u64(&charge, now);
        Eager::later(async move { decide(self.breaker.call(operation, &[charge], now).await) })
    }

    fn refund(&self, &charge: &Charge, receipt: Receipt, now: Duration) -> Eager<'_, Result<(), StoreError>> {
        self.local.give_back(&charge, receipt.local, 0, now);
        self.refusals.record_refund(&charge);
        if receipt.stamp == Stamp::NONE {
            return Eager::now(Ok(()));
        }
        if self.breaker.is_open_for(&charge) {
            return Eager::now(Err(still_down()));
        }
        let operation = self.remote().refund(&charge, receipt, now);
        Eager::later(async move { self.breaker.call(operation, &[charge], now).await })
    }

    fn settle(
        &self,
        &charge: &Charge,
        receipt: Option<Receipt>,
        cost: u64,
        now: Duration,
    ) -> Eager<'_, Result<Verdict64, StoreError>> {
        if is_local(&charge) {
            self.local.settle_one(&charge, receipt.as_ref().map_or(Stamp::NONE, |receipt| receipt.local), cost, now);
        }
        if cost != charge.cost_u64() {
            self.refusals.record_refund(&charge);
        }
        let next = Charge::new(charge.key, charge.rule.forgiving()).with_shadow(charge.shadow);
        if self.breaker.is_open_for(&charge) {
            self.undercount.record_miss(now);
            return Eager::now(self.decide_peek(&next, Err(still_down()), now));
        }
        let operation =
            self.remote().settle(&charge, receipt.filter(|receipt| receipt.stamp != Stamp::NONE), cost, now);
        Eager::later(async move { self.decide_peek(&next, self.breaker.call(operation, &[charge], now).await, now) })
    }

    /// The table of leases has this node's own count, so it applies `on_store_error` itself.
    fn lease(&self, claim: &Claim, now: Duration) -> Eager<'_, Result<u64, StoreError>> {
        let neighbour = claim.neighbour();
        if self.breaker.is_open_for(&neighbour) {
            return Eager::now(Err(still_down()));
        }
        let operation = self.remote().lease(claim, now);
        Eager::later(async move { self.breaker.call(operation, &[neighbour], now).await })
    }

    fn reset(&self, &charge: &Charge, now: Duration) -> Eager<'_, Result<(), StoreError>> {
        self.forget(&charge);
        if self.breaker.is_open_for(&charge) {
            return Eager::now(Err(still_down()));
        }
        let operation = self.remote().reset(&charge, now);
        Eager::later(async move { self.breaker.call(operation, &[charge], now).await })
    }
}

/// Combines two verdicts on one charge. If both allow it and `other` has a receipt, that is the local half.
fn stricter(one: Verdict64, other: Verdict64) -> Verdict64 {
    match (one.is_allowed(), other.is_allowed()) {
        (true, false) => other,
        (false, true) => one,
        (false, false) => {
            let outcome = if one.outcome == Outcome::Banned { one.outcome } else { other.outcome };
            Verdict64 { outcome, wait: one.wait.max(other.wait), ..other }
        }
        (true, true) => {
            let local = other.receipt.map_or(Stamp::NONE, |receipt| receipt.local);
            let receipt = one.receipt.map(|receipt| Receipt { local, ..receipt });
            let wait = if other.remaining < one.remaining { other.wait } else { one.wait };
            Verdict64 { remaining: one.remaining.min(other.remaining), wait, receipt, ..one }
        }
    }
}

fn any_stops_others(charges: &[Charge], verdicts: &[Option<Verdict64>]) -> bool {
    charges.iter().zip(verdicts).any(|(charge, verdict)| verdict.as_ref().is_some_and(|it| charge.stops_others(it)))
}

fn is_local(charge: &Charge) -> bool {
    charge.rule.on_store_error() == OnStoreError::Local
}

/// Whether the call fails while the store is down. A shadow never makes a call fail.
fn fails_closed(charge: &Charge) -> bool {
    charge.rule.on_store_error() == OnStoreError::Deny && !charge.shadow
}

fn still_down() -> StoreError {
    StoreError::new("it has not worked since an earlier failure")
}

fn uncounted(charge: &Charge) -> Verdict64 {
    Verdict64::new(Outcome::Allowed, &charge.rule, charge.rule.capacity_u64(), 0)
}
