//! A remote store's latest refusals, repeated from memory so that a flood hardly reaches it.

use std::{hash::BuildHasher, time::Duration};

use foldhash::quality::RandomState;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::{Charge, Outcome, Rule, Verdict, Verdicts, rule::micros};

/// How long a refund or reset on another node can go unnoticed.
const TRUSTED_FOR: Duration = Duration::from_secs(1);

const PLACES: usize = 4096;

/// Each counter has one place, and the latest refusal wins it. Losing one costs only a round trip.
pub(super) struct Refusals {
    places: Box<[Mutex<Place>]>,
    hasher: RandomState,
}

#[derive(Default)]
struct Place {
    /// Counts refunds and resets, which outdate the refusals that are on their way here.
    version: u32,
    refusal: Option<Refusal>,
}

struct Refusal {
    counter: u128,
    rule: Rule,
    cost: u32,
    at: Duration,
    wait: Duration,
}

impl Refusals {
    pub(super) fn new() -> Self {
        Self { places: (0..PLACES).map(|_| Mutex::default()).collect(), hasher: RandomState::default() }
    }

    /// The verdicts, if a recent refusal settles the matter. `estimate` speaks for the charges that it does not cover.
    pub(super) fn recall(
        &self,
        charges: &[Charge],
        now: Duration,
        estimate: impl Fn(&Charge) -> Verdict,
    ) -> Option<Verdicts> {
        if !charges.iter().all(|charge| is_repeatable(charge, charges)) {
            return None;
        }
        let waits: SmallVec<[_; 4]> = charges.iter().map(|charge| self.wait(charge, now)).collect();
        if !charges.iter().zip(&waits).any(|(charge, wait)| !charge.shadow && wait.is_some()) {
            return None;
        }
        let verdicts = charges.iter().zip(waits).map(|(charge, wait)| match wait {
            Some(wait) => Some(Verdict::new(Outcome::Refused, &charge.rule, 0, micros(wait))),
            // If this one may be refused as well, its wait may be the longest, and only the store knows it.
            None => Some(estimate(charge)).filter(Verdict::is_allowed),
        });
        verdicts.collect()
    }

    /// To be taken before the store is asked, and given to [`remember`](Self::remember).
    pub(super) fn versions(&self, charges: &[Charge]) -> SmallVec<[u32; 4]> {
        charges.iter().map(|charge| self.place(charge).version).collect()
    }

    pub(super) fn remember(&self, charges: &[Charge], versions: &[u32], verdicts: &[Verdict], at: Duration) {
        for ((charge, &version), verdict) in charges.iter().zip(versions).zip(verdicts) {
            let &Charge { rule, cost, .. } = charge;
            let counter = charge.counter();
            let mut place = self.place(charge);
            if verdict.receipt.is_some() {
                place.refusal.take_if(|refusal| refusal.counter == counter);
            } else if !verdict.is_allowed()
                && place.version == version
                && cost <= rule.capacity()
                && is_repeatable(charge, charges)
            {
                place.refusal = Some(Refusal { counter, rule, cost, at, wait: verdict.wait });
            }
        }
    }

    pub(super) fn forget(&self, charge: &Charge) {
        let mut place = self.place(charge);
        place.version = place.version.wrapping_add(1);
        place.refusal.take_if(|refusal| refusal.counter == charge.counter());
    }

    fn wait(&self, charge: &Charge, now: Duration) -> Option<Duration> {
        let place = self.place(charge);
        let refusal = place.refusal.as_ref()?;
        let age = now.saturating_sub(refusal.at);
        let same = (refusal.counter, refusal.rule, refusal.cost) == (charge.counter(), charge.rule, charge.cost);
        (same && age < refusal.wait.min(TRUSTED_FOR)).then(|| refusal.wait - age)
    }

    fn place(&self, charge: &Charge) -> MutexGuard<'_, Place> {
        self.places[self.hasher.hash_one(charge.counter()) as usize % PLACES].lock()
    }
}

/// The store has to hear of every attempt that could lead to a penalty or ban. And a counter that is named twice may
/// have room for either charge, but not for both.
fn is_repeatable(charge: &Charge, among: &[Charge]) -> bool {
    !charge.rule.counts_refusals() && among.iter().filter(|other| other.counter() == charge.counter()).count() == 1
}
