//! The datagrams that a connection has received and not yet read.
//!
//! quinn counts a datagram's payload, but keeps the whole buffer that it came in, which padding can make 64 KiB. So
//! each is copied out as it comes, whether or not the session is being read.

use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use wtransport::quinn::Connection;

use super::DATAGRAM_BUFFER;

/// What a datagram takes besides its payload, so that their number is bounded too.
const OVERHEAD: usize = 64;

pub(super) struct Datagrams {
    unread: Arc<Mutex<Unread>>,
    /// It holds the connection, which would otherwise close with its last handle.
    collector: AbortHandle,
}

#[derive(Default)]
struct Unread {
    queue: VecDeque<Box<[u8]>>,
    bytes: usize,
    reader: Option<Waker>,
}

impl Datagrams {
    /// Collects a connection's datagrams until this is dropped.
    pub(super) fn of(quic: Connection) -> Self {
        let unread = Arc::<Mutex<Unread>>::default();
        let collected = Arc::clone(&unread);
        let collector = tokio::spawn(async move {
            while let Ok(datagram) = quic.read_datagram().await {
                collected.lock().push(&datagram);
                tokio::task::coop::consume_budget().await;
            }
        });
        Self { unread, collector: collector.abort_handle() }
    }

    pub(super) fn poll_next(&self, task: &Context<'_>) -> Poll<Bytes> {
        let mut unread = self.unread.lock();
        let Some(datagram) = unread.pop() else {
            unread.reader = Some(task.waker().clone());
            return Poll::Pending;
        };
        Poll::Ready(datagram.into())
    }
}

impl Drop for Datagrams {
    fn drop(&mut self) {
        self.collector.abort();
    }
}

impl Unread {
    /// The oldest make room.
    fn push(&mut self, datagram: &[u8]) {
        self.bytes += datagram.len() + OVERHEAD;
        self.queue.push_back(datagram.into());
        while self.bytes > DATAGRAM_BUFFER {
            self.pop();
        }
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }

    fn pop(&mut self) -> Option<Box<[u8]>> {
        self.queue.pop_front().inspect(|datagram| self.bytes -= datagram.len() + OVERHEAD)
    }
}
