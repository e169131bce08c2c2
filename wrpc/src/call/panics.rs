//! Keeps a panic in an application's code to the call that caused it.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::FutureExt;

use crate::{Error, Result, util::LogThrottle};

/// Turns a panic into a 500.
#[inline]
pub(crate) fn contain<T>(work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
    AssertUnwindSafe(work).catch_unwind().map(|outcome| outcome.unwrap_or_else(|panic| Err(describe(&*panic))))
}

/// Like [`contain`], for one poll.
#[inline]
pub(crate) fn poll<T>(work: Pin<&mut impl Future<Output = Result<T>>>, task: &mut Context<'_>) -> Poll<Result<T>> {
    catch(|| work.poll(task)).unwrap_or_else(|panic| Poll::Ready(Err(panic)))
}

/// Like [`contain`], for work that does not wait.
#[inline]
pub(crate) fn catch<T>(work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| describe(&*panic))
}

/// Runs a hook whose outcome nobody waits for, and logs its panic.
pub(crate) async fn run_detached(work: impl Future<Output = ()>) {
    run_detached_until(work, std::future::pending()).await;
}

/// Like [`run_detached`], but drops the work if it is `overdue` first.
pub(crate) async fn run_detached_until(work: impl Future<Output = ()>, overdue: impl Future<Output = Error>) {
    static LOG: LogThrottle = LogThrottle::new();
    let race = async {
        tokio::select! {
            biased;
            () = work => Ok(()),
            error = overdue => Err(error),
        }
    };
    if let Err(error) = contain(race).await
        && let Some(unlogged) = LOG.admit_now()
    {
        tracing::error!(?error, unlogged, "a hook failed");
    }
}

fn describe(panic: &(dyn Any + Send)) -> Error {
    let message = panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    Error::internal(format!("panicked: {}", message.unwrap_or("(no message)")))
}
