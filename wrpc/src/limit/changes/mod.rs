//! Overrides, bans and exemptions that are made at run time. Each node has a copy of them all, which calls consult.

mod actions;
mod format;
mod reset;
mod sync;

use std::{
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::RwLock;

pub(crate) use self::format::{Change, Effect};
pub(super) use self::{
    actions::invalid,
    format::{Entry, unix_millis},
    sync::Replica,
};
use super::{Charge, Keyspace, Quota, identity::CallerId, limiter::LimiterCore, registry::Registered};
use crate::Clock;

/// The wait that a ban with no end reports.
const ENDLESS_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

const FILTER_WORDS: usize = 1024;

/// The changes that are in force.
pub(super) struct Changes {
    has_any: AtomicBool,
    /// A bit for each caller and policy that has a change, so that the calls of others take no lock.
    filter: Box<[AtomicU64; FILTER_WORDS]>,
    table: RwLock<HashMap<Target, Change>>,
}

/// What a change is about. A new change replaces the one with the same target.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Target {
    /// The id of the policy's keyspace, or `None` for every policy.
    policy: Option<u64>,
    caller: Option<CallerId>,
    /// Bans and exemptions replace each other, and leave a caller's numbers alone.
    is_override: bool,
}

/// Whether a charge goes to the store.
pub(super) enum Standing {
    Counted,
    Exempt,
    Banned(Duration),
}

impl LimiterCore {
    /// Applies the changes in force to a charge under `limit`, whose `limit_with` has given `quota`.
    #[inline]
    pub(super) fn adjust(&self, limit: &Registered, quota: Option<&Quota>, charge: &mut Charge) -> Standing {
        match self.changes.may_affect(&limit.buckets.space, charge) && limit.takes_changes {
            true => self.changes.apply(&limit.buckets.space, charge, quota, &self.clock),
            false => Standing::Counted,
        }
    }
}

impl Changes {
    pub(super) fn new() -> Self {
        let filter = Box::new([const { AtomicU64::new(0) }; FILTER_WORDS]);
        Self { has_any: AtomicBool::new(false), filter, table: RwLock::default() }
    }

    /// Whether there may be a change for this charge of the policy whose keyspace is `policy`.
    #[inline]
    fn may_affect(&self, policy: &Keyspace, charge: &Charge) -> bool {
        self.has_any.load(Relaxed)
            && (self.is_marked(policy.id()) || self.is_marked(mark_of(CallerId::of(&charge.key))))
    }

    /// Gives `charge` the numbers that hold now. The `quota` from `limit_with` comes before the policy's override, and
    /// the caller's own override comes before both.
    #[inline(never)]
    fn apply(&self, policy: &Keyspace, charge: &mut Charge, quota: Option<&Quota>, clock: &Clock) -> Standing {
        let (table, caller) = (self.table.read(), Some(CallerId::of(&charge.key)));
        let find = |policy, caller, is_override| {
            let change = table.get(&Target { policy, caller, is_override })?;
            change.until.is_none_or(|until| unix_millis(clock.wall()) < until).then_some(change)
        };
        let policy = Some(policy.id());
        for caller in [None, caller] {
            if let Some(Change { effect: Effect::Override(numbers), .. }) = find(policy, caller, true) {
                let rule = numbers.apply_to_rule(charge.rule);
                charge.rule = quota.filter(|_| caller.is_none()).map_or(rule, |quota| quota.apply(rule));
                charge.shadow = numbers.shadow.unwrap_or(charge.shadow);
            }
        }
        let standings = [find(policy, caller, false), find(None, caller, false)].into_iter().flatten();
        match standings.max_by_key(|change| (change.effect == Effect::Ban, change.until.unwrap_or(u64::MAX))) {
            Some(Change { effect: Effect::Ban, until, .. }) => {
                // Whoever bans a caller means it, also under a shadow.
                charge.shadow = false;
                let left = |until: u64| Duration::from_millis(until.saturating_sub(unix_millis(clock.wall())));
                Standing::Banned(until.map_or(ENDLESS_WAIT, left))
            }
            Some(_) => Standing::Exempt,
            None => Standing::Counted,
        }
    }

    /// The changes in force at `now` that `is_wanted` picks, latest first and at most `max`, and how many it picks.
    pub(super) fn list(&self, now: u64, max: usize, is_wanted: impl Fn(&Change) -> bool) -> (Vec<Change>, usize) {
        let table = self.table.read();
        let mut found: Vec<&Change> = table.values().filter(|it| it.holds_at(now) && is_wanted(it)).collect();
        found.sort_unstable_by_key(|change| std::cmp::Reverse(change.at));
        (found.iter().take(max).copied().cloned().collect(), found.len())
    }

    /// Takes in `changes`, oldest first. If they are `all` that there are, the others go.
    fn update(&self, changes: Vec<Change>, all: bool, now: u64) {
        let changes: Vec<_> = changes.into_iter().map(|change| (change.target(), change)).collect();
        let has_removals = all || changes.iter().any(|(_, change)| !change.holds_at(now));
        let mut table = self.table.write();
        if all {
            table.clear();
        }
        for (target, change) in changes {
            let (word, bit) = position(target.mark());
            self.filter[word].fetch_or(bit, Relaxed);
            table.insert(target, change);
        }
        if has_removals {
            self.remove_ended(&mut table, now);
        }
        self.has_any.store(!table.is_empty(), Relaxed);
    }

    /// Whether `change` can be made without passing `max` changes.
    fn has_room_for(&self, change: &Change, max: usize, now: u64) -> bool {
        let mut table = self.table.write();
        if table.len() >= max {
            self.remove_ended(&mut table, now);
        }
        table.len() < max || !change.holds_at(now) || table.contains_key(&change.target())
    }

    fn remove_ended(&self, table: &mut HashMap<Target, Change>, now: u64) {
        table.retain(|_, change| change.holds_at(now));
        let mut words = vec![0; FILTER_WORDS];
        table.keys().map(|target| position(target.mark())).for_each(|(word, bit)| words[word] |= bit);
        self.filter.iter().zip(words).for_each(|(word, bits)| word.store(bits, Relaxed));
    }

    #[inline]
    fn is_marked(&self, mark: u64) -> bool {
        let (word, bit) = position(mark);
        self.filter[word].load(Relaxed) & bit != 0
    }
}

impl Target {
    fn mark(&self) -> u64 {
        self.caller.map(mark_of).or(self.policy).unwrap_or_default()
    }
}

#[inline]
fn mark_of(CallerId((high, low)): CallerId) -> u64 {
    low ^ u64::from(high)
}

/// The word and the bit of the filter that stand for `mark`, by Fibonacci hashing.
#[inline]
fn position(mark: u64) -> (usize, u64) {
    let index = (mark.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize;
    (index / 64 % FILTER_WORDS, 1 << (index % 64))
}
