//! The counters behind one lock: who gets a place, who shares, and when places come free.

use foldhash::{HashMap, fast::RandomState};
use hashbrown::HashTable;

use super::hash;
use crate::counters::{
    Charge, Outcome, Rule,
    algorithm::{Counter, Ruling, Strikes},
    rule::Micros,
    store::Stamp,
};

/// A policy may take a place while it holds fewer than this many for each one that is free.
const GREED: usize = 16;

/// Overflow buckets for each policy that needs them.
const OVERFLOW: usize = 64;

/// Where a counter lives.
pub(super) struct Slot {
    pub(super) id: u128,
    pub(super) hash: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    /// Judge.
    Peek,
    /// Judge, and hold a refusal against the key.
    Attempt,
    /// As `Attempt`, and count the charge if it passes.
    Charge,
    /// Count the charge without judging it.
    Record,
}

pub(super) struct Shard {
    entries: HashTable<Entry>,
    /// Only for keys in `entries`, which stay there while their strikes last.
    strikes: HashMap<u128, Strikes>,
    policies: HashMap<u32, Share>,
    capacity: usize,
    hasher: RandomState,
    /// The latest time seen. Threads read the clock before they queue for the lock.
    now: Micros,
    generations: u64,
    /// A sweep finds nothing before this time.
    first_expiry: Micros,
    /// New keys since the last sweep. They pay for the next one.
    arrivals: usize,
}

/// One cache line.
#[repr(align(64))]
struct Entry {
    id: u128,
    tally: Tally,
}

struct Tally {
    counter: Counter,
    /// Changes whenever the counter starts from nothing, which voids the receipts for what came before.
    generation: u64,
}

/// What one policy has of a shard.
#[derive(Default)]
struct Share {
    keys: usize,
    /// Empty until it is needed.
    overflow: Vec<Tally>,
}

impl Shard {
    pub(super) fn new(capacity: usize, hasher: RandomState) -> Self {
        Self {
            entries: HashTable::new(),
            strikes: HashMap::default(),
            policies: HashMap::default(),
            capacity,
            hasher,
            now: 0,
            generations: 0,
            first_expiry: Micros::MAX,
            arrivals: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub(super) fn apply(&mut self, slot: &Slot, charge: &Charge, action: Action, now: Micros) -> Ruling {
        let now = self.advance(now);
        let Some(Entry { tally, .. }) = self.entries.find_mut(slot.hash, |entry| entry.id == slot.id) else {
            return self.apply_to_new(slot, charge, action, now);
        };
        let refusal = match action {
            Action::Record => None,
            _ if charge.rule.counts_refusals() => {
                judge_with_strikes(&mut self.strikes, slot, &tally.counter, charge, action, now)
            }
            _ => judge(&tally.counter, charge, now),
        };
        match refusal {
            Some(refusal) => refusal,
            None if takes(charge, action) => tally.take(charge, &charge.rule, &mut self.generations, now),
            None => tally.counter.allowed(&charge.rule, now),
        }
    }

    /// A key with no place is judged by its overflow bucket, and takes a copy of it along when it gets a place: it may
    /// be the one that filled it. Or it may not, so such a refusal is not held against it.
    #[inline(never)]
    fn apply_to_new(&mut self, slot: &Slot, charge: &Charge, action: Action, now: Micros) -> Ruling {
        let rule = &charge.rule;
        let counter = self.overflow(slot).map_or_else(|| Counter::new(rule), |shared| shared.counter.clone());
        let has_room = action != Action::Peek && self.make_room(slot, now);
        if action != Action::Record
            && let Some(refusal) = judge(&counter, charge, now)
        {
            return refusal;
        }
        if !takes(charge, action) {
            return counter.allowed(rule, now);
        }

        let share = self.policies.entry(slot.policy()).or_default();
        let ruling;
        if has_room {
            share.keys += 1;
            self.generations += 1;
            let mut tally = Tally { counter, generation: self.generations };
            ruling = tally.take(charge, rule, &mut self.generations, now);
            self.first_expiry = self.first_expiry.min(tally.counter.clear_at());
            self.entries.insert_unique(slot.hash, Entry { id: slot.id, tally }, |entry| hash(&self.hasher, entry.id));
        } else {
            share.overflow.resize_with(OVERFLOW, || Tally { counter: Counter::new(rule), generation: 0 });
            let shared = &mut share.overflow[slot.bucket()];
            ruling = shared.take(charge, &counter.shared_rule(rule, now), &mut self.generations, now);
            self.first_expiry = self.first_expiry.min(shared.counter.clear_at());
        }
        ruling
    }

    pub(super) fn give_back(&mut self, slot: &Slot, charge: &Charge, stamp: Stamp, now: Micros) {
        let now = self.advance(now);
        let tally = match self.entries.find_mut(slot.hash, |entry| entry.id == slot.id) {
            Some(entry) => Some(&mut entry.tally),
            None => self.overflow(slot),
        };
        if let Some(Tally { counter, .. }) = tally.filter(|tally| tally.generation == stamp.generation) {
            counter.give_back(&charge.rule, charge.cost, stamp.mark, now);
            let clear_at = counter.clear_at();
            self.first_expiry = self.first_expiry.min(clear_at);
        }
    }

    /// An overflow bucket holds what other keys have used too, so it is never reset.
    pub(super) fn reset(&mut self, slot: &Slot, rule: &Rule) {
        self.strikes.remove(&slot.id);
        if let Some(entry) = self.entries.find_mut(slot.hash, |entry| entry.id == slot.id) {
            entry.tally.counter = Counter::new(rule);
            self.first_expiry = 0;
        }
    }

    /// Drops what has expired, and gives its memory back.
    pub(super) fn sweep(&mut self, now: Micros) {
        let now = self.advance(now);
        if now < self.first_expiry {
            return;
        }
        let mut first_expiry = Micros::MAX;
        let mut is_live = |until: Micros| {
            first_expiry = first_expiry.min(if until > now { until } else { Micros::MAX });
            until > now
        };

        let before = self.entries.len();
        self.strikes.retain(|_, strikes| is_live(strikes.until));
        self.entries.retain(|entry| {
            let keep = is_live(entry.tally.counter.clear_at()) || self.strikes.contains_key(&entry.id);
            if !keep && let Some(share) = self.policies.get_mut(&policy_of(entry.id)) {
                share.keys -= 1;
            }
            keep
        });
        self.policies.retain(|_, share| {
            if !share.overflow.iter().any(|shared| is_live(shared.counter.clear_at())) {
                share.overflow = Vec::new();
            }
            share.keys > 0 || !share.overflow.is_empty()
        });
        self.strikes.shrink_to(2 * self.strikes.len());
        self.policies.shrink_to(2 * self.policies.len());
        (self.first_expiry, self.arrivals) = (first_expiry, 0);

        // Removals leave tombstones, and a table that is over half full answers those by doubling.
        if self.entries.len() < before {
            let rehash = |entry: &Entry| hash(&self.hasher, entry.id);
            let fresh = HashTable::with_capacity(self.entries.len());
            for entry in std::mem::replace(&mut self.entries, fresh) {
                self.entries.insert_unique(rehash(&entry), entry, rehash);
            }
        }
    }

    /// Whether a new key can have a place, after a sweep if one is needed and enough new keys have come to pay for it.
    fn make_room(&mut self, slot: &Slot, now: Micros) -> bool {
        self.arrivals += 1;
        let has_room = self.has_room(slot);
        if (!has_room || self.entries.len() == self.entries.capacity()) && self.arrivals > self.entries.len() / 16 {
            self.sweep(now);
            return self.has_room(slot);
        }
        has_room
    }

    fn has_room(&self, slot: &Slot) -> bool {
        let held = self.policies.get(&slot.policy()).map_or(0, |share| share.keys);
        held < (self.capacity - self.entries.len()).saturating_mul(GREED)
    }

    fn overflow(&mut self, slot: &Slot) -> Option<&mut Tally> {
        self.policies.get_mut(&slot.policy())?.overflow.get_mut(slot.bucket())
    }

    #[inline]
    fn advance(&mut self, now: Micros) -> Micros {
        self.now = self.now.max(now);
        self.now
    }
}

impl Tally {
    /// Counts `charge` at the rate of `counted_by`.
    #[inline]
    fn take(&mut self, charge: &Charge, counted_by: &Rule, generations: &mut u64, now: Micros) -> Ruling {
        if self.counter.clear_at() <= now {
            *generations += 1;
            self.generation = *generations;
        }
        let mark = self.counter.add(counted_by, charge.cost, now);
        let mut ruling = self.counter.allowed(&charge.rule, now);
        ruling.stamp = Stamp { generation: self.generation, mark };
        ruling
    }
}

impl Slot {
    fn policy(&self) -> u32 {
        policy_of(self.id)
    }

    fn bucket(&self) -> usize {
        self.hash as usize % OVERFLOW
    }
}

fn policy_of(id: u128) -> u32 {
    (id >> 96) as u32
}

#[inline]
fn takes(charge: &Charge, action: Action) -> bool {
    matches!(action, Action::Charge | Action::Record) && charge.cost > 0
}

#[inline]
fn judge(counter: &Counter, charge: &Charge, now: Micros) -> Option<Ruling> {
    let wait = counter.wait(&charge.rule, charge.cost, now);
    (wait > 0).then(|| Ruling::new(Outcome::Refused, 0, wait))
}

#[inline(never)]
fn judge_with_strikes(
    all: &mut HashMap<u128, Strikes>,
    slot: &Slot,
    counter: &Counter,
    charge: &Charge,
    action: Action,
    now: Micros,
) -> Option<Ruling> {
    let mut strikes = all.get(&slot.id).copied().unwrap_or_default();
    let refusal = strikes.judge(counter, &charge.rule, charge.cost, action != Action::Peek, now)?;
    if strikes.until > now {
        all.insert(slot.id, strikes);
    }
    Some(refusal)
}
