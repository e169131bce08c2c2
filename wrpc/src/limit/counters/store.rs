//! What a store is asked, and what it answers.

use std::{error::Error, sync::Arc, time::Duration};

use smallvec::SmallVec;

use super::{Claim, Key, Rule, calendar::Period, rule::saturate};
use crate::Eager;

/// Keeps the counters.
///
/// `now` is the router's [`Clock::now`](crate::Clock::now). A store that nodes share goes by a clock of its own.
///
/// A store that has to wait takes its operations in the order in which their futures are first polled (or sooner, in
/// the order of the calls). It only has to report its failures: the router adds the deadline and applies each rule's
/// [`OnStoreError`](super::OnStoreError).
///
/// Four methods are required. The others belong to a [`Feature`], and are called only if the store
/// [`supports`](Self::supports) it.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), wrpc::limit::StoreError> {
/// use std::time::Duration;
/// use wrpc::limit::{Charge, Keyspace, MemoryStore, Outcome, Part, Rule, Store};
///
/// let store = MemoryStore::new();
/// let key = Keyspace::new("export").key(&[Part::Bytes("user", b"ada")]);
/// let charge = Charge::new(key, Rule::new(1, Duration::from_secs(60)));
///
/// assert_eq!(store.charge(&[charge], Duration::ZERO).await?[0].outcome, Outcome::Allowed);
/// let verdicts = store.charge(&[charge], Duration::from_secs(45)).await?;
/// assert_eq!((verdicts[0].outcome, verdicts[0].wait), (Outcome::Refused, Duration::from_secs(15)));
/// # Ok(()) }
/// ```
pub trait Store: Send + Sync + 'static {
    /// Takes every charge or, if one that is not a shadow is refused, none. Gives one verdict for each, in order.
    fn charge(&self, charges: &[Charge], now: Duration) -> Eager<'_, Result<Verdicts, StoreError>>;

    /// Tells whether `charge` would pass and what is left now, and changes nothing.
    fn peek(&self, charge: &Charge, now: Duration) -> Eager<'_, Result<Verdict, StoreError>>;

    /// Gives back as much of `charge` as still counts: nothing after its window, or after a reset.
    fn refund(&self, charge: &Charge, receipt: Receipt, now: Duration) -> Eager<'_, Result<(), StoreError>>;

    /// Forgets what the key of `charge` has used, and lifts its penalty and ban.
    fn reset(&self, charge: &Charge, now: Duration) -> Eager<'_, Result<(), StoreError>>;

    /// Where the store keeps changes made at run time. Without it, those fail and a router cannot have a console.
    fn records(&self) -> Option<&dyn super::Records> {
        None
    }

    /// Whether the store has this feature. A limit that needs one which the store lacks is refused when it is built.
    fn supports(&self, feature: Feature) -> bool {
        let _ = feature;
        false
    }

    /// As [`charge`](Self::charge), with [`Feature::LargeNumbers`]. The limiter calls this one.
    fn charge_u64(&self, charges: &[Charge], now: Duration) -> Eager<'_, Result<Verdicts64, StoreError>> {
        self.charge(charges, now).map(|verdicts| Ok(verdicts?.into_iter().map(Verdict::widen).collect()))
    }

    /// As [`peek`](Self::peek), with [`Feature::LargeNumbers`]. The limiter calls this one.
    fn peek_u64(&self, charge: &Charge, now: Duration) -> Eager<'_, Result<Verdict64, StoreError>> {
        self.peek(charge, now).map(|verdict| verdict.map(Verdict::widen))
    }

    /// Changes what `charge` costs to `cost`, in one atomic step. This is [`Feature::Settling`].
    ///
    /// A lower cost gives back the difference, as far as it still counts, and only with a `receipt`. A higher one counts
    /// the difference from now, whether or not it fits. The verdict is that of a peek at a cost of 1 afterwards, with no
    /// regard to bans and penalties.
    fn settle(
        &self,
        charge: &Charge,
        receipt: Option<Receipt>,
        cost: u64,
        now: Duration,
    ) -> Eager<'_, Result<Verdict64, StoreError>> {
        let _ = (charge, receipt, cost, now);
        Eager::now(Err(StoreError::new("it does not implement `Store::settle`")))
    }

    /// Replaces what a node holds of a key's leases, in one atomic step. This is [`Feature::Leases`].
    ///
    /// It returns the node's room: the limit, less what the other nodes hold, less one for each node that has waited
    /// longer. The node then holds what it held, and as many of the wanted leases as fit in that room. If some do not
    /// and it has waited, it keeps a place as waiting since then. [`Claim`] says how long leases and places last.
    fn lease(&self, claim: &Claim, now: Duration) -> Eager<'_, Result<u64, StoreError>> {
        let _ = (claim, now);
        Eager::now(Err(StoreError::new("it does not implement `Store::lease`")))
    }
}

/// Implements `charge` and `peek` by their 64-bit forms.
macro_rules! narrow_methods {
    () => {
        #[inline]
        fn charge(&self, charges: &[Charge], now: Duration) -> Eager<'_, Result<$crate::limit::Verdicts, StoreError>> {
            self.charge_u64(charges, now).map(|verdicts| Ok(verdicts?.into_iter().map(Verdict64::narrow).collect()))
        }

        fn peek(&self, charge: &Charge, now: Duration) -> Eager<'_, Result<$crate::limit::Verdict, StoreError>> {
            self.peek_u64(charge, now).map(|verdict| verdict.map(Verdict64::narrow))
        }
    };
}
pub(super) use narrow_methods;

/// Something that a [`Store`] may or may not be able to do. The built-in stores have all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Feature {
    /// Limits and costs above `u32::MAX`. The store implements [`Store::charge_u64`] and [`Store::peek_u64`], and reads
    /// the numbers of a [`Charge`] and a [`Rule`] with the methods that end in `_u64`.
    LargeNumbers,
    /// Costs that are known afterwards, and costs in bytes. The store implements [`Store::settle`].
    Settling,
    /// Concurrency limits. The store implements [`Store::lease`].
    Leases,
}

/// A request for some of a key's quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Charge {
    /// Whose quota.
    pub key: Key,
    /// The numbers that hold for this call.
    pub rule: Rule,
    /// How much, up to `u32::MAX`. A cost above the rule's [capacity](Rule::capacity) is always refused.
    pub cost: u32,
    /// The part of the cost that is above `u32::MAX`.
    pub(super) excess: u64,
    /// A shadow is judged like any charge, but its refusal does not stop the others.
    pub shadow: bool,
    pub(super) period: Option<Period>,
}

impl Charge {
    /// A charge of 1.
    #[inline]
    pub const fn new(key: Key, rule: Rule) -> Self {
        Self { key, rule, cost: 1, excess: 0, shadow: false, period: None }
    }

    /// Sets the cost.
    #[inline]
    pub const fn with_cost(self, cost: u32) -> Self {
        Self { cost, excess: 0, ..self }
    }

    /// As [`with_cost`](Self::with_cost), for any cost.
    #[inline]
    pub const fn with_cost_u64(mut self, cost: u64) -> Self {
        self.set_cost(cost);
        self
    }

    #[inline]
    pub(in crate::limit) const fn set_cost(&mut self, cost: u64) {
        (self.cost, self.excess) = (saturate(cost), cost.saturating_sub(u32::MAX as u64));
    }

    /// The whole cost.
    #[inline]
    pub const fn cost_u64(&self) -> u64 {
        self.cost as u64 + self.excess
    }

    /// Sets whether this is a shadow.
    #[inline]
    pub const fn with_shadow(self, shadow: bool) -> Self {
        Self { shadow, ..self }
    }

    /// Names the counter: the key, with the algorithm among the bits of its policy.
    #[inline]
    pub(super) fn counter(&self) -> u128 {
        self.key.bits() ^ (self.rule.algorithm() as u128) << 96
    }

    /// Whether `verdict`, given for this charge, keeps the others from being taken.
    pub(super) fn stops_others(&self, verdict: &Verdict64) -> bool {
        !self.shadow && !verdict.is_allowed()
    }
}

/// One verdict for each charge. Two fit without allocating; build it with `collect()`.
pub type Verdicts = SmallVec<[Verdict; 2]>;

/// One verdict for each charge, with 64-bit numbers. Build it with `collect()`.
pub type Verdicts64 = SmallVec<[Verdict64; 4]>;

/// A verdict with 64-bit numbers.
pub type Verdict64 = Verdict<u64>;

/// A store's answer to one charge.
#[derive(Debug, PartialEq, Eq)]
pub struct Verdict<N = u32> {
    /// Whether this charge, by itself, passes.
    pub outcome: Outcome,
    /// The rule's limit.
    pub limit: N,
    /// What is left; 0 if refused.
    pub remaining: N,
    /// If refused, the time until the same charge can pass. If allowed, the time until some quota comes back.
    pub wait: Duration,
    /// Present if quota was taken.
    pub receipt: Option<Receipt>,
}

impl<N> Verdict<N> {
    /// Whether the outcome is [`Outcome::Allowed`].
    #[inline]
    pub fn is_allowed(&self) -> bool {
        self.outcome == Outcome::Allowed
    }
}

impl Verdict {
    fn widen(self) -> Verdict64 {
        let Self { outcome, limit, remaining, wait, receipt } = self;
        Verdict { outcome, limit: limit.into(), remaining: remaining.into(), wait, receipt }
    }
}

impl Verdict64 {
    #[inline]
    pub(super) fn new(outcome: Outcome, rule: &Rule, remaining: u64, wait: u64) -> Self {
        Self { outcome, limit: rule.limit_u64(), remaining, wait: Duration::from_micros(wait), receipt: None }
    }

    #[inline]
    pub(super) fn narrow(self) -> Verdict {
        let Self { outcome, limit, remaining, wait, receipt } = self;
        Verdict { outcome, limit: saturate(limit), remaining: saturate(remaining), wait, receipt }
    }
}

/// Whether a charge passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// It is within the limit.
    Allowed,
    /// It is over the limit, or under a penalty: a 429.
    Refused,
    /// The key has been refused too often: a 403.
    Banned,
}

/// Proof that a charge was taken. A refund uses it up, and it cannot be cloned, so nothing is given back twice.
#[derive(Debug, PartialEq, Eq)]
pub struct Receipt {
    pub(super) stamp: Stamp,
    /// The same charge in this node's fallback store, which limits while a remote store is down.
    pub(super) local: Stamp,
}

/// What a store needs to find a charge again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub(super) generation: u64,
    pub(super) mark: u64,
}

impl Stamp {
    /// Stands for a charge that this store did not take.
    pub(super) const NONE: Self = Self { generation: u64::MAX, mark: u64::MAX };
}

impl Receipt {
    /// Stands for no charge. Its refund only makes a node forget the refusals that it has cached for the key.
    pub(in crate::limit) const NONE: Self = Self { stamp: Stamp::NONE, local: Stamp::NONE };

    /// A receipt that holds two numbers of the store's choosing, not both `u64::MAX`: say, which incarnation of the
    /// counter was charged, and when.
    #[inline]
    pub fn new(generation: u64, mark: u64) -> Self {
        Self { stamp: Stamp { generation, mark }, local: Stamp::NONE }
    }

    /// The numbers given to [`new`](Self::new).
    pub fn into_parts(self) -> (u64, u64) {
        (self.stamp.generation, self.stamp.mark)
    }
}

/// A store could not answer.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the rate limit store failed: {0}")]
pub struct StoreError(Arc<dyn Error + Send + Sync>);

impl StoreError {
    /// Wraps an error or a message.
    pub fn new(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(cause.into().into())
    }
}
