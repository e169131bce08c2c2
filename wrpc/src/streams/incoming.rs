//! The streams that a peer sends: what has arrived of each, and how much more may.

use std::{
    collections::VecDeque,
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use foldhash::HashMap;

use super::{FIRST_CREDIT, Side};
use crate::{
    Error, Result,
    bounds::{Reservation, bound},
    protocol::StreamHead,
    util::Timer,
};

/// How often streams are checked for being abandoned, and how long they must have stood still for that.
const SWEEP: Duration = Duration::from_secs(30);
/// A payload is joined to the last one if both together are no larger, so that tiny chunks cost no more than their bytes.
const SMALL_CHUNK: usize = 4 << 10;
/// About what an open stream costs besides its texts and its chunks.
const ENTRY_BYTES: usize = 512;
/// A window starts at this size, and grows by what is read.
const FIRST_WINDOW: u64 = 256 << 10;
/// A packet waits behind at most this much of one stream, in all the buffers between the two ends.
const MAX_WINDOW: u64 = 2 << 20;

pub(super) struct Incoming {
    /// A stream stays until both its sender and its reader are done with it.
    streams: HashMap<Box<str>, Entry>,
    /// The sum of what each stream has unread.
    unread: usize,
    /// The sum of what each stream weighs without its chunks.
    weight: usize,
    reservation: Option<Reservation>,
    last_chunk: Duration,
    next_sweep: Option<Duration>,
    timer: Timer,
    /// The driver, while it does not read because the readers are behind.
    paused: Option<Waker>,
}

struct Entry {
    reader: Reader,
    weight: usize,
    size: Option<u64>,
    can_cancel: bool,
    received: u64,
    /// How many bytes the sender may send in all, if there is flow control.
    credit: Option<u64>,
    chunks: VecDeque<BytesMut>,
    unread: usize,
    failure: Option<Error>,
    is_sender_done: bool,
    last_moved: Duration,
}

enum Reader {
    /// No call or result has named the stream yet.
    Unclaimed(StreamHead),
    /// It has a reader that has not asked for a byte yet.
    Claimed,
    /// With the reader's waker while it waits for the next chunk.
    Reading(Option<Waker>),
    Gone,
}

impl Entry {
    fn is_waited_for(&self) -> bool {
        matches!(self.reader, Reader::Reading(Some(_)))
    }

    fn has_reader(&self) -> bool {
        matches!(self.reader, Reader::Claimed | Reader::Reading(_))
    }

    fn wake_reader(&mut self) {
        if let Reader::Reading(waker) = &mut self.reader {
            waker.take().into_iter().for_each(Waker::wake);
        }
    }
}

/// What the sender does.
impl Incoming {
    pub(super) fn new(reservation: Option<Reservation>) -> Self {
        let (streams, unread, weight, last_chunk, next_sweep, timer, paused) = Default::default();
        Self { streams, unread, weight, reservation, last_chunk, next_sweep, timer, paused }
    }

    pub(super) fn open(&mut self, side: &Side, id: &str, head: StreamHead, can_cancel: bool) {
        if head.size.is_none() && !side.has_credit {
            return side.refuse(id, &Error::invalid_stream("`size` must be a whole number of bytes"));
        } else if self.streams.contains_key(id) {
            return side.refuse(id, &Error::invalid_stream("a stream with this id is already open"));
        } else if self.streams.len() >= side.max_open {
            return side.refuse(id, &bound::STREAMS.refuse());
        }
        let texts = [&head.name, &head.content_type].into_iter().flatten().map(String::len);
        let weight = ENTRY_BYTES + id.len() + texts.sum::<usize>();
        if let Some(Err(refusal)) = self.reservation.as_mut().map(|it| it.resize(self.unread + self.weight + weight)) {
            self.count_unread();
            return side.refuse(id, &refusal);
        }
        self.weight += weight;
        let entry = Entry {
            weight,
            size: head.size,
            reader: Reader::Unclaimed(head),
            can_cancel,
            received: 0,
            credit: side.has_credit.then_some(FIRST_CREDIT),
            chunks: VecDeque::new(),
            unread: 0,
            failure: None,
            is_sender_done: false,
            last_moved: side.clock.now(),
        };
        self.streams.insert(id.into(), entry);
    }

    pub(super) fn push(&mut self, side: &Side, id: &str, payload: &[u8]) {
        let Some(stream) = self.streams.get_mut(id).filter(|stream| !stream.is_sender_done) else {
            side.outlet.count_waste(payload.len());
            return side.refuse(id, &unknown());
        };
        if payload.is_empty() {
            return side.outlet.count_waste(0);
        }
        stream.received = stream.received.saturating_add(payload.len() as u64);
        stream.last_moved = side.clock.now();
        let was_granted = stream.credit.is_some_and(|credit| stream.received <= credit);
        if stream.failure.is_some() {
            if !was_granted {
                side.outlet.count_waste(payload.len());
            }
            return;
        }
        let (unread, reservation) = (self.unread + payload.len(), self.reservation.as_mut());
        let admitted = if stream.size.is_some_and(|size| stream.received > size) {
            Err(Error::invalid_stream("it has more bytes than its `size`"))
        } else if side.has_credit && !was_granted {
            Err(Error::invalid_stream("it has more bytes than its credit"))
        } else if !was_granted && unread > side.max_unread {
            Err(too_far_behind())
        } else {
            reservation.map_or(Ok(()), |reservation| reservation.resize(unread + self.weight))
        };
        if let Err(refusal) = admitted {
            return self.refuse(side, id, refusal);
        }
        match stream.chunks.back_mut() {
            Some(last) if last.len() + payload.len() <= SMALL_CHUNK => last.extend_from_slice(payload),
            _ => stream.chunks.push_back(payload.into()),
        }
        stream.unread += payload.len();
        (self.unread, self.last_chunk) = (unread, stream.last_moved);
        stream.wake_reader();
    }

    pub(super) fn end(&mut self, side: &Side, id: &str) {
        let Some(stream) = self.streams.get_mut(id).filter(|stream| !stream.is_sender_done) else {
            return side.refuse(id, &unknown());
        };
        stream.is_sender_done = true;
        stream.wake_reader();
        if stream.failure.is_none() && stream.size.is_some_and(|size| stream.received < size) {
            self.refuse(side, id, Error::invalid_stream("it ended with fewer bytes than its `size`"));
        }
        self.forget_if_done(side, id);
    }

    pub(super) fn terminate(&mut self, side: &Side, id: &str, cause: Option<Error>) {
        let Some(stream) = self.streams.get_mut(id).filter(|stream| !stream.is_sender_done) else {
            return side.outlet.count_waste(0);
        };
        stream.is_sender_done = true;
        let error = cause.filter(|_| side.is_client);
        self.fail(side, id, error.unwrap_or_else(|| Error::invalid_stream("its sender broke it off")));
        self.forget_if_done(side, id);
    }

    pub(super) fn close(&mut self, error: &Error) {
        for stream in self.streams.values_mut().filter(|stream| !stream.is_sender_done) {
            self.unread -= std::mem::take(&mut stream.unread);
            (stream.chunks, stream.is_sender_done) = (VecDeque::new(), true);
            stream.failure.get_or_insert_with(|| error.clone());
            stream.wake_reader();
        }
        self.count_unread();
    }
}

/// What the reader does.
impl Incoming {
    /// The ids of the streams that no call or result has named yet.
    pub(super) fn unclaimed(&self) -> impl Iterator<Item = &str> {
        self.streams.iter().filter(|(_, stream)| matches!(stream.reader, Reader::Unclaimed(_))).map(|(id, _)| &**id)
    }

    pub(super) fn claim(&mut self, id: &str) -> Result<StreamHead> {
        let stream = self.streams.get_mut(id).ok_or_else(unknown)?;
        let Reader::Unclaimed(head) = &mut stream.reader else {
            return Err(Error::invalid_stream("it is read already"));
        };
        stream.failure.clone().map_or(Ok(()), Err)?;
        let head = std::mem::take(head);
        stream.reader = Reader::Claimed;
        Ok(head)
    }

    pub(super) fn poll_chunk(&mut self, side: &Side, id: &str, task: &Context<'_>) -> Poll<Option<Result<Bytes>>> {
        let window = self.max_window(side);
        let Some(stream) = self.streams.get_mut(id) else { return Poll::Ready(Some(Err(unknown()))) };
        if let Some(error) = &stream.failure {
            return Poll::Ready(Some(Err(error.clone())));
        }
        let chunk = stream.chunks.pop_front().map(BytesMut::freeze);
        if chunk.is_none() && stream.is_sender_done {
            return Poll::Ready(None);
        } else if chunk.is_some() || matches!(stream.reader, Reader::Claimed) {
            stream.last_moved = side.clock.now();
        }
        let taken = chunk.as_ref().map_or(0, Bytes::len);
        stream.reader = Reader::Reading(chunk.is_none().then(|| task.waker().clone()));
        (stream.unread, self.unread) = (stream.unread - taken, self.unread - taken);

        let read = stream.received - stream.unread as u64;
        let window = window.min(FIRST_WINDOW + read);
        let needs_more = |credit: &&mut u64| !stream.is_sender_done && stream.size.is_none_or(|size| **credit < size);
        if let Some(credit) = stream.credit.as_mut().filter(needs_more)
            && read + window >= *credit + window / 4
        {
            *credit = read + window;
            side.send(side.codec.stream_credit(id, *credit));
        }
        self.count_unread();
        chunk.map_or(Poll::Pending, |chunk| Poll::Ready(Some(Ok(chunk))))
    }

    /// Drops what is left of a stream whose reader has gone, and stops its sender.
    pub(super) fn release(&mut self, side: &Side, id: &str) {
        let Some(stream) = self.streams.get(id) else { return };
        let is_missing_bytes = !stream.is_sender_done && stream.size.is_none_or(|size| stream.received < size);
        let error = Error::refusal(499, "cancelled", "The stream is no longer read");
        if stream.failure.is_none() && stream.can_cancel && is_missing_bytes {
            side.refuse(id, &error);
        }
        self.fail(side, id, error);
        self.streams.entry(id.into()).and_modify(|stream| stream.reader = Reader::Gone);
        self.forget_if_done(side, id);
    }

    /// The streams share a part of what may be unread. Where memory is short, they slow down instead of being refused.
    fn max_window(&self, side: &Side) -> u64 {
        let is_crowded = self.reservation.as_ref().is_some_and(Reservation::is_crowded);
        let share = if is_crowded { 0 } else { side.max_unread / 4 / self.streams.len().max(1) };
        (share as u64).clamp(FIRST_CREDIT, MAX_WINDOW)
    }
}

/// What the driver does.
impl Incoming {
    pub(super) fn is_receiving(&self) -> bool {
        self.streams.values().any(|stream| stream.has_reader() && !stream.is_sender_done)
    }

    pub(super) fn poll_readable(&mut self, side: &Side, timeout: Duration, task: &mut Context<'_>) -> Poll<()> {
        while !self.streams.is_empty() {
            let due = *self.next_sweep.get_or_insert_with(|| side.clock.now() + SWEEP);
            if self.timer.poll_until(&side.clock, due, task).is_pending() {
                break;
            }
            self.next_sweep = None;
            self.sweep(side, timeout, side.clock.now().max(due));
        }
        self.paused = self.is_behind(side).then(|| task.waker().clone());
        if self.paused.is_some() { Poll::Pending } else { Poll::Ready(()) }
    }

    /// Whether a sender without flow control must be slowed, which is done by not reading the connection.
    ///
    /// A reader that has not started may be waiting for a later packet, or for another stream's reader. So it holds up
    /// the connection only when the alternative is soon a refusal, and no other reader waits.
    fn is_behind(&self, side: &Side) -> bool {
        if side.has_credit || self.unread <= side.max_unread / 8 {
            return false;
        }
        let streams = || self.streams.values();
        let is_read = |stream: &&Entry| matches!(stream.reader, Reader::Reading(_)) && !stream.is_sender_done;
        streams().filter(is_read).map(|stream| stream.unread).sum::<usize>() > side.max_unread / 8
            || (self.unread > side.max_unread / 2
                && streams().any(|stream| stream.has_reader() && stream.unread > 0)
                && !streams().any(Entry::is_waited_for))
    }

    fn sweep(&mut self, side: &Side, timeout: Duration, now: Duration) {
        let is_behind = self.is_behind(side);
        let still = self.streams.iter().filter(|(_, stream)| now >= stream.last_moved + SWEEP);
        for id in still.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            let stream = &self.streams[&id];
            // A stream may be waiting its turn behind others, so any chunk shows that the sender is at work.
            let is_late = now >= stream.last_moved.max(self.last_chunk).saturating_add(timeout);
            if is_behind {
                if stream.has_reader() && stream.unread > 0 {
                    self.refuse(side, &id, too_far_behind());
                }
            } else if !stream.has_reader() && (stream.is_sender_done || stream.failure.is_some()) {
                self.fail(side, &id, Error::timeout());
                self.forget(&id);
            } else if !stream.has_reader() {
                self.refuse(side, &id, Error::refusal(408, "timeout", "Nothing has asked for the stream"));
            } else if stream.is_waited_for() && is_late {
                bound::BODY_TIMEOUT.report();
                self.refuse(side, &id, Error::refusal(408, "timeout", "The stream did not arrive in time"));
            }
        }
    }

    /// Fails a stream, and tells its sender.
    fn refuse(&mut self, side: &Side, id: &str, error: Error) {
        side.refuse(id, &error);
        self.fail(side, id, error);
    }

    /// Drops a stream's chunks, and gives its reader `error` unless it has one already.
    fn fail(&mut self, side: &Side, id: &str, error: Error) {
        let Some(stream) = self.streams.get_mut(id).filter(|stream| stream.failure.is_none()) else { return };
        if !matches!(stream.reader, Reader::Reading(_)) {
            side.outlet.count_waste(stream.unread);
        }
        self.unread -= std::mem::take(&mut stream.unread);
        (stream.chunks, stream.failure) = (VecDeque::new(), Some(error));
        stream.wake_reader();
        self.count_unread();
    }

    fn forget_if_done(&mut self, side: &Side, id: &str) {
        let Some(stream) = self.streams.get(id) else { return };
        // A result is sure to follow its stream, and its caller wants the error. A call may never come.
        let is_wanted = if side.is_client { !matches!(stream.reader, Reader::Gone) } else { stream.has_reader() };
        if stream.is_sender_done && stream.failure.is_some() && !is_wanted {
            self.forget(id);
        }
    }

    fn forget(&mut self, id: &str) {
        self.weight -= self.streams.remove(id).map_or(0, |stream| stream.weight);
        self.count_unread();
    }

    /// Follows any change that may let the driver read again.
    fn count_unread(&mut self) {
        if let Some(reservation) = &mut self.reservation {
            reservation.count(self.unread + self.weight);
        }
        self.paused.take().into_iter().for_each(Waker::wake);
    }
}

fn unknown() -> Error {
    Error::invalid_stream("no stream with this id is open")
}

fn too_far_behind() -> Error {
    bound::UNREAD_STREAMS.report();
    Error::refusal(413, "too_large", "Too much of this connection's streams is unread")
}
