//! Counts items and bytes against nested bounds: a connection's, its address's and the server's.

use std::{
    fmt, iter, mem,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use bytes::Bytes;

use super::Bound;
use crate::Result;

const BYTE_BITS: u32 = 40;
/// Arguments up to this size are never refused for what other connections hold. The bounds on calls limit their sum.
const SMALL: usize = 4 << 10;

/// A number of items and of bytes in one word, so that both change in one atomic step.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Amount(u64);

impl Amount {
    /// One call, connection or the like, which holds this many bytes.
    pub(crate) fn item(bytes: usize) -> Self {
        Self(1 << BYTE_BITS | Self::only_bytes(bytes).0)
    }

    pub(crate) fn only_bytes(bytes: usize) -> Self {
        Self(u32::try_from(bytes).unwrap_or(u32::MAX).into())
    }

    pub(crate) fn items(self) -> usize {
        (self.0 >> BYTE_BITS) as usize
    }

    pub(crate) fn bytes(self) -> usize {
        usize::try_from(self.0 & ((1 << BYTE_BITS) - 1)).unwrap_or(usize::MAX)
    }
}

/// How much an [`Account`] may hold, each with the bound that says so.
#[derive(Clone, Copy)]
pub(crate) struct Capacity {
    pub(crate) items: (usize, &'static Bound),
    pub(crate) bytes: (usize, &'static Bound),
    /// How far answers may take the bytes. Their size is not known until the work is done, so this can be higher.
    pub(crate) bytes_with_answers: usize,
}

impl Capacity {
    /// A bound on the number of items alone.
    pub(crate) fn items(items: usize, bound: &'static Bound) -> Self {
        Self { items: (items, bound), bytes: (usize::MAX, bound), bytes_with_answers: usize::MAX }
    }
}

/// What one holder has reserved. It counts against the parent's capacity too.
#[expect(missing_debug_implementations, reason = "users cannot name it")]
pub struct Account {
    used: AtomicU64,
    pub(super) capacity: Capacity,
    parent: Option<Arc<Self>>,
    /// When an address's [wasted packets](super::FloodBudget) are paid for, in microseconds by the router's clock.
    pub(super) debt_until: AtomicU64,
}

impl Account {
    pub(crate) fn new(capacity: Capacity, parent: Option<Arc<Self>>) -> Self {
        Self { used: AtomicU64::new(0), capacity, parent, debt_until: AtomicU64::new(0) }
    }

    pub(crate) fn used(&self) -> Amount {
        Amount(self.used.load(SeqCst))
    }

    /// An empty reservation that counts against the parents alone.
    pub(crate) fn reserve_in_parent(&self) -> Reservation {
        Reservation::new(Arc::clone(self.parent.as_ref().expect("a connection's account has a parent")))
    }

    /// The bound of the innermost account that holds more than `times` what answers may take it to.
    #[inline]
    pub(crate) fn full_of_answers(&self, times: usize) -> Option<&'static Bound> {
        let is_full = |it: &&Self| it.used().bytes() > it.capacity.bytes_with_answers.saturating_mul(times);
        self.and_parents().find(is_full).map(|account| account.capacity.bytes.1)
    }

    #[inline]
    fn and_parents(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |account| account.parent.as_deref())
    }
}

/// Memory that counts against the [`Bounds`](crate::Bounds) of an address and the server until this is dropped.
///
/// A transport gets one from [`Connection::reserve`](crate::Connection::reserve), for bytes that it buffers itself.
pub struct Reservation<A: AsRef<Account> = Arc<Account>> {
    holder: A,
    amount: Amount,
    size: usize,
}

impl Reservation {
    /// Up to this size, a buffer is part of what any connection costs, and is not counted.
    pub const FREE: usize = 16 << 10;

    /// The number of bytes that was last given to [`resize`](Self::resize).
    pub fn size(&self) -> usize {
        self.size
    }

    /// Counts this many bytes in place of the earlier ones. It counts them even if they do not fit, which is a 429 or
    /// a 503.
    #[inline]
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        self.count(bytes).map_or(Ok(()), |exceeded| Err(exceeded.refuse()))
    }

    /// Whether an account that this counts against is more than half full.
    pub(crate) fn is_crowded(&self) -> bool {
        self.holder.and_parents().any(|account| account.used().bytes() > account.capacity.bytes.0 / 2)
    }

    /// Counts `buffer` until the returned bytes are dropped.
    pub(crate) fn attach_to(mut self, buffer: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        self.count(buffer.as_ref().len());
        Bytes::from_owner(Reserved(buffer, self))
    }

    /// Like [`resize`](Self::resize), for bytes that are kept in any case. It returns the bound that they exceed.
    #[inline]
    pub(crate) fn count(&mut self, bytes: usize) -> Option<&'static Bound> {
        self.size = bytes;
        self.set(Amount::only_bytes(if bytes > Self::FREE { bytes } else { 0 })).err()
    }
}

/// A buffer with the reservation that counts it.
struct Reserved<T>(T, #[expect(dead_code, reason = "held for its `Drop`")] Reservation);

impl<T: AsRef<[u8]>> AsRef<[u8]> for Reserved<T> {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

impl<A: AsRef<Account>> Reservation<A> {
    #[inline]
    pub(crate) fn new(holder: A) -> Self {
        Self { holder, amount: Amount::default(), size: 0 }
    }

    #[inline]
    pub(crate) fn holder(&self) -> &A {
        &self.holder
    }

    #[inline]
    pub(crate) fn holder_mut(&mut self) -> &mut A {
        &mut self.holder
    }

    /// Whether what is reserved would do for `amount`, with only a few bytes to spare.
    #[inline]
    pub(crate) fn covers(&self, amount: Amount) -> bool {
        self.amount.items() == amount.items() && (amount.bytes()..=SMALL).contains(&self.amount.bytes())
    }

    /// Reserves `amount` in place of the earlier one, whether or not it fits. The error is the innermost bound
    /// that it exceeds.
    #[inline]
    pub(crate) fn set(&mut self, amount: Amount) -> Result<(), &'static Bound> {
        if amount == Amount::default() {
            self.release();
            return Ok(());
        }
        let (change, mut exceeded) = (amount.0.wrapping_sub(mem::replace(&mut self.amount, amount).0), None);
        for (depth, Account { used, capacity, .. }) in self.holder.as_ref().and_parents().enumerate() {
            let used = Amount(used.fetch_add(change, SeqCst).wrapping_add(change));
            if amount.items() > 0 && used.items() > capacity.items.0 {
                exceeded.get_or_insert(capacity.items.1);
            } else if used.bytes() > capacity.bytes.0 && (depth == 0 || amount.bytes() > SMALL) {
                exceeded.get_or_insert(capacity.bytes.1);
            }
        }
        exceeded.map_or(Ok(()), Err)
    }

    #[inline]
    pub(crate) fn release(&mut self) {
        let Amount(amount @ 1..) = mem::take(&mut self.amount) else { return };
        self.holder.as_ref().and_parents().for_each(|account| _ = account.used.fetch_sub(amount, SeqCst));
    }

    /// Moves what is reserved to a new guard, and leaves this one empty.
    pub(crate) fn take(&mut self) -> Self
    where
        A: Clone,
    {
        Self { holder: self.holder.clone(), amount: mem::take(&mut self.amount), size: mem::take(&mut self.size) }
    }
}

impl<A: AsRef<Account>> Drop for Reservation<A> {
    #[inline]
    fn drop(&mut self) {
        self.release();
    }
}

impl<A: AsRef<Account>> fmt::Debug for Reservation<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation").field("bytes", &self.amount.bytes()).finish_non_exhaustive()
    }
}
