//! The deadline for a peer that has stopped reading, or all but stopped, on any transport.

use std::{
    task::{Poll, ready},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};

use super::Router;

#[derive(Default)]
pub(super) struct Stall<'a> {
    since: Option<Duration>,
    /// Writes block often and briefly, so this is set again only when it has run out.
    timer: Option<BoxFuture<'a, ()>>,
}

impl<'a> Stall<'a> {
    #[inline]
    pub(super) fn note_progress(&mut self) {
        self.since = None;
    }

    /// For a writer that is blocked. Ready at [`Bounds::unread_timeout`](super::Bounds::unread_timeout).
    pub(super) fn poll_overdue(&mut self, router: &'a Router, task: &mut std::task::Context<'_>) -> Poll<()> {
        let clock = router.clock();
        let deadline = self.since.get_or_insert_with(|| clock.now()).saturating_add(router.bounds().unread_timeout);
        loop {
            ready!(self.timer.get_or_insert_with(|| Box::pin(clock.sleep_until(deadline))).poll_unpin(task));
            self.timer = None;
            if clock.now() >= deadline {
                return Poll::Ready(());
            }
        }
    }
}
