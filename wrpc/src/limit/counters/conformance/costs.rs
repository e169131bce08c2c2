//! The cases for settling, and for numbers above 32 bits.

use std::time::Duration;

use super::{ALGORITHMS, Subject};
use crate::limit::counters::{
    Algorithm, Charge, Feature, MAX_LIMIT,
    Outcome::{Allowed, Refused},
    Rule, Verdict64,
};

const MINUTE: Duration = Duration::from_secs(60);

/// So long that a bucket gains no token while a case runs on the store's own clock.
const DECADE: Duration = Duration::from_secs(3650 * 86_400);

pub(super) async fn check(store: &mut Subject<'_>) {
    for algorithm in ALGORITHMS {
        if store.store.supports(Feature::Settling) {
            settling(store, Rule::new(1000, DECADE).with_algorithm(algorithm)).await;
        }
        // A bucket this large gains tokens every microsecond, so its case needs a clock that stands still.
        if store.store.supports(Feature::LargeNumbers) && algorithm != Algorithm::TokenBucket {
            large_numbers(store, algorithm).await;
        }
    }
}

pub(super) async fn check_timing(store: &mut Subject<'_>) {
    if store.store.supports(Feature::LargeNumbers) {
        large_numbers(store, Algorithm::TokenBucket).await;
    }
    if store.store.supports(Feature::Settling) {
        for algorithm in ALGORITHMS {
            settling_late(store, Rule::new(1000, MINUTE).with_algorithm(algorithm)).await;
        }
    }
}

async fn settling(store: &mut Subject<'_>, rule: Rule) {
    let charge = store.begin("settling up and down", rule).with_cost(100);
    for (cost, left) in [(300, 700), (100, 600), (40, 560), (0, 560), (560, 0)] {
        let taken = store.charge_u64(charge).await;
        store.equal("what is left", store.settle(charge, taken, cost).await.remaining, left);
    }

    let charge = store.begin("settling into debt and out of it", rule).with_cost(100);
    let (first, second) = (store.charge_u64(charge).await, store.charge_u64(charge).await);
    store.equal("the outcome in debt", store.settle(charge, first, 950).await.outcome, Refused);
    store.expect(charge.with_cost(1), &[Refused]).await;
    store.equal("what is left", store.settle(charge, second, 20).await.remaining, 30);

    let charge = store.begin("without a receipt, a cost only rises", rule).with_cost(100);
    for (cost, left) in [(400, 700), (0, 700)] {
        let verdict = store.answered(store.store.settle(&charge, None, cost, store.now).await);
        store.equal("what is left", verdict.remaining, left);
    }

    let charge = store.begin("after a reset, only a rise counts", rule).with_cost(100);
    let (first, second) = (store.charge_u64(charge).await, store.charge_u64(charge).await);
    store.reset(charge).await;
    store.settle(charge, first, 350).await;
    store.equal("what is left", store.settle(charge, second, 0).await.remaining, 750);

    let charge = store.begin("settling earns no ban", rule.with_ban(0)).with_cost(100);
    let (first, second) = (store.charge_u64(charge).await, store.charge_u64(charge).await);
    store.settle(charge, first, 950).await;
    store.settle(charge, second, 0).await;
    store.expect(charge.with_cost(50), &[Allowed]).await;
}

async fn settling_late(store: &mut Subject<'_>, rule: Rule) {
    let is_bucket = rule.algorithm() == Algorithm::TokenBucket;
    let charge = store.begin("a bucket pays its debt off, and a window outlasts it", rule).with_cost(100);
    let taken = store.charge_u64(charge).await;
    let wait = if is_bucket { 120_060 } else { 60_000 };
    store.equal("the wait", store.settle(charge, taken, 3000).await.wait, Duration::from_millis(wait));
    store.at(wait - 1).expect_wait(charge.with_cost(1), Refused, 1).await;
    store.at(wait).expect(charge.with_cost(1), &[Allowed]).await;

    let charge = store.begin("after its window, a rise counts and a fall gives nothing", rule).with_cost(100);
    let (first, second) = (store.charge_u64(charge).await, store.charge_u64(charge).await);
    store.at(90_000).settle(charge, first, 400).await;
    store.equal("what is left", store.settle(charge, second, 0).await.remaining, 700);

    let charge = store.begin("a fall leaves what the lower cost would have", rule).with_cost(1000);
    let taken = store.charge_u64(charge).await;
    let left = store.at(30_000).settle(charge, taken, 100).await.remaining;
    store.equal("what is left", left, if is_bucket { 1000 } else { 900 });
}

async fn large_numbers(store: &mut Subject<'_>, algorithm: Algorithm) {
    for limit in [(1 << 32) + 1, 1_000_000_000_000_003, MAX_LIMIT] {
        let rule = Rule::new(0, DECADE).with_limit_u64(limit).with_algorithm(algorithm);
        let charge = store.begin(&format!("a limit of {limit} is exact"), rule);
        let steps = [(limit + 1, Refused, 0), (1, Allowed, limit - 1), (limit - 3, Allowed, 2), (3, Refused, 0)];
        for (cost, outcome, left) in steps.into_iter().chain([(1, Allowed, 1), (1, Allowed, 0), (1, Refused, 0)]) {
            let verdict = store.charge_u64(charge.with_cost_u64(cost)).await;
            store.equal("the verdict", (verdict.outcome, verdict.limit, verdict.remaining), (outcome, limit, left));
        }
    }
}

impl Subject<'_> {
    async fn charge_u64(&self, charge: Charge) -> Verdict64 {
        self.answered(self.store.charge_u64(&[charge], self.now).await).remove(0)
    }

    async fn settle(&self, charge: Charge, taken: Verdict64, cost: u64) -> Verdict64 {
        self.equal("whether the charge has a receipt", taken.receipt.is_some(), true);
        self.answered(self.store.settle(&charge, taken.receipt, cost, self.now).await)
    }
}
