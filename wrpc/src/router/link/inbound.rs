//! What each packet on a persistent connection sets off.

use std::task::Poll;

use bytes::Bytes;

use crate::{
    Connection, Error, Result, Router,
    bounds::{Reservation, bound},
    descriptor::Kind,
    pipeline::Output,
    protocol::{Binary, Envelope, Id, Message, PacketType, Request, attachments},
    router::{
        in_flight::{InFlight, Job, callback, counted_callback, duplicate_id, parse, unsupported},
        streams::send_download,
    },
};

/// Takes the messages that one connection has ready. It must be dropped before their answers are written.
pub(super) struct Inbound<'a> {
    router: &'a Router,
    connection: &'a Connection,
    /// The latest call, unless it has had to wait. The next one takes its place, which costs less than a new one.
    latest: Option<InFlight>,
}

impl<'a> Inbound<'a> {
    pub(super) fn new(router: &'a Router, connection: &'a Connection) -> Self {
        Self { router, connection, latest: None }
    }

    /// Returns whether none of the message's packets was wasted.
    #[inline]
    pub(super) fn message(&mut self, message: &[u8]) -> bool {
        let wasted = self.connection.wasted();
        match parse(self.router, self.connection, message) {
            Ok(Message::Single(packet)) => self.packet(&packet),
            Ok(Message::Batch(packets)) => {
                packets.into_iter().for_each(|packet| match Envelope::parse(packet) {
                    Ok(packet) => self.packet(&packet),
                    Err(error) => self.refuse(Request::find(packet.as_bytes()), error),
                });
            }
            Err(error) => self.refuse(Request::find(message), error),
        }
        let is_useful = self.connection.wasted() == wasted;
        if !is_useful {
            self.connection.count_wasted_bytes(message.len());
        }
        is_useful
    }

    /// No transport decides what a binary message means, so that all of them answer alike. Returns whether it was of use.
    pub(super) fn binary(&mut self, message: Bytes) -> bool {
        let handled = Binary::of(&message).and_then(|kind| match kind {
            Binary::Chunk => self.chunk(&message),
            Binary::Packed => Ok(self.message(&message)),
            Binary::Attachments => Ok(self.message(&attachments::to_text(&message)?)),
        });
        handled.unwrap_or_else(|error| {
            self.connection.count_wasted_bytes(message.len());
            self.refuse(Vec::new(), error);
            false
        })
    }

    fn chunk(&self, message: &[u8]) -> Result<bool> {
        let wasted = self.connection.wasted();
        self.connection.streams()?.receive_chunk(message);
        Ok(self.connection.wasted() == wasted)
    }

    /// A datagram holds one event. Anything else is charged and ignored.
    pub(super) fn datagram(&mut self, message: &[u8]) {
        let event = match parse(self.router, self.connection, message) {
            Ok(Message::Single(packet)) if matches!(packet.kind(), Ok(PacketType::Event)) && !packet.has_id() => {
                self.job(&packet, Kind::Event, None)
            }
            _ => Job::refusal(None, Error::invalid_packet("a datagram holds one event without an id")),
        };
        self.run_unnamed(event, drop);
    }

    /// Answers what is no valid packet, without touching an open call or subscription with the same id.
    pub(super) fn refuse(&mut self, requests: Vec<Request>, error: Error) {
        let connection = self.connection.clone();
        self.run_unnamed(Job::refusal(None, error), move |outcome| {
            let error = outcome.expect_err("what names no member is refused");
            connection.codec().refusals(&requests, &error).for_each(|packet| connection.send(packet));
        });
    }

    #[inline]
    fn packet(&mut self, packet: &Envelope<'_>) {
        if let Err(error) = self.try_packet(packet) {
            self.refuse(packet.id().into_iter().map(Request::Call).collect(), error);
        }
    }

    #[inline]
    fn try_packet(&mut self, packet: &Envelope<'_>) -> Result<()> {
        match packet.kind()? {
            PacketType::Call => match packet.id()? {
                id if self.connection.has_call(&id) => return Err(duplicate_id()),
                id => self.run_call(self.job(packet, Kind::Procedure, Some(id))),
            },
            PacketType::Event => self.run_unnamed(self.job(packet, Kind::Event, None), drop),
            PacketType::Subscribe => self.subscribe(packet, packet.id()?),
            PacketType::Callback if self.connection.streams_if_any().is_some_and(|it| it.receive_refusal(packet)) => {}
            PacketType::Callback => self.connection.answer_ask(packet),
            PacketType::Stream => self.connection.streams()?.receive_packet(packet),
            kind => self.control(kind, packet)?,
        }
        Ok(())
    }

    /// These packets meet no rate limit, and so count as waste.
    fn control(&self, kind: PacketType, packet: &Envelope<'_>) -> Result<()> {
        let (connection, codec) = (self.connection, self.connection.codec());
        match kind {
            PacketType::Unsubscribe => {
                let id = packet.id()?;
                if connection.unsubscribe(&id) {
                    connection.send(codec.end(&id, None));
                }
            }
            PacketType::Cancel => connection.cancel_call(&packet.id()?),
            PacketType::Ping => connection.send(codec.pong()),
            PacketType::Pong => {}
            kind => return Err(unsupported(kind)),
        }
        connection.count_waste();
        Ok(())
    }

    #[inline(always)]
    fn job(&self, packet: &Envelope<'_>, kind: Kind, id: Option<Id>) -> Job {
        Job::of_packet(self.router, self.connection, packet, kind, id)
    }

    /// Starts a job as the latest call.
    #[inline(always)]
    fn start(&mut self, job: Job) -> &mut InFlight {
        match &mut self.latest {
            Some(latest) => {
                job.start_after(self.router, latest);
                latest
            }
            latest => latest.insert(job.start(self.router, self.connection)),
        }
    }

    /// Takes out the call that was just started, since it has to wait.
    fn take_latest(&mut self) -> InFlight {
        self.latest.take().expect("a call was just started")
    }

    /// Answers a call at once if it can be, and otherwise gives it a task.
    #[inline(always)]
    fn run_call(&mut self, job: Job) {
        let call = self.start(job);
        let Poll::Ready(mut outcome) = call.advance_in_order() else { return self.spawn_call() };
        let packet = send_download(call.context(), &mut outcome).unwrap_or_else(|| callback(call.context(), outcome));
        // The writer runs next and counts what it cannot write, which is soon enough for small answers.
        if packet.len() > Reservation::FREE {
            self.connection.outbox().count_answer(packet.len());
        }
        self.connection.send(packet);
    }

    fn spawn_call(&mut self) {
        let mut call = self.take_latest();
        let cx = call.context().clone();
        self.connection.add_call(cx.handle());
        tokio::spawn(async move {
            let mut outcome = call.answer().await;
            // The reservation is free before the caller hears of it. This may drop the handler, so no lock is held.
            drop(call);
            let packet = || send_download(&cx, &mut outcome).unwrap_or_else(|| counted_callback(&cx, outcome));
            cx.connection().finish_call(cx.call_state(), || cx.connection().send(packet()));
        });
    }

    /// Runs what has no id, and so is cancelled only by the end of the connection.
    fn run_unnamed(&mut self, job: Job, conclude: impl FnOnce(Result<Output>) + Send + 'static) {
        if let Poll::Ready(outcome) = self.start(job).advance_in_order() {
            return conclude(outcome);
        }
        let mut call = self.take_latest();
        self.connection.add_call(call.context().handle());
        tokio::spawn(async move {
            let outcome = call.finished().await;
            call.context().connection().finish_call(call.context().call_state(), || conclude(outcome));
        });
    }

    fn subscribe(&mut self, packet: &Envelope<'_>, id: Id) {
        let connection = self.connection;
        // A client would take an `end` for a replaced subscription as that of the new one, so none is sent.
        if connection.unsubscribe(&id) {
            connection.count_waste();
        }
        if connection.open_counts().1 >= self.router.bounds().subscriptions_per_connection {
            connection.send(connection.codec().end(&id, Some(&bound::SUBSCRIPTIONS.refuse())));
            return connection.count_waste();
        }
        // The last call still holds its share of the bounds, which the subscription may need.
        self.latest = None;
        let mut subscription = self.job(packet, Kind::Subscription, Some(id.clone())).start(self.router, connection);
        let cx = subscription.context().clone();
        connection.add_subscription(id, cx.handle(), cx.descriptor().role());
        if let Poll::Ready(outcome) = subscription.advance_in_order() {
            drop(subscription);
            return connection.finish_subscription(cx.call_state(), outcome.err().as_ref());
        }
        tokio::spawn(async move {
            // One more poll after a cancellation stops the stream. Later packets do not wait for its hooks to end.
            let stopped = tokio::select! {
                biased;
                outcome = subscription.finished() => Poll::Ready(outcome),
                () = cx.cancelled() => subscription.advance(),
            };
            let outcome = match stopped {
                Poll::Ready(outcome) => outcome,
                Poll::Pending => {
                    cx.connection().confirm_unsubscribe(cx.call_state());
                    subscription.finished().await
                }
            };
            drop(subscription);
            cx.connection().finish_subscription(cx.call_state(), outcome.err().as_ref());
        });
    }
}
