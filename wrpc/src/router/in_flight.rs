//! A call in the pipeline, which its caller can give up on but not stop.

use std::{
    future::{pending, poll_fn, ready},
    sync::atomic::Ordering::Relaxed,
    task::{Poll, Waker},
};

use tokio_util::sync::ReusableBoxFuture;

use super::{Router, context::router_of, streams};
use crate::{
    Connection, Context, Download, Error, Result,
    bounds::{Account, Amount, Bound, Reservation, bound},
    call::{Args, MemberId, Metadata},
    connection::Cancel,
    descriptor::Kind,
    pipeline::{Observer, Output, Pipeline},
    protocol::{Envelope, Id, Message, PacketType, Payload, expanded_size},
};

/// What an open subscription counts as besides its arguments, so that their number is bounded too.
pub(super) const SUBSCRIPTION_BYTES: usize = 512;
/// About the size of the error that takes a dropped result's place. Dropping a smaller result would save nothing.
const DROPPED_ANSWER_BYTES: usize = 200;

/// If this is dropped unfinished, the handler is told, and goes on in a task of its own with its reservation.
pub(super) struct InFlight {
    reservation: Reservation<Context>,
    /// What the call counts as. The reservation may hold a little more, from an earlier call.
    amount: Amount,
    pipeline: Option<ReusableBoxFuture<'static, Result<Output>>>,
    is_running: bool,
}

/// What a packet asks for.
pub(super) struct Job {
    member: MemberId,
    id: Option<Id>,
    metadata: Option<Box<Metadata>>,
    amount: Amount,
    args: Result<Args>,
}

impl Job {
    /// The call, event or subscription that a packet asks for.
    #[inline(always)]
    pub(super) fn of_packet(
        router: &Router,
        connection: &Connection,
        packet: &Envelope<'_>,
        kind: Kind,
        id: Option<Id>,
    ) -> Self {
        let read = || {
            let (name, args) = match kind {
                Kind::Event => (packet.name()?, packet.data()?),
                _ => (packet.method()?, packet.args()?),
            };
            Ok((router.find(&name, kind)?, args.unwrap_or(Payload::Json("")), Metadata::of(packet, router.clock())?))
        };
        let (member_id, payload, metadata) = match read() {
            Ok(read) => read,
            // The refusal still belongs to its caller's trace.
            Err(error) => {
                return Self {
                    metadata: Metadata::of(packet, router.clock()).unwrap_or_default(),
                    ..Self::refusal(id, error)
                };
            }
        };
        let amount = match kind {
            Kind::Subscription => Amount::only_bytes(payload.size() + SUBSCRIPTION_BYTES),
            _ => Amount::item(payload.size()),
        };
        let (member, args) = (router.member(member_id), Args::of(payload));
        let has_three_parts = member.unit().has_three_parts(member.descriptor());
        let mut args = if has_three_parts { args.join_parts() } else { Ok(args) };
        if let Some(body) = member.descriptor().body() {
            args = args.and_then(|args| streams::with_upload(connection, body.key, args));
        }
        Self { member: member_id, id, metadata, amount, args }
    }

    /// Charges something that names no member as not found. The outcome is `error`, or the limiter's refusal.
    #[cold]
    pub(super) fn refusal(id: Option<Id>, error: Error) -> Self {
        Self { member: MemberId::NOT_FOUND, id, metadata: None, amount: Amount::item(0), args: Err(error) }
    }

    pub(super) fn start(self, router: &Router, connection: &Connection) -> InFlight {
        let cx = Context::new(connection.clone(), self.member, self.id, self.metadata);
        InFlight::start(router, cx, self.amount, ready(self.args))
    }

    /// Starts in place of the same connection's call that has `ended`, and takes over its memory and its reservation.
    #[inline(always)]
    pub(super) fn start_after(self, router: &Router, ended: &mut InFlight) {
        ended.reservation.holder_mut().renew(self.member, self.id, self.metadata);
        ended.begin(router, self.amount, ready(self.args));
    }
}

impl InFlight {
    /// Reserves `amount` of the bounds. Nothing runs until this is polled.
    #[inline]
    pub(super) fn start(
        router: &Router,
        cx: Context,
        amount: Amount,
        args: impl Future<Output = Result<Args>> + Send + 'static,
    ) -> Self {
        let mut call = Self { reservation: Reservation::new(cx), amount, pipeline: None, is_running: false };
        call.begin(router, amount, args);
        call
    }

    #[inline(always)]
    fn begin(&mut self, router: &Router, amount: Amount, args: impl Future<Output = Result<Args>> + Send + 'static) {
        let cx = self.context().clone();
        let member = router.member(cx.member_id());
        self.amount = amount;
        let reserved = if self.reservation.covers(amount) { Ok(()) } else { self.reservation.set(amount) };
        let reserved = reserved.and_then(|()| check_room_for_result(router, &cx)).map_err(Bound::refuse);
        let observer = Observer::start(&cx, member);
        // This is checked after reserving, so that a shutdown either refuses the call or sees it.
        match if router.is_draining() { Err(Error::draining()) } else { reserved } {
            Ok(()) => self.run(observer, async move { Pipeline::new(&cx, cx.member(), None).run(args).await }),
            Err(refusal) => {
                self.reservation.release();
                Pipeline::new(&cx, member, None).record(Some(&refusal));
                self.run(observer, ready(Err(refusal)));
            }
        }
    }

    /// The future is wrapped only if it has an observer, which keeps it small otherwise.
    #[inline(always)]
    fn run(&mut self, observer: Option<Observer>, call: impl Future<Output = Result<Output>> + Send + 'static) {
        match observer {
            Some(observer) => self.set_pipeline(observer.observe(call)),
            None => self.set_pipeline(call),
        }
    }

    #[inline(always)]
    fn set_pipeline(&mut self, call: impl Future<Output = Result<Output>> + Send + 'static) {
        match &mut self.pipeline {
            Some(pipeline) => pipeline.set(call),
            None => self.pipeline = Some(ReusableBoxFuture::new(call)),
        }
        self.is_running = true;
    }

    #[inline]
    pub(super) fn context(&self) -> &Context {
        self.reservation.holder()
    }

    /// Runs as far as it can without waiting, which for most calls is to the end. Otherwise later packets wait for it.
    #[inline]
    pub(super) fn advance_in_order(&mut self) -> Poll<Result<Output>> {
        let outcome = self.advance();
        if outcome.is_pending() {
            self.context().connection().order().enqueue(self.context().call_state().ticket());
            // It was admitted with no less than this.
            let _ = self.reservation.set(self.amount);
        }
        outcome
    }

    /// Runs as far as it can without waiting.
    #[inline]
    pub(super) fn advance(&mut self) -> Poll<Result<Output>> {
        self.poll(&mut std::task::Context::from_waker(Waker::noop()))
    }

    /// Waits for the pipeline to end.
    pub(super) fn finished(&mut self) -> impl Future<Output = Result<Output>> + '_ {
        poll_fn(|task| self.poll(task))
    }

    /// Waits for what the caller is to be told, which a cancellation or a deadline can decide before the handler ends.
    pub(super) async fn answer(&mut self) -> Result<Output> {
        let cx = self.context().clone();
        let deadline = async {
            match cx.deadline() {
                Some(deadline) => Box::pin(cx.clock().sleep_until(deadline)).await,
                None => pending().await,
            }
            cx.call_state().cancel(Cancel::TimedOut);
        };
        tokio::select! {
            biased;
            outcome = self.finished() => return outcome,
            () = cx.cancelled() => {}
            () = deadline => {}
        }
        Err(cx.identify(cx.call_state().cancellation().unwrap_or(Cancel::Disconnected).error()))
    }

    #[inline]
    fn poll(&mut self, task: &mut std::task::Context<'_>) -> Poll<Result<Output>> {
        let pipeline = self.pipeline.as_mut().filter(|_| self.is_running);
        let mut outcome = pipeline.map_or(Poll::Pending, |pipeline| pipeline.poll(task));
        if let Poll::Ready(outcome) = &mut outcome {
            self.is_running = false;
            if let Some(Err(error)) = outcome.as_mut().ok().and_then(Output::download_mut).map(|it| self.hand_over(it))
            {
                *outcome = Err(error);
            }
        }
        outcome.map_err(|error| self.context().identify(error))
    }

    /// A download counts as its call until it ends, and so a shutdown waits for it.
    #[cold]
    fn hand_over(&mut self, download: &mut Download) -> Result<()> {
        accept_size(self.context(), download.size_in_memory())?;
        download.count_in(self.context().connection().reserve());
        download.hold(self.reservation.take());
        Ok(())
    }
}

impl Drop for InFlight {
    #[inline]
    fn drop(&mut self) {
        let Some(pipeline) = self.pipeline.take().filter(|_| self.is_running) else { return };
        self.context().call_state().cancel(Cancel::Disconnected);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let reservation = self.reservation.take();
            runtime.spawn(async move { drop((pipeline.await, reservation)) });
        }
    }
}

#[inline(always)]
pub(super) fn parse<'a>(router: &Router, connection: &Connection, message: &'a [u8]) -> Result<Message<'a>> {
    let max_size = router.bounds().message_bytes;
    if expanded_size(message) > max_size { Err(bound::too_large(max_size)) } else { connection.codec().parse(message) }
}

/// Sheds what is likely to add much to the unwritten answers, once its address or the server has no room for more.
#[inline]
fn check_room_for_result(router: &Router, cx: &Context) -> Result<(), &'static Bound> {
    let Some(exceeded) = Account::full_of_answers(cx.connection().as_ref(), 1) else { return Ok(()) };
    let is_large = router.0.has_large_results[cx.member_id().0].load(Relaxed)
        || cx.descriptor().kind() == Kind::Subscription
        || cx.connection().outbox().is_behind();
    if is_large { Err(exceeded) } else { Ok(()) }
}

/// Takes the encoded result of a call. Calls that were admitted can all end with large ones, so past twice the room for
/// answers, these are dropped.
#[inline]
pub(super) fn accept_result(cx: &Context, outcome: Result<Output>) -> Result<Vec<u8>> {
    let result = outcome?.into_bytes()?;
    accept_size(cx, result.len()).map(|()| result)
}

#[inline]
fn accept_size(cx: &Context, size: usize) -> Result<()> {
    let (is_large, connection) = (size > Reservation::FREE, cx.connection());
    let was_large = &router_of(connection).0.has_large_results[cx.member_id().0];
    // All threads read this flag, so it is written only when it changes.
    if was_large.load(Relaxed) != is_large {
        was_large.store(is_large, Relaxed);
    }
    if size > DROPPED_ANSWER_BYTES
        && let Some(exceeded) = Account::full_of_answers(connection.as_ref(), 2)
        && (is_large || connection.outbox().is_behind())
    {
        exceeded.report();
        return Err(Error::refusal(500, "answer_dropped", "The call has run, but too many answers are still unread"));
    }
    Ok(())
}

/// The packet that tells of a call's error, or the error object alone if the call has no id.
pub(super) fn failure(cx: &Context, error: &Error) -> Vec<u8> {
    let codec = cx.connection().codec();
    cx.call_state().id().map_or_else(|| codec.error(error), |id| codec.empty_callback(id, Some(error)))
}

/// The packet that answers a call.
#[inline]
pub(super) fn callback(cx: &Context, outcome: Result<Output>) -> Vec<u8> {
    accept_result(cx, outcome).unwrap_or_else(|error| failure(cx, &error))
}

/// Like [`callback`], for a packet that counts against the bounds until it is written.
pub(super) fn counted_callback(cx: &Context, outcome: Result<Output>) -> Vec<u8> {
    let packet = callback(cx, outcome);
    cx.connection().outbox().count_answer(packet.len());
    packet
}

pub(super) fn duplicate_id() -> Error {
    Error::refusal(400, "duplicate_id", "A call with this id is already in flight")
}

/// The refusal of a packet that this transport, or any server of this revision, does not take.
pub(super) fn unsupported(kind: PacketType) -> Error {
    match kind {
        PacketType::Stream => Error::no_streams(),
        _ => Error::refusal(500, "unknown_packet", "Unknown packet type"),
    }
}
