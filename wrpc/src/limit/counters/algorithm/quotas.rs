//! The counters of a key whose quota has changed.
//!
//! Each quota has a counter of its own, which starts from what the others have counted. A call is judged by the
//! counter of its own quota, so a new quota takes effect at once. It is added to every counter, so a return to an
//! earlier quota gains nothing.

use std::borrow::Cow;

use super::{Counter, MAX_QUOTAS, has_expired};
use crate::limit::counters::{
    Rule,
    rule::{MAX_AMOUNT, Micros},
};

/// One counter for each quota that a key has had lately.
pub(in crate::limit::counters) struct Quotas(Vec<Tracked>);

struct Tracked {
    rule: Rule,
    counter: Counter,
    /// When the counter is dropped. Only calls under its own quota put that off.
    keep_until: Micros,
    /// Whether it was too full to count all that was charged under other quotas. It then takes none of their refunds.
    saturated: bool,
}

impl Quotas {
    pub(in crate::limit::counters) fn new(rule: Rule, counter: Counter) -> Self {
        let mut quotas = Self(vec![Tracked { rule, counter, keep_until: 0, saturated: false }]);
        quotas.normalize();
        quotas
    }

    /// The counter and its rule, if only one is left.
    pub(in crate::limit::counters) fn only(&self) -> Option<(&Rule, &Counter)> {
        let [only] = &self.0[..] else { return None };
        Some((&only.rule, &only.counter))
    }

    /// When nothing counts any more.
    pub(in crate::limit::counters) fn clear_at(&self) -> Micros {
        self.0.iter().map(Tracked::clear_at).max().unwrap_or(0)
    }

    /// The counter by which a call under `rule` is judged.
    pub(in crate::limit::counters) fn counter(&self, rule: &Rule, now: Micros) -> Cow<'_, Counter> {
        match self.position(rule, now) {
            Some(index) => Cow::Borrowed(&self.0[index].counter),
            None => Cow::Owned(self.derive(rule, now).counter),
        }
    }

    /// Keeps the counter for `rule`, counts `cost` in every counter, and drops those that have expired.
    pub(in crate::limit::counters) fn add(&mut self, rule: &Rule, cost: u64, now: Micros) {
        let mut own = match self.position(rule, now) {
            Some(index) => self.0.remove(index),
            None => self.derive(rule, now),
        };
        let is_live = own.clear_at().max(self.clear_at()) > now;
        self.0.retain(|other| is_live && other.keep_until > now);
        if self.0.len() == MAX_QUOTAS
            && let Some(first_to_end) = (0..MAX_QUOTAS).min_by_key(|&index| self.0[index].keep_until)
        {
            self.0.remove(first_to_end);
        }
        if cost > 0 {
            own.counter.add(rule, cost, now);
            self.0.iter_mut().for_each(|other| other.add_from_other_quota(cost, now));
        }
        own.keep_until = own.keep_until.max(own.horizon());
        self.0.reserve_exact(1);
        self.0.push(own);
        self.normalize();
    }

    /// Lowers, in every counter, a charge that was made under `rule` at `charged` from `cost` to `kept`.
    pub(in crate::limit::counters) fn give_back(
        &mut self,
        rule: &Rule,
        cost: u64,
        kept: u64,
        charged: Micros,
        now: Micros,
    ) {
        // A counter that was derived after the charge had expired never held it.
        if has_expired(rule, cost, charged, now) {
            return;
        }
        for each in self.0.iter_mut().filter(|each| !each.saturated || each.rule.counts_like(rule)) {
            each.counter.give_back(&each.rule, cost, kept, charged, now);
        }
        self.normalize();
    }

    fn position(&self, rule: &Rule, now: Micros) -> Option<usize> {
        self.0.iter().position(|each| each.keep_until > now && each.rule.counts_like(rule))
    }

    /// A counter for a new quota, made from whichever of the others shows the most use under it.
    fn derive(&self, rule: &Rule, now: Micros) -> Tracked {
        let empty = Tracked { rule: *rule, counter: Counter::new(rule), keep_until: 0, saturated: false };
        let converted = self.0.iter().filter(|each| each.clear_at() > now).map(|each| each.convert(rule, now));
        converted.fold(empty, |fullest, each| if each.used(now) > fullest.used(now) { each } else { fullest })
    }

    /// Makes a lone counter behave the same whether it is stored here or inline, where it has no other fields.
    fn normalize(&mut self) {
        if let [only] = &mut self.0[..] {
            (only.keep_until, only.saturated) = (only.horizon(), false);
        }
    }
}

impl Tracked {
    fn clear_at(&self) -> Micros {
        self.counter.clear_at().min(self.keep_until)
    }

    /// From this time on, deriving the counter again would not overstate the calls that it has seen.
    fn horizon(&self) -> Micros {
        match &self.counter {
            Counter::Log(log) => log.clear_at(),
            Counter::Bucket(bucket) => bucket.clear_at().max(bucket.refilled_at(self.rule.capacity_u64())),
        }
    }

    fn used(&self, now: Micros) -> u64 {
        match &self.counter {
            Counter::Log(log) => log.usage(now).0,
            Counter::Bucket(bucket) => bucket.usage(now).0,
        }
    }

    /// The same calls, as `rule` counts them.
    fn convert(&self, rule: &Rule, now: Micros) -> Self {
        let (counter, clamped) = match &self.counter {
            Counter::Log(log) => (Counter::Log(log.with_window(self.rule.span(), rule.span(), now)), false),
            Counter::Bucket(bucket) => {
                let mut bucket = bucket.with_rate(rule);
                let clamped = bucket.clamp(rule.capacity_u64());
                (Counter::Bucket(bucket), clamped)
            }
        };
        Self { rule: *rule, counter, keep_until: 0, saturated: self.saturated || clamped }
    }

    fn add_from_other_quota(&mut self, cost: u64, now: Micros) {
        if let Counter::Bucket(bucket) = &mut self.counter {
            bucket.add(&self.rule, cost, now);
            self.saturated |= bucket.clamp(self.rule.capacity_u64());
            return;
        }
        let counted = cost.min(MAX_AMOUNT - self.used(now));
        self.saturated |= counted < cost;
        if counted > 0 {
            // There may be far more of these calls than this quota's limit, so they are counted by tenths of a window.
            self.counter.add(&self.rule.with_limit_u64(MAX_AMOUNT), counted, now);
        }
    }
}
