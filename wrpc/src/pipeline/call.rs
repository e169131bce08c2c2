//! The part of the pipeline that runs inside generated code.

use std::{fmt, pin::Pin, sync::atomic::Ordering::Relaxed};

use futures_util::{Stream, StreamExt};
use serde::{Serialize, de::DeserializeSeed};

use super::{
    Pipeline,
    concurrency::{Concurrency, Permit},
};
use crate::{
    Context, Download, Error, Result,
    call::{Args, Phase, panics},
    connection::{HIGH_WATER, Step},
    descriptor::Kind,
    limit::{ArgValues, Stage},
    protocol::{Codec, Id, Packet},
};

/// How many values a subscription sends before it lets other tasks run.
const BURST: u32 = 512;

/// A call that has passed its first limits and its access check.
pub struct Call<'a> {
    pipeline: &'a Pipeline<'a>,
    pub(super) args: &'a Args,
}

/// A call whose handler may run.
pub struct Admitted<'a> {
    pub(super) pipeline: &'a Pipeline<'a>,
    pub(super) permit: Permit,
}

/// The output of a subscription, which takes a value from its stream only when the subscriber has room for it.
pub struct Feed<'a> {
    admitted: Admitted<'a>,
    id: &'a Id,
    is_full: bool,
    burst: u32,
    /// A value that waits for the guards to pass again.
    held: Option<Packet>,
}

/// An answer in the encoding of its connection, or a download.
#[derive(Debug, Default)]
pub struct Output(Vec<u8>, Option<Download>);

impl Output {
    pub(crate) fn new(bytes: Vec<u8>) -> Self {
        Self(bytes, None)
    }

    pub(super) fn of_download(download: Download) -> Self {
        Self(Vec::new(), Some(download))
    }

    #[inline]
    pub(crate) fn download_mut(&mut self) -> Option<&mut Download> {
        self.1.as_mut()
    }

    #[inline]
    pub(crate) fn take_download(&mut self) -> Option<Download> {
        self.1.take()
    }

    /// The encoded answer. It is an error if there is a download that the transport has not taken.
    #[inline]
    pub(crate) fn into_bytes(self) -> Result<Vec<u8>> {
        let message = "The call has run, but its result is a download: request its path over HTTP, or use a WebSocket";
        if self.1.is_some() { Err(Error::refusal(400, "needs_download", message)) } else { Ok(self.0) }
    }
}

impl<'a> Call<'a> {
    #[inline]
    pub(super) fn new(pipeline: &'a Pipeline<'a>, args: &'a Args) -> Self {
        Self { pipeline, args }
    }

    /// The call's context.
    #[inline]
    pub fn context(&self) -> &'a Context {
        self.pipeline.cx
    }

    /// Decodes the arguments.
    #[inline]
    pub fn decode<S: DeserializeSeed<'a> + Copy>(&self, seed: S) -> Result<S::Value> {
        self.args.decode(seed)
    }

    /// Whether the arguments that came as JSON have a value other than `null` under such a key.
    pub(crate) fn has_json_key(&self, is_wanted: impl Fn(&str) -> bool) -> bool {
        self.args.has_json_key(is_wanted)
    }

    /// Waits until the connection's earlier packets have passed their guards.
    #[inline]
    pub fn wait_for_guards(&self) -> impl Future<Output = Result<()>> + Send {
        self.pipeline.wait_for_turn(Step::Args)
    }

    /// Takes the remaining steps before the handler.
    pub async fn admit(self, values: ArgValues) -> Result<Admitted<'a>> {
        let pipeline @ Pipeline { cx, member, .. } = self.pipeline;
        if !pipeline.may_go_on() {
            pipeline.wait_for_turn(Step::Args).await?;
        }
        match pipeline.pacer {
            Some(pacer) => pacer.admit(&pipeline.ledger, &values).await?,
            None if member.plan.has(Stage::Args) => pipeline.charge(Step::Args, Stage::Args, &values).await?,
            None => pipeline.pass(Step::Args),
        }
        for hook in member.hooks.before(Phase::PreHandler) {
            hook(cx).await?;
        }
        if !pipeline.may_go_on() {
            pipeline.wait_for_turn(Step::Handler).await?;
        }

        if pipeline.has_around() {
            pipeline.pause().await;
            return Ok(Admitted { pipeline, permit: Permit::Unlimited });
        }
        let permit = if pipeline.needs_permit() { Box::pin(pipeline.acquire()).await? } else { Permit::Unlimited };
        pipeline.start()?;
        Ok(Admitted { pipeline, permit })
    }
}

impl<'a> Pipeline<'a> {
    #[inline]
    pub(super) fn needs_permit(&self) -> bool {
        !matches!(self.member.concurrency, Concurrency::Unlimited)
            || self.member.descriptor.kind() == Kind::Subscription
    }

    /// Takes the member's concurrency permit, and runs a subscription's `on_subscribe` hooks.
    pub(super) async fn acquire(&self) -> Result<Permit> {
        let Self { cx, member, .. } = *self;
        let abandoned = async {
            cx.cancelled().await;
            self.abandonment()
        };
        let permit = tokio::select! {
            biased;
            Some(error) = abandoned => return Err(error),
            // A call that has its place in the member's queue holds up no later packet.
            permit = member.concurrency.acquire(cx, || self.pass(Step::Handler)) => permit?,
        };
        if member.descriptor.kind() == Kind::Subscription {
            member.hooks.subscription().open(cx, &self.subscribe_hooks).await?;
        }
        Ok(permit)
    }

    /// Starts the member's `timeout` and makes the call's charges final, unless the caller has given up.
    #[inline]
    pub(super) fn start(&self) -> Result<()> {
        if let Some(error) = self.abandonment() {
            return Err(error);
        }
        if let Some(timeout) = self.member.descriptor.timeout() {
            self.deadline.get_or_init(|| self.cx.clock().now().saturating_add(timeout));
        }
        self.ledger.start();
        self.has_started.store(true, Relaxed);
        Ok(())
    }

    /// The answer of a call that has no value to return.
    pub(super) fn empty_answer(&self) -> Result<Output> {
        let codec = self.cx.connection().codec();
        match (self.cx.call_state().id(), self.member.descriptor.kind()) {
            (Some(id), Kind::Procedure) => Ok(Output::new(codec.empty_callback(id, None))),
            (None, Kind::Procedure) => Codec::value(&()).map(Output::new),
            _ => Ok(Output::default()),
        }
    }
}

impl<'a> Admitted<'a> {
    /// The call's context.
    #[inline]
    pub fn context(&self) -> &'a Context {
        self.pipeline.cx
    }

    /// Runs a handler on a thread where it may block.
    pub async fn blocking<T: Send + 'static>(&self, handler: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        let span = tracing::Span::current();
        let thread = tokio::task::spawn_blocking(move || panics::catch(|| span.in_scope(handler)));
        self.pipeline.is_on_thread.store(true, Relaxed);
        let outcome = thread.await;
        self.pipeline.is_on_thread.store(false, Relaxed);
        outcome.map_err(Error::internal)?
    }

    /// Answers with a value.
    #[inline]
    pub fn reply<T: Serialize + ?Sized>(self, value: &T) -> Result<Output> {
        let codec = self.context().connection().codec();
        match self.context().call_state().id() {
            Some(id) => codec.callback(id, value),
            None => Codec::value(value),
        }
        .map(Output::new)
    }

    /// Answers with nothing.
    pub fn done(self) -> Result<Output> {
        // Hooks must be able to tell no value from `null`, so it is encoded only after them.
        if self.pipeline.has_around() { Ok(Output::default()) } else { self.pipeline.empty_answer() }
    }

    /// Begins to send a subscription's values.
    pub async fn open(self) -> Result<Feed<'a>> {
        let id = self.context().call_state().id().ok_or_else(|| Error::internal("a subscription without an id"))?;
        if self.pipeline.has_around() {
            self.pipeline.pause().await;
        }
        #[cfg(feature = "http")]
        if let Some(mut head) = self.context().response_head() {
            head.has_stream = true;
        }
        // A subscription succeeds by opening, however it ends.
        self.pipeline.ledger.settle(Ok(()));
        Ok(Feed { admitted: self, id, is_full: true, burst: 0, held: None })
    }
}

impl Feed<'_> {
    /// Waits for room, and then for the stream's next item.
    #[inline]
    pub async fn next<S: Stream + ?Sized>(&mut self, mut stream: Pin<&mut S>) -> Option<S::Item> {
        if self.is_full || self.burst == BURST {
            Box::pin(self.pause()).await;
        }
        stream.next().await
    }

    async fn pause(&mut self) {
        if let Some(packet) = self.held.take() {
            let cx = self.admitted.context();
            cx.call_state().resumed().await;
            cx.connection().outbox().push_if(packet, || !cx.is_cancelled());
        }
        if self.burst == BURST {
            self.burst = 0;
            tokio::task::yield_now().await;
        }
        self.admitted.context().connection().outbox().ready().await;
        self.is_full = false;
    }

    /// Sends one value.
    #[inline]
    pub fn send<T: Serialize + ?Sized>(&mut self, value: &T, event_id: Option<&str>) -> Result<()> {
        let cx = self.admitted.context();
        let codec = cx.connection().codec();
        let packet = codec.packet(codec.data(self.id, value, event_id)?);
        if cx.call_state().is_suspended() && !cx.is_cancelled() {
            (self.held, self.is_full) = (Some(packet), true);
            return Ok(());
        }
        // This is checked under the outbox's lock, so that no value follows the `end`.
        let waiting = cx.connection().outbox().push_if(packet, || !cx.is_cancelled());
        let waiting =
            waiting.ok_or_else(|| self.admitted.pipeline.abandonment().unwrap_or_else(Error::disconnected))?;
        (self.is_full, self.burst) = (waiting > HIGH_WATER, self.burst + 1);
        Ok(())
    }

    /// Ends the subscription.
    pub fn done(self) -> Result<Output> {
        self.admitted.done()
    }
}

macro_rules! debug_as_context {
    ($($type:ident $($field:ident).+;)*) => {$(
        impl fmt::Debug for $type<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($type)).field(self.$($field).+.cx).finish()
            }
        }
    )*};
}

debug_as_context! { Call pipeline; Admitted pipeline; Feed admitted.pipeline; }
