//! Drains a router: new work is refused, and what was accepted is answered.

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tokio_util::{
    sync::{CancellationToken, WaitForCancellationFutureOwned},
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use super::Router;
use crate::{
    bounds::Amount,
    cluster::Relay,
    connection::{Closing, Host},
    protocol::Close,
};

/// How long connections get to close once the deadline has passed, and the backplane gets to send what is left.
const GRACE: Duration = Duration::from_secs(2);
/// A shutdown looks at the counters this often, so that calls need not report to it when they end.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct Shutdown {
    /// Says the same as `begun`, which takes a lock.
    has_begun: AtomicBool,
    begun: CancellationToken,
    overdue: CancellationToken,
    /// Tracks the work that outlasts its calls, such as telling a broker of their outcomes.
    tracker: TaskTracker,
}

impl Shutdown {
    #[inline]
    pub(super) fn has_begun(&self) -> bool {
        self.has_begun.load(SeqCst)
    }

    pub(super) fn begun(&self) -> WaitForCancellationFutureOwned {
        self.begun.clone().cancelled_owned()
    }

    pub(super) fn overdue(&self) -> WaitForCancellationFutureOwned {
        self.overdue.clone().cancelled_owned()
    }

    pub(super) fn token(&self) -> TaskTrackerToken {
        self.tracker.token()
    }

    pub(super) async fn run(&self, router: &Router, deadline: Duration) -> bool {
        self.has_begun.store(true, SeqCst);
        self.begun.cancel();
        let load = &router.services().load;
        let is_idle = || [&load.calls, &load.connections].iter().all(|pool| pool.used() == Amount::default());
        let close_all = async |is_graceful: bool, limit: Duration| {
            for connection in router.0.connections.lock().values() {
                connection.outbox().close(Closing { reason: Close::Shutdown, is_graceful });
            }
            timeout(limit, until(|| is_idle() && self.tracker.is_empty())).await.is_ok()
        };
        let is_drained = close_all(true, deadline).await;
        if !is_drained {
            tracing::warn!(?deadline, "calls were still running at the deadline of the shutdown");
            self.overdue.cancel();
            close_all(false, GRACE.min(deadline)).await;
        }
        // The last calls' events, and the sessions that they ended, have yet to reach the other nodes, and
        // their costs the limit store.
        drop(timeout(GRACE, join_all(router.relays().map(Relay::flush))).await);
        drop(timeout(GRACE, until(|| router.limiter().is_settled())).await);
        router.abandon_queues() == 0 && is_drained
    }
}

pub(super) async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        sleep(POLL_INTERVAL).await;
    }
}
