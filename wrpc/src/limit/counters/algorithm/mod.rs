//! The algorithms, as pure functions of state, rule, cost and time. `redis/script.lua` implements the same.

mod bucket;
mod log;
mod quotas;
mod strikes;
mod tag;

use self::{bucket::Bucket, log::Log};
pub(super) use self::{quotas::Quotas, strikes::Strikes, tag::QuotaTag};

use super::{Algorithm, Outcome, Receipt, Rule, Verdict64, rule::Micros, store::Stamp};

/// The highest limit for which the sliding window keeps each call's own time.
const MAX_EXACT_LIMIT: u64 = 10;

/// How many quotas of one key have a counter, and how many have a record of refusals.
const MAX_QUOTAS: usize = 4;

/// The parts of a [`Verdict64`] that depend on the counter. It is small enough to stay in registers.
#[derive(Clone, Copy)]
pub(super) struct RawVerdict {
    outcome: Outcome,
    remaining: u64,
    wait: Micros,
    stamp: Stamp,
}

impl RawVerdict {
    #[inline]
    pub(super) fn is_allowed(&self) -> bool {
        self.outcome == Outcome::Allowed
    }

    #[inline]
    pub(super) fn new(outcome: Outcome, remaining: u64, wait: Micros) -> Self {
        Self { outcome, remaining, wait, stamp: Stamp::NONE }
    }

    /// Adds the stamp by which the charge can be refunded.
    #[inline]
    pub(super) fn taken(self, generation: u32, now: Micros) -> Self {
        Self { stamp: Stamp { generation: generation.into(), mark: now }, ..self }
    }

    #[inline]
    pub(super) fn verdict(self, rule: &Rule) -> Verdict64 {
        let receipt = (self.stamp != Stamp::NONE).then_some(Receipt { stamp: self.stamp, local: Stamp::NONE });
        Verdict64 { receipt, ..Verdict64::new(self.outcome, rule, self.remaining, self.wait) }
    }
}

/// What one key has used.
#[derive(Clone, Debug)]
pub(super) enum Counter {
    /// The sliding and the fixed window.
    Log(Log),
    Bucket(Bucket),
}

impl Counter {
    pub(super) fn new(rule: &Rule) -> Self {
        match rule.algorithm() {
            Algorithm::Sliding | Algorithm::Fixed => Self::Log(Log::default()),
            Algorithm::TokenBucket => Self::Bucket(Bucket::default()),
        }
    }

    /// How long until `cost` fits; 0 if it does now.
    #[inline]
    pub(super) fn wait(&self, rule: &Rule, cost: u64, now: Micros) -> Micros {
        match (self, rule.capacity_u64().checked_sub(cost)) {
            _ if cost == 0 => 0,
            (_, None) => rule.span(),
            (Self::Log(log), Some(room)) => log.wait(room, now),
            (Self::Bucket(bucket), Some(room)) => bucket.wait(room, now),
        }
    }

    /// The result for a call that passes: what is left, and when more comes back.
    #[inline]
    pub(super) fn allowed(&self, rule: &Rule, now: Micros) -> RawVerdict {
        let (used, wait) = match self {
            Self::Log(log) => log.usage(now),
            Self::Bucket(bucket) => bucket.usage(now),
        };
        RawVerdict::new(Outcome::Allowed, rule.capacity_u64().saturating_sub(used), wait)
    }

    /// Counts `cost`, whether or not it fits.
    #[inline]
    pub(super) fn add(&mut self, rule: &Rule, cost: u64, now: Micros) {
        match self {
            Self::Log(log) => {
                let fixed = rule.algorithm() == Algorithm::Fixed;
                let until = if fixed && log.clear_at() > now { log.clear_at() } else { now + rule.span() };
                let grain = if rule.limit_u64() <= MAX_EXACT_LIMIT { 1 } else { rule.span().div_ceil(MAX_EXACT_LIMIT) };
                log.add(until, cost, grain, now);
            }
            Self::Bucket(bucket) => bucket.add(rule, cost, now),
        }
    }

    /// Lowers a charge that was made at `charged` from `cost` to `kept`, as far as it still counts.
    pub(super) fn give_back(&mut self, rule: &Rule, cost: u64, kept: u64, charged: Micros, now: Micros) {
        let until = charged.saturating_add(rule.span());
        match self {
            _ if has_expired(rule, cost, charged, now) => {}
            // A fixed window that ends later than this began after the charge.
            Self::Log(log) if rule.algorithm() == Algorithm::Fixed => {
                if log.clear_at() <= until {
                    log.give_back(log.clear_at(), cost - kept, now);
                }
            }
            Self::Log(log) => log.give_back(until, cost - kept, now),
            Self::Bucket(bucket) => bucket.give_back(rule, cost, kept, charged, now),
        }
    }

    /// When nothing counts any more.
    #[inline]
    pub(super) fn clear_at(&self) -> Micros {
        match self {
            Self::Log(log) => log.clear_at(),
            Self::Bucket(bucket) => bucket.clear_at(),
        }
    }

    /// The counter with which a key leaves one that keys share. Its fixed window begins now, with all that still
    /// counts: if the shared uses ended sooner, the key would get their room again within one window.
    pub(super) fn inherited(self, rule: &Rule, now: Micros) -> Self {
        match self {
            Self::Log(log) if rule.algorithm() == Algorithm::Fixed && log.clear_at() > now => {
                let mut own = Self::new(rule);
                own.add(rule, log.usage(now).0, now);
                own
            }
            _ => self,
        }
    }

    /// The rule by which to count in a counter that keys share: one key's fast refill must not hasten another's.
    pub(super) fn shared_rule(&self, rule: &Rule, now: Micros) -> Rule {
        match self {
            Self::Bucket(bucket) if bucket.clear_at() > now => bucket.slower(rule),
            _ => *rule,
        }
    }
}

/// Whether a charge that was made at `charged` is too old to be refunded.
fn has_expired(rule: &Rule, cost: u64, charged: Micros, now: Micros) -> bool {
    match rule.algorithm() {
        Algorithm::Sliding | Algorithm::Fixed => now.saturating_sub(charged) >= rule.span(),
        Algorithm::TokenBucket => Bucket::still_owed(rule, cost, charged, now) == 0.0,
    }
}
