//! Refusals that are held against a key: penalties and bans.

use super::{Counter, Ruling};
use crate::counters::{Outcome, Penalty, Rule, rule::Micros};

const LONGEST_BACKOFF: Micros = 24 * 60 * 60 * 1_000_000;

/// A run of refusals, and when it is forgotten. A penalty or ban lasts until then.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::counters) struct Strikes {
    count: u32,
    pub(in crate::counters) until: Micros,
}

impl Strikes {
    /// The refusal of `cost`, unless it passes. With `attempt`, the refusal is held against the key.
    pub(in crate::counters) fn judge(
        &mut self,
        counter: &Counter,
        rule: &Rule,
        cost: u32,
        attempt: bool,
        now: Micros,
    ) -> Option<Ruling> {
        if self.until <= now {
            *self = Self::default();
        }
        let wait = counter.wait(rule, cost, now);
        if wait == 0 && !self.blocks(rule) {
            return None;
        }
        // A cost that could never pass says nothing about how often the key calls.
        if attempt && cost <= rule.capacity() {
            self.strike(counter, rule, wait, now);
        }
        let outcome = if self.bans(rule) { Outcome::Banned } else { Outcome::Refused };
        let wait = if self.blocks(rule) { wait.max(self.until - now) } else { wait };
        Some(Ruling::new(outcome, 0, wait))
    }

    fn strike(&mut self, counter: &Counter, rule: &Rule, wait: Micros, now: Micros) {
        let window = rule.span();
        let until = match rule.penalty() {
            Penalty::None if self.count == 0 => counter.clear_at(),
            Penalty::None => self.until,
            Penalty::Restart => now + window,
            Penalty::Backoff => now + window.saturating_mul(1 << self.count.min(32)).min(LONGEST_BACKOFF.max(window)),
        };
        self.until = match (rule.ban() == Some(self.count), rule.ban_span()) {
            (true, Some(ban_for)) if rule.penalty() == Penalty::None => now + ban_for,
            (true, Some(ban_for)) => until.max(now + ban_for),
            (true, None) => until.max(self.until).max(now + wait),
            (false, _) => until.max(self.until),
        };
        self.count = self.count.saturating_add(1);
    }

    fn bans(&self, rule: &Rule) -> bool {
        rule.ban().is_some_and(|after| self.count > after)
    }

    fn blocks(&self, rule: &Rule) -> bool {
        self.bans(rule) || (self.count > 0 && rule.penalty() != Penalty::None)
    }
}
