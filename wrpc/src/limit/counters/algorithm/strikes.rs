//! Refusals that are held against a key: penalties and bans.

use smallvec::SmallVec;

use super::{Counter, MAX_QUOTAS, RawVerdict};
use crate::limit::counters::{
    Outcome, Penalty, Rule,
    rule::{Allowance, Micros},
};

const MAX_BACKOFF: Micros = 24 * 60 * 60 * 1_000_000;

/// A key's refusals, with one streak for each quota that has refused it.
#[derive(Clone, Debug, Default)]
pub(in crate::limit::counters) struct Strikes(SmallVec<[Streak; 1]>);

/// A run of refusals, and when it is forgotten. A penalty or ban lasts until then.
#[derive(Clone, Copy, Debug, Default)]
struct Streak {
    count: u32,
    until: Micros,
    allowance: Allowance,
}

impl Strikes {
    /// When the last refusal is forgotten.
    pub(in crate::limit::counters) fn until(&self) -> Micros {
        self.0.iter().map(|streak| streak.until).max().unwrap_or(0)
    }

    /// The refusal of `cost`, unless it passes. With `attempt`, the refusal is held against the key.
    pub(in crate::limit::counters) fn judge(
        &mut self,
        counter: &Counter,
        rule: &Rule,
        cost: u64,
        attempt: bool,
        now: Micros,
    ) -> Option<RawVerdict> {
        let applies =
            |streak: &Streak| streak.until > now && rule.inherits_refusals(streak.allowance, streak.bans(rule));
        let severity = |streak: &Streak| (streak.bans(rule), streak.until, streak.count);
        let mut streak = self.0.iter().copied().filter(applies).max_by_key(severity).unwrap_or_default();
        let wait = counter.wait(rule, cost, now);
        if wait == 0 && !streak.blocks(rule) {
            return None;
        }
        // A cost that could never pass says nothing about how often the key calls.
        if attempt && cost <= rule.capacity_u64() {
            streak.strike(counter, rule, wait, now);
            self.keep(Streak { allowance: rule.allowance(), ..streak }, now);
        }
        let outcome = if streak.bans(rule) { Outcome::Banned } else { Outcome::Refused };
        let wait = if streak.blocks(rule) { wait.max(streak.until - now) } else { wait };
        Some(RawVerdict::new(outcome, 0, wait))
    }

    fn keep(&mut self, streak: Streak, now: Micros) {
        self.0.retain(|other| other.until > now && other.allowance != streak.allowance);
        if self.0.len() == MAX_QUOTAS
            && let Some(first_to_end) = (0..MAX_QUOTAS).min_by_key(|&index| self.0[index].until)
        {
            self.0.remove(first_to_end);
        }
        self.0.push(streak);
    }
}

impl Streak {
    fn strike(&mut self, counter: &Counter, rule: &Rule, wait: Micros, now: Micros) {
        let window = rule.span();
        let until = match rule.penalty() {
            Penalty::None if self.count == 0 => counter.clear_at(),
            Penalty::None => self.until,
            Penalty::Restart => now + window,
            Penalty::Backoff => now + window.saturating_mul(1 << self.count.min(32)).min(MAX_BACKOFF.max(window)),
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
