//! What every [`Store`] has to do, as checks to call from a test.
//!
//! Each check panics at the first wrong answer, with a message that names the case. Keys are new in every run, so the
//! store need not be empty. The cases of a [`Feature`](super::Feature) run if the store says that it has it.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! use wrpc::limit::{MemoryStore, conformance};
//!
//! conformance::check(&MemoryStore::new()).await;
//! conformance::check_timing(&MemoryStore::new()).await;
//! # }
//! ```

mod costs;
mod counting;
mod leases;
mod quotas;
pub(super) mod records;
mod timing;

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use super::{Algorithm, Charge, Keyspace, Outcome, Part, Rule, Store, Verdict, Verdicts};

const ALGORITHMS: [Algorithm; 3] = [Algorithm::Sliding, Algorithm::Fixed, Algorithm::TokenBucket];

/// Checks all that does not need time to pass: counting, several charges at once, order, refunds, resets and bans.
pub async fn check(store: &dyn Store) {
    let mut subject = Subject::new(store);
    counting::check(&mut subject).await;
    costs::check(&mut subject).await;
    if let Some(records) = store.records() {
        records::check(records).await;
    }
    if store.supports(super::Feature::Leases) {
        leases::check(&mut subject).await;
    }
}

/// Checks windows, waits, penalties, the ends of bans and changes of quota. It moves time through the `now` argument,
/// from zero, so the store has to go by that argument, and must not have seen a later time.
pub async fn check_timing(store: &dyn Store) {
    let mut subject = Subject::new(store);
    timing::check(&mut subject).await;
    quotas::check(&mut subject).await;
    costs::check_timing(&mut subject).await;
    if store.supports(super::Feature::Leases) {
        leases::check_timing(&mut subject).await;
    }
}

/// A store under test.
struct Subject<'a> {
    store: &'a dyn Store,
    run: u64,
    case: String,
    started: Duration,
    now: Duration,
}

impl<'a> Subject<'a> {
    fn new(store: &'a dyn Store) -> Self {
        let run = RandomState::new().hash_one(());
        Self { store, run, case: String::new(), started: Duration::ZERO, now: Duration::ZERO }
    }

    /// Starts a case, and gives a charge on a fresh key.
    fn begin(&mut self, case: &str, rule: Rule) -> Charge {
        self.case = format!("{case} ({:?})", rule.algorithm());
        self.started = self.now;
        self.other("policy", "caller", rule)
    }

    /// A charge on another of this case's keys.
    fn other(&self, policy: &str, caller: &str, rule: Rule) -> Charge {
        let space = Keyspace::new(&format!("conformance/{:x}/{}/{policy}", self.run, self.case));
        Charge::new(space.key(&[Part::Bytes("caller", caller.as_bytes())]), rule)
    }

    /// Moves to this many milliseconds into the case.
    fn at(&mut self, millis: u64) -> &Self {
        self.now = self.started + Duration::from_millis(millis);
        self
    }

    async fn charge_all(&self, charges: &[Charge]) -> Verdicts {
        let verdicts = self.answered(self.store.charge(charges, self.now).await);
        self.equal("the number of verdicts", verdicts.len(), charges.len());
        verdicts
    }

    async fn charge(&self, charge: Charge) -> Verdict {
        self.charge_all(&[charge]).await.remove(0)
    }

    async fn peek(&self, charge: Charge) -> Verdict {
        self.answered(self.store.peek(&charge, self.now).await)
    }

    async fn refund(&self, charge: Charge, verdict: Verdict) {
        let receipt =
            verdict.receipt.unwrap_or_else(|| panic!("{}: a charge that was taken has no receipt", self.case));
        self.answered(self.store.refund(&charge, receipt, self.now).await);
    }

    async fn reset(&self, charge: Charge) {
        self.answered(self.store.reset(&charge, self.now).await);
    }

    /// Charges once for each expected outcome.
    async fn expect(&self, charge: Charge, expected: &[Outcome]) {
        let mut outcomes = Vec::new();
        for _ in expected {
            outcomes.push(self.charge(charge).await.outcome);
        }
        self.equal("the outcomes", &outcomes[..], expected);
    }

    /// Charges once, and expects this outcome with a wait of this many milliseconds.
    async fn expect_wait(&self, charge: Charge, outcome: Outcome, millis: u64) {
        let verdict = self.charge(charge).await;
        self.equal("the outcome and wait", (verdict.outcome, verdict.wait), (outcome, Duration::from_millis(millis)));
    }

    async fn expect_left(&self, charge: Charge, remaining: u32) {
        self.equal("what is left", self.peek(charge).await.remaining, remaining);
    }

    fn equal<T: PartialEq + std::fmt::Debug>(&self, what: &str, found: T, expected: T) {
        let (case, time) = (&self.case, self.now - self.started);
        assert!(found == expected, "{case}, at {time:?}: {what} should be {expected:?}, not {found:?}");
    }

    fn answered<T>(&self, answer: Result<T, super::StoreError>) -> T {
        answer.unwrap_or_else(|error| panic!("{}: {error}", self.case))
    }
}
