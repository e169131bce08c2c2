//! Binary streams: files that travel in chunks between the packets of a persistent connection.
//!
//! Both ends of a connection run this code, whatever the transport. Each has one [`Streams`], which its driver feeds
//! with what it reads, and which writes through an [`Outlet`].

mod incoming;
mod reader;
mod writer;

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use self::{incoming::Incoming, writer::Outgoing};
use crate::{
    Clock, Error,
    bounds::Reservation,
    protocol::{Codec, Envelope, Id, Packet, StreamPacket, split_chunk},
};

/// How many bytes of a stream may be sent before its receiver has granted any credit.
const FIRST_CREDIT: u64 = 64 << 10;

/// The streams of one connection, in both directions. Clones share them.
#[derive(Clone)]
pub(crate) struct Streams(Arc<StreamsInner>);

struct StreamsInner {
    side: Side,
    incoming: Mutex<Incoming>,
    outgoing: Mutex<Outgoing>,
}

/// The queue of a connection's outgoing packets.
pub(crate) trait Outlet: Send + Sync + 'static {
    /// Queues a packet at once.
    fn push(&self, packet: Packet);

    /// Queues a chunk once little else is queued, so that no packet waits behind more than a few.
    fn push_chunk(&self, chunk: Packet) -> BoxFuture<'_, ()>;

    /// Notes that the peer has sent a message, or this many bytes, to no purpose.
    fn count_waste(&self, _bytes: usize) {}
}

/// This side of the connection, as its streams need to know it.
pub(crate) struct Side {
    pub(crate) outlet: Box<dyn Outlet>,
    pub(crate) codec: Codec,
    pub(crate) clock: Clock,
    /// Whether both ends do flow control, and take streams of unknown length.
    pub(crate) has_credit: bool,
    /// Only a client is given the error that a sender gives up with, since a caller must not choose a handler's.
    pub(crate) is_client: bool,
    /// How many incoming streams may be open.
    pub(crate) max_open: usize,
    /// How many bytes may wait for their readers, besides those that were granted as credit.
    pub(crate) max_unread: usize,
    pub(crate) max_message: usize,
    /// How long a sender waits for credit.
    pub(crate) credit_timeout: Duration,
}

impl Streams {
    /// Unread bytes count against `reservation`, if there is one.
    pub(crate) fn new(side: Side, reservation: Option<Reservation>) -> Self {
        Self(Arc::new(StreamsInner {
            side,
            incoming: Mutex::new(Incoming::new(reservation)),
            outgoing: Mutex::default(),
        }))
    }

    /// Takes a packet of the type `stream`.
    pub(crate) fn receive_packet(&self, packet: &Envelope<'_>) {
        let StreamsInner { side, incoming, outgoing } = &*self.0;
        let id = match StreamPacket::id(packet) {
            Ok(id) => id,
            Err(error) => return side.refuse_as(&packet.id().unwrap_or_else(|_| Id::none()), &error),
        };
        match StreamPacket::read(packet) {
            Ok(StreamPacket::Open { head, can_cancel }) => incoming.lock().open(side, &id, head, can_cancel),
            Ok(StreamPacket::End) => incoming.lock().end(side, &id),
            Ok(StreamPacket::Terminate(cause)) => incoming.lock().terminate(side, &id, cause),
            Ok(StreamPacket::Credit(credit)) => outgoing.lock().grant(side, &id, credit),
            Err(error) => side.refuse(&id, &error),
        }
    }

    /// Takes a binary message that does not begin with a zero.
    pub(crate) fn receive_chunk(&self, message: &[u8]) {
        let StreamsInner { side, incoming, .. } = &*self.0;
        match split_chunk(message) {
            Ok((id, payload)) => incoming.lock().push(side, id, payload),
            Err(error) => {
                side.outlet.count_waste(message.len());
                side.refuse_as(&Id::none(), &error);
            }
        }
    }

    /// Takes a callback if it refuses an outgoing stream, and returns whether it does.
    pub(crate) fn receive_refusal(&self, callback: &Envelope<'_>) -> bool {
        StreamPacket::id(callback).is_ok_and(|id| self.0.outgoing.lock().refuse(&id, callback))
    }

    /// Fails every stream that is not complete, because the connection has ended.
    pub(crate) fn close(&self, error: &Error) {
        self.0.incoming.lock().close(error);
        self.0.outgoing.lock().close(error);
    }
}

impl Side {
    fn send(&self, packet: Vec<u8>) {
        self.outlet.push(self.codec.packet(packet));
    }

    fn refuse(&self, id: &str, error: &Error) {
        self.refuse_as(&Id::text(id), error);
    }

    fn refuse_as(&self, id: &Id, error: &Error) {
        self.outlet.count_waste(0);
        self.send(self.codec.empty_callback(id, Some(error)));
    }
}
