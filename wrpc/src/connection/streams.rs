//! The binary streams of a connection, which are set up when it first has one.

use std::sync::{Arc, Weak};

use futures_util::future::BoxFuture;

use super::{Connection, ConnectionInner};
use crate::{
    Error, Result,
    protocol::{Capabilities, Packet},
    streams::{Outlet, Side, Streams},
};

/// How many streams a caller may have open on one connection.
const MAX_OPEN: usize = 256;

impl Connection {
    #[inline]
    pub(crate) fn carries_streams(&self) -> bool {
        self.is_persistent() && self.capabilities().contains(Capabilities::BINARY)
    }

    /// It is a 400 where the transport carries none.
    pub(crate) fn streams(&self) -> Result<&Streams> {
        if !self.carries_streams() {
            return Err(Error::no_streams());
        }
        Ok(self.0.streams.get_or_init(|| {
            let services = self.services();
            let side = Side {
                outlet: Box::new(Arc::downgrade(&self.0)),
                codec: self.codec(),
                clock: services.clock.clone(),
                has_credit: self.capabilities().contains(Capabilities::CREDIT),
                is_client: false,
                max_open: MAX_OPEN,
                max_unread: services.bounds.bytes_per_connection,
                max_message: usize::MAX,
                credit_timeout: services.bounds.unread_timeout,
            };
            Streams::new(side, Some(self.reserve()))
        }))
    }

    #[inline]
    pub(crate) fn streams_if_any(&self) -> Option<&Streams> {
        self.0.streams.get()
    }

    /// Whether a download is under way. Its call has been answered, but a graceful close waits for it too.
    pub(crate) fn is_sending_streams(&self) -> bool {
        self.streams_if_any().is_some_and(Streams::is_sending)
    }
}

impl Outlet for Weak<ConnectionInner> {
    fn push(&self, packet: Packet) {
        self.upgrade().inspect(|connection| connection.outbox.push(packet));
    }

    fn push_chunk(&self, chunk: Packet) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let Some(connection) = self.upgrade() else { return };
            connection.outbox.ready().await;
            connection.outbox.push(chunk);
        })
    }

    fn count_waste(&self, bytes: usize) {
        if let Some(connection) = self.upgrade().map(Connection) {
            connection.count_waste();
            connection.count_wasted_bytes(bytes);
        }
    }
}
