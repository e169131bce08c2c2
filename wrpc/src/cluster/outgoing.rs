//! The entries that wait to be published.

use std::{collections::VecDeque, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use super::{
    Backplane, HEARTBEAT_INTERVAL, MAX_QUEUED_BYTES,
    batch::{BatchWriter, Entry},
    count_lost, warn, with_timeout,
};
use crate::{Clock, util::LogThrottle};

/// Entries share a batch up to this size. A larger one goes alone, so that a broker that refuses it refuses no other.
const MAX_BATCH_BYTES: usize = 64 << 10;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);

pub(super) struct Outgoing {
    pub(super) sender: u64,
    queue: Mutex<Queue>,
    filled: Notify,
    /// Every entry below this number has been published or lost.
    settled: watch::Sender<u64>,
}

#[derive(Default)]
struct Queue {
    batches: VecDeque<BatchWriter>,
    bytes: usize,
    /// The sequence number of the next entry.
    next: u64,
}

impl Outgoing {
    pub(super) fn new(sender: u64) -> Self {
        Self { sender, queue: Mutex::default(), filled: Notify::new(), settled: watch::Sender::default() }
    }

    /// An entry for which there is no room still takes a number, so that the other nodes see the gap.
    pub(super) fn push(&self, entry: Entry<'_>) {
        let mut guard = self.queue.lock();
        let queue = &mut *guard;
        let number = queue.next;
        queue.next += 1;
        if queue.bytes + entry.size() > MAX_QUEUED_BYTES {
            count_lost("overflow", 1);
        } else {
            let has_room =
                |batch: &mut BatchWriter| batch.numbers.end == number && batch.size() + entry.size() <= MAX_BATCH_BYTES;
            let last = queue.batches.pop_back_if(has_room).inspect(|batch| queue.bytes -= batch.size());
            let mut batch = last.unwrap_or_else(|| BatchWriter::new(self.sender, number));
            batch.push(entry);
            queue.bytes += batch.size();
            queue.batches.push_back(batch);
        }
        drop(guard);
        self.filled.notify_one();
    }

    /// The number of the next entry.
    pub(super) fn next(&self) -> u64 {
        self.queue.lock().next
    }

    /// Waits until all that was pushed so far has been published or lost.
    pub(super) async fn flush(&self) {
        let next = self.next();
        drop(self.settled.subscribe().wait_for(|settled| *settled >= next).await);
    }

    /// Publishes one batch at a time, which keeps the order and gathers what is pushed meanwhile.
    pub(super) async fn publish_on(&self, backplane: &dyn Backplane, clock: &Clock) {
        let log = LogThrottle::new();
        loop {
            let (batch, next_heartbeat) = (self.take(), clock.now() + HEARTBEAT_INTERVAL);
            let numbers = batch.numbers.clone();
            let published = with_timeout(backplane.publish(batch.finish())).await;
            self.settled.send_replace(numbers.end);
            if let Err(error) = published {
                // The batch may have arrived after all, so it is not sent again.
                let is_too_large = error.code() == 413;
                count_lost(if is_too_large { "too_large" } else { "unsent" }, numbers.end - numbers.start);
                warn(&log, "cannot publish on the backplane", &error);
                if !is_too_large {
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
            let work = async {
                while self.next() == numbers.end {
                    self.filled.notified().await;
                }
            };
            tokio::select! {
                biased;
                () = work => {}
                () = clock.sleep_until(next_heartbeat) => {}
            }
            // A backplane that never waits must not starve other tasks.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Returns the oldest batch, or a heartbeat if there is none.
    fn take(&self) -> BatchWriter {
        let mut queue = self.queue.lock();
        let oldest = queue.batches.pop_front().inspect(|batch| queue.bytes -= batch.size());
        oldest.unwrap_or_else(|| BatchWriter::new(self.sender, queue.next))
    }
}
