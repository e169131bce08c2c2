//! Counts what is in flight against the [`Bounds`](super::Bounds).

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{Connection, caller::Source, flood::Debts};
use crate::{Error, Result};

/// What an open subscription counts as besides its arguments, so that their number is bounded too.
const SUBSCRIPTION_BYTES: usize = 512;
const BYTE_BITS: u32 = 40;

/// Calls and bytes in one word, so that both change in one atomic step.
#[derive(Default)]
pub(super) struct Usage(AtomicU64);

#[derive(Clone, Copy)]
pub(super) struct Amount(u64);

impl Amount {
    pub(super) fn call(bytes: usize) -> Self {
        Self(1 << BYTE_BITS | Self::bytes(bytes).0)
    }

    pub(super) fn subscription(bytes: usize) -> Self {
        Self::bytes(bytes + SUBSCRIPTION_BYTES)
    }

    pub(super) fn bytes(bytes: usize) -> Self {
        Self(u32::try_from(bytes).unwrap_or(u32::MAX).into())
    }

    fn split(self) -> (u64, u64) {
        (self.0 >> BYTE_BITS, self.0 & ((1 << BYTE_BITS) - 1))
    }
}

impl Usage {
    /// Adds `amount` in any case, and tells whether it fits.
    #[inline]
    fn add(&self, amount: Amount, most_calls: usize, most_bytes: usize) -> bool {
        let (calls, bytes) = Amount(self.0.fetch_add(amount.0, SeqCst).wrapping_add(amount.0)).split();
        (amount.split().0 == 0 || calls <= most_calls as u64) && bytes <= most_bytes as u64
    }

    #[inline]
    fn remove(&self, amount: Amount) {
        self.0.fetch_sub(amount.0, SeqCst);
    }
}

/// The whole server's load.
#[derive(Default)]
pub(super) struct Load {
    usage: Usage,
    addresses: Mutex<Addresses>,
    pub(super) debts: Debts,
    draining: AtomicBool,
    pub(super) began_draining: CancellationToken,
    pub(super) overdue: CancellationToken,
    /// Told when something ends while draining.
    progress: Notify,
}

#[derive(Default)]
struct Addresses {
    known: HashMap<Source, Arc<Address>, foldhash::fast::RandomState>,
    /// The last to fall idle stays known, since a queue or a binding comes back for each message.
    idle: Option<Arc<Address>>,
}

/// One address's share of the load.
pub(super) struct Address {
    source: Source,
    usage: Usage,
    pub(super) connections: AtomicU64,
}

impl Load {
    pub(super) fn enter(&self, source: Source) -> Arc<Address> {
        let new = |source: &Source| Address { source: source.clone(), usage: Usage::default(), connections: 0.into() };
        Arc::clone(self.addresses.lock().known.entry(source).or_insert_with_key(|source| Arc::new(new(source))))
    }

    pub(super) fn leave(&self, address: Arc<Address>) {
        let mut addresses = self.addresses.lock();
        let is_last = |address: &Arc<Address>| Arc::strong_count(address) == 2;
        let leaving = if is_last(&address) { addresses.idle.replace(address) } else { Some(address) };
        // It is dropped under the lock, so that the count is exact for the next to leave.
        if let Some(address) = leaving.filter(is_last) {
            addresses.known.remove(&address.source);
        }
    }

    pub(super) fn is_draining(&self) -> bool {
        self.draining.load(SeqCst)
    }

    pub(super) fn start_draining(&self) {
        self.draining.store(true, SeqCst);
        self.began_draining.cancel();
    }

    pub(super) fn note_progress(&self) {
        if self.is_draining() {
            self.progress.notify_waiters();
        }
    }

    /// Waits, while draining, until nothing is in flight and `also` holds.
    pub(super) async fn idle(&self, also: impl Fn() -> bool) {
        self.until(|usage| usage.0 == 0 && also()).await;
    }

    /// Waits, while draining, until no call is in flight.
    pub(super) async fn without_calls(&self) {
        self.until(|usage| usage.split().0 == 0).await;
    }

    async fn until(&self, holds: impl Fn(Amount) -> bool) {
        loop {
            let progress = self.progress.notified();
            if holds(Amount(self.usage.0.load(SeqCst))) {
                return;
            }
            progress.await;
        }
    }
}

impl Connection {
    /// Takes `amount` from the bounds of the connection, its address and the server.
    #[inline]
    pub(super) fn reserve(&self, amount: Amount) -> Result<()> {
        let bounds = self.router().bounds();
        let own = self.0.usage.add(amount, bounds.calls_per_connection, bounds.bytes_per_connection);
        let shared = self.add_shared(amount);
        let refusal = if self.router().is_draining() {
            Error::draining()
        } else if !own {
            Error::refusal(429, "too_many_calls", "Too many calls or bytes in flight on this connection")
        } else if let Err(full) = shared {
            full.into()
        } else {
            return Ok(());
        };
        self.release(amount);
        Err(refusal)
    }

    #[inline]
    pub(super) fn release(&self, amount: Amount) {
        self.0.usage.remove(amount);
        self.remove_shared(amount);
    }

    /// Whether the address or the server holds twice the bytes that it may.
    pub(super) fn is_far_past_bytes(&self) -> bool {
        let (bounds, load) = (self.router().bounds(), &self.router().0.load);
        let is_past = |usage: &Usage, most: usize| Amount(usage.0.load(SeqCst)).split().1 / 2 > most as u64;
        is_past(&self.address().usage, bounds.bytes_per_address) || is_past(&load.usage, bounds.bytes)
    }

    /// Adds `amount` to the address and the server in any case, and tells whether it fits.
    #[inline]
    fn add_shared(&self, amount: Amount) -> Result<(), Full> {
        let bounds = self.router().bounds();
        let address = self.address().usage.add(amount, bounds.calls_per_address, bounds.bytes_per_address);
        match (address, self.router().0.load.usage.add(amount, bounds.calls, bounds.bytes)) {
            (true, true) => Ok(()),
            (false, _) => Err(Full::Address),
            (_, false) => Err(Full::Server),
        }
    }

    #[inline]
    fn remove_shared(&self, amount: Amount) {
        let load = &self.router().0.load;
        self.address().usage.remove(amount);
        load.usage.remove(amount);
        load.note_progress();
    }
}

/// Whose bound is passed.
pub(crate) enum Full {
    Address,
    Server,
}

impl From<Full> for Error {
    #[cold]
    fn from(full: Full) -> Self {
        match full {
            Full::Address => {
                Self::refusal(429, "too_many_calls", "Too many calls or bytes in flight from this address")
            }
            Full::Server => Self::refusal(503, "overloaded", "The server is at capacity"),
        }
    }
}

/// Bytes on their way in or out, which count against the address and the server until this is dropped.
///
/// The connection's own bound leaves them out: it has one message coming at most, and is not read while much is unwritten.
#[derive(Debug)]
pub(crate) struct Buffered {
    connection: Connection,
    bytes: usize,
}

impl Buffered {
    /// Up to this size a buffer is part of what any connection costs, and is not counted.
    pub(crate) const FREE: usize = 16 << 10;

    pub(crate) fn new(connection: &Connection) -> Self {
        Self { connection: connection.clone(), bytes: 0 }
    }

    pub(crate) fn connection(&self) -> &Connection {
        &self.connection
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Counts this many bytes in place of the earlier ones, whether or not they fit.
    #[inline]
    pub(crate) fn set(&mut self, bytes: usize) -> Result<(), Full> {
        if self.bytes != 0 {
            self.connection.remove_shared(Amount::bytes(std::mem::take(&mut self.bytes)));
        }
        if bytes <= Self::FREE {
            return Ok(());
        }
        self.bytes = bytes;
        self.connection.add_shared(Amount::bytes(bytes))
    }
}

impl Drop for Buffered {
    fn drop(&mut self) {
        let _ = self.set(0);
    }
}

/// A reservation that is given back when this is dropped.
pub(super) struct Slot(pub(super) Connection, pub(super) Amount);

impl Slot {
    #[inline]
    pub(super) fn reserve(connection: &Connection, amount: Amount) -> Result<Self> {
        connection.reserve(amount).map(|()| Self(connection.clone(), amount))
    }

    /// Reserves `amount` in any case, also during a shutdown, and tells whether it fits the address and the server.
    pub(super) fn force(connection: &Connection, amount: Amount) -> (Self, bool) {
        connection.0.usage.add(amount, usize::MAX, usize::MAX);
        (Self(connection.clone(), amount), connection.add_shared(amount).is_ok())
    }
}

impl Drop for Slot {
    #[inline]
    fn drop(&mut self) {
        self.0.release(self.1);
    }
}
