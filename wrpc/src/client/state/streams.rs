//! Writes the binary streams of one connection through the client's queues.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::BoxFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Core, Outgoing};
use crate::{
    Error,
    client::dial::{Fetch, Wire},
    protocol::{Capabilities, Packet},
    streams::{Outlet, Side, Streams},
};

/// How many chunks may be queued, and so be ahead of a call.
const QUEUED_CHUNKS: usize = 4;
/// How many downloads may be open. A server has fewer calls in flight.
const MAX_OPEN: usize = 4096;
/// How many uploads may be under way. A server takes twice as many, which leaves room for those that it is still ending.
pub(super) const MAX_UPLOADS: usize = 128;

/// How a connection carries files.
#[derive(Clone)]
pub(crate) enum Carrier {
    Streams(Streams),
    Http(Fetch),
}

impl Core {
    /// The streams of a connection that has just been made, if it can carry any.
    pub(super) fn open_streams(self: &Arc<Self>, wire: &Wire) -> Option<Streams> {
        (wire.is_persistent() && wire.capabilities().contains(Capabilities::BINARY)).then(|| {
            let chunks = Arc::new(Semaphore::new(QUEUED_CHUNKS));
            let side = Side {
                outlet: Box::new(Queue { core: Arc::downgrade(self), epoch: self.table().epoch(), chunks }),
                codec: wire.codec(),
                clock: self.config.clock.clone(),
                has_credit: wire.capabilities().contains(Capabilities::CREDIT),
                is_client: true,
                max_open: MAX_OPEN,
                max_unread: self.config.max_unread_bytes,
                max_message: self.config.options.message_bytes,
                credit_timeout: Duration::MAX,
            };
            Streams::new(side, None)
        })
    }

    pub(crate) fn close_streams(&self, error: &Error) {
        // Streams take the table's lock while they hold their own.
        let streams = self.table().streams();
        streams.inspect(|streams| streams.close(error));
    }
}

struct Queue {
    core: Weak<Core>,
    epoch: u64,
    chunks: Arc<Semaphore>,
}

impl Queue {
    fn push_with(&self, packet: Packet, permit: Option<OwnedSemaphorePermit>) {
        let Some(core) = self.core.upgrade() else { return };
        let mut table = core.table();
        if table.epoch() == self.epoch {
            let lane = table.open_lane();
            table.push(lane, Outgoing::Stream(packet, permit));
        }
    }
}

impl Outlet for Queue {
    fn push(&self, packet: Packet) {
        self.push_with(packet, None);
    }

    fn push_chunk(&self, chunk: Packet) -> BoxFuture<'_, ()> {
        Box::pin(async move { self.push_with(chunk, Arc::clone(&self.chunks).acquire_owned().await.ok()) })
    }
}
