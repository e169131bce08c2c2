//! The default store: bounded, sharded, in this process.

mod shard;

use std::{
    fmt,
    hash::BuildHasher,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::fast::RandomState;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use self::shard::{Action, HashedId, Shard};
use super::{
    Charge, Claim, Feature, Leases, Receipt, Store, StoreError, Verdict, Verdict64, Verdicts64,
    algorithm::RawVerdict,
    leases::Claims,
    rule::{Micros, micros},
    store::{Stamp, narrow_methods},
};
use crate::{Clock, Eager};

/// Just under what a table of 2<sup>14</sup> slots holds, and few enough to sweep in well under a millisecond.
const SHARD_KEYS: usize = 14_000;

/// The time between the routine sweeps of one shard and the next.
const SWEEP_STEP: Micros = 100_000;

/// More than the time between two ticks of any kernel.
const MAX_TICK: Duration = Duration::from_millis(50);

/// Counters in this process's memory. Clones share them.
///
/// It holds a bounded number of keys, allocates as they come, and reclaims expired ones as it is used. A live counter
/// is never evicted. When there is no room, a policy's new keys share a fixed set of overflow buckets: they may be
/// refused early, but none gets more than its limit. One policy can fill 16/17 of the store at most, which leaves room
/// for the others.
///
/// ```
/// let store = wrpc::limit::MemoryStore::with_capacity(50_000);
/// assert!(store.is_empty());
/// ```
#[derive(Clone)]
pub struct MemoryStore(Arc<Shards>);

struct Shards {
    shards: Box<[Padded]>,
    hasher: RandomState,
    next_sweep: AtomicU64,
    /// The limiters on this store are in one process, so they share this table and need no claims.
    leases: Leases,
    claims: Claims,
}

/// Keeps neighbouring locks out of each other's cache lines.
#[repr(align(128))]
struct Padded(Mutex<Shard>);

impl MemoryStore {
    /// A store for up to 1,000,000 keys.
    pub fn new() -> Self {
        Self::with_capacity(1_000_000)
    }

    /// A store for up to `keys` keys, over all policies.
    pub fn with_capacity(keys: usize) -> Self {
        let count = keys.div_ceil(SHARD_KEYS).max((keys / 1024).min(16)).clamp(1, 1 << 16);
        let hasher = RandomState::default();
        let shard = |index| Shard::new(keys / count + usize::from(index < keys % count), hasher.clone());
        let shards = (0..count).map(|index| Padded(Mutex::new(shard(index)))).collect();
        Self(Arc::new(Shards {
            shards,
            hasher,
            next_sweep: AtomicU64::new(0),
            leases: Leases::default(),
            claims: Claims::default(),
        }))
    }

    /// How many keys it holds, with those that have expired and are yet to be reclaimed.
    pub fn len(&self) -> usize {
        self.0.shards.iter().map(|shard| shard.0.lock().len()).sum()
    }

    pub(crate) fn leases(&self) -> &Leases {
        &self.0.leases
    }

    /// Whether it holds no key.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// [`Store::charge`] for one charge, which here neither waits nor fails.
    #[inline]
    pub fn charge_one(&self, charge: &Charge, now: Duration) -> Verdict {
        self.apply(charge, Action::Charge, now).narrow()
    }

    /// Takes one charge at the time that `clock` tells, as the limiter does.
    ///
    /// Reading the system's clock exactly would take as long as all the rest. So a limit whose quota takes a second or
    /// more to come back goes by the time of the kernel's last tick, which is a few milliseconds old at most.
    #[doc(hidden)]
    #[inline]
    pub fn charge_now(&self, charge: &Charge, clock: &Clock) -> Verdict64 {
        let rule = &charge.rule;
        let is_slow = rule.span() >= 1_000_000 && rule.capacity_u64() >= rule.limit_u64();
        let mut is_exact = !is_slow || rule.counts_refusals();
        loop {
            let now = if is_exact { micros(clock.now()) } else { clock.coarse_micros() };
            let verdict = self.apply_at(charge, Action::Charge, now);
            // A caller who has waited as long as it was told to must not be refused by a clock that is behind.
            if is_exact || verdict.is_allowed() || verdict.wait > MAX_TICK {
                return verdict;
            }
            is_exact = true;
        }
    }

    /// [`Store::charge`], which here neither waits nor fails.
    pub(crate) fn charge_all(&self, charges: &[Charge], now: Duration) -> Verdicts64 {
        let now = micros(now);
        self.sweep_if_due(now);
        // Locking in order rules out a deadlock.
        let (mut ids, mut order) = (SmallVec::<[HashedId; 4]>::new(), SmallVec::<[usize; 4]>::new());
        for charge in charges {
            let hashed = self.hashed_id(charge);
            if let Err(place) = order.binary_search(&self.shard_of(&hashed)) {
                order.insert(place, self.shard_of(&hashed));
            }
            ids.push(hashed);
        }
        let mut locked = SmallVec::<[MutexGuard<'_, Shard>; 4]>::new();
        order.iter().for_each(|&index| locked.push(self.0.shards[index].0.lock()));
        let (ids, order, locked) = (&ids[..], &order[..], &mut locked[..]);
        let mut apply = |hashed: &HashedId, charge: &Charge, action| {
            let place = order.iter().take_while(|index| **index < self.shard_of(hashed)).count();
            locked[place].apply(hashed, charge, action, now)
        };

        let (mut judged, mut is_stopped) = (SmallVec::<[RawVerdict; 4]>::new(), false);
        for (charge, hashed) in charges.iter().zip(ids) {
            // A counter that is named twice has to have room for both.
            let earlier =
                judged.iter().zip(ids).zip(charges).filter(|((it, other), _)| other.id == hashed.id && it.is_allowed());
            let verdict = match earlier.fold(0, |cost: u64, (_, other)| cost.saturating_add(other.cost_u64())) {
                0 => apply(hashed, charge, Action::Attempt),
                more => apply(hashed, &charge.with_cost_u64(charge.cost_u64().saturating_add(more)), Action::Attempt),
            };
            is_stopped |= !charge.shadow && !verdict.is_allowed();
            judged.push(verdict);
        }
        let mut verdicts = Verdicts64::new();
        for ((charge, hashed), verdict) in charges.iter().zip(ids).zip(&judged) {
            let verdict =
                if verdict.is_allowed() && !is_stopped { apply(hashed, charge, Action::Record) } else { *verdict };
            verdicts.push(verdict.verdict(&charge.rule));
        }
        verdicts
    }

    pub(super) fn peek_one(&self, charge: &Charge, now: Duration) -> Verdict64 {
        self.apply(charge, Action::Peek, now)
    }

    /// Judges a charge that will not be taken, and holds a refusal against its key.
    pub(super) fn attempt(&self, charge: &Charge, now: Duration) -> Verdict64 {
        self.apply(charge, Action::Attempt, now)
    }

    /// Counts a charge that another store has admitted, whether or not it fits here.
    pub(super) fn record(&self, charge: &Charge, now: Duration) -> Stamp {
        self.apply(charge, Action::Record, now).receipt.map_or(Stamp::NONE, |receipt| receipt.stamp)
    }

    /// Starts counting by the quota of a charge that another store has refused.
    pub(super) fn keep_quota(&self, charge: &Charge, now: Duration) {
        self.apply(charge, Action::KeepQuota, now);
    }

    /// Lowers a charge to the cost `kept`.
    pub(super) fn give_back(&self, charge: &Charge, stamp: Stamp, kept: u64, now: Duration) {
        let hashed = self.hashed_id(charge);
        self.lock(&hashed).give_back(&hashed, charge, stamp, kept, micros(now));
    }

    /// [`Store::settle`], which here neither waits nor fails.
    pub(super) fn settle_one(&self, charge: &Charge, stamp: Stamp, cost: u64, now: Duration) -> Verdict64 {
        match cost.checked_sub(charge.cost_u64()) {
            Some(more) => _ = self.record(&charge.with_cost_u64(more), now),
            None => self.give_back(charge, stamp, cost, now),
        }
        self.peek_one(&Charge::new(charge.key, charge.rule.forgiving()), now)
    }

    pub(super) fn forget(&self, charge: &Charge) {
        let hashed = self.hashed_id(charge);
        self.lock(&hashed).reset(&hashed, &charge.rule);
    }

    #[inline]
    fn apply(&self, charge: &Charge, action: Action, now: Duration) -> Verdict64 {
        self.apply_at(charge, action, micros(now))
    }

    #[inline(always)]
    fn apply_at(&self, charge: &Charge, action: Action, now: Micros) -> Verdict64 {
        self.sweep_if_due(now);
        let hashed = self.hashed_id(charge);
        let raw = self.lock(&hashed).apply(&hashed, charge, action, now);
        raw.verdict(&charge.rule)
    }

    #[inline]
    fn hashed_id(&self, charge: &Charge) -> HashedId {
        let id = charge.counter();
        HashedId { id, hash: hash(&self.0.hasher, id) }
    }

    /// Uses the middle bits of the hash, because the tables use its lowest and highest bits.
    #[inline]
    fn shard_of(&self, hashed: &HashedId) -> usize {
        ((u64::from((hashed.hash >> 24) as u32) * self.0.shards.len() as u64) >> 32) as usize
    }

    #[inline]
    fn lock(&self, hashed: &HashedId) -> MutexGuard<'_, Shard> {
        self.0.shards[self.shard_of(hashed)].0.lock()
    }

    #[inline]
    fn sweep_if_due(&self, now: Micros) {
        let due = self.0.next_sweep.load(Relaxed);
        if now >= due {
            self.sweep_next(due, now);
        }
    }

    /// Shards are swept in rotation, so that even those which no call visits free their memory. After an idle period,
    /// each call runs one of the missed sweeps.
    #[cold]
    fn sweep_next(&self, due: Micros, now: Micros) {
        let count = self.0.shards.len() as u64;
        let turn = (due / SWEEP_STEP).max((now / SWEEP_STEP).saturating_sub(count - 1));
        if self.0.next_sweep.compare_exchange(due, (turn + 1) * SWEEP_STEP, Relaxed, Relaxed).is_ok() {
            self.0.shards[(turn % count) as usize].0.lock().sweep(now);
        }
    }
}

/// One multiplication leaves runs of addresses unevenly spread over the shards for some seeds; a second evens them out.
#[inline]
fn hash(hasher: &RandomState, id: u128) -> u64 {
    hasher.hash_one(hasher.hash_one(id))
}

impl Store for MemoryStore {
    narrow_methods!();

    fn supports(&self, _: Feature) -> bool {
        true
    }

    #[inline]
    fn charge_u64(&self, charges: &[Charge], now: Duration) -> Eager<'_, Result<Verdicts64, StoreError>> {
        Eager::now(Ok(match charges {
            [charge] => {
                let mut verdicts = Verdicts64::new();
                verdicts.push(self.apply(charge, Action::Charge, now));
                verdicts
            }
            _ => self.charge_all(charges, now),
        }))
    }

    fn peek_u64(&self, charge: &Charge, now: Duration) -> Eager<'_, Result<Verdict64, StoreError>> {
        Eager::now(Ok(self.peek_one(charge, now)))
    }

    fn refund(&self, charge: &Charge, receipt: Receipt, now: Duration) -> Eager<'_, Result<(), StoreError>> {
        self.give_back(charge, receipt.stamp, 0, now);
        Eager::now(Ok(()))
    }

    fn settle(
        &self,
        charge: &Charge,
        receipt: Option<Receipt>,
        cost: u64,
        now: Duration,
    ) -> Eager<'_, Result<Verdict64, StoreError>> {
        Eager::now(Ok(self.settle_one(charge, receipt.map_or(Stamp::NONE, |receipt| receipt.stamp), cost, now)))
    }

    fn lease(&self, claim: &Claim, now: Duration) -> Eager<'_, Result<u64, StoreError>> {
        Eager::now(Ok(self.0.claims.record(claim, now)))
    }

    fn reset(&self, charge: &Charge, _: Duration) -> Eager<'_, Result<(), StoreError>> {
        self.forget(charge);
        Eager::now(Ok(()))
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").field("len", &self.len()).finish_non_exhaustive()
    }
}
