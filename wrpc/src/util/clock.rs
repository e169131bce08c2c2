//! The time that limits, sessions and deadlines go by.

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use tokio::sync::watch;

/// The system's clock, or one that a test moves by hand.
///
/// Limits, session expiry, timeouts and queues all go by the router's clock. Clones tell the same time.
///
/// ```
/// use std::time::Duration;
///
/// let clock = wrpc::Clock::manual();
/// let start = clock.now();
/// clock.advance(Duration::from_secs(60));
/// assert_eq!(clock.now() - start, Duration::from_secs(60));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Clock(Option<Arc<Manual>>);

#[derive(Debug)]
struct Manual {
    started: SystemTime,
    elapsed: watch::Sender<Duration>,
}

/// The moment from which the system's clock counts, and the same by the kernel's count of microseconds.
static ORIGIN: LazyLock<(Instant, u64)> = LazyLock::new(|| (Instant::now(), kernel::micros()));

impl Clock {
    /// The system's clock.
    pub fn system() -> Self {
        Self(None)
    }

    /// A clock that stands still until it is [advanced](Self::advance).
    pub fn manual() -> Self {
        Self::manual_at(SystemTime::now())
    }

    /// A [manual](Self::manual) clock whose [date and time](Self::wall) start at `wall`.
    pub fn manual_at(wall: SystemTime) -> Self {
        Self(Some(Arc::new(Manual { started: wall, elapsed: watch::Sender::default() })))
    }

    /// Moves a manual clock forward, and wakes what was waiting for that time.
    ///
    /// # Panics
    ///
    /// On the system's clock.
    #[track_caller]
    pub fn advance(&self, by: Duration) {
        let manual = self.0.as_ref().expect("only a `Clock::manual()` can be advanced");
        manual.elapsed.send_modify(|elapsed| *elapsed += by);
    }

    /// The time since some fixed moment. It never goes back.
    #[inline]
    pub fn now(&self) -> Duration {
        match &self.0 {
            None => ORIGIN.0.elapsed(),
            Some(manual) => *manual.elapsed.borrow(),
        }
    }

    /// [`now`](Self::now) in microseconds, as of the kernel's last tick where that is quicker to read. It is never ahead.
    #[inline]
    pub(crate) fn coarse_micros(&self) -> u64 {
        match self.0.is_none().then(kernel::coarse_micros).flatten() {
            Some(micros) => micros.saturating_sub(ORIGIN.1),
            None => self.now().as_micros().try_into().unwrap_or(u64::MAX),
        }
    }

    /// [`now`](Self::now), which may be a few milliseconds behind and is quicker to read.
    #[inline]
    pub(crate) fn coarse(&self) -> Duration {
        if self.0.is_some() { self.now() } else { Duration::from_micros(self.coarse_micros()) }
    }

    /// The date and time.
    pub fn wall(&self) -> SystemTime {
        self.0.as_ref().map_or_else(SystemTime::now, |manual| manual.started + self.now())
    }

    /// Waits until [`now`](Self::now) reaches `deadline`.
    pub async fn sleep_until(&self, deadline: Duration) {
        match &self.0 {
            None => tokio::time::sleep(deadline.saturating_sub(self.now())).await,
            // The sender lives as long as `self`, so the wait cannot fail.
            Some(manual) => drop(manual.elapsed.subscribe().wait_for(|now| *now >= deadline).await),
        }
    }

    /// Waits for `duration`, counted from this call.
    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send + '_ {
        self.sleep_until(self.now().saturating_add(duration))
    }

    /// What `work` gives, or `None` if `deadline` comes first. Work that is ready wins, and sets no timer.
    pub(crate) async fn timeout_at<T>(&self, deadline: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = work => Some(done),
            () = self.sleep_until(deadline) => None,
        }
    }

    /// As [`timeout_at`](Self::timeout_at), counted from this call.
    pub(crate) fn timeout<F: Future>(&self, duration: Duration, work: F) -> impl Future<Output = Option<F::Output>> {
        self.timeout_at(self.now().saturating_add(duration), work)
    }
}

/// The time since 1970, or zero for an earlier one.
pub(crate) fn unix_time(wall: SystemTime) -> Duration {
    wall.duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// The clock behind `Instant`.
#[cfg(target_os = "linux")]
mod kernel {
    use rustix::time::{ClockId, clock_gettime};

    /// Rounded up, so that no time since then comes out too long.
    pub(super) fn micros() -> u64 {
        read(ClockId::Monotonic) + 1
    }

    #[inline]
    pub(super) fn coarse_micros() -> Option<u64> {
        Some(read(ClockId::MonotonicCoarse))
    }

    #[inline]
    fn read(clock: ClockId) -> u64 {
        let time = clock_gettime(clock);
        time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1_000
    }
}

#[cfg(not(target_os = "linux"))]
mod kernel {
    pub(super) fn micros() -> u64 {
        0
    }

    pub(super) fn coarse_micros() -> Option<u64> {
        None
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_coarse_time_is_never_ahead_and_moves_on() {
        let clock = Clock::system();
        let start = clock.now().as_micros() as u64;
        while let coarse = clock.coarse_micros()
            && coarse <= start
        {
            assert!(u128::from(coarse) <= clock.now().as_micros());
        }
        assert!(u128::from(clock.coarse_micros()) <= clock.now().as_micros());
    }

    #[test]
    fn a_timeout_counts_from_its_call_and_yields_to_work_that_is_ready() {
        let (clock, second) = (Clock::manual(), Duration::from_secs(1));
        let (mut stuck, done) = (Box::pin(clock.timeout(second, pending::<()>())), clock.timeout(second, ready(7)));
        clock.advance(second / 2);
        assert_eq!(stuck.as_mut().now_or_never(), None);
        clock.advance(second / 2);
        assert_eq!((stuck.now_or_never(), done.now_or_never()), (Some(None), Some(Some(7))));
    }
}
