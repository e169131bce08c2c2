//! Slows a connection that sends many packets to no purpose, and at last closes it.
//!
//! Rate limits protect handlers, but a refusal still has to be read and answered. Here that work has a budget too.

use std::{
    sync::atomic::Ordering::Relaxed,
    task::{Poll, ready},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};

use super::Connection;
use crate::{protocol::Close, sparse::SparseLog};

/// How far ahead of its rate a connection may run.
const CREDIT: Duration = Duration::from_secs(10);
/// The shortest pause. Other connections notice a few long turns less than many short ones.
const PAUSE: Duration = Duration::from_millis(100);
/// How long a connection is slowed before it is closed.
const PATIENCE: Duration = Duration::from_secs(30);
/// A wasted message counts once more for each this many bytes.
const BYTES_PER_PACKET: usize = 4 << 10;

impl Connection {
    /// Counts a packet that was refused, or that asks for no work or takes some back.
    pub(super) fn note_waste(&self) {
        self.0.wasted.fetch_add(1, Relaxed);
    }

    /// Counts the size of a wasted message.
    pub(super) fn note_size(&self, bytes: usize) {
        self.0.wasted.fetch_add(bytes / BYTES_PER_PACKET, Relaxed);
    }

    /// Receives a message, whose size counts if it is wasted.
    #[inline]
    pub(super) fn receive_weighed(&self, message: &[u8]) {
        let before = self.0.wasted.load(Relaxed);
        self.receive(message);
        if self.0.wasted.load(Relaxed) != before {
            self.note_size(message.len());
        }
    }
}

/// Keeps a connection's waste to [`Bounds::wasted_per_second`](super::Bounds::wasted_per_second).
#[derive(Default)]
pub(super) struct Brake<'a> {
    /// When the waste so far is paid for.
    paid: Duration,
    slowed_since: Option<Duration>,
    pause: Option<BoxFuture<'a, ()>>,
}

impl<'a> Brake<'a> {
    /// Ready once the next frame may be read.
    #[inline]
    pub(super) fn poll_release(
        &mut self,
        connection: &'a Connection,
        task: &mut std::task::Context<'_>,
    ) -> Poll<Result<(), Close>> {
        if self.pause.is_none() && connection.0.wasted.load(Relaxed) != 0 {
            self.charge(connection)?;
        }
        if let Some(pause) = &mut self.pause {
            ready!(pause.poll_unpin(task));
            self.pause = None;
        }
        Poll::Ready(Ok(()))
    }

    #[cold]
    fn charge(&mut self, connection: &'a Connection) -> Result<(), Close> {
        let (clock, rate) = (connection.router().clock(), connection.router().bounds().wasted_per_second);
        let (now, wasted) = (clock.now(), connection.0.wasted.swap(0, Relaxed));
        if self.paid < now + CREDIT / 2 {
            self.slowed_since = None;
        }
        self.paid = self.paid.max(now) + Duration::from_secs(wasted as u64) / rate;
        if self.paid <= now + CREDIT {
            return Ok(());
        } else if now - *self.slowed_since.get_or_insert(now) < PATIENCE {
            self.pause = Some(Box::pin(clock.sleep_until((self.paid - CREDIT + PAUSE).min(now + PATIENCE))));
            return Ok(());
        }
        metrics::counter!("wrpc_floods_closed_total").increment(1);
        static LOG: SparseLog = SparseLog::new();
        if let Some(unlogged) = LOG.admit_now() {
            tracing::warn!(caller = ?connection.caller(), unlogged, "closing a connection that floods");
        }
        Err(Close::Flood)
    }
}
