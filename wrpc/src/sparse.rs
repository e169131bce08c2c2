//! Keeps a flood of failures from becoming a flood of log lines.

use std::time::Duration;

use parking_lot::Mutex;

use crate::Clock;

const LINES: u32 = 10;
const WINDOW: Duration = Duration::from_secs(10);

/// Admits a few lines at once, and then one in each window for as long as more keep coming.
pub(crate) struct SparseLog(Mutex<State>);

struct State {
    window_end: Duration,
    lines_left: u32,
    unlogged: u64,
}

impl SparseLog {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(State { window_end: Duration::ZERO, lines_left: 0, unlogged: 0 }))
    }

    /// If a line may be written, how many were left out before it.
    pub(crate) fn admit(&self, now: Duration) -> Option<u64> {
        let mut state = self.0.lock();
        if now >= state.window_end {
            let is_flooded = state.unlogged > 0 && now < state.window_end + WINDOW;
            (state.window_end, state.lines_left) = (now + WINDOW, if is_flooded { 1 } else { LINES });
        }
        if state.lines_left == 0 {
            state.unlogged += 1;
            return None;
        }
        state.lines_left -= 1;
        Some(std::mem::take(&mut state.unlogged))
    }

    /// Goes by the system's clock, for a log that belongs to no router.
    pub(crate) fn admit_now(&self) -> Option<u64> {
        self.admit(Clock::system().now())
    }
}
