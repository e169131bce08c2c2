//! Runs the guards of an open subscription again, when an eviction asks for it.

use std::{
    convert::Infallible,
    future::{pending, ready},
    pin::pin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use futures_util::future::BoxFuture;

use super::{AnyUnit, Call, Output, Pacer, Pipeline};
use crate::{
    Error, Result,
    call::Args,
    limit::{ArgValues, Ledger},
    util::poll_on_wake,
};

/// Stops generated code at its first step after the guards, before it charges a limit or runs a hook.
#[derive(Default)]
struct StopAfterGuards {
    is_reached: AtomicBool,
}

impl Pipeline<'_> {
    /// Runs a subscription's `handler`. It goes on during a recheck, since the guards may wait for something that it
    /// holds, and its [`Feed`](super::Feed) holds back the next value.
    pub(super) async fn run_with_rechecks(
        &self,
        handler: BoxFuture<'_, Result<Output>>,
        (unit, index): (&dyn AnyUnit, usize),
        args: &Args,
    ) -> Result<Output> {
        self.cx.call_state().allow_rechecks();
        let rechecks = pin!(self.recheck(unit, index, args));
        tokio::select! {
            biased;
            never = poll_on_wake(rechecks) => match never {},
            outcome = handler => outcome,
        }
    }

    async fn recheck(&self, unit: &dyn AnyUnit, index: usize, args: &Args) -> Infallible {
        let (cx, subscription) = (self.cx, self.cx.call_state());
        loop {
            subscription.recheck_due().await;
            let stop = StopAfterGuards::default();
            let pipeline = Box::new(Pipeline::new(cx, self.member, Some(&stop)));
            match unit.dispatch(index, Call::new(&pipeline, args)).await {
                Err(error) if !stop.is_reached.load(Relaxed) => {
                    self.member.telemetry.log(cx, &error);
                    cx.connection().end_subscription(subscription, &cx.identify(error));
                    return pending().await;
                }
                _ => subscription.pass_recheck(),
            }
        }
    }
}

impl Pacer for StopAfterGuards {
    fn admit<'a>(&'a self, _: &'a Ledger<'a>, _: &'a ArgValues) -> BoxFuture<'a, Result<()>> {
        self.is_reached.store(true, Relaxed);
        Box::pin(ready(Err(Error::disconnected())))
    }
}
