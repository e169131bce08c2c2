//! One attempt at one message, and what follows from its outcome.

use std::{error::Error as _, sync::Arc, time::Duration};

use http::Extensions;

use super::{Delivery, FORMAT, Queues, Settlement};
use crate::{
    Context, Error,
    dispatch::{
        Consumer,
        consume::{Intake, Outcome},
    },
    transport::broker::Message,
};

const DEAD_REASON: &str = "x-wrpc-dead-reason";
const DEAD_ATTEMPTS: &str = "x-wrpc-dead-attempts";
const MAX_REASON: usize = 512;

/// How many attempts past its last a message gets if instances die with it. After that it is taken to be the cause.
const SPARE_ATTEMPTS: u32 = 3;

/// Prepares an attempt. The context is for telling its handler of a shutdown.
pub(super) fn prepare(
    intake: &Arc<Intake>,
    queues: &Arc<dyn Queues>,
    delivery: Delivery,
) -> (Context, impl Future<Output = Settlement> + use<>) {
    let (consumer, message, attempt) = (intake.consumer, delivery.message(), delivery.attempt());
    let mut extensions = Extensions::new();
    extensions.insert(delivery.clone());
    // Rather than wait again, one that is past its last attempt goes back for a new count: instances may have died
    // while it was only waiting.
    let job = intake.job(message.http_headers(), extensions, message.size(), attempt <= consumer.attempts);
    let (intake, queues) = (Arc::clone(intake), Arc::clone(queues));
    (job.context().clone(), async move {
        let release = Settlement::Release { attempt: attempt.min(consumer.attempts) };
        let counter =
            |outcome| metrics::counter!("wrpc_queue_messages_total", "queue" => consumer.queue, "outcome" => outcome);
        let (outcome, settlement) = match job.run(body(&delivery, &consumer)).await {
            Outcome::Handled => {
                intake.handled.get_or_init(|| counter("handled")).increment(1);
                return Settlement::Done;
            }
            Outcome::Postponed => ("released", release),
            Outcome::Failed(error) if matches!(error.code(), 408 | 500 | 503) && attempt < consumer.attempts => {
                ("retried", Settlement::Retry(backoff(&consumer, attempt, getrandom::u32().unwrap_or_default())))
            }
            Outcome::Failed(error) if Box::pin(bury(&intake, &*queues, &delivery, &error)).await => {
                ("dead", Settlement::Done)
            }
            Outcome::Failed(_) => ("released", release),
        };
        counter(outcome).increment(1);
        settlement
    })
}

/// The body, if there is any use in trying it.
fn body<'a>(delivery: &'a Delivery, consumer: &Consumer) -> Result<&'a [u8], Error> {
    if delivery.message().header(FORMAT.0).is_some_and(|format| format != FORMAT.1) {
        return Err(Error::refusal(415, "unknown_format", "The message is in a format that this version cannot read"));
    } else if delivery.attempt() > consumer.attempts.saturating_add(SPARE_ATTEMPTS) {
        return Err(Error::refusal(500, "abandoned", "Each instance that took the message stopped without an outcome"));
    }
    Ok(&delivery.message().body)
}

/// A wait in the upper half of a span that doubles with each attempt.
fn backoff(consumer: &Consumer, attempt: u32, random: u32) -> Duration {
    let longest = consumer.backoff.saturating_mul(2_u32.saturating_pow(attempt)).min(consumer.max_backoff);
    let shortest = (longest / 2).max(consumer.backoff).min(longest);
    shortest.saturating_add(((longest - shortest) / u32::from(u16::MAX)).saturating_mul(random >> 16))
}

/// Copies a message to the dead letters. It keeps trying until it has, or until a shutdown.
async fn bury(intake: &Intake, queues: &dyn Queues, delivery: &Delivery, error: &Error) -> bool {
    let (queue, attempt, whole) = (intake.consumer.queue, delivery.attempt(), delivery.message());
    let (dead_letters, reason) = (format!("{queue}.dlq"), reason(error));
    // A message may be so near the broker's limit that only a part of the reason fits, or none.
    let mut letters = [
        whole.clone().with_header(DEAD_REASON, &reason).with_header(DEAD_ATTEMPTS, attempt.to_string()),
        whole.clone().with_header(DEAD_REASON, error.code().to_string()),
        whole.clone(),
        Message::new(whole.body.clone()),
    ]
    .into_iter();
    let mut letter = letters.next().unwrap_or_default();
    loop {
        let Err(failure) = queues.publish(&dead_letters, letter.clone()).await else {
            if let Some(unlogged) = intake.burials.admit_now() {
                tracing::warn!(queue, attempt, reason, unlogged, "a message went to the dead letters");
            } else {
                tracing::debug!(queue, attempt, reason, "a message went to the dead letters");
            }
            return true;
        };
        if let Some(shorter) = (failure.code() == 413).then(|| letters.next()).flatten() {
            letter = shorter;
            continue;
        }
        tracing::error!(queue, ?failure, "a dead letter cannot be stored, and keeps its place until it can");
        if intake.stop.run_until_cancelled(tokio::time::sleep(Duration::from_secs(5))).await.is_none() {
            return false;
        }
    }
}

/// The code, the message and the cause on one short line.
fn reason(error: &Error) -> String {
    let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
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
