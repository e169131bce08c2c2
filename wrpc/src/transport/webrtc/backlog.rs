//! What a peer sends while its link is not being read.
//!
//! The library would hold hundreds of fragments before it slows their sender, and cannot say how many it has. So they
//! are taken from it as they come, and counted against the bounds of their address and the server.

use std::{
    collections::VecDeque,
    future::poll_fn,
    pin::pin,
    task::{Context, Poll},
};

use bytes::BytesMut;
use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;

use super::{channel::Fragment, endpoint::HELD_UNREAD};
use crate::{Connection, dispatch::Buffered, protocol::Close};

/// Up to this size a backlog is part of what any link costs, as a socket's buffer is.
const FREE: usize = 256 << 10;
/// What a fragment takes besides its bytes.
const OVERHEAD: usize = 64;
/// How many fragments may wait, however small, before their sender is slowed.
const MOST_FRAGMENTS: usize = 16 << 10;
/// How many are taken before the link gets its turn.
const BURST: usize = 64;

pub(super) struct Backlog(Mutex<Waiting>);

struct Waiting {
    fragments: VecDeque<BytesMut>,
    bytes: usize,
    /// What follows the fragments. Anything that comes after it is dropped.
    end: Option<Close>,
    counted: Buffered,
}

impl Backlog {
    pub(super) fn new(connection: &Connection) -> Self {
        let counted = Buffered::new(connection);
        Self(Mutex::new(Waiting { fragments: VecDeque::new(), bytes: 0, end: None, counted }))
    }

    /// The fragments, for a reader within [`feed`](Self::feed), which is what wakes it.
    pub(super) fn fragments(&self) -> impl Stream<Item = Fragment> + Send + Unpin {
        stream::poll_fn(|_| self.0.lock().pop().map_or(Poll::Pending, |fragment| Poll::Ready(Some(fragment))))
    }

    /// Runs `reader`, and meanwhile takes in what `source` has.
    pub(super) async fn feed<T>(&self, source: impl Stream<Item = Fragment>, reader: impl Future<Output = T>) -> T {
        let (mut source, mut reader) = (pin!(source.fuse()), pin!(reader));
        poll_fn(|task| {
            let was_full = self.0.lock().fill(&mut source, task);
            let outcome = reader.as_mut().poll(task);
            let mut waiting = self.0.lock();
            waiting.count();
            if was_full && !waiting.is_full() {
                task.waker().wake_by_ref();
            }
            outcome
        })
        .await
    }
}

impl Waiting {
    fn is_full(&self) -> bool {
        self.fragments.len() >= MOST_FRAGMENTS
            || self.bytes > self.counted.connection().router().bounds().bytes_per_connection
    }

    /// Tells whether it stopped for lack of room, so that nothing will wake the task.
    fn fill(&mut self, source: &mut (impl Stream<Item = Fragment> + Unpin), task: &mut Context<'_>) -> bool {
        for _ in 0..BURST {
            if self.is_full() {
                return true;
            }
            match source.poll_next_unpin(task) {
                Poll::Pending | Poll::Ready(None) => return false,
                Poll::Ready(Some(_)) if self.end.is_some() => {}
                Poll::Ready(Some(Err(close))) => self.end = Some(close),
                Poll::Ready(Some(Ok(fragment))) => {
                    self.bytes += fragment.len() + OVERHEAD;
                    self.fragments.push_back(fragment);
                }
            }
        }
        task.waker().wake_by_ref();
        false
    }

    fn pop(&mut self) -> Option<Fragment> {
        let fragment = self.fragments.pop_front().inspect(|fragment| self.bytes -= fragment.len() + OVERHEAD);
        fragment.map(Ok).or_else(|| self.end.clone().map(Err))
    }

    /// Counts what the reader has left. If that does not fit it is dropped, and the link ends when it is next read.
    fn count(&mut self) {
        let held = self.bytes + if self.is_full() { HELD_UNREAD } else { 0 };
        if self.counted.set(if held > FREE { held } else { 0 }).is_err() {
            (self.fragments, self.bytes, self.end) = (VecDeque::new(), 0, Some(Close::Overloaded));
            let _ = self.counted.set(0);
        } else if self.fragments.is_empty() {
            self.fragments.shrink_to(BURST);
        }
    }
}
