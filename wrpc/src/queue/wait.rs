//! The wait of a message whose handler was throttled.
//!
//! The message waits in its worker, which keeps its lease and so applies backpressure. No broker can change a stored
//! message, so for the wait to survive a restart the message is requeued as a copy with one more header.

use std::time::Duration;

use super::consumer::ConsumerState;
use crate::{
    Clock,
    broker::{Delivery, Queues},
    util::unix_time,
};

/// Holds three numbers: [`Wait::total_at_due`], [`Wait::due`], and the attempts that were used before the copy.
const HEADER: &str = "x-wrpc-throttled";
/// How many milliseconds a message may wait in all.
const MAX_TOTAL: u64 = 24 * 60 * 60 * 1000;
/// How many milliseconds a message waits before it is requeued, which is the most that a crash can forget.
const MAX_UNSTORED: u64 = 60 * 1000;

/// All times are in milliseconds.
pub(super) struct Wait {
    /// When the handler may run again, counted from the Unix epoch.
    due: u64,
    /// How long the message will have waited by then.
    total_at_due: u64,
    /// How much of that total the broker has stored.
    stored: u64,
}

/// Reads the header of a requeued message. Returns the delivery as its handler sees it, and the wait that is left.
pub(super) fn restore(delivery: Delivery, clock: &Clock) -> (Delivery, Option<Wait>) {
    let Some(header) = delivery.message().header(HEADER) else { return (delivery, None) };
    let numbers: Option<Vec<u64>> = header.split(' ').map(|number| number.parse().ok()).collect();
    let (wait, earlier_attempts) = match numbers.as_deref() {
        Some(&[total, due, attempts]) => {
            // Time that the copy spent in its queue after it was due does not count as waiting.
            let (now, total) = (now(clock), total.min(MAX_TOTAL));
            let wait = Wait { due: due.clamp(now, now + total), total_at_due: total, stored: total };
            (Some(wait), attempts.try_into().unwrap_or(u32::MAX))
        }
        _ => (None, 0),
    };
    let mut message = delivery.message().clone();
    message.take_header(HEADER);
    (Delivery::new(message, delivery.attempt().saturating_add(earlier_attempts), delivery.receipt().to_owned()), wait)
}

impl Wait {
    /// Starts a wait of `delay`, or of what is left of the day. Returns `None` if nothing is left.
    pub(super) fn next(previous: Option<Self>, delay: Duration, clock: &Clock) -> Option<Self> {
        let (total, stored) = previous.map_or((0, 0), |wait| (millis(wait.total(clock)), wait.stored));
        let delay = millis(delay).min(MAX_TOTAL.saturating_sub(total));
        (delay > 0).then(|| Self { due: now(clock) + delay, total_at_due: total + delay, stored })
    }

    /// Returns how long the message has waited in all, once this wait is over.
    pub(super) fn total(&self, clock: &Clock) -> Duration {
        Duration::from_millis(self.total_at_due + now(clock).saturating_sub(self.due))
    }

    /// Waits until the handler may run again, unless the message is to go back to the broker first.
    pub(super) async fn finish(&self, state: &ConsumerState, queues: &dyn Queues, delivery: &Delivery) -> End {
        let (consumer, clock) = (&state.consumer, state.router.clock());
        let _parked = state.park(delivery.message().size());
        let sleep_until =
            |time: u64| state.until_stop(clock.sleep(Duration::from_millis(time.saturating_sub(now(clock)))));
        // A message that is past its last attempt is requeued at once, or more crashes would make it a dead letter.
        let (unstored, is_past_last) = (self.total_at_due - self.stored, delivery.attempt() > consumer.attempts);
        let requeue_at = if is_past_last { 0 } else { self.due.saturating_sub(unstored.saturating_sub(MAX_UNSTORED)) };
        let is_stopped = sleep_until(requeue_at).await.is_none();
        if (is_stopped || now(clock) < self.due) && (unstored > 0 || is_past_last) {
            let earlier_attempts = delivery.attempt().min(consumer.attempts).saturating_sub(1);
            let header = format!("{} {} {earlier_attempts}", self.total_at_due, self.due);
            match queues.requeue(consumer.queue, delivery.message().clone().with_header(HEADER, header)).await {
                Ok(()) => return End::Requeued,
                Err(error) => tracing::debug!(queue = consumer.queue, ?error, "a throttled message cannot be requeued"),
            }
        }
        sleep_until(self.due).await.map_or(End::Stopped, |()| End::Due)
    }
}

/// How a wait ends.
pub(super) enum End {
    /// The handler may run again.
    Due,
    /// A copy of the message is in the queue, and takes over the wait.
    Requeued,
    /// The consumer is shutting down.
    Stopped,
}

fn now(clock: &Clock) -> u64 {
    millis(unix_time(clock.wall()))
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
