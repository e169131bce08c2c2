//! Counts the answers that wait for one peer, from the moment that each is made.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Connection, Context, Output, load::Buffered, open::callback};
use crate::{Error, Result};

/// A peer that is less behind than this gets its answer whatever the load.
const BEHIND: usize = 1 << 20;

/// Held by whoever writes a connection's answers. They count for as long as it is.
pub(super) struct Unwritten(Arc<Mutex<Tally>>);

pub(super) struct Tally {
    bytes: usize,
    counted: Buffered,
}

impl Unwritten {
    pub(super) fn of(connection: &Connection) -> Self {
        let tally = Arc::new(Mutex::new(Tally { bytes: 0, counted: Buffered::new(connection) }));
        connection.0.unwritten.get_or_init(|| Arc::downgrade(&tally));
        Self(tally)
    }

    /// Says how many bytes are left after a write.
    #[inline]
    pub(super) fn set(&self, bytes: usize) {
        self.0.lock().set(bytes);
    }
}

impl Tally {
    #[inline]
    fn set(&mut self, bytes: usize) {
        self.bytes = bytes;
        // The work is done, so past a bound it is new calls that are refused.
        let _ = self.counted.set(bytes);
    }
}

/// The packet that answers a call, counted at once: thousands of handlers can end before a writer has its turn.
pub(super) fn counted_callback(cx: &Context, outcome: Result<Output>) -> Vec<u8> {
    let (mut packet, connection) = (callback(cx, outcome), cx.connection());
    let Some(tally) = connection.0.unwritten.get().and_then(std::sync::Weak::upgrade) else { return packet };
    let mut tally = tally.lock();
    if tally.bytes > BEHIND && connection.is_far_past_bytes() {
        let dropped = Error::refusal(500, "answer_dropped", "The call has run, but too many answers are still unread");
        packet = std::cmp::min_by_key(packet, callback(cx, Err(dropped)), Vec::len);
    }
    let bytes = tally.bytes + packet.len();
    tally.set(bytes);
    packet
}
