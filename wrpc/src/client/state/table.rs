//! The calls in flight, the packets to send and the open streams, under the client's one lock.

use std::{
    collections::VecDeque,
    mem,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use foldhash::{HashMap, HashSet};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio_util::sync::DropGuard;

use super::{
    inboxes::{Cursor, Inboxes, Item, Producer},
    responder::Responder,
    streams::Carrier,
};
use crate::{
    Error, Result,
    client::payload::Answer,
    protocol::{Codec, Packet},
    streams::Streams,
};

/// How many packets that hold no permit may be queued. Only a server that has stopped reading lets this many gather.
const MAX_CONTROL_PACKETS: usize = 4096;

/// Which queue a packet waits in.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    /// Control packets and the calls of `on_connect`. They are sent first, and are lost with the connection.
    Priority,
    /// Everything else, which is held back until `on_connect` has finished.
    Normal,
}

/// A queued packet. Those that hold no value of the application's are encoded only as they are written.
pub(crate) enum Outgoing {
    Call(u64, Packet),
    Event(Packet, #[expect(dead_code, reason = "held for its `Drop`")] OwnedSemaphorePermit),
    Subscribe(u64, Packet),
    /// The answer to an ask.
    Callback(Packet),
    /// A packet or a chunk of a binary stream.
    Stream(Packet, #[expect(dead_code, reason = "held for its `Drop`")] Option<OwnedSemaphorePermit>),
    Cancel(u64),
    Unsubscribe(u64),
    Ping,
    Pong,
}

impl Outgoing {
    #[inline]
    pub(crate) fn into_packet(self, codec: Codec) -> Packet {
        match self {
            Self::Call(_, packet)
            | Self::Event(packet, _)
            | Self::Subscribe(_, packet)
            | Self::Callback(packet)
            | Self::Stream(packet, _) => packet,
            Self::Cancel(id) => codec.packet(codec.cancel(id)),
            Self::Unsubscribe(id) => codec.packet(codec.unsubscribe(id)),
            Self::Ping => codec.packet(codec.ping()),
            Self::Pong => codec.packet(codec.pong()),
        }
    }

    fn call_id(&self) -> Option<u64> {
        if let Self::Call(id, _) = self { Some(*id) } else { None }
    }
}

type Reply = oneshot::Sender<Result<Answer>>;

struct Call {
    reply: Reply,
    deadline: Duration,
    /// Aborts the stateless exchange that carries this call, once all of its calls are gone.
    exchange: Option<Arc<DropGuard>>,
}

#[derive(Default)]
pub(crate) struct Table {
    calls: HashMap<u64, Call>,
    /// No call's deadline is earlier than this.
    next_deadline: Duration,
    queues: [VecDeque<Outgoing>; 2],
    inboxes: Inboxes,
    responders: HashMap<&'static str, Arc<Responder>>,
    persistent: Option<bool>,
    /// That of the latest connection.
    carrier: Option<Carrier>,
    epoch: u64,
    ready: bool,
    paused: bool,
    closed: Option<Error>,
    driver: Option<Waker>,
}

/// The queues.
impl Table {
    pub(super) fn new(max_unread_bytes: usize) -> Self {
        Self { inboxes: Inboxes::new(max_unread_bytes), next_deadline: Duration::MAX, ..Self::default() }
    }

    #[inline]
    pub(super) fn push(&mut self, lane: Lane, packet: Outgoing) {
        self.queues[lane as usize].push_back(packet);
        self.wake_driver();
    }

    /// Queues a ping, a pong or the answer to an ask. Dropping one is safe, since whoever waits for it has a timeout.
    pub(crate) fn push_control(&mut self, packet: Outgoing) {
        if self.queues[Lane::Priority as usize].len() < MAX_CONTROL_PACKETS {
            self.push(Lane::Priority, packet);
        }
    }

    /// The lane in which a packet is sent without waiting for `on_connect`, and after all that was queued this way.
    pub(crate) fn open_lane(&self) -> Lane {
        if self.ready { Lane::Normal } else { Lane::Priority }
    }

    /// How many packets may be sent now.
    pub(crate) fn sendable(&self) -> usize {
        let [priority, normal] = &self.queues;
        priority.len() + if self.ready { normal.len() } else { 0 }
    }

    /// The queue to send from next. A packet that is taken out of it counts as sent.
    pub(crate) fn next_queue(&mut self) -> &mut VecDeque<Outgoing> {
        let [priority, normal] = &mut self.queues;
        if priority.is_empty() && self.ready { normal } else { priority }
    }

    /// Removes the first queued packet that matches, and returns whether there was one.
    fn unqueue(&mut self, matches: impl Fn(&Outgoing) -> bool) -> bool {
        self.queues.iter_mut().any(|queue| queue.iter().position(&matches).and_then(|at| queue.remove(at)).is_some())
    }

    /// Registers the driver, to be woken when there is more to send or when reading can resume.
    pub(crate) fn register_driver(&mut self, waker: &Waker) {
        if !self.driver.as_ref().is_some_and(|registered| registered.will_wake(waker)) {
            self.driver = Some(waker.clone());
        }
    }

    #[inline]
    fn wake_driver(&mut self) {
        self.driver.take().into_iter().for_each(Waker::wake);
    }
}

/// Calls.
impl Table {
    /// Registers a call, and returns whether its deadline is the earliest.
    #[inline]
    pub(super) fn start_call(&mut self, id: u64, deadline: Duration, reply: Reply) -> bool {
        self.calls.insert(id, Call { reply, deadline, exchange: None });
        let earliest = self.next_deadline.min(deadline);
        mem::replace(&mut self.next_deadline, earliest) > deadline
    }

    #[inline]
    pub(crate) fn finish_call(&mut self, id: u64) -> Option<Reply> {
        Some(self.calls.remove(&id)?.reply)
    }

    /// Removes a call. The server either never gets it, or is told to cancel it.
    pub(super) fn cancel(&mut self, id: u64) -> Option<Reply> {
        let reply = self.finish_call(id)?;
        if !self.unqueue(|queued| queued.call_id() == Some(id)) && self.persistent == Some(true) {
            self.push(Lane::Priority, Outgoing::Cancel(id));
        }
        Some(reply)
    }

    pub(super) fn next_deadline(&self) -> Duration {
        self.next_deadline
    }

    /// Times out the calls that are due.
    pub(super) fn expire(&mut self, now: Duration) {
        let due: Vec<u64> = self.calls.iter().filter(|(_, call)| call.deadline <= now).map(|(id, _)| *id).collect();
        due.into_iter().filter_map(|id| self.cancel(id)).for_each(|reply| drop(reply.send(Err(Error::timeout()))));
        self.next_deadline = self.calls.values().map(|call| call.deadline).min().unwrap_or(Duration::MAX);
    }

    /// Takes queued calls for one stateless exchange. `abort` is dropped once none of them is pending any more.
    pub(crate) fn take_batch(&mut self, max_calls: usize, max_bytes: usize, abort: DropGuard) -> Vec<(u64, Packet)> {
        let (mut batch, mut bytes, abort) = (Vec::new(), 0, Arc::new(abort));
        while batch.len() < max_calls {
            let is_too_large = |next: &Outgoing| matches!(next, Outgoing::Call(_, packet) if bytes + packet.as_bytes().len() > max_bytes);
            let Some(next) = self.next_queue().pop_front_if(|next| batch.is_empty() || !is_too_large(next)) else {
                break;
            };
            let Outgoing::Call(id, packet) = next else { continue };
            self.calls.entry(id).and_modify(|call| call.exchange = Some(Arc::clone(&abort)));
            bytes += packet.as_bytes().len();
            batch.push((id, packet));
        }
        batch
    }

    /// Queues the calls of a batch that are still pending again, ahead of all others.
    pub(crate) fn requeue_batch(&mut self, batch: Vec<(u64, Packet)>) {
        for (id, packet) in batch.into_iter().rev() {
            let Some(call) = self.calls.get_mut(&id) else { continue };
            call.exchange = None;
            self.next_queue().push_front(Outgoing::Call(id, packet));
        }
    }

    /// Fails the calls of a batch that got no answer.
    pub(crate) fn fail_batch(&mut self, batch: &[(u64, Packet)], error: &Error) {
        // A caller that was answered may already be retrying under the same id. That call is in no exchange yet.
        self.fail_calls(|id, call| call.exchange.is_some() && batch.iter().any(|(sent, _)| id == sent), error);
    }

    fn fail_calls(&mut self, which: impl FnMut(&u64, &mut Call) -> bool, error: &Error) {
        self.calls.extract_if(which).for_each(|(_, call)| drop(call.reply.send(Err(error.clone()))));
    }
}

/// Subscriptions, events and asks.
impl Table {
    pub(crate) fn inboxes(&mut self) -> &mut Inboxes {
        &mut self.inboxes
    }

    /// Opens a subscription's inbox. Without a connection the packet is not queued, since [`Self::resume`] sends one.
    pub(crate) fn subscribe(&mut self, id: u64, packet: Packet, cursor: Cursor) -> Result<()> {
        self.require_open()?;
        if self.ready {
            self.push(Lane::Normal, Outgoing::Subscribe(id, packet));
        }
        self.inboxes.add(id, Producer::Subscription { cursor, sent: self.ready });
        Ok(())
    }

    /// Tells the server that a subscription is over, if it knows of it.
    pub(crate) fn unsubscribe(&mut self, id: u64) {
        let congested = self.queues[Lane::Normal as usize].len() >= MAX_CONTROL_PACKETS;
        let opens_it = |queued: &Outgoing| matches!(queued, Outgoing::Subscribe(queued, _) if *queued == id);
        if self.ready && !(congested && self.unqueue(opens_it)) {
            self.push(Lane::Normal, Outgoing::Unsubscribe(id));
        }
    }

    /// Opens an inbox for the events of this name. A closed client opens none, which reads as the end of the stream.
    pub(crate) fn listen(&mut self, id: u64, name: &str) {
        if self.closed.is_none() {
            self.inboxes.add(id, Producer::Listener { name: name.to_owned(), overflowing: false });
            self.wake_driver();
        }
    }

    pub(crate) fn poll_inbox(&mut self, id: u64, task: &Context<'_>) -> Poll<Item> {
        let item = self.inboxes.poll(id, task);
        if self.paused && (item.is_pending() || self.inboxes.has_caught_up()) {
            self.wake_driver();
        }
        item
    }

    pub(crate) fn close_inbox(&mut self, id: u64) {
        if self.inboxes.remove(id) {
            self.unsubscribe(id);
        }
        self.wake_driver();
    }

    /// Returns the responder that this one replaces, which must be dropped outside the lock.
    pub(crate) fn set_responder(&mut self, name: &'static str, responder: Responder) -> Option<Arc<Responder>> {
        self.wake_driver();
        self.responders.insert(name, Arc::new(responder))
    }

    pub(crate) fn responder(&self, name: &str) -> Option<Arc<Responder>> {
        self.responders.get(name).cloned()
    }

    pub(super) fn take_responders(&mut self) -> impl Sized + use<> {
        mem::take(&mut self.responders)
    }

    /// Decides whether to apply backpressure: the application is behind, and waits for nothing from the server.
    pub(crate) fn should_pause(&mut self) -> bool {
        self.paused = self.calls.is_empty() && self.responders.is_empty() && self.inboxes.should_pause();
        self.paused
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.paused
    }
}

/// The life of a connection.
impl Table {
    /// Whether the latest transport is a persistent one. This is unknown until the first connection.
    pub(crate) fn is_persistent(&self) -> Option<bool> {
        self.persistent
    }

    /// Whether the normal lane is open.
    pub(super) fn is_ready(&self) -> bool {
        self.ready
    }

    /// How many connections have ended.
    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    #[inline]
    pub(super) fn require_open(&self) -> Result<()> {
        self.closed.clone().map_or(Ok(()), Err)
    }

    pub(super) fn connected(&mut self, persistent: bool, carrier: Option<Carrier>) {
        (self.persistent, self.carrier) = (Some(persistent), carrier);
    }

    pub(crate) fn carrier(&self) -> Result<Carrier> {
        self.require_open()?;
        let message = "Files need HTTP, or a connection that carries binary messages";
        self.carrier.clone().ok_or_else(|| Error::refusal(400, "needs_connection", message))
    }

    pub(crate) fn streams(&self) -> Option<Streams> {
        if let Some(Carrier::Streams(streams)) = &self.carrier { Some(streams.clone()) } else { None }
    }

    /// Opens the normal lane, with the subscriptions to resume at its head.
    pub(crate) fn resume(&mut self) {
        for (id, packet) in self.inboxes.resume().into_iter().rev() {
            self.queues[Lane::Normal as usize].push_front(Outgoing::Subscribe(id, packet));
        }
        self.ready = true;
        self.wake_driver();
    }

    /// Fails the calls that were sent on the connection that has ended. The others wait for the next one.
    pub(crate) fn disconnected(&mut self, cause: &Error) {
        (self.ready, self.paused, self.epoch) = (false, false, self.epoch + 1);
        let [priority, normal] = &mut self.queues;
        priority.clear();
        normal.retain(|queued| match queued {
            Outgoing::Call(..) => true,
            Outgoing::Event(packet, _) => !packet.is_lossy(),
            Outgoing::Subscribe(id, _) => {
                self.inboxes.mark_unsent(*id);
                false
            }
            _ => false,
        });
        self.inboxes.interrupt(cause);
        let unsent: HashSet<u64> = normal.iter().filter_map(Outgoing::call_id).collect();
        self.fail_calls(|id, _| !unsent.contains(id), &Error::disconnected().with_cause(cause.clone()));
    }

    /// Fails everything that is pending or comes later. Queued events can still be sent.
    pub(crate) fn close(&mut self, error: &Error) {
        let error = self.closed.get_or_insert_with(|| error.clone()).clone();
        self.queues.iter_mut().for_each(|queue| queue.retain(|queued| matches!(queued, Outgoing::Event(..))));
        self.fail_calls(|_, _| true, &error);
        self.inboxes.close(&error);
    }
}
