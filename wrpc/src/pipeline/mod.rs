//! The one path that every call, event, subscription and queued message takes, whatever carried it.
//!
//! ```text
//! limits keyed by the caller -> on_request -> session, access -> limits keyed by user -> pre_validation
//!   -> decode, validate -> extractors, guards -> limits keyed by an argument -> pre_handler -> around(handler)
//!   -> on_response / on_error
//! ```
//!
//! The second line runs inside generated code, which alone knows the types, through [`Call`].

mod around;
mod call;
mod concurrency;
mod credentials;
mod member;
mod recheck;
mod supervise;
mod telemetry;
mod transfer;

use std::{
    future::{poll_fn, ready},
    pin::{Pin, pin},
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    task::{self, Poll},
    time::Duration,
};

pub use call::{Admitted, Call, Feed, Output};
pub(crate) use credentials::{present_token, restore_session};
use futures_util::{FutureExt, future::BoxFuture};
pub use member::Unit;
pub(crate) use member::{AnyUnit, Member};
pub(crate) use telemetry::Observer;

use crate::{
    Context, Error, Result,
    call::{Args, MemberId, Phase, panics},
    connection::Step,
    descriptor::{Access, Descriptor, Kind},
    limit::{ArgValues, Ledger, Stage},
};

const NO_VALUES: &ArgValues = &ArgValues::new();

/// One call on its way from its first limit to its last hook.
pub(crate) struct Pipeline<'a> {
    cx: &'a Context,
    member: &'a Member,
    ledger: Ledger<'a>,
    pacer: Option<&'a dyn Pacer>,
    /// Whether the handler, or the first of its `around` hooks, has started.
    has_started: AtomicBool,
    /// Whether a `blocking` handler is running.
    is_on_thread: AtomicBool,
    /// Whether generated code has just paused for the `around` hooks.
    is_paused: AtomicBool,
    /// When the handler's own `timeout` runs out.
    deadline: OnceLock<Duration>,
    /// How many of the subscription's hooks have been passed.
    subscribe_hooks: AtomicUsize,
}

/// Charges the last stage for a queued message, which waits where a call would be refused.
pub(crate) trait Pacer: Sync {
    fn admit<'a>(&'a self, ledger: &'a Ledger<'a>, values: &'a ArgValues) -> BoxFuture<'a, Result<()>>;
}

impl<'a> Pipeline<'a> {
    #[inline]
    pub(crate) fn new(cx: &'a Context, member: &'a Member, pacer: Option<&'a dyn Pacer>) -> Self {
        let (has_started, is_on_thread, is_paused, deadline, subscribe_hooks) = Default::default();
        let ledger = Ledger::new(&member.plan, cx);
        Self { cx, member, ledger, pacer, has_started, is_on_thread, is_paused, deadline, subscribe_hooks }
    }

    /// Runs the call. `args` is awaited only if the caller gets that far.
    #[inline]
    pub(crate) async fn run(&self, args: impl Future<Output = Result<Args>>) -> Result<Output> {
        let mut outcome = {
            let mut steps = pin!(Some(self.steps(args)));
            match poll_fn(|task| Poll::Ready(poll_steps(steps.as_mut(), task))).await {
                Poll::Ready(outcome) => outcome,
                Poll::Pending => Box::pin(self.supervise(steps)).await,
            }
        };
        let released = self.member.plan.has_leases().then(|| self.release_leases(&mut outcome));
        if let Some(last_hooks) = self.finish(outcome.as_ref().err()) {
            last_hooks.await;
        }
        self.ledger.end(outcome.as_mut().ok().and_then(Output::download_mut));
        if let Some(released) = released {
            released.await;
        }
        outcome
    }

    /// Admits a new connection, counting in `passed` how far its `on_connect` hooks came.
    pub(crate) async fn connect(&self, passed: &AtomicUsize) -> Result<()> {
        let opening = async {
            self.steps(ready(Ok(Args::json("")))).await?;
            self.member.hooks.connection().open(self.cx, passed).await
        };
        let outcome = panics::contain(opening).await;
        if let Some(last_hooks) = self.finish(outcome.as_ref().err()) {
            last_hooks.await;
        }
        outcome
    }

    /// Logs and counts an outcome. This is all that happens to a call for which the bounds have no room.
    #[inline(always)]
    pub(crate) fn record(&self, error: Option<&Error>) {
        // A caller that has given up was told so, whatever the handler went on to return.
        self.member.telemetry.count(self.abandonment().as_ref().or(error));
        if let Some(error) = error {
            self.record_failure(error);
        }
    }

    fn record_failure(&self, error: &Error) {
        self.member.telemetry.log(self.cx, error);
        // A handler's answer is work done, a 5xx is not the caller's fault, and a `cancel` packet counts by itself.
        if error.code() == 429 || (error.code() < 499 && !self.has_started()) || self.member.handler.is_none() {
            self.cx.connection().count_waste();
        }
    }

    async fn steps(&self, args: impl Future<Output = Result<Args>>) -> Result<Output> {
        let (cx, Member { descriptor, handler, limiter, plan, hooks, .. }) = (self.cx, self.member);
        if plan.has(Stage::Caller) {
            self.ledger.charge(Stage::Caller, NO_VALUES).await?;
        }
        for hook in hooks.before(Phase::OnRequest) {
            hook(cx).await?;
        }

        let is_connect = cx.member_id() == MemberId::CONNECT;
        let uses_session = handler.is_some() || is_connect || plan.has(Stage::Session) || plan.has(Stage::Args);
        let mut restored = Ok(());
        if uses_session && cx.connection().needs_restore() {
            restored = Box::pin(restore_session(cx, limiter, !is_connect)).await;
        }
        if !self.may_go_on() {
            self.wait_for_turn(Step::Session).await?;
        }
        let authorize =
            |()| cx.connection().authorize(cx.call_state(), descriptor.access() != Access::Public, descriptor.role());
        if let Err(denied) = restored.and_then(authorize) {
            if denied.code() < 500 {
                self.charge(Step::Session, Stage::Denied, NO_VALUES).await?;
            }
            return Err(denied);
        }
        if plan.has(Stage::Session) {
            self.charge(Step::Session, Stage::Session, NO_VALUES).await?;
        }
        self.pass(Step::Session);
        for hook in hooks.before(Phase::PreValidation) {
            hook(cx).await?;
        }

        let Some((unit, index)) = handler else {
            self.wait_for_turn(Step::Args).await?;
            self.charge(Step::Args, Stage::Args, NO_VALUES).await?;
            return args.await.map(|_| Output::default());
        };
        let args = args.await?;
        if let Some(admitting) = descriptor.body().map(|param| Box::pin(self.admit_upload(&args, param))) {
            admitting.await?;
        }
        let mut handler = unit.dispatch(*index, Call::new(self, &args));
        if self.has_around() {
            // Boxing it keeps the future of every other call small.
            handler = Box::pin(self.run_around(handler, &args));
        }
        if descriptor.kind() == Kind::Subscription && descriptor.guarded().is_some() {
            handler = Box::pin(self.run_with_rechecks(handler, (&**unit, *index), &args));
        }
        poll_fn(|task| {
            let outcome = handler.as_mut().poll(task);
            if self.has_started() {
                self.pass(Step::Handler);
            }
            outcome
        })
        .await
    }

    /// Settles and records the outcome. Returns the hooks that are to run after it, if there are any.
    #[inline(always)]
    fn finish<'b>(&'b self, error: Option<&'b Error>) -> Option<BoxFuture<'b, ()>> {
        self.pass(Step::Handler);
        self.ledger.settle(error.map_or(Ok(()), Err));
        self.record(error);
        (self.subscribe_hooks.load(Relaxed) > 0 || self.member.hooks.has_after(error)).then(|| self.last_hooks(error))
    }

    fn last_hooks<'b>(&'b self, error: Option<&'b Error>) -> BoxFuture<'b, ()> {
        let (cx, hooks) = (self.cx, &self.member.hooks);
        let last_hooks = async move {
            hooks.subscription().close(cx, self.subscribe_hooks.load(Relaxed)).await;
            hooks.run_after(cx, error).await;
        };
        panics::run_detached_until(last_hooks, cx.cancelled().then(|()| cx.abandoned_timeout())).boxed()
    }

    /// Whether [`wait_for_turn`](Self::wait_for_turn) is sure to be ready. Awaiting costs far more than asking.
    #[inline(always)]
    fn may_go_on(&self) -> bool {
        self.cx.connection().order().is_empty() && !self.cx.is_cancelled()
    }

    /// Waits until the connection's earlier packets have passed `step`, or the caller gives up.
    #[inline]
    fn wait_for_turn(&self, step: Step) -> impl Future<Output = Result<()>> {
        poll_fn(move |task| match self.abandonment() {
            Some(error) => Poll::Ready(Err(error)),
            None => self.cx.connection().order().poll_turn(self.cx.call_state().ticket(), step, task.waker()).map(Ok),
        })
    }

    #[inline(always)]
    fn pass(&self, step: Step) {
        self.cx.connection().order().pass(self.cx.call_state().ticket(), step);
    }

    /// Charges one stage's limits, and lets the next packet follow as soon as the request to the store is on its way.
    #[inline]
    fn charge<'b>(&'b self, step: Step, stage: Stage, values: &'b ArgValues) -> impl Future<Output = Result<()>> {
        let mut charge = self.member.plan.has(stage).then(|| self.ledger.charge(stage, values));
        poll_fn(move |task| {
            let verdict = charge.as_mut().map_or(Poll::Ready(Ok(())), |charge| Pin::new(charge).poll(task));
            self.pass(step);
            verdict
        })
    }

    #[inline]
    fn abandonment(&self) -> Option<Error> {
        abandonment(self.cx, self.member.descriptor)
    }

    #[inline]
    fn has_started(&self) -> bool {
        self.has_started.load(Relaxed)
    }

    fn is_on_thread(&self) -> bool {
        self.is_on_thread.load(Relaxed)
    }

    #[inline]
    fn has_around(&self) -> bool {
        !self.member.hooks.around_hooks().is_empty()
    }
}

/// Polls a call's steps, unless they have been dropped.
#[inline(always)]
fn poll_steps(
    steps: Pin<&mut Option<impl Future<Output = Result<Output>>>>,
    task: &mut task::Context<'_>,
) -> Poll<Result<Output>> {
    let Some(steps) = steps.as_pin_mut() else { return Poll::Pending };
    panics::poll(steps, task)
}

/// Why the handler need not start. An event has no caller to wait for it, so it runs in any case.
#[inline(always)]
fn abandonment(cx: &Context, member: &Descriptor) -> Option<Error> {
    cx.call_state().cancellation().filter(|_| member.kind() != Kind::Event).map(|cause| cause.error())
}
