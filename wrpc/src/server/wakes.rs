//! Lets a future take back the wakes of its task that its present poll has made needless.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering::AcqRel},
    },
    task::{Context, Poll, Waker},
};

use futures_util::task::{ArcWake, waker_ref};

const POLLING: u8 = 1;
const WOKEN: u8 = 2;

/// The waker of a task, which holds back any wake during a poll until that poll ends.
pub(super) struct Wakes {
    task: Waker,
    state: AtomicU8,
}

impl Wakes {
    /// Those of the task that awaits this.
    pub(super) async fn of_task() -> Arc<Self> {
        poll_fn(|task| Poll::Ready(Arc::new(Self { task: task.waker().clone(), state: AtomicU8::new(0) }))).await
    }

    /// Polls `future` with this waker. Only the task that it belongs to may do so.
    pub(super) fn poll<F: Future + Unpin>(self: &Arc<Self>, future: &mut F) -> Poll<F::Output> {
        self.state.swap(POLLING, AcqRel);
        let outcome = Pin::new(future).poll(&mut Context::from_waker(&waker_ref(self)));
        if self.state.swap(0, AcqRel) & WOKEN != 0 {
            self.task.wake_by_ref();
        }
        outcome
    }

    /// Drops the wakes so far. The future must go on to poll everything that it waits for.
    pub(super) fn forget(&self) {
        self.state.fetch_and(!WOKEN, AcqRel);
    }
}

impl ArcWake for Wakes {
    fn wake_by_ref(wakes: &Arc<Self>) {
        if wakes.state.fetch_or(WOKEN, AcqRel) & POLLING == 0 {
            wakes.task.wake_by_ref();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        sync::atomic::{AtomicUsize, Ordering::Relaxed},
        task::Wake,
    };

    use super::*;

    #[derive(Default)]
    struct Count(AtomicUsize);

    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    #[test]
    fn only_the_wakes_before_forgetting_are_dropped() {
        let count = Arc::new(Count::default());
        let wakes = Arc::new(Wakes { task: Arc::clone(&count).into(), state: AtomicU8::new(0) });
        let wakes_after = |steps: &dyn Fn(&Waker)| {
            let mut future = poll_fn(|task| {
                steps(task.waker());
                Poll::<()>::Pending
            });
            assert!(wakes.poll(&mut future).is_pending());
            count.0.swap(0, Relaxed)
        };
        let wake_and_forget = |waker: &Waker| {
            waker.wake_by_ref();
            wakes.forget();
        };
        assert_eq!(wakes_after(&Waker::wake_by_ref), 1);
        assert_eq!(wakes_after(&wake_and_forget), 0);
        assert_eq!(
            wakes_after(&|waker| {
                wake_and_forget(waker);
                waker.wake_by_ref();
            }),
            1
        );
        waker_ref(&wakes).wake_by_ref();
        assert_eq!(count.0.load(Relaxed), 1);
    }
}
