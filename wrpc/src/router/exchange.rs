//! Requests that stand alone: one message in, one answer out.

use std::{collections::HashSet, fmt, task::Poll};

use futures_util::{FutureExt, future::join_all};
use http::StatusCode;

use super::{
    Answer,
    context::router_of,
    in_flight::{InFlight, Job, accept_result, counted_callback, duplicate_id, failure, parse, unsupported},
};
use crate::{
    Connection, Context, Eager, Error, Result,
    bounds::{Amount, Reservation},
    call::Body,
    descriptor::Kind,
    pipeline::Output,
    protocol::{Capabilities, Codec, Envelope, Id, Message, PacketType, Request, is_packed},
};

/// What a request asks for, to pass to [`Router::answer`](crate::Router::answer).
pub struct Operation {
    pub(super) target: Target,
    /// Whether the answer is a packet. If not, it is the result or the error object alone.
    pub(super) is_packet: bool,
}

pub(super) enum Target {
    /// The body is a packet or a batch.
    Packets,
    #[cfg(feature = "http")]
    Http(super::rest::HttpTarget),
    Refused(Error),
}

impl Operation {
    /// The operation that takes a packet or a batch as its body.
    pub fn packets() -> Self {
        Self { target: Target::Packets, is_packet: true }
    }

    /// An operation that answers with the object of this error, and is charged as an unknown route.
    pub fn refused(error: Error) -> Self {
        Self { target: Target::Refused(error), is_packet: false }
    }

    /// Makes this operation answer with `error` in its usual form, and be charged as an unknown route.
    #[must_use]
    pub fn refusing(self, error: Error) -> Self {
        Self { target: Target::Refused(error), ..self }
    }

    /// An answer with `error` in this operation's usual form, which no limit is charged for.
    pub fn reject(&self, error: &Error, body: &Body) -> Answer {
        let mut answer = Answer::from(error);
        if self.is_packet {
            answer.body = Refusal::of(body.received()).encode(Codec::Json, error);
        }
        answer
    }

    #[inline]
    pub(super) fn answer(self, connection: Connection, body: Body) -> Eager<'static, Answer> {
        match self.target {
            Target::Packets => read_packets(connection, body, Ok),
            #[cfg(feature = "http")]
            Target::Http(target) => target.answer(connection, self.is_packet, body),
            Target::Refused(error) => refuse(&connection, self.is_packet, &body, error),
        }
    }
}

impl fmt::Debug for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operation").finish_non_exhaustive()
    }
}

/// Answers with `error` or the limiter's refusal, as a packet for each request that `body` begins with or as it is.
pub(super) fn refuse(connection: &Connection, is_packet: bool, body: &Body, error: Error) -> Eager<'static, Answer> {
    match is_packet {
        true => refuse_message(connection, body.received(), error),
        false => answer_one(Job::refusal(None, error).start(router_of(connection), connection), StatusCode::OK),
    }
}

/// Reads a body, and answers the packets that `check` makes of it.
#[inline]
pub(super) fn read_packets(
    connection: Connection,
    body: Body,
    check: impl FnOnce(bytes::Bytes) -> Result<bytes::Bytes> + Send + 'static,
) -> Eager<'static, Answer> {
    let (start, reading) = (body.received().clone(), body.read_to_end(&connection));
    let answer = move |body: Result<_>| match body.and_then(|(bytes, _reservation)| check(bytes)) {
        Ok(message) => answer_message(&connection, &message),
        Err(error) => refuse_message(&connection, &start, error),
    };
    match reading.try_now() {
        Ok(body) => answer(body),
        Err(reading) => Eager::later(reading.then(answer)),
    }
}

pub(super) async fn read_and_answer(
    connection: Connection,
    size_hint: usize,
    message: impl Future<Output = Result<impl AsRef<[u8]>>>,
) -> Answer {
    let mut reservation = Reservation::new(connection.clone());
    let message = match reservation.set(Amount::only_bytes(size_hint)) {
        Ok(()) => message.await,
        Err(exceeded) => Err(exceeded.refuse()),
    };
    drop(reservation);
    let answering = match message {
        Ok(message) => answer_message(&connection, message.as_ref()),
        Err(error) => refuse_message(&connection, &[], error),
    };
    answering.await
}

#[inline]
fn answer_message(connection: &Connection, message: &[u8]) -> Eager<'static, Answer> {
    // With no handshake, a binary packet is itself the offer to read one.
    if is_packed(message) {
        connection.agree(Capabilities::PACKED);
    }
    match parse(router_of(connection), connection, message) {
        Ok(Message::Batch(packets)) => answer_batch(connection, packets),
        Ok(Message::Single(packet)) => match start(connection, Ok(packet), |_| true) {
            Some(call) => answer_one(call, StatusCode::OK),
            None => Eager::now(Answer::new(connection, StatusCode::OK, connection.codec().pong())),
        },
        Err(error) => refuse_message(connection, message, error),
    }
}

#[inline]
pub(super) fn answer_one(call: InFlight, success: StatusCode) -> Eager<'static, Answer> {
    answer_with(call, move |cx, outcome| answer_of(cx, outcome, success))
}

#[inline]
pub(super) fn answer_of(cx: &Context, outcome: Result<Output>, success: StatusCode) -> Answer {
    match accept_result(cx, outcome) {
        Ok(body) => {
            let status = cx.connection().head().lock().status.unwrap_or(success);
            Answer::new(cx.connection(), status, body)
        }
        Err(error) => Answer::refusal(cx.connection(), &error, failure(cx, &error)),
    }
}

#[inline]
pub(super) fn answer_with(
    mut call: InFlight,
    conclude: impl FnOnce(&Context, Result<Output>) -> Answer + Send + 'static,
) -> Eager<'static, Answer> {
    match call.advance() {
        Poll::Ready(outcome) => Eager::now(conclude(call.context(), outcome)),
        Poll::Pending => Eager::later(async move {
            let outcome = call.answer().await;
            conclude(call.context(), outcome)
        }),
    }
}

fn answer_batch(connection: &Connection, packets: Vec<&str>) -> Eager<'static, Answer> {
    let (mut ids, codec) = (HashSet::new(), connection.codec());
    let answer = |packet| {
        let Some(mut call) = start(connection, Envelope::parse(packet), |id| ids.insert(id.clone())) else {
            return Eager::now(codec.pong());
        };
        match call.advance_in_order() {
            Poll::Ready(outcome) => Eager::now(counted_callback(call.context(), outcome)),
            Poll::Pending => Eager::later(async move {
                let outcome = call.answer().await;
                counted_callback(call.context(), outcome)
            }),
        }
    };
    let (answers, guard) = (join_all(packets.into_iter().map(answer)), BatchGuard(connection.clone()));
    Eager::later(async move {
        let (body, connection) = (Codec::batch(&answers.await), guard.0.clone());
        drop(guard);
        Answer::new(&connection, StatusCode::OK, body)
    })
}

/// Stops counting a batch's answers once they are joined, or its request is dropped.
struct BatchGuard(Connection);

impl Drop for BatchGuard {
    fn drop(&mut self) {
        self.0.outbox().discard();
    }
}

/// Starts what a packet asks for. A ping starts nothing.
#[inline]
fn start(connection: &Connection, packet: Result<Envelope<'_>>, is_new: impl FnOnce(&Id) -> bool) -> Option<InFlight> {
    let (router, id) = (router_of(connection), packet.as_ref().ok().and_then(|packet| packet.id().ok()));
    let start = |packet: Envelope<'_>| match packet.kind()? {
        PacketType::Call => match packet.id()? {
            id if is_new(&id) => Ok(Some(Job::of_packet(router, connection, &packet, Kind::Procedure, Some(id)))),
            _ => Err(duplicate_id()),
        },
        PacketType::Ping => {
            connection.count_waste();
            Ok(None)
        }
        kind @ (PacketType::Stream | PacketType::Data | PacketType::End | PacketType::Unknown) => {
            Err(unsupported(kind))
        }
        _ => Err(Error::needs_connection()),
    };
    let refuse = |error| Some(Job::refusal(Some(id.unwrap_or_else(Id::none)), error));
    packet.and_then(start).unwrap_or_else(refuse).map(|job| job.start(router, connection))
}

/// Refuses a whole message that begins with `start`, and charges it once as not found.
#[cold]
fn refuse_message(connection: &Connection, start: &[u8], error: Error) -> Eager<'static, Answer> {
    let (mut call, refusal) = (Job::refusal(None, error).start(router_of(connection), connection), Refusal::of(start));
    Eager::later(async move {
        let error = call.answer().await.expect_err("what names no member is refused");
        let connection = call.context().connection();
        Answer::refusal(connection, &error, refusal.encode(connection.codec(), &error))
    })
}

/// The requests of a message that is refused whole.
struct Refusal {
    requests: Vec<Request>,
    is_batch: bool,
}

impl Refusal {
    fn of(start: &[u8]) -> Self {
        let requests = Request::find(start);
        Self { is_batch: Message::is_batch(start) && !requests.is_empty(), requests }
    }

    fn encode(&self, codec: Codec, error: &Error) -> Vec<u8> {
        let packets: Vec<_> = codec.refusals(&self.requests, error).collect();
        if self.is_batch { Codec::batch(&packets) } else { packets.concat() }
    }
}
