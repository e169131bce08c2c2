//! Moves frames between a transport and its connection, with backpressure in both directions.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::{Sink, Stream};
use tokio::time::Sleep;

use super::{Frame, inbound::Inbound};
use crate::{
    Connection, Error, Router,
    bounds::{Account, Bound, FloodBudget, Reservation, bound},
    connection::{Closing, HIGH_WATER, PROGRESS_INTERVAL, WriteBatch},
    protocol::{Capabilities, Close, Packet},
    router::context::router_of,
    util::{ProgressDeadline, Timer, poll_on_wake},
};

/// Past this many unwritten bytes nothing more is read, so a peer that sends and never reads is held up.
const CONGESTED: usize = 1 << 20;
/// How many frames are read before other tasks get their turn.
const BURST: usize = 256;
/// How long calls in flight get to finish once nothing more can be read.
const LINGER: Duration = Duration::from_secs(10);
/// How long a peer gets to come back under `unread_bytes` after a burst of events.
const CATCH_UP: Duration = Duration::from_secs(10);
/// An upload that has grown by less than this is not reported as making progress.
const MIN_PROGRESS_BYTES: usize = 1 << 10;
/// How long a peer gets to read the last packets.
pub(super) const FINAL_FLUSH: Duration = Duration::from_secs(2);

pub(super) async fn run<T, W>(connection: &Connection, wire: &mut W, message_timeout: &(Duration, Close)) -> Close
where
    T: AsRef<[u8]>,
    W: Stream<Item = Frame<T>> + Sink<Packet> + Unpin,
{
    let router = router_of(connection);
    let mut driver = Driver {
        router,
        connection,
        wire,
        batch: WriteBatch::default(),
        unflushed: None,
        is_gathering: false,
        is_active: false,
        is_settled: false,
        write_deadline: ProgressDeadline::new(router.clock().clone(), router.bounds().unread_timeout),
        catch_up: None,
        partial: connection.reserve(),
        partial_deadline: ProgressDeadline::new(router.clock().clone(), message_timeout.0),
        message_timeout,
        progress: None,
        flood: None,
        linger: None,
    };
    let close = {
        let expiry = pin!(connection.expire_sessions());
        let mut expiry = poll_on_wake(expiry);
        poll_fn(|task| {
            let Poll::Pending = Pin::new(&mut expiry).poll(task);
            driver.poll(task)
        })
        .await
    };
    connection.outbox().close(Closing::now(close.clone()));
    connection.cancel_all();
    drop(Box::pin(tokio::time::timeout(FINAL_FLUSH, poll_fn(|task| driver.poll_write(task)))).await);
    close
}

struct Driver<'a, W> {
    router: &'a Router,
    connection: &'a Connection,
    wire: &'a mut W,
    batch: WriteBatch,
    /// Until a flush ends, about how many of the connection's own bytes the wire holds.
    unflushed: Option<usize>,
    is_gathering: bool,
    /// Whether a message has asked for work since the connection was last marked active.
    is_active: bool,
    /// Whether the capabilities are final, as they are from the first message on.
    is_settled: bool,
    write_deadline: ProgressDeadline,
    /// Is set while more than `unread_bytes` of events wait.
    catch_up: Option<Box<(Duration, Timer)>>,
    /// Counts what has come of the next message.
    partial: Reservation,
    partial_deadline: ProgressDeadline,
    message_timeout: &'a (Duration, Close),
    /// When an upload's progress is next reported, and how much has arrived since the last report.
    progress: Option<(Duration, usize)>,
    /// Is made at the first wasted packet.
    flood: Option<Box<FloodControl>>,
    /// Is set once nothing more can be read.
    linger: Option<Pin<Box<Sleep>>>,
}

struct FloodControl {
    budget: FloodBudget,
    paused_until: Option<Duration>,
    timer: Timer,
}

/// Why reading stopped.
#[derive(PartialEq)]
enum Read {
    /// The wire or a timer will wake the task.
    Waiting,
    /// There may be more.
    Interrupted,
    /// Too much is unwritten.
    Congested,
}

impl<T: AsRef<[u8]>, W: Stream<Item = Frame<T>> + Sink<Packet> + Unpin> Driver<'_, W> {
    fn poll(&mut self, task: &mut Context<'_>) -> Poll<Close> {
        let Self { router, connection, .. } = *self;
        let waiting = connection.outbox().resume();
        // tokio runs a woken task next, so each handler that ends would have a write to itself. Yielding once lets the
        // others that are ready go first.
        let has_other_senders = || !matches!(connection.open_counts(), (0, 0 | 1));
        self.is_gathering = !self.is_gathering && (1..HIGH_WATER).contains(&waiting) && has_other_senders();
        if self.is_gathering {
            task.waker().wake_by_ref();
            return Poll::Pending;
        }
        let read = self.read(waiting, task);
        if std::mem::take(&mut self.is_active) {
            connection.mark_active(router.clock().now());
        }
        let is_blocked = match self.poll_write(task) {
            Poll::Ready(Err(_)) => return Poll::Ready(Close::Gone),
            written => written.is_pending(),
        };
        let (has_packets, closing) =
            connection.outbox().park(task.waker(), is_blocked.then(|| self.unflushed.unwrap_or(0)));
        if !is_blocked {
            self.write_deadline.reset();
            self.catch_up = None;
        } else if let Poll::Ready(exceeded) = self.poll_slow_reader(task) {
            exceeded.report();
            return Poll::Ready(Close::SlowReader);
        }
        if let Some(Closing { reason, is_graceful }) = closing {
            let is_late = self.linger.as_mut().is_some_and(|linger| linger.as_mut().poll(task).is_ready());
            let is_done = || connection.open_counts().0 == 0 && !connection.is_sending_streams();
            if !is_graceful || is_late || (!is_blocked && is_done()) {
                return Poll::Ready(reason);
            }
        }
        if read == Read::Interrupted {
            // Unlike a plain wake, this has the runtime look at other sockets first.
            let _ = pin!(tokio::task::yield_now()).poll(task);
        } else if !is_blocked && (has_packets || read == Read::Congested) {
            task.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Is ready once a peer that the writer waits for reads too slowly, or is too far behind with its events.
    fn poll_slow_reader(&mut self, task: &mut Context<'_>) -> Poll<&'static Bound> {
        let Self { router, connection, .. } = *self;
        if self.write_deadline.poll_expired(task).is_ready() {
            return Poll::Ready(&bound::UNREAD_TIMEOUT);
        } else if let Some(exceeded) = Account::full_of_answers(connection.as_ref(), 2)
            && connection.outbox().holds_many_events()
        {
            // Events cannot be shed before they run, so the readers that hold the memory must go.
            return Poll::Ready(exceeded);
        } else if connection.outbox().unread_events(&self.batch) <= router.bounds().unread_bytes {
            self.catch_up = None;
            return Poll::Pending;
        }
        let (deadline, timer) =
            &mut **self.catch_up.get_or_insert_with(|| Box::new((router.clock().now() + CATCH_UP, Timer::default())));
        timer.poll_until(router.clock(), *deadline, task).map(|()| &bound::UNREAD_BYTES)
    }

    fn read(&mut self, waiting: usize, task: &mut Context<'_>) -> Read {
        let Self { router, connection, .. } = *self;
        if self.linger.is_some() {
            return Read::Waiting;
        } else if waiting > CONGESTED {
            self.partial_deadline.reset();
            return Read::Congested;
        }
        let (inbound, mut bytes_read) = (&mut Inbound::new(router, connection), 0);
        for _ in 0..BURST {
            match self.poll_flood_budget(task) {
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(close)) => return self.stop_reading(inbound, close, None),
                Poll::Pending => return Read::Waiting,
            }
            if self.poll_streams(task).is_pending() {
                return Read::Waiting;
            }
            let Poll::Ready(frame) = Pin::new(&mut *self.wire).poll_next(task) else {
                if self.partial.size() > 0 && self.partial_deadline.poll_expired(task).is_ready() {
                    bound::BODY_TIMEOUT.report();
                    return self.stop_reading(inbound, self.message_timeout.1.clone(), None);
                }
                return Read::Waiting;
            };
            let frame = frame.unwrap_or(Frame::Closed(Close::Gone));
            let is_message = matches!(frame, Frame::Message(_) | Frame::Binary(_) | Frame::Capabilities(_));
            let was_settled = self.is_settled;
            self.is_settled |= is_message;
            match frame {
                Frame::Message(message) => {
                    bytes_read += message.as_ref().len();
                    self.end_partial();
                    self.is_active |= inbound.message(message.as_ref());
                }
                Frame::Binary(message) => {
                    bytes_read += message.len();
                    self.end_partial();
                    self.is_active |= inbound.binary(message);
                }
                Frame::Capabilities(offered) if !was_settled => connection.agree(offered),
                Frame::Datagram(message) => {
                    self.is_active = true;
                    inbound.datagram(message.as_ref());
                }
                Frame::Refused(error) => {
                    connection.count_wasted_bytes(self.partial.size());
                    self.end_partial();
                    inbound.refuse(Vec::new(), error);
                }
                Frame::Partial(0) => self.end_partial(),
                Frame::Partial(bytes) => {
                    let arrived = bytes.saturating_sub(self.partial.size());
                    self.partial_deadline.record(arrived);
                    if let Err(refusal) = self.partial.resize(bytes) {
                        return self.stop_reading(inbound, Close::Overloaded, Some(refusal));
                    }
                    self.report_progress(arrived);
                }
                Frame::Handled | Frame::Capabilities(_) => connection.count_waste(),
                Frame::Closed(reason) => {
                    let refusal = (reason == Close::TooLarge).then(|| bound::too_large(router.bounds().message_bytes));
                    return self.stop_reading(inbound, reason, refusal);
                }
            }
            if bytes_read > CONGESTED || connection.outbox().exceeds_or_is_closed(waiting + HIGH_WATER) {
                break;
            }
        }
        Read::Interrupted
    }

    /// Is ready unless the readers of uploads are so far behind that their sender must wait.
    #[inline]
    fn poll_streams(&mut self, task: &mut Context<'_>) -> Poll<()> {
        let Some(streams) = self.connection.streams_if_any() else { return Poll::Ready(()) };
        // A message that has begun to arrive has a deadline of its own.
        let timeout = if self.partial.size() > 0 { Duration::MAX } else { self.message_timeout.0 };
        let readable = streams.poll_readable(timeout, task);
        if readable.is_pending() {
            self.partial_deadline.reset();
        }
        readable
    }

    #[inline]
    fn end_partial(&mut self) {
        self.partial.count(0);
        self.partial_deadline.reset();
    }

    /// Sends a pong during a slow upload, because the peer's ping waits behind it in buffers that the peer cannot see.
    fn report_progress(&mut self, arrived: usize) {
        let Self { router, connection, .. } = *self;
        let now = router.clock().now();
        let (due, bytes) = self.progress.get_or_insert((now + PROGRESS_INTERVAL, 0));
        *bytes += arrived;
        if now >= *due && *bytes >= MIN_PROGRESS_BYTES {
            (*due, *bytes) = (now + PROGRESS_INTERVAL, 0);
            connection.send(connection.codec().pong());
        }
    }

    /// Charges the wasted packets so far, and is ready once the next frame may be read.
    #[inline]
    fn poll_flood_budget(&mut self, task: &mut Context<'_>) -> Poll<Result<(), Close>> {
        let Self { router, connection, .. } = *self;
        if connection.wasted() != 0 && self.flood.as_ref().is_none_or(|flood| flood.paused_until.is_none()) {
            let flood = self.flood.get_or_insert_with(|| {
                let budget = connection.services().flood_budget(connection.caller(), None);
                Box::new(FloodControl { budget, paused_until: None, timer: Timer::default() })
            });
            flood.paused_until = flood.budget.spend(connection.take_wasted())?;
            connection.set_flooding(flood.paused_until.is_some() && flood.budget.is_exceeded());
        }
        if let Some(FloodControl { paused_until: paused @ Some(_), timer, .. }) = self.flood.as_deref_mut() {
            self.partial_deadline.reset();
            ready!(timer.poll_until(router.clock(), paused.unwrap_or_default(), task));
            *paused = None;
            connection.set_flooding(false);
        }
        Poll::Ready(Ok(()))
    }

    /// Closes the connection. If that is for the `refusal` of one message, the calls in flight are answered first.
    #[cold]
    fn stop_reading(&mut self, inbound: &mut Inbound<'_>, reason: Close, refusal: Option<Error>) -> Read {
        let is_graceful = refusal.is_some();
        if let Some(refusal) = refusal {
            inbound.refuse(Vec::new(), refusal);
        }
        self.linger = Some(Box::pin(tokio::time::sleep(LINGER)));
        self.connection.outbox().close(Closing { reason, is_graceful });
        Read::Waiting
    }

    /// Writes what is queued now. What is queued meanwhile waits for the next round, so reading is never starved.
    fn poll_write(&mut self, task: &mut Context<'_>) -> Poll<Result<(), W::Error>> {
        let (mut wire, mut refill) = (Pin::new(&mut *self.wire), true);
        let attaches = self.connection.capabilities().contains(Capabilities::ATTACHMENTS);
        loop {
            while !self.batch.packets.is_empty() {
                ready!(wire.as_mut().poll_ready(task))?;
                if let Some(packet) = self.batch.packets.pop() {
                    self.write_deadline.record_packet(packet.as_bytes().len());
                    wire.as_mut().start_send(if attaches { packet.with_attachments() } else { packet })?;
                    self.unflushed = Some(if self.batch.packets.is_empty() { self.batch.own_bytes() } else { 0 });
                }
            }
            if !self.connection.outbox().next_batch(&mut self.batch, std::mem::take(&mut refill)) {
                break;
            }
            // Any packet is a sign of life, so a peer that gets answers needs no pong.
            self.progress = None;
        }
        if self.unflushed.is_some() {
            ready!(wire.poll_flush(task))?;
            self.unflushed = None;
        }
        Poll::Ready(Ok(()))
    }
}
