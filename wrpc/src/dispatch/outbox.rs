//! The packets that wait to be written to one connection.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    task::Waker,
};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Mutex as Line, Notify};

use crate::protocol::{Close, Packet};

/// Past this many unwritten bytes, subscriptions pause and lossy events are dropped.
pub(super) const COMFORTABLE: usize = 64 << 10;
/// What a queued packet costs besides its text.
const OVERHEAD: usize = 48;

#[derive(Default)]
pub(super) struct Outbox {
    state: Mutex<Queued>,
    /// Of the queued packets, and of those that the writer has taken and not yet written. Like `is_closed`, it changes
    /// only under the lock, and the reader looks at it after each packet without one.
    bytes: AtomicUsize,
    is_closed: AtomicBool,
    room: Notify,
    /// Paused subscriptions stand in line, so that they take turns and a write wakes only the first.
    paused: Line<()>,
}

#[derive(Default)]
pub(super) struct Queued {
    packets: VecDeque<Packet>,
    /// The share of `Outbox::bytes` that is events, which no backpressure holds back.
    event_bytes: usize,
    writer: Option<Waker>,
    closing: Option<Closing>,
}

#[derive(Clone)]
pub(super) struct Closing {
    pub(super) reason: Close,
    /// Whether calls in flight are answered first.
    pub(super) lingers: bool,
}

/// Packets that the writer has taken, to be handed back with [`Outbox::written`].
#[derive(Default)]
pub(super) struct Taken {
    pub(super) packets: VecDeque<Packet>,
    bytes: usize,
    event_bytes: usize,
}

impl Taken {
    /// Events are left out, since a broadcast's are one buffer for all of its readers.
    pub(super) fn answer_bytes(&self) -> usize {
        self.bytes - self.event_bytes
    }
}

impl Outbox {
    /// Queues an answer, and returns how many bytes now wait.
    #[inline]
    pub(super) fn push(&self, packet: Packet) -> usize {
        self.push_to(self.state.lock(), packet)
    }

    /// Like [`push`](Self::push), if `wanted` holds at that moment.
    #[inline]
    pub(super) fn push_if(&self, packet: Packet, wanted: impl FnOnce() -> bool) -> Option<usize> {
        let state = self.state.lock();
        wanted().then(|| self.push_to(state, packet))
    }

    /// Queues an event unless the connection is closing or too far behind, and tells whether it did.
    pub(super) fn push_event(&self, packet: Packet, most_bytes: usize) -> bool {
        let mut state = self.state.lock();
        if self.is_closed.load(Relaxed) {
            return false;
        }
        if packet.is_lossy() && self.bytes() > COMFORTABLE {
            metrics::counter!("wrpc_lossy_events_dropped_total").increment(1);
            return false;
        }
        if state.event_bytes > most_bytes {
            drop(state);
            self.close(Closing { reason: Close::SlowReader, lingers: false });
            return false;
        }
        state.event_bytes += packet.as_bytes().len() + OVERHEAD;
        self.push_to(state, packet);
        true
    }

    #[inline]
    fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    #[inline]
    fn push_to(&self, mut state: MutexGuard<'_, Queued>, packet: Packet) -> usize {
        let bytes = self.bytes() + packet.as_bytes().len() + OVERHEAD;
        state.packets.push_back(packet);
        self.bytes.store(bytes, Relaxed);
        Self::wake_writer(state);
        bytes
    }

    #[inline]
    fn wake_writer(mut state: MutexGuard<'_, Queued>) {
        let writer = state.writer.take();
        drop(state);
        if let Some(writer) = writer {
            writer.wake();
        }
    }

    /// Asks the writer to close. The first reason stands, but a later one can cut the lingering short.
    pub(super) fn close(&self, closing: Closing) {
        let mut state = self.state.lock();
        let lingers = closing.lingers;
        state.closing.get_or_insert(closing).lingers &= lingers;
        self.is_closed.fetch_or(!lingers, Relaxed);
        Self::wake_writer(state);
    }

    /// Frees what will never be written.
    pub(super) fn discard(&self) {
        self.state.lock().packets = VecDeque::new();
    }

    /// What waits, taken or not, besides events.
    pub(super) fn answer_bytes(&self) -> usize {
        let state = self.state.lock();
        self.bytes() - state.event_bytes
    }

    /// Waits until a subscription may go on.
    pub(super) async fn room(&self) {
        let has_room = || {
            let _state = self.state.lock();
            self.bytes() <= COMFORTABLE
        };
        if has_room() {
            return;
        }
        let _front = self.paused.lock().await;
        loop {
            let room = self.room.notified();
            if has_room() {
                return;
            }
            room.await;
        }
    }

    /// Stops wake-ups while the writer is running. Returns how many bytes wait.
    pub(super) fn resume(&self) -> usize {
        let mut state = self.state.lock();
        state.writer = None;
        self.bytes()
    }

    /// Hands back what was taken, now written. With `refill` it takes what is queued, and tells whether that is anything.
    pub(super) fn written(&self, taken: &mut Taken, refill: bool) -> bool {
        let mut state = self.state.lock();
        let was_full = self.bytes() > COMFORTABLE;
        self.bytes.store(self.bytes() - std::mem::take(&mut taken.bytes), Relaxed);
        state.event_bytes -= std::mem::take(&mut taken.event_bytes);
        if was_full && self.bytes() <= COMFORTABLE {
            self.room.notify_waiters();
        }
        let refilled = refill && !state.packets.is_empty();
        if refilled {
            (taken.bytes, taken.event_bytes) = (self.bytes(), state.event_bytes);
            std::mem::swap(&mut state.packets, &mut taken.packets);
        }
        refilled
    }

    /// Whether it is time to stop reading and write.
    #[inline]
    pub(super) fn has_grown_or_closed(&self, most_bytes: usize) -> bool {
        self.bytes() > most_bytes || self.is_closed.load(Relaxed)
    }

    /// Has `writer` woken by the next packet or close. Returns whether packets wait already, and the close if one does.
    pub(super) fn park(&self, writer: &Waker) -> (bool, Option<Closing>) {
        let mut state = self.state.lock();
        state.writer = Some(writer.clone());
        (!state.packets.is_empty(), state.closing.clone())
    }
}
