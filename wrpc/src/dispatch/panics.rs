//! Keeps a panic in an application's code to the call that caused it.

use std::{any::Any, panic::AssertUnwindSafe};

use futures_util::FutureExt;

use crate::{Error, Result};

/// Turns a panic into a 500.
#[inline]
pub(super) fn contain<T>(work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
    AssertUnwindSafe(work).catch_unwind().map(|outcome| outcome.unwrap_or_else(|panic| Err(describe(&*panic))))
}

/// Runs work that has nobody to report to.
pub(super) async fn observe(work: impl Future<Output = ()>) {
    if let Err(error) = contain(work.map(Ok)).await {
        tracing::error!(?error, "a hook failed");
    }
}

pub(super) fn describe(panic: &(dyn Any + Send)) -> Error {
    let message = panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    Error::internal(format!("panicked: {}", message.unwrap_or("(no message)")))
}
