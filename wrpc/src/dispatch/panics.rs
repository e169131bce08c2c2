//! Keeps a panic in an application's code to the call that caused it.

use std::{
    any::Any,
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    pin::Pin,
    sync::Once,
    task::Poll,
};

use futures_util::FutureExt;

use crate::{Error, Result, sparse::SparseLog};

thread_local! {
    /// Whether a panic on this thread would be caught here.
    static CONTAINED: Cell<bool> = const { Cell::new(false) };
}

/// Turns a panic into a 500.
#[inline]
pub(super) fn contain<T>(work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
    Contained { work }
}

pin_project_lite::pin_project! {
    /// An `async` block would hold `work` twice.
    struct Contained<F> {
        #[pin]
        work: F,
    }
}

impl<T, F: Future<Output = Result<T>>> Future for Contained<F> {
    type Output = Result<T>;

    #[inline]
    fn poll(self: Pin<&mut Self>, task: &mut std::task::Context<'_>) -> Poll<Result<T>> {
        catch(|| self.project().work.poll(task)).unwrap_or_else(|error| Poll::Ready(Err(error)))
    }
}

/// Like [`contain`], for work that does not wait.
#[inline]
pub(super) fn catch<T>(work: impl FnOnce() -> T) -> Result<T> {
    let outer = CONTAINED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    CONTAINED.set(outer);
    outcome.map_err(|panic| {
        thin_out_reports();
        describe(&*panic)
    })
}

/// Runs work that has nobody to report to.
pub(super) async fn observe(work: impl Future<Output = ()>) {
    static LOG: SparseLog = SparseLog::new();
    if let Err(error) = contain(work.map(Ok)).await
        && let Some(unlogged) = LOG.admit_now()
    {
        tracing::error!(?error, unlogged, "a hook failed");
    }
}

/// The process's panic hook writes a report for each panic, and a caller who has found one can repeat it without end.
/// From the first on, the hook hears of only some of those that are caught here. It still hears of all others.
#[cold]
fn thin_out_reports() {
    static WRAPPED: Once = Once::new();
    static LOG: SparseLog = SparseLog::new();
    // A thread that is unwinding may not change the hook.
    if !std::thread::panicking() {
        WRAPPED.call_once(|| {
            let report = panic::take_hook();
            panic::set_hook(Box::new(move |panic| {
                if !CONTAINED.get() || LOG.admit_now().is_some() {
                    report(panic);
                }
            }));
        });
    }
}

fn describe(panic: &(dyn Any + Send)) -> Error {
    let message = panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    Error::internal(format!("panicked: {}", message.unwrap_or("(no message)")))
}
