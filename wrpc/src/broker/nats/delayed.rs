//! Delayed messages on JetStream, which before NATS 2.12 cannot schedule one by itself.
//!
//! They wait in a queue of their own. Each consumer of the real queue also takes from that one: it moves a message that is
//! due, and hands any other back with a delay. So waiting uses no attempt, and takes no room in the real queue.

use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use tokio::time::sleep;

use super::{
    NatsBroker,
    queues::{MESSAGE_ID, RETRY_ID},
    streams::stream_name,
};
use crate::{
    Result,
    broker::{Delivery, Message, Queues, Settlement, Source, unique},
    util::{LogThrottle, unix_time},
};

/// Ends the name of the queue in which messages wait. No user's queue has a slash.
pub(super) const SUFFIX: &str = "/delayed-v1";
/// How many messages may wait for one queue. The server scans them all whenever one is due.
pub(super) const MAX_DELAYED: i64 = 100_000;
/// Holds the Unix time in milliseconds at which a message is due, and an id by which it is moved only once.
const DUE: &str = "x-wrpc-due";
/// How often a consumer looks whether its queue has had a delayed message yet, or tries again after a failure.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const BATCH: usize = 256;

impl NatsBroker {
    pub(super) async fn store_delayed(&self, queue: &str, message: Message, delay: Duration) -> Result<()> {
        let due = format!("{} {}", now().saturating_add(delay).as_millis() + 1, unique(RETRY_ID)?);
        self.store(&format!("{queue}{SUFFIX}"), message.with_header(DUE, due)).await
    }

    /// Moves the delayed messages of `queue` into it as they become due, and never returns.
    pub(super) async fn move_delayed(self, queue: String) {
        let (delayed, log) = (format!("{queue}{SUFFIX}"), LogThrottle::single());
        // A queue that never has a delayed message gets no second stream.
        while self.manager.current().jetstream.get_stream(stream_name(&delayed)).await.is_err() {
            sleep(POLL_INTERVAL).await;
        }
        let mut source = None;
        loop {
            if let Err(error) = self.move_batch(&queue, &delayed, &mut source).await {
                if log.admit_now().is_some() {
                    tracing::warn!(queue, ?error, "delayed messages cannot be moved to their queue; trying again");
                }
                sleep(POLL_INTERVAL).await;
            }
        }
    }

    async fn move_batch(&self, queue: &str, delayed: &str, source: &mut Option<Box<dyn Source>>) -> Result<()> {
        let source = match source {
            Some(source) => source,
            None => source.insert(Box::new(self.puller(delayed).await?)),
        };
        let deliveries = source.fetch(BATCH).await?;
        let outcomes = join_all(deliveries.iter().map(|delivery| self.move_if_due(queue, delivery))).await;
        let settlements = outcomes.iter().map(|outcome| *outcome.as_ref().unwrap_or(&Settlement::Retry(POLL_INTERVAL)));
        self.settle(delayed, &deliveries.into_iter().zip(settlements).collect::<Vec<_>>()).await?;
        outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))
    }

    async fn move_if_due(&self, queue: &str, delivery: &Delivery) -> Result<Settlement> {
        let mut message = delivery.message().clone();
        let header = message.take_header(DUE).unwrap_or_default();
        if let Some((due, id)) = header.split_once(' ') {
            if let Some(wait) = Duration::from_millis(due.parse().unwrap_or(0)).checked_sub(now()) {
                return Ok(Settlement::Retry(wait));
            }
            message = message.with_header(MESSAGE_ID, id);
        }
        self.store(queue, message).await.map(|()| Settlement::Done)
    }
}

fn now() -> Duration {
    unix_time(SystemTime::now())
}
