//! Ends a call that has run out of time, or that nobody waits for.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    task::{Context, Poll},
};

use futures_util::{FutureExt, future::FusedFuture};

use super::{Output, Pipeline, poll_steps};
use crate::{
    Error, Result,
    call::panics,
    connection::{Cancel, Step},
};

impl Pipeline<'_> {
    /// Waits for `steps`, which were just polled, and drops them where the member or the bounds say so.
    pub(super) async fn supervise<F: Future<Output = Result<Output>>>(
        &self,
        mut steps: Pin<&mut Option<F>>,
    ) -> Result<Output> {
        let (cx, member) = (self.cx, self.member.descriptor);
        // Each timer is made only when it is due, and a call that is simply answered needs none.
        let (mut timeout, mut abandoned_timeout) = (None, None);
        let mut cancelled = pin!(cx.cancelled().fuse());
        let mut poll_interruption = |task: &mut Context<'_>| {
            if let Some(deadline) = self.deadline.get() {
                let timeout = timeout.get_or_insert_with(|| Box::pin(cx.clock().sleep_until(*deadline).fuse()));
                if timeout.poll_unpin(task).is_ready() {
                    cx.call_state().cancel(Cancel::TimedOut);
                    if !self.is_on_thread() {
                        return Poll::Ready(Error::timeout());
                    }
                }
            }
            // A thread cannot be stopped. Its caller has been answered, and its reservation is kept until it ends.
            if self.is_on_thread() || !(cancelled.is_terminated() || cancelled.as_mut().poll(task).is_ready()) {
                return Poll::Pending;
            }
            if let Some(error) = self.abandonment() {
                // Later packets need not wait for a hook that this call is still in, since its handler will not start.
                self.pass(Step::Handler);
                if self.has_started() && member.aborts_on_cancel() {
                    return Poll::Ready(error);
                }
            }
            abandoned_timeout.get_or_insert_with(|| Box::pin(cx.abandoned_timeout())).poll_unpin(task)
        };
        let mut was_just_polled = true;
        let outcome = poll_fn(|task| {
            let outcome =
                if std::mem::take(&mut was_just_polled) { Poll::Pending } else { poll_steps(steps.as_mut(), task) };
            if outcome.is_ready() { outcome } else { poll_interruption(task).map(Err) }
        })
        .await;
        panics::catch(|| steps.set(None)).and(outcome)
    }
}
