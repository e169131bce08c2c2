//! A cache of a remote store's refusals. While the store is up, an entry is used for a second, so that a flood of
//! refused calls hardly reaches it. While the store is down, an entry is used until its wait ends.

use std::{hash::BuildHasher, time::Duration};

use foldhash::quality::RandomState;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::{Charge, Outcome, Penalty, Rule, Verdict64, Verdicts64, rule::micros};

/// How long a refund or reset on another node can go unnoticed while the store answers.
const CACHE_TTL: Duration = Duration::from_secs(1);

const STRIPES: usize = 4096;
const PER_STRIPE: usize = 16;

/// Each counter hashes to one stripe. A full stripe evicts the refusal that ends first, so short waits displace each
/// other and not the bans.
pub(super) struct RefusalCache {
    stripes: Box<[Mutex<Stripe>]>,
    hasher: RandomState,
}

/// Orders the requests about one stripe, whose answers may be read in another order.
type Sequence = u64;

#[derive(Default)]
struct Stripe {
    last_sequence: Sequence,
    /// The last request before the latest refund, and before the latest reset. Answers up to those may be outdated.
    refunded: Sequence,
    reset: Sequence,
    refusals: Vec<Refusal>,
}

#[derive(Clone, Copy)]
struct Refusal {
    counter: u128,
    rule: Rule,
    cost: u64,
    outcome: Outcome,
    sequence: Sequence,
    at: Duration,
    until: Duration,
    /// Whether the store has since answered for this counter under another rule, which may have changed the wait.
    is_stale: bool,
}

impl RefusalCache {
    pub(super) fn new() -> Self {
        Self { stripes: (0..STRIPES).map(|_| Mutex::default()).collect(), hasher: RandomState::default() }
    }

    /// The verdicts, if a recent refusal decides the call. `estimate` answers for the charges with no cached refusal.
    pub(super) fn recent_verdicts(
        &self,
        charges: &[Charge],
        now: Duration,
        estimate: impl Fn(&Charge) -> Verdict64,
    ) -> Option<Verdicts64> {
        // The store has to see every attempt that could lead to a penalty or ban.
        if charges.iter().any(|charge| charge.rule.counts_refusals() || is_named_twice(charge, charges)) {
            return None;
        }
        let recent = |charge: &Charge| {
            let refusal = self.find(charge, now).filter(|refusal| !refusal.is_stale);
            refusal.filter(|refusal| refusal.cost == charge.cost_u64() && now < refusal.at + CACHE_TTL)
        };
        let refusals: SmallVec<[_; 2]> = charges.iter().map(recent).collect();
        if !charges.iter().zip(&refusals).any(|(charge, refusal)| !charge.shadow && refusal.is_some()) {
            return None;
        }
        let verdicts = charges.iter().zip(refusals).map(|(charge, refusal)| match refusal {
            Some(refusal) => Some(refusal.verdict(charge, now)),
            // If this one may be refused as well, its wait may be the longest, and only the store knows it.
            None => Some(estimate(charge)).filter(Verdict64::is_allowed),
        });
        verdicts.collect()
    }

    /// The store's last refusal of this charge, however old, if its wait has not ended.
    pub(super) fn unexpired(&self, charge: &Charge, now: Duration) -> Option<Verdict64> {
        self.find(charge, now).map(|refusal| refusal.verdict(charge, now))
    }

    /// Numbers a request before it is sent. The numbers then go to [`remember`](Self::remember).
    pub(super) fn sequences(&self, charges: &[Charge]) -> SmallVec<[Sequence; 4]> {
        let sequence = |charge| {
            let mut stripe = self.stripe(charge);
            stripe.last_sequence += 1;
            stripe.last_sequence
        };
        charges.iter().map(sequence).collect()
    }

    pub(super) fn remember(&self, charges: &[Charge], sequences: &[Sequence], verdicts: &[Verdict64], at: Duration) {
        for ((charge, &sequence), verdict) in charges.iter().zip(sequences).zip(verdicts) {
            let (rule, cost, counter) = (charge.rule, charge.cost_u64(), charge.counter());
            let mut stripe = self.stripe(charge);
            for known in stripe.refusals.iter_mut().filter(|known| known.counter == counter) {
                known.is_stale |= known.rule != rule;
            }
            if verdict.is_allowed() {
                stripe.refusals.retain(|known| !known.covers(charge) || known.sequence > sequence);
            } else if cost <= rule.capacity_u64() && !is_named_twice(charge, charges) {
                let until = at.saturating_add(verdict.wait);
                stripe.keep(Refusal {
                    counter,
                    rule,
                    cost,
                    outcome: verdict.outcome,
                    sequence,
                    at,
                    until,
                    is_stale: false,
                });
            }
        }
    }

    pub(super) fn record_refund(&self, charge: &Charge) {
        let mut stripe = self.stripe(charge);
        stripe.refunded = stripe.last_sequence;
        stripe.refusals.retain(|known| known.counter != charge.counter() || known.is_ban_or_penalty());
    }

    pub(super) fn record_reset(&self, charge: &Charge) {
        let mut stripe = self.stripe(charge);
        stripe.reset = stripe.last_sequence;
        stripe.refusals.retain(|known| known.counter != charge.counter());
    }

    fn find(&self, charge: &Charge, now: Duration) -> Option<Refusal> {
        let applies =
            |known: &Refusal| known.covers(charge) && (known.is_ban_or_penalty() || known.cost <= charge.cost_u64());
        let stripe = self.stripe(charge);
        stripe
            .refusals
            .iter()
            .copied()
            .filter(|known| now < known.until && applies(known))
            .max_by_key(|known| known.until)
    }

    fn stripe(&self, charge: &Charge) -> MutexGuard<'_, Stripe> {
        self.stripes[self.hasher.hash_one(charge.counter()) as usize % STRIPES].lock()
    }
}

impl Stripe {
    fn keep(&mut self, refusal: Refusal) {
        let outdated = if refusal.is_ban_or_penalty() { self.reset } else { self.reset.max(self.refunded) };
        let is_same = |known: &Refusal| known.counter == refusal.counter && known.rule == refusal.rule;
        let is_later = |known: &Refusal| is_same(known) && known.sequence > refusal.sequence;
        if refusal.sequence <= outdated || self.refusals.iter().any(is_later) {
            return;
        }
        self.refusals.retain(|known| !is_same(known) && known.until > refusal.at);
        let is_full = self.refusals.len() == PER_STRIPE;
        match self.refusals.iter_mut().min_by_key(|known| known.until) {
            Some(first_to_end) if is_full => *first_to_end = refusal,
            _ => self.refusals.push(refusal),
        }
    }
}

impl Refusal {
    /// Whether this refusal says anything about the key and quota of `charge`.
    fn covers(&self, charge: &Charge) -> bool {
        let is_inherited = || charge.rule.inherits_refusals(self.rule.allowance(), self.outcome == Outcome::Banned);
        self.counter == charge.counter() && (self.rule == charge.rule || (self.is_ban_or_penalty() && is_inherited()))
    }

    /// A ban or penalty holds whatever a call costs, and no refund lifts it.
    fn is_ban_or_penalty(&self) -> bool {
        self.outcome == Outcome::Banned || self.rule.penalty() != Penalty::None
    }

    fn verdict(&self, charge: &Charge, now: Duration) -> Verdict64 {
        Verdict64::new(self.outcome, &charge.rule, 0, micros(self.until.saturating_sub(now.max(self.at))))
    }
}

/// Such a counter may have room for either charge, but not for both.
fn is_named_twice(charge: &Charge, among: &[Charge]) -> bool {
    among.iter().filter(|other| other.counter() == charge.counter()).count() > 1
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limit::counters::{Keyspace, Part};

    fn answer(refusals: &RefusalCache, charge: Charge, sequence: &[Sequence], outcome: Outcome, seconds: u64) {
        let verdict = Verdict64::new(outcome, &charge.rule, 0, seconds * 1_000_000);
        refusals.remember(&[charge], sequence, &[verdict], Duration::ZERO);
    }

    fn charges() -> impl Iterator<Item = Charge> {
        let (space, rule) = (Keyspace::new("p"), Rule::new(1, Duration::from_secs(60)).with_ban(0));
        (0..).map(move |id| Charge::new(space.key(&[Part::Connection(id)]), rule))
    }

    #[test]
    fn a_full_stripe_forgets_the_wait_that_ends_first() {
        let refusals = RefusalCache::new();
        let is_first =
            |charge: &Charge| std::ptr::eq(MutexGuard::mutex(&refusals.stripe(charge)), &refusals.stripes[0]);
        let neighbours: Vec<_> = charges().filter(is_first).take(PER_STRIPE + 1).collect();
        let forgotten =
            |count| (0..count).filter(|&nth| refusals.unexpired(&neighbours[nth], Duration::ZERO).is_none());
        for (nth, &charge) in neighbours.iter().enumerate() {
            assert_eq!(forgotten(nth).count(), 0);
            answer(&refusals, charge, &refusals.sequences(&[charge]), Outcome::Banned, if nth == 7 { 1 } else { 3600 });
        }
        assert_eq!(forgotten(PER_STRIPE + 1).collect::<Vec<_>>(), [7]);
    }

    #[test]
    fn an_answer_that_is_read_late_undoes_no_ban_and_no_reset() {
        let (refusals, charge) = (RefusalCache::new(), charges().next().unwrap());
        let [first, second, third, fourth] = [(); 4].map(|()| refusals.sequences(&[charge]));
        answer(&refusals, charge, &third, Outcome::Banned, 3600);
        answer(&refusals, charge, &second, Outcome::Refused, 60);
        answer(&refusals, charge, &first, Outcome::Allowed, 60);
        assert_eq!(refusals.unexpired(&charge, Duration::ZERO).unwrap().outcome, Outcome::Banned);
        refusals.record_reset(&charge);
        answer(&refusals, charge, &fourth, Outcome::Banned, 3600);
        assert_eq!(refusals.unexpired(&charge, Duration::ZERO), None);
    }
}
