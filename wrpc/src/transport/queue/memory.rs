//! Queues within the process.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    future::pending,
    sync::Arc,
    time::Duration,
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Delivery, LEASE, Queues, Settlement, Source};
use crate::{
    Clock, Result,
    transport::broker::{MemoryBroker, Message, unavailable},
};

const MAX_QUEUES: usize = 1024;
const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(in crate::transport) struct Shelves {
    clock: Clock,
    by_name: Mutex<HashMap<String, Arc<Shelf>>>,
}

struct Shelf {
    queue: String,
    contents: Mutex<Contents>,
    changed: Notify,
}

#[derive(Default)]
struct Contents {
    ready: VecDeque<Stored>,
    /// By the time at which each is due.
    delayed: BTreeMap<(Duration, u64), Stored>,
    /// By receipt, each with the number of its reader. A lease lasts as long as its reader does.
    lent: HashMap<u64, (u64, Delivery)>,
    bytes: usize,
    numbers: u64,
}

/// A message and the number of its next attempt.
type Stored = (Message, u32);

impl Shelves {
    pub(in crate::transport) fn new(clock: Clock) -> Self {
        Self { clock, by_name: Mutex::default() }
    }

    fn get(&self, queue: &str) -> Result<Arc<Shelf>> {
        let mut by_name = self.by_name.lock();
        match by_name.get(queue) {
            Some(shelf) => Ok(Arc::clone(shelf)),
            None if by_name.len() >= MAX_QUEUES => {
                Err(unavailable(format!("memory holds {MAX_QUEUES} queues at most")))
            }
            None => {
                let shelf = Shelf { queue: queue.to_owned(), contents: Mutex::default(), changed: Notify::new() };
                Ok(Arc::clone(by_name.entry(queue.to_owned()).or_insert(Arc::new(shelf))))
            }
        }
    }

    /// A reader of `queue`. What the last one leaves behind is lost.
    pub(super) fn reader(&self, queue: &str, is_last: bool) -> Result<Box<dyn Source>> {
        let (shelf, clock) = (self.get(queue)?, self.clock.clone());
        let number = shelf.contents.lock().next_number();
        Ok(Box::new(Reader { shelf, clock, number, is_last }))
    }

    /// Adds to a queue that has no reader. Its oldest messages make room.
    pub(super) fn keep_latest(&self, queue: &str, message: Message) -> Result<()> {
        let dropped = self.get(queue)?.change(|contents| {
            contents.push(message);
            std::iter::from_fn(|| (contents.bytes > MAX_BYTES).then(|| contents.pop()).flatten()).count()
        });
        note_loss(queue, "overflow", dropped);
        Ok(())
    }

    /// Empties a queue that has no reader.
    pub(super) fn take_all(&self, queue: &str) -> Result<Vec<Message>> {
        Ok(self.get(queue)?.change(|contents| std::iter::from_fn(|| contents.pop()).collect()))
    }
}

impl Shelf {
    fn change<T>(&self, change: impl FnOnce(&mut Contents) -> T) -> T {
        let outcome = change(&mut self.contents.lock());
        self.changed.notify_waiters();
        outcome
    }

    fn abandon(&self) {
        let Contents { ready, delayed, lent, .. } = std::mem::take(&mut *self.contents.lock());
        note_loss(&self.queue, "shutdown", ready.len() + delayed.len() + lent.len());
    }
}

impl Drop for Shelf {
    fn drop(&mut self) {
        self.abandon();
    }
}

fn note_loss(queue: &str, cause: &'static str, messages: usize) {
    if messages > 0 {
        tracing::error!(queue, cause, messages, "messages that only memory held are lost");
        metrics::counter!("wrpc_queue_lost_total", "queue" => queue.to_owned(), "cause" => cause)
            .increment(messages as u64);
    }
}

impl Contents {
    fn push(&mut self, message: Message) {
        self.bytes += message.size();
        self.ready.push_back((Message { reply_to: None, ..message }, 1));
    }

    fn pop(&mut self) -> Option<Message> {
        let (message, _) = self.ready.pop_front()?;
        self.bytes -= message.size();
        Some(message)
    }

    fn next_number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }

    fn lend(&mut self, reader: u64, most: usize, now: Duration) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        while deliveries.len() < most {
            let due = self.delayed.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove());
            let Some((message, attempt)) = due.or_else(|| self.ready.pop_front()) else { break };
            let receipt = self.next_number();
            let delivery = Delivery::new(message, attempt, receipt.to_string());
            self.lent.insert(receipt, (reader, delivery.clone()));
            deliveries.push(delivery);
        }
        deliveries
    }

    fn settle(&mut self, receipt: u64, settlement: Settlement, now: Duration) {
        let lent = (settlement != Settlement::Extend).then(|| self.lent.remove(&receipt));
        let Some((_, delivery)) = lent.flatten() else { return };
        let (due, attempt) = match settlement {
            Settlement::Retry(wait) => (now.saturating_add(wait), delivery.attempt().saturating_add(1)),
            Settlement::Release { attempt } => (Duration::ZERO, attempt),
            Settlement::Done | Settlement::Extend => return self.bytes -= delivery.message().size(),
        };
        self.delayed.insert((due, receipt), (delivery.message().clone(), attempt));
    }
}

impl Queues for MemoryBroker {
    fn publish<'a>(&'a self, queue: &'a str, message: Message) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            self.shelves.get(queue)?.change(|contents| {
                if contents.bytes + message.size() > MAX_BYTES {
                    return Err(unavailable(format!("the queue `{queue}` holds its {MAX_BYTES} bytes")));
                }
                contents.push(message);
                Ok(())
            })
        })
    }

    fn open<'a>(&'a self, queue: &'a str) -> BoxFuture<'a, Result<Box<dyn Source>>> {
        Box::pin(async move { self.shelves.reader(queue, false) })
    }

    fn settle<'a>(&'a self, queue: &'a str, deliveries: &'a [(Delivery, Settlement)]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let now = self.shelves.clock.now();
            self.shelves.get(queue)?.change(|contents| {
                for (delivery, settlement) in deliveries {
                    contents.settle(delivery.receipt().parse().unwrap_or_default(), *settlement, now);
                }
            });
            Ok(())
        })
    }
}

struct Reader {
    shelf: Arc<Shelf>,
    clock: Clock,
    number: u64,
    is_last: bool,
}

impl Source for Reader {
    fn lease(&self) -> Duration {
        LEASE
    }

    fn fetch(&mut self, most: usize) -> BoxFuture<'_, Result<Vec<Delivery>>> {
        Box::pin(async move {
            loop {
                let changed = self.shelf.changed.notified();
                let (deliveries, next_due) = {
                    let mut contents = self.shelf.contents.lock();
                    (contents.lend(self.number, most, self.clock.now()), contents.delayed.keys().next().copied())
                };
                if !deliveries.is_empty() || most == 0 {
                    return Ok(deliveries);
                }
                let due = async {
                    match next_due {
                        Some((due, _)) => self.clock.sleep_until(due).await,
                        None => pending().await,
                    }
                };
                tokio::select! {
                    () = changed => {}
                    () = due => {}
                }
            }
        })
    }

    fn finish(&mut self) -> BoxFuture<'_, Vec<Delivery>> {
        Box::pin(async { Vec::new() })
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if self.is_last {
            return self.shelf.abandon();
        }
        let left = self.shelf.change(|contents| {
            let own = contents.lent.iter().filter(|(_, (reader, _))| *reader == self.number);
            for receipt in own.map(|(receipt, _)| *receipt).collect::<Vec<_>>() {
                contents.settle(receipt, Settlement::Retry(Duration::ZERO), Duration::ZERO);
            }
            contents.ready.len() + contents.delayed.len()
        });
        if left > 0 {
            tracing::warn!(
                queue = self.shelf.queue,
                left,
                "a consumer stops with messages left that only memory holds"
            );
        }
    }
}
