//! The counters behind one lock: which keys get an entry, which share an overflow bucket, and when entries expire.

use std::mem;

use foldhash::{HashMap, fast::RandomState};
use hashbrown::HashTable;

use super::hash;
use crate::limit::counters::{
    Algorithm, Charge, Outcome, Rule,
    algorithm::{Counter, QuotaTag, Quotas, RawVerdict, Strikes},
    rule::Micros,
    store::Stamp,
};

/// A policy may add a key while it holds fewer than this many for each free slot, which leaves room for the others.
const KEYS_PER_FREE_SLOT: usize = 16;

/// How many overflow buckets a policy gets in a shard once its new keys find no room.
const OVERFLOW: usize = 64;

/// A counter's identity, and the hash that picks its shard and its position in the table.
pub(super) struct HashedId {
    pub(super) id: u128,
    pub(super) hash: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    /// Judge the charge, and change nothing.
    Peek,
    /// Judge, and hold a refusal against the key.
    Attempt,
    /// As `Attempt`, and count the charge if it passes.
    Charge,
    /// Count the charge without judging it.
    Record,
    /// Keep a counter for the charge's quota, as the store that refused the charge does.
    KeepQuota,
}

pub(super) struct Shard {
    entries: HashTable<Entry>,
    /// The refusals held against keys in `entries`. Such a key is not removed until they expire.
    strikes: HashMap<u128, Strikes>,
    /// The counters of the keys in `entries` that have no `tag`.
    quotas: HashMap<u128, Quotas>,
    policies: HashMap<u32, PolicyUsage>,
    capacity: usize,
    hasher: RandomState,
    /// The latest time seen. Threads read the clock before they wait for the lock, so times can arrive out of order.
    now: Micros,
    generations: u32,
    /// A sweep finds nothing before this time.
    first_expiry: Micros,
    /// How many new keys have come since the last sweep. The cost of the next one is amortized over them.
    new_keys: usize,
}

/// A key and its counter, which together fill one cache line.
#[repr(align(64))]
struct Entry {
    id: u128,
    state: CounterState,
}

struct CounterState {
    counter: Counter,
    /// Changes whenever the counter starts from nothing, which voids the receipts for what came before.
    generation: u32,
    /// The quota that `counter` counts by. An entry without one has its counters in [`Shard::quotas`] instead.
    tag: Option<QuotaTag>,
}

const _: () = assert!(size_of::<Entry>() == 64);

/// One policy's number of keys in a shard, and its overflow buckets.
#[derive(Default)]
struct PolicyUsage {
    keys: usize,
    /// Empty until it is needed.
    overflow: Vec<CounterState>,
}

impl Shard {
    pub(super) fn new(capacity: usize, hasher: RandomState) -> Self {
        Self {
            entries: HashTable::new(),
            strikes: HashMap::default(),
            quotas: HashMap::default(),
            policies: HashMap::default(),
            capacity,
            hasher,
            now: 0,
            generations: 0,
            first_expiry: Micros::MAX,
            new_keys: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub(super) fn apply(&mut self, hashed: &HashedId, charge: &Charge, action: Action, now: Micros) -> RawVerdict {
        let now = self.advance(now);
        let Some(Entry { state, .. }) = self.entries.find_mut(hashed.hash, |entry| entry.id == hashed.id) else {
            return self.apply_to_new(hashed, charge, action, now);
        };
        if !state.counts_by(&charge.rule) {
            return self.apply_across_quotas(hashed, charge, action, now);
        }
        match judge_entry(&mut self.strikes, hashed, &state.counter, charge, action, now) {
            Some(refusal) => refusal,
            None if takes(charge, action) => state.take(charge, &charge.rule, &mut self.generations, now),
            None => state.counter.allowed(&charge.rule, now),
        }
    }

    /// [`apply`](Self::apply) for a key whose quota has changed.
    #[cold]
    fn apply_across_quotas(&mut self, hashed: &HashedId, charge: &Charge, action: Action, now: Micros) -> RawVerdict {
        let rule = &charge.rule;
        let entry = self.entries.find_mut(hashed.hash, |entry| entry.id == hashed.id);
        let state = &mut entry.expect("`apply` has found the entry").state;
        state.with_quotas(&mut self.quotas, hashed, rule, |quotas, generation| {
            let refusal = judge_entry(&mut self.strikes, hashed, &quotas.counter(rule, now), charge, action, now);
            if refusal.is_none() && takes(charge, action) {
                if quotas.clear_at() <= now {
                    *generation = next_generation(&mut self.generations);
                }
                quotas.add(rule, charge.cost_u64(), now);
                self.first_expiry = self.first_expiry.min(quotas.clear_at());
                return quotas.counter(rule, now).allowed(rule, now).taken(*generation, now);
            }
            // The wait that a refused caller is told holds only as long as its counter is kept.
            let is_refused = action == Action::KeepQuota || (refusal.is_some() && action != Action::Peek);
            if is_refused && charge.cost_u64() <= rule.capacity_u64() {
                quotas.add(rule, 0, now);
            }
            refusal.unwrap_or_else(|| quotas.counter(rule, now).allowed(rule, now))
        })
    }

    /// A key with no entry is judged by its overflow bucket. When it gets an entry, it starts from a copy of that
    /// bucket, since it may have filled it. Other keys may have instead, so a refusal here counts toward no ban.
    #[inline(never)]
    fn apply_to_new(&mut self, hashed: &HashedId, charge: &Charge, action: Action, now: Micros) -> RawVerdict {
        let rule = &charge.rule;
        let counter = self.overflow(hashed).map_or_else(|| Counter::new(rule), |shared| shared.counter.clone());
        let has_room = !matches!(action, Action::Peek | Action::KeepQuota) && self.make_room(hashed, now);
        if action != Action::Record
            && let Some(refusal) = judge(&counter, charge, now)
        {
            return refusal;
        }
        if !takes(charge, action) {
            return counter.allowed(rule, now);
        }

        let usage = self.policies.entry(hashed.policy()).or_default();
        let raw;
        if has_room {
            usage.keys += 1;
            let generation = next_generation(&mut self.generations);
            let mut state = CounterState { counter: counter.inherited(rule, now), generation, tag: QuotaTag::of(rule) };
            raw = state.take(charge, rule, &mut self.generations, now);
            self.first_expiry = self.first_expiry.min(state.counter.clear_at());
            if state.tag.is_none() {
                self.quotas.insert(hashed.id, Quotas::new(*rule, mem::replace(&mut state.counter, Counter::new(rule))));
            }
            self.entries
                .insert_unique(hashed.hash, Entry { id: hashed.id, state }, |entry| hash(&self.hasher, entry.id));
        } else {
            usage.overflow.resize_with(OVERFLOW, || CounterState {
                counter: Counter::new(rule),
                generation: 0,
                tag: None,
            });
            let shared = &mut usage.overflow[hashed.bucket()];
            raw = shared.take(charge, &counter.shared_rule(&sliding_if_fixed(rule), now), &mut self.generations, now);
            self.first_expiry = self.first_expiry.min(shared.counter.clear_at());
        }
        raw
    }

    pub(super) fn give_back(&mut self, hashed: &HashedId, charge: &Charge, stamp: Stamp, kept: u64, now: Micros) {
        let now = self.advance(now);
        let (rule, cost, charged) = (&charge.rule, charge.cost_u64(), stamp.mark);
        let is_current = |state: &CounterState| u64::from(state.generation) == stamp.generation;
        let (state, rule) = match self.entries.find_mut(hashed.hash, |entry| entry.id == hashed.id) {
            Some(Entry { state, .. }) if is_current(state) && !state.counts_by(rule) => {
                return state.with_quotas(&mut self.quotas, hashed, rule, |quotas, _| {
                    quotas.give_back(rule, cost, kept, charged, now);
                    self.first_expiry = self.first_expiry.min(quotas.clear_at());
                });
            }
            Some(entry) => (Some(&mut entry.state), *rule),
            None => (self.overflow(hashed), sliding_if_fixed(rule)),
        };
        if let Some(CounterState { counter, .. }) = state.filter(|state| is_current(state)) {
            counter.give_back(&rule, cost, kept, charged, now);
            let clear_at = counter.clear_at();
            self.first_expiry = self.first_expiry.min(clear_at);
        }
    }

    /// An overflow bucket holds what other keys have used too, so it is never reset.
    pub(super) fn reset(&mut self, hashed: &HashedId, rule: &Rule) {
        self.strikes.remove(&hashed.id);
        self.quotas.remove(&hashed.id);
        if let Some(entry) = self.entries.find_mut(hashed.hash, |entry| entry.id == hashed.id) {
            entry.state.counter = Counter::new(rule);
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
        self.strikes.retain(|_, strikes| is_live(strikes.until()));
        self.quotas.retain(|_, quotas| is_live(quotas.clear_at()));
        self.entries.retain(|entry| {
            let keep = is_live(entry.state.counter.clear_at())
                || self.strikes.contains_key(&entry.id)
                || (entry.state.tag.is_none() && self.quotas.contains_key(&entry.id));
            if !keep && let Some(usage) = self.policies.get_mut(&policy_of(entry.id)) {
                usage.keys -= 1;
            }
            keep
        });
        self.policies.retain(|_, usage| {
            if !usage.overflow.iter().any(|shared| is_live(shared.counter.clear_at())) {
                usage.overflow = Vec::new();
            }
            usage.keys > 0 || !usage.overflow.is_empty()
        });
        self.strikes.shrink_to(2 * self.strikes.len());
        self.quotas.shrink_to(2 * self.quotas.len());
        self.policies.shrink_to(2 * self.policies.len());
        (self.first_expiry, self.new_keys) = (first_expiry, 0);

        // Removals leave tombstones, which make a table that is over half full double in size.
        if self.entries.len() < before {
            let rehash = |entry: &Entry| hash(&self.hasher, entry.id);
            let fresh = HashTable::with_capacity(self.entries.len());
            for entry in mem::replace(&mut self.entries, fresh) {
                self.entries.insert_unique(rehash(&entry), entry, rehash);
            }
        }
    }

    /// Whether a new key can have an entry. A full shard is swept first, if enough new keys have come to amortize it.
    fn make_room(&mut self, hashed: &HashedId, now: Micros) -> bool {
        self.new_keys += 1;
        let has_room = self.has_room(hashed);
        if (!has_room || self.entries.len() == self.entries.capacity()) && self.new_keys > self.entries.len() / 16 {
            self.sweep(now);
            return self.has_room(hashed);
        }
        has_room
    }

    fn has_room(&self, hashed: &HashedId) -> bool {
        let held = self.policies.get(&hashed.policy()).map_or(0, |usage| usage.keys);
        held < (self.capacity - self.entries.len()).saturating_mul(KEYS_PER_FREE_SLOT)
    }

    fn overflow(&mut self, hashed: &HashedId) -> Option<&mut CounterState> {
        self.policies.get_mut(&hashed.policy())?.overflow.get_mut(hashed.bucket())
    }

    #[inline]
    fn advance(&mut self, now: Micros) -> Micros {
        self.now = self.now.max(now);
        self.now
    }
}

impl CounterState {
    #[inline]
    fn counts_by(&self, rule: &Rule) -> bool {
        self.tag.is_some_and(|tag| tag.matches(&self.counter, rule))
    }

    /// Counts `charge` at the rate of `counted_by`.
    #[inline]
    fn take(&mut self, charge: &Charge, counted_by: &Rule, generations: &mut u32, now: Micros) -> RawVerdict {
        if self.counter.clear_at() <= now {
            self.generation = next_generation(generations);
        }
        self.counter.add(counted_by, charge.cost_u64(), now);
        self.counter.allowed(&charge.rule, now).taken(self.generation, now)
    }

    /// Lends `change` the key's counters and generation. They then go inline if they fit, and into `table` if not.
    fn with_quotas<T>(
        &mut self,
        table: &mut HashMap<u128, Quotas>,
        hashed: &HashedId,
        rule: &Rule,
        change: impl FnOnce(&mut Quotas, &mut u32) -> T,
    ) -> T {
        let counter = mem::replace(&mut self.counter, Counter::new(rule));
        let mut quotas = match self.tag.take() {
            Some(tag) => Quotas::new(tag.restore(&counter, rule), counter),
            None => table.remove(&hashed.id).unwrap_or_else(|| Quotas::new(*rule, counter)),
        };
        let result = change(&mut quotas, &mut self.generation);
        match quotas.only().and_then(|(rule, counter)| Some((QuotaTag::of(rule)?, counter))) {
            Some((tag, counter)) => (self.tag, self.counter) = (Some(tag), counter.clone()),
            None => drop(table.insert(hashed.id, quotas)),
        }
        result
    }
}

impl HashedId {
    fn policy(&self) -> u32 {
        policy_of(self.id)
    }

    fn bucket(&self) -> usize {
        self.hash as usize % OVERFLOW
    }
}

/// The rule by which to count in an overflow bucket. The other keys' fixed window may be about to end, so a key that
/// joined it would get one window more than its own.
fn sliding_if_fixed(rule: &Rule) -> Rule {
    if rule.algorithm() == Algorithm::Fixed { rule.with_algorithm(Algorithm::Sliding) } else { *rule }
}

fn policy_of(id: u128) -> u32 {
    (id >> 96) as u32
}

#[inline]
fn next_generation(generations: &mut u32) -> u32 {
    *generations = generations.wrapping_add(1);
    *generations
}

#[inline]
fn takes(charge: &Charge, action: Action) -> bool {
    matches!(action, Action::Charge | Action::Record) && charge.cost_u64() > 0
}

#[inline]
fn judge(counter: &Counter, charge: &Charge, now: Micros) -> Option<RawVerdict> {
    let wait = counter.wait(&charge.rule, charge.cost_u64(), now);
    (wait > 0).then(|| RawVerdict::new(Outcome::Refused, 0, wait))
}

/// The refusal of a key that has an entry, unless its charge passes.
#[inline]
fn judge_entry(
    strikes: &mut HashMap<u128, Strikes>,
    hashed: &HashedId,
    counter: &Counter,
    charge: &Charge,
    action: Action,
    now: Micros,
) -> Option<RawVerdict> {
    match action {
        Action::Record | Action::KeepQuota => None,
        _ if charge.rule.counts_refusals() => {
            judge_with_strikes(strikes, hashed.id, counter, charge, action != Action::Peek, now)
        }
        _ => judge(counter, charge, now),
    }
}

#[inline(never)]
fn judge_with_strikes(
    all: &mut HashMap<u128, Strikes>,
    id: u128,
    counter: &Counter,
    charge: &Charge,
    attempt: bool,
    now: Micros,
) -> Option<RawVerdict> {
    let mut strikes = all.get(&id).cloned().unwrap_or_default();
    let refusal = strikes.judge(counter, &charge.rule, charge.cost_u64(), attempt, now)?;
    if strikes.until() > now {
        all.insert(id, strikes);
    }
    Some(refusal)
}
