//! Receives the other nodes' entries, and detects gaps in them.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};

use super::{Backplane, HEARTBEAT_INTERVAL, MAX_QUEUED_BYTES, Topic, batch::Batch, count_lost, warn, with_timeout};
use crate::{
    Clock,
    util::{ByteQueue, HeapSize, LogThrottle},
};

/// A node receives its own heartbeats, so a subscription that is silent for this long is broken.
const IDLE_TIMEOUT: Duration = HEARTBEAT_INTERVAL.saturating_mul(3);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(2))
    .without_max_times();
/// How many senders' sequence numbers are kept. Past that, the sender that has been silent longest is forgotten.
const MAX_SENDERS: usize = 4096;

/// Handles the other nodes' entries on one topic.
pub(crate) trait TopicHandler: Send + Sync {
    /// Acts on an entry without waiting. Returns `None` if it is malformed.
    fn handle(&self, head: &[u8], body: &[u8]) -> Option<()>;

    /// Called when entries may have been lost.
    fn missed(&self) {}
}

#[derive(Default)]
pub(super) struct Incoming {
    handlers: [OnceLock<Weak<dyn TopicHandler>>; 3],
    subscribed: watch::Sender<bool>,
    /// The number after the last of this node's own entries that has come back.
    pub(super) echoed: watch::Sender<u64>,
}

impl Incoming {
    pub(super) fn set_handler(&self, topic: Topic, handler: Weak<dyn TopicHandler>) {
        self.handlers[topic as usize].get_or_init(|| handler);
    }

    pub(super) async fn subscribed(&self) {
        drop(self.subscribed.subscribe().wait_for(|subscribed| *subscribed).await);
    }

    /// Reading does not wait for delivery, because a broker's client buffers what is unread without a bound in bytes.
    pub(super) async fn listen_on(&self, backplane: &dyn Backplane, own_id: u64, clock: &Clock) {
        let (queue, filled) = (Mutex::new(ByteQueue::<Bytes>::default()), Notify::new());
        // A message that does not fit shows as a gap.
        let enqueue = |message: Bytes| {
            let mut queue = queue.lock();
            if queue.bytes() + message.weight() <= 2 * MAX_QUEUED_BYTES {
                queue.push(message);
                filled.notify_one();
            }
        };
        let deliver = async {
            let mut senders = Senders::default();
            loop {
                let Some(message) = queue.lock().pop() else {
                    filled.notified().await;
                    continue;
                };
                match Batch::read(&message) {
                    Some(batch) if batch.sender == own_id => _ = self.echoed.send_replace(batch.end()),
                    Some(batch) => self.deliver(&batch, &mut senders),
                    None => count_lost("unreadable", 1),
                }
                // One batch can be thousands of deliveries, so the reader gets a turn after each.
                tokio::task::yield_now().await;
            }
        };
        tokio::join!(self.stay_subscribed(backplane, clock, enqueue), deliver);
    }

    async fn stay_subscribed(&self, backplane: &dyn Backplane, clock: &Clock, enqueue: impl Fn(Bytes)) {
        let (log, mut backoff) = (LogThrottle::new(), BACKOFF.build());
        loop {
            match with_timeout(backplane.subscribe()).await {
                Ok(mut messages) => {
                    self.subscribed.send_replace(true);
                    self.missed();
                    while let Some(message) = clock.timeout(IDLE_TIMEOUT, messages.next()).await.flatten() {
                        backoff = BACKOFF.build();
                        enqueue(message);
                    }
                    self.subscribed.send_replace(false);
                    warn(&log, "subscribing to the backplane again", &"the subscription ended or fell silent");
                }
                Err(error) => warn(&log, "cannot subscribe to the backplane", &error),
            }
            sleep(backoff.next().unwrap_or_default()).await;
        }
    }

    fn deliver(&self, batch: &Batch<'_>, senders: &mut Senders) {
        let Some(gap) = senders.advance(batch) else { return };
        if gap > 0 {
            count_lost("gap", gap);
            self.missed();
        }
        for entry in &batch.entries {
            // A topic without a handler may belong to a later release.
            if self.handler(entry.topic.into()).is_some_and(|handler| handler.handle(entry.head, entry.body).is_none())
            {
                count_lost("unreadable", 1);
            }
        }
    }

    fn missed(&self) {
        (0..self.handlers.len()).filter_map(|topic| self.handler(topic)).for_each(|handler| handler.missed());
    }

    fn handler(&self, topic: usize) -> Option<Arc<dyn TopicHandler>> {
        self.handlers.get(topic)?.get()?.upgrade()
    }
}

/// The number that each sender's next entry should have, and when its last batch arrived.
#[derive(Default)]
struct Senders(HashMap<u64, (u64, Instant)>);

impl Senders {
    /// Returns how many entries are missing before this batch, or `None` if it is a duplicate or has been overtaken.
    fn advance(&mut self, batch: &Batch<'_>) -> Option<u64> {
        let gap = self.0.get(&batch.sender).map_or(Some(0), |(next, _)| batch.first.checked_sub(*next))?;
        self.0.insert(batch.sender, (batch.end(), Instant::now()));
        if self.0.len() > MAX_SENDERS {
            let (&quietest, _) = self.0.iter().min_by_key(|(_, (_, last_seen))| *last_seen)?;
            self.0.remove(&quietest);
        }
        Some(gap)
    }
}
