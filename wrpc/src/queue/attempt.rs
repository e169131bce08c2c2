//! One attempt at one message, and what follows from its outcome.

use std::{sync::Arc, time::Duration};

use super::{
    consumer::{ConsumerState, Outcome},
    wait::{self, End, Wait},
};
use crate::{
    Error, Result,
    broker::{DEAD_ATTEMPTS, DEAD_REASON, Delivery, FORMAT, Message, Queues, Settlement},
    descriptor::Consumer,
};

const MAX_REASON: usize = 512;

/// How many extra attempts a message gets if instances die while they hold it. After that it is taken to be the cause.
const SPARE_ATTEMPTS: u32 = 3;
/// Keeps an upstream that says to retry at once from being asked in a busy loop.
const MIN_WAIT: Duration = Duration::from_millis(10);

/// Runs a delivery's handler, again and again while it is throttled, and returns what to tell the broker.
pub(super) async fn run(state: Arc<ConsumerState>, queues: Arc<dyn Queues>, delivery: Delivery) -> Settlement {
    let (consumer, clock, broker_attempt) = (&state.consumer, state.router.clock(), delivery.attempt());
    let (delivery, mut wait) = wait::restore(delivery, clock);
    let attempt = delivery.attempt();
    let counter =
        |outcome| metrics::counter!("wrpc_queue_messages_total", "queue" => consumer.queue, "outcome" => outcome);
    // Instances may have died while the message only waited, so a release takes back the attempts past its last.
    let excess = attempt.saturating_sub(consumer.attempts);
    let release = Settlement::Release { attempt: broker_attempt.saturating_sub(excess).max(1) };
    let (outcome, settlement) = loop {
        if let Some(wait) = &wait {
            match Box::pin(wait.finish(&state, &*queues, &delivery)).await {
                End::Due => {}
                End::Requeued => return Settlement::Done,
                End::Stopped => break ("released", release),
            }
        }
        let (message, mut extensions) = (delivery.message(), http::Extensions::new());
        extensions.insert(delivery.clone());
        let job = state.job(message.http_headers(), extensions, message.size(), excess == 0);
        let error = match job.run(body(&delivery, consumer)).await {
            Outcome::Handled => {
                state.handled.get_or_init(|| counter("handled")).increment(1);
                return Settlement::Done;
            }
            Outcome::Postponed => break ("released", release),
            Outcome::Failed(error) => {
                let waited = wait.as_ref().map_or(Duration::ZERO, |wait| wait.total(clock));
                if let Some(retry_after) = retry_after(&error, consumer) {
                    // The delay grows with the time spent waiting, so that many messages do not keep an upstream busy.
                    let growing = (waited / 2).min(consumer.max_backoff);
                    let delay = jitter(growing / 2, growing, random()).max(retry_after).max(MIN_WAIT);
                    wait = Wait::next(wait, delay, clock);
                    if wait.is_some() {
                        counter("throttled").increment(1);
                        continue;
                    }
                } else if is_transient(&error) && attempt < consumer.attempts {
                    break ("retried", Settlement::Retry(backoff(consumer, attempt, random())));
                }
                error
            }
        };
        let is_stored = Box::pin(store_dead_letter(&state, &*queues, &delivery, &error)).await;
        break if is_stored { ("dead", Settlement::Done) } else { ("released", release) };
    };
    counter(outcome).increment(1);
    settlement
}

/// Returns the body, unless the message must not be tried.
fn body<'a>(delivery: &'a Delivery, consumer: &Consumer) -> Result<&'a [u8]> {
    if delivery.message().header(FORMAT.0).is_some_and(|format| format != FORMAT.1) {
        return Err(Error::refusal(415, "unknown_format", "The message is in a format that this version cannot read"));
    } else if delivery.attempt() > consumer.attempts.saturating_add(SPARE_ATTEMPTS) {
        return Err(Error::refusal(500, "abandoned", "Each instance that took the message stopped without an outcome"));
    }
    Ok(&delivery.message().body)
}

/// Returns how long to wait if `error` is a limit's refusal that will pass, also when a 500 has wrapped it.
fn retry_after(error: &Error, consumer: &Consumer) -> Option<Duration> {
    let mut causes = [error].into_iter().chain(error.causes().filter_map(|cause| cause.downcast_ref::<Error>()));
    let refusal = causes.find(|error| error.code() != 500)?;
    let stated = refusal.rate_limited().map(|limited| limited.retry_after);
    match (refusal.code(), refusal.reason()) {
        (_, Some("cost_too_high")) => None,
        (429, _) | (_, Some("limit_store_unavailable")) => stated.or(Some(consumer.backoff)),
        // A ban says when it ends, and no other 403 does.
        (403, _) => stated,
        _ => None,
    }
}

fn is_transient(error: &Error) -> bool {
    matches!(error.code(), 408 | 500 | 502..)
}

/// Returns a delay in the upper half of a range that doubles with each attempt.
fn backoff(consumer: &Consumer, attempt: u32, random: u32) -> Duration {
    let longest = consumer.backoff.saturating_mul(2_u32.saturating_pow(attempt)).min(consumer.max_backoff);
    jitter((longest / 2).max(consumer.backoff).min(longest), longest, random)
}

fn jitter(shortest: Duration, longest: Duration, random: u32) -> Duration {
    shortest.saturating_add(((longest - shortest) / u32::from(u16::MAX)).saturating_mul(random >> 16))
}

fn random() -> u32 {
    getrandom::u32().unwrap_or_default()
}

/// Copies a message to its dead-letter queue. It keeps trying, and returns `false` only if a shutdown ends that.
async fn store_dead_letter(state: &ConsumerState, queues: &dyn Queues, delivery: &Delivery, error: &Error) -> bool {
    let (queue, attempt, whole) = (state.consumer.queue, delivery.attempt(), delivery.message());
    let (dead_letters, reason) = (format!("{queue}.dlq"), reason(error));
    let mut letter = whole.clone().with_header(DEAD_REASON, &reason).with_header(DEAD_ATTEMPTS, attempt.to_string());
    // A message may be so near the broker's size limit that only a part of the reason fits, or none.
    let with_code = whole.clone().with_header(DEAD_REASON, error.code().to_string());
    let mut shorter = [with_code, whole.clone(), Message::new(whole.body.clone())].into_iter();
    while let Err(failure) = queues.publish(&dead_letters, letter.clone()).await {
        if let Some(next) = (failure.code() == 413).then(|| shorter.next()).flatten() {
            letter = next;
            continue;
        }
        tracing::error!(queue, ?failure, "a dead letter cannot be stored, and stays in its queue until it can");
        if state.until_stop(tokio::time::sleep(Duration::from_secs(5))).await.is_none() {
            return false;
        }
    }
    match state.dead_letter_log.admit_now() {
        Some(unlogged) => tracing::warn!(queue, attempt, reason, unlogged, "a message went to the dead letters"),
        None => tracing::debug!(queue, attempt, reason, "a message went to the dead letters"),
    }
    true
}

/// Puts the code, the message and the cause on one short line.
fn reason(error: &Error) -> String {
    // A derived error is its own first cause.
    let cause = error.causes().map(ToString::to_string).find(|cause| cause != error.message());
    let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
    let reason = format!("{} {}{cause}", error.code(), error.message());
    reason[..reason.floor_char_boundary(MAX_REASON)].replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_from_one_second_to_a_minute() {
        let span =
            |attempt| [0, u32::MAX].map(|random| backoff(&Consumer::new("q"), attempt, random).as_secs_f64().round());
        assert_eq!([1, 2, 5, 6, u32::MAX].map(span), [[1., 2.], [2., 4.], [16., 32.], [30., 60.], [30., 60.]]);
    }

    #[test]
    fn a_reason_is_one_short_line() {
        let reason = reason(&Error::internal(format!("no\r\nx-evil: {}", "é".repeat(1000))));
        assert!(reason.starts_with("500 Internal Server Error: no  x-evil: é") && reason.len() <= MAX_REASON);
    }
}
