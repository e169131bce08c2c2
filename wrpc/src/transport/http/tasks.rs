//! The tasks that a server's connections run in.

use futures_util::FutureExt as _;
use tokio::sync::watch;
use tokio_util::{future::FutureExt as _, sync::CancellationToken};

/// Tasks that a shutdown can wait for, and then end.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tasks {
    /// Each task holds a receiver.
    running: watch::Sender<()>,
    ended: CancellationToken,
}

impl Tasks {
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let running = self.running.subscribe();
        // Every poll locks the token, so each task has a token of its own.
        tokio::spawn(task.with_cancellation_token_owned(self.ended.child_token()).map(|_| drop(running)));
    }

    /// Waits until no task is left.
    pub(crate) async fn finished(&self) {
        self.running.closed().await;
    }

    /// Drops every task, and any that is spawned later.
    pub(crate) fn end(&self) {
        self.ended.cancel();
    }
}
