//! The token bucket, kept as a debt that is paid off at a steady rate.

use std::time::Duration;

use crate::limit::counters::{
    Rule,
    rule::{MAX_AMOUNT, MAX_SPAN, Micros},
};

/// The debt is a float because Lua has nothing else. See [`Rate`] for its unit.
#[derive(Clone, Debug)]
pub(in crate::limit::counters) struct Bucket {
    at: Micros,
    debt: f64,
    rate: Rate,
}

/// A token is `window` units of debt, and `limit` units are paid each microsecond, so that no rate needs rounding.
///
/// Above `u32::MAX` such a debt would be too large for a float to tell one token from the next. There a token is one
/// unit, so that charges stay exact and only refills are rounded.
#[derive(Clone, Copy, Debug)]
struct Rate {
    limit: u64,
    window: Micros,
}

impl Default for Bucket {
    fn default() -> Self {
        Self { at: 0, debt: 0.0, rate: Rate { limit: 1, window: 1 } }
    }
}

impl Bucket {
    pub(super) fn clear_at(&self) -> Micros {
        self.at + self.rate.time_to_pay(self.debt)
    }

    /// When a bucket that the latest charge had emptied would be full again.
    pub(super) fn refilled_at(&self, capacity: u64) -> Micros {
        self.at + self.rate.time_to_pay(self.rate.debt_of(capacity))
    }

    /// How many tokens are missing, whole or in part, and how long until one more is whole.
    pub(super) fn usage(&self, now: Micros) -> (u64, Micros) {
        let used = ((self.debt(now) / self.rate.debt_of(1)).ceil() as u64).min(MAX_AMOUNT);
        (used, self.wait(used.saturating_sub(1), now))
    }

    /// How long until no more than `room` tokens are missing.
    pub(super) fn wait(&self, room: u64, now: Micros) -> Micros {
        self.rate.time_to_pay(self.debt(now) - self.rate.debt_of(room))
    }

    pub(super) fn add(&mut self, rule: &Rule, cost: u64, now: Micros) {
        let rate = Rate::of(rule);
        *self = Self { at: now, debt: rate.convert(self.debt(now), self.rate) + rate.debt_of(cost), rate };
    }

    /// Lowers a charge made at `charged` from `cost` to `kept`, as far as it cannot have been refilled since.
    pub(super) fn give_back(&mut self, rule: &Rule, cost: u64, kept: u64, charged: Micros, now: Micros) {
        let owed = Self::still_owed(rule, cost, charged, now) - Self::still_owed(rule, kept, charged, now);
        self.debt = (self.debt(now) - self.rate.convert(owed, Rate::of(rule))).max(0.0);
        self.at = now;
    }

    /// The debt that is left of a charge made at `charged`, if every refill since went toward it.
    pub(super) fn still_owed(rule: &Rule, cost: u64, charged: Micros, now: Micros) -> f64 {
        let rate = Rate::of(rule);
        (rate.debt_of(cost) - rate.paid_in(now.saturating_sub(charged))).max(0.0)
    }

    /// The same missing tokens, refilled at the rate of `rule` ever since the latest charge.
    pub(super) fn with_rate(&self, rule: &Rule) -> Self {
        let rate = Rate::of(rule);
        Self { at: self.at, debt: rate.convert(self.debt, self.rate), rate }
    }

    /// Cuts the debt down to that of an empty bucket, and tells whether it was more.
    pub(super) fn clamp(&mut self, capacity: u64) -> bool {
        let max_debt = self.rate.debt_of(capacity);
        let was_more = self.debt > max_debt;
        self.debt = self.debt.min(max_debt);
        was_more
    }

    #[inline]
    pub(super) fn has_rate_of(&self, rule: &Rule) -> bool {
        self.rate.limit == rule.limit_u64() && self.rate.window == rule.span()
    }

    /// `rule`, at this bucket's rate.
    pub(super) fn apply_rate(&self, rule: &Rule) -> Rule {
        rule.with_limit_u64(self.rate.limit).with_window(Duration::from_micros(self.rate.window))
    }

    /// `rule`, at this bucket's rate if that is the slower.
    pub(super) fn slower(&self, rule: &Rule) -> Rule {
        let Rate { limit, window } = self.rate;
        if u128::from(limit) * u128::from(rule.span()) < u128::from(rule.limit_u64()) * u128::from(window) {
            self.apply_rate(rule)
        } else {
            *rule
        }
    }

    fn debt(&self, now: Micros) -> f64 {
        (self.debt - self.rate.paid_in(now.saturating_sub(self.at))).max(0.0)
    }
}

impl Rate {
    fn of(rule: &Rule) -> Self {
        Self { limit: rule.limit_u64().max(1), window: rule.span() }
    }

    fn is_large(self) -> bool {
        self.limit > u32::MAX.into()
    }

    fn debt_of(self, tokens: u64) -> f64 {
        tokens as f64 * if self.is_large() { 1.0 } else { self.window as f64 }
    }

    fn paid_in(self, time: Micros) -> f64 {
        (if self.is_large() { time as f64 / self.window as f64 } else { time as f64 }) * self.limit as f64
    }

    fn time_to_pay(self, debt: f64) -> Micros {
        let time = debt / self.limit as f64 * if self.is_large() { self.window as f64 } else { 1.0 };
        if debt > 0.0 { (time.ceil() as Micros).min(MAX_SPAN) } else { 0 }
    }

    /// The same number of tokens as `debt` is at the rate `from`.
    fn convert(self, debt: f64, from: Self) -> f64 {
        let (from, to) = (from.debt_of(1), self.debt_of(1));
        if from == to { debt } else { (debt / from * to).ceil() }
    }
}
