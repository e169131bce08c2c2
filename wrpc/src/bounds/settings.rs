//! How much a connection, an address and the server may hold at once.

use std::time::Duration;

/// The caps on what callers can make a server hold. Unlike rate limits, they are about this moment, not a window.
///
/// A call counts until its handler ends, so cancelling or reconnecting frees nothing. An IPv6 address counts as its /64.
///
/// ```
/// let mut bounds = wrpc::Bounds::default();
/// bounds.connections_per_address = 50_000;
/// wrpc::Router::builder().bounds(bounds).build()?;
/// # Ok::<_, wrpc::BuildError>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Bounds {
    /// Bytes in one message or request body (4 MiB). More is a 413.
    pub message_bytes: usize,
    /// Open connections in all (100,000). Past that an idle anonymous one gives way, or the new one gets a 503.
    pub connections: usize,
    /// Open connections from one address (10,000). More is a 429.
    pub connections_per_address: usize,
    /// Open subscriptions on one connection (256). More is a 429.
    pub subscriptions_per_connection: usize,
    /// Rooms that one connection is in (256). More is a 429.
    pub rooms_per_connection: usize,
    /// Calls and event handlers in flight in all (100,000). More is a 503.
    pub calls: usize,
    /// Calls and event handlers in flight from one address (10,000). More is a 429.
    pub calls_per_address: usize,
    /// Calls and event handlers in flight on one connection (1000). More is a 429.
    pub calls_per_connection: usize,
    /// Bytes held in all by calls, subscriptions, half-received messages and unwritten answers (1 GiB). Past that, large
    /// transfers get a 503, and small calls still pass.
    pub bytes: usize,
    /// The share of [`bytes`](Self::bytes) that one address may hold (64 MiB). Past that, large arguments get a 429.
    /// Answers may take it to four times as much.
    pub bytes_per_address: usize,
    /// Bytes held by the calls and subscriptions of one connection (16 MiB). More is a 429. Its binary streams may have
    /// as much again unread.
    pub bytes_per_connection: usize,
    /// Bytes of events that may wait for one connection to read them (8 MiB). It is closed if it stays further behind
    /// for ten seconds, or falls four times as far behind.
    pub unread_bytes: usize,
    /// Over how long a connection must read what waits for it at 1 KB a second or more (5 minutes). Slower closes it.
    pub unread_timeout: Duration,
    /// Refused packets, pings and cancellations that one connection may send in a second (500), with ten seconds' worth
    /// at once. More are read at this rate, and after 30 seconds of that the connection is closed. An address has
    /// ten times as much, over all of its connections.
    pub wasted_per_second: u32,
    /// How long a handler or hook may run on once nobody waits for it (10 minutes). It is then dropped, which frees its
    /// slot.
    pub abandoned_timeout: Duration,
}

impl Default for Bounds {
    fn default() -> Self {
        Self {
            message_bytes: crate::protocol::MESSAGE_BYTES,
            connections: 100_000,
            connections_per_address: 10_000,
            subscriptions_per_connection: 256,
            rooms_per_connection: 256,
            calls: 100_000,
            calls_per_address: 10_000,
            calls_per_connection: 1000,
            bytes: 1 << 30,
            bytes_per_address: 64 << 20,
            bytes_per_connection: 16 << 20,
            unread_bytes: 8 << 20,
            unread_timeout: Duration::from_secs(300),
            wasted_per_second: 500,
            abandoned_timeout: Duration::from_secs(600),
        }
    }
}

impl Bounds {
    pub(crate) fn mistake(&self) -> Option<String> {
        if self.wasted_per_second == 0 {
            return Some("a `wasted_per_second` of 0 would not let a client ping: set it to 1 or more".into());
        }
        let room = self.bytes.min(self.bytes_per_address).min(self.bytes_per_connection);
        (self.message_bytes >= room).then(|| {
            format!(
                "a message of `message_bytes` ({}) could never be admitted: raise `bytes_per_connection`, \
                 `bytes_per_address` and `bytes` above it",
                self.message_bytes
            )
        })
    }
}
