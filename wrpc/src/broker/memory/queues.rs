//! Queues in the memory of this process.

use std::{
    collections::{HashMap, HashSet},
    iter,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::messages::Messages;
use crate::{
    Clock, Error, Result,
    broker::{Delivery, LEASE, LogStore, MemoryBroker, Message, Queues, Settlement, Source, parse_id, unavailable},
};

const MAX_QUEUES: usize = 1024;
const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct MemoryQueues {
    clock: Clock,
    /// One lock covers all queues, because one consumer may feed another and a drain must see them empty together.
    by_name: Mutex<HashMap<String, Queue, foldhash::fast::RandomState>>,
    /// Is notified whenever a queue becomes empty.
    emptied: Notify,
    next_id: AtomicU64,
}

#[derive(Default)]
struct Queue {
    name: String,
    messages: Messages,
    /// The ids of the [`Registration`]s that consume this queue.
    consumers: HashSet<u64>,
    /// Whether its last consumer has shut down, so that a new message would be lost.
    is_closed: bool,
    changed: Arc<Notify>,
}

impl MemoryQueues {
    pub(super) fn new(clock: Clock) -> Self {
        Self { clock, ..Self::default() }
    }

    /// Calls `action` with the queue of this name, which is created if there is none.
    fn with<T>(&self, name: &str, action: impl FnOnce(&mut Queue) -> T) -> Result<T> {
        let mut by_name = self.by_name.lock();
        if let Some(queue) = by_name.get_mut(name) {
            return Ok(action(queue));
        } else if by_name.len() >= MAX_QUEUES {
            return Err(unavailable(format!("memory holds {MAX_QUEUES} queues at most")));
        }
        let queue = by_name.entry(name.to_owned()).or_default();
        name.clone_into(&mut queue.name);
        Ok(action(queue))
    }
}

impl Queue {
    /// Refuses a message that the queue would lose, or that would take it past `max_bytes`.
    fn admit(&self, message: &Message, max_bytes: usize) -> Result<()> {
        if self.is_closed {
            return Err(Error::draining());
        } else if self.messages.bytes() + message.size() > max_bytes {
            return Err(unavailable(format!("the queue `{}` holds its {MAX_BYTES} bytes", self.name)));
        }
        Ok(())
    }

    fn publish(&mut self, message: Message, max_bytes: usize) -> Result<()> {
        if !self.keeps_dead_letters() {
            self.admit(&message, max_bytes)?;
        }
        let messages = &mut self.messages;
        messages.push(message);
        // The oldest dead letters make room, because refusing a new one would stop the consumer that it comes from.
        let dropped = iter::from_fn(|| (messages.bytes() > max_bytes).then(|| messages.pop())?).count();
        self.report_loss("overflow", dropped);
        self.changed.notify_waiters();
        Ok(())
    }

    /// Whether this is a dead-letter queue that no router consumes.
    fn keeps_dead_letters(&self) -> bool {
        self.consumers.is_empty() && self.name.ends_with(".dlq")
    }

    /// Drops every message, and returns how many there were.
    fn discard(&mut self) -> usize {
        let lost = self.messages.clear();
        self.report_loss("shutdown", lost);
        lost
    }

    fn report_loss(&self, cause: &'static str, messages: usize) {
        if messages > 0 {
            tracing::error!(queue = self.name, cause, messages, "messages that only memory held are lost");
            metrics::counter!("wrpc_queue_lost_total", "queue" => self.name.clone(), "cause" => cause)
                .increment(messages as u64);
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.discard();
    }
}

impl Queues for MemoryBroker {
    fn publish<'a>(&'a self, queue: &'a str, message: Message) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { self.queues.with(queue, |queue| queue.publish(message, MAX_BYTES))? })
    }

    fn publish_after<'a>(&'a self, delay: Duration, queue: &'a str, message: Message) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            self.queues.with(queue, |queue| {
                queue.admit(&message, MAX_BYTES)?;
                queue.messages.schedule(message, self.queues.clock.now().saturating_add(delay));
                queue.changed.notify_waiters();
                Ok(())
            })?
        })
    }

    fn requeue<'a>(&'a self, queue: &'a str, message: Message) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { self.queues.with(queue, |queue| queue.publish(message, usize::MAX))? })
    }

    fn peek<'a>(
        &'a self,
        queue: &'a str,
        first: Option<&'a str>,
        count: usize,
    ) -> BoxFuture<'a, Result<Vec<(String, Message)>>> {
        Box::pin(async move {
            let first = first.map_or(Ok(0), parse_id)?;
            Ok(self.queues.by_name.lock().get(queue).map(|queue| queue.messages.peek(first, count)).unwrap_or_default())
        })
    }

    fn remove<'a>(&'a self, queue: &'a str, id: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let id = parse_id(id)?;
            self.queues.with(queue, |queue| queue.messages.remove(id))?;
            self.queues.emptied.notify_waiters();
            Ok(())
        })
    }

    fn logs(&self) -> Option<LogStore> {
        Some(LogStore(Arc::clone(&self.logs) as _))
    }

    fn open<'a>(&'a self, queue: &'a str) -> BoxFuture<'a, Result<Box<dyn Source>>> {
        Box::pin(async move {
            let changed = self.queues.with(queue, |queue| Arc::clone(&queue.changed))?;
            let id = self.queues.next_id.fetch_add(1, Relaxed);
            Ok(Box::new(Reader { queues: Arc::clone(&self.queues), name: queue.to_owned(), changed, id }) as _)
        })
    }

    fn settle<'a>(&'a self, queue: &'a str, deliveries: &'a [(Delivery, Settlement)]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let now = self.queues.clock.now();
            self.queues.with(queue, |queue| {
                for (delivery, settlement) in deliveries {
                    queue.messages.settle(delivery.receipt().parse().unwrap_or_default(), *settlement, now);
                }
                queue.changed.notify_waiters();
                if queue.messages.is_drained(now) {
                    self.queues.emptied.notify_waiters();
                }
            })
        })
    }

    fn in_memory(&self) -> Option<&MemoryBroker> {
        Some(self)
    }
}

struct Reader {
    queues: Arc<MemoryQueues>,
    name: String,
    changed: Arc<Notify>,
    id: u64,
}

impl Source for Reader {
    fn lease(&self) -> Duration {
        LEASE
    }

    fn fetch(&mut self, max_messages: usize) -> BoxFuture<'_, Result<Vec<Delivery>>> {
        Box::pin(async move {
            loop {
                let (changed, now) = (self.changed.notified(), self.queues.clock.now());
                let (deliveries, next_due) = self.queues.with(&self.name, |Queue { messages, .. }| {
                    let deliveries: Vec<_> =
                        iter::from_fn(|| messages.lease(self.id, now)).take(max_messages).collect();
                    (deliveries, messages.next_due())
                })?;
                match next_due {
                    _ if !deliveries.is_empty() || max_messages == 0 => return Ok(deliveries),
                    Some(due) => _ = self.queues.clock.timeout_at(due, changed).await,
                    None => changed.await,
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
        // This cannot fail, since the queue exists.
        let _ = self.queues.with(&self.name, |Queue { messages, changed, .. }| {
            messages.end_leases_of(self.id);
            changed.notify_waiters();
        });
    }
}

/// Records which queues one router consumes, so that its shutdown can drain them and count what is lost.
pub(crate) struct Registration {
    queues: Arc<MemoryQueues>,
    id: u64,
    consumed: Vec<&'static str>,
    discarded: AtomicUsize,
}

impl Registration {
    pub(crate) fn new(broker: &MemoryBroker, consumed: Vec<&'static str>) -> Result<Self> {
        let (queues, id) = (Arc::clone(&broker.queues), broker.queues.next_id.fetch_add(1, Relaxed));
        for name in &consumed {
            queues.with(name, |queue| {
                queue.consumers.insert(id);
                queue.is_closed = false;
            })?;
        }
        Ok(Self { queues, id, consumed, discarded: AtomicUsize::new(0) })
    }

    /// Waits until all the consumed queues have nothing left that is due, and [closes](Self::close) them in the same step.
    pub(crate) async fn drain(&self) {
        loop {
            let emptied = self.queues.emptied.notified();
            if self.close_if(|queue| queue.messages.is_drained(self.queues.clock.now())) {
                return;
            }
            emptied.await;
        }
    }

    /// Leaves the consumed queues. Those that no other router consumes refuse new messages.
    pub(crate) fn close(&self) {
        self.close_if(|_| true);
    }

    fn close_if(&self, is_ready: impl Fn(&Queue) -> bool) -> bool {
        let mut by_name = self.queues.by_name.lock();
        let are_ready = by_name.values().filter(|queue| queue.consumers.contains(&self.id)).all(is_ready);
        if are_ready {
            for queue in by_name.values_mut() {
                queue.is_closed |= queue.consumers.remove(&self.id) && queue.consumers.is_empty();
            }
        }
        are_ready
    }

    /// Closes and empties the consumed queues, and returns how many messages no router will handle.
    pub(crate) fn abandon(&self) -> usize {
        self.close();
        let mut unconsumed = 0;
        for queue in self.queues.by_name.lock().values_mut().filter(|queue| queue.consumers.is_empty()) {
            if self.consumed.contains(&&*queue.name) {
                self.discarded.fetch_add(queue.discard(), Relaxed);
            } else if !queue.keeps_dead_letters() {
                // These stay readable, as a test may want, and are reported when the broker is dropped.
                unconsumed += queue.messages.len();
            }
        }
        self.discarded.load(Relaxed) + unconsumed
    }

    /// Takes the dead letters of `queue`, if this router consumes it and does not consume them.
    pub(crate) fn take_dead_letters(&self, queue: &str) -> Option<Result<Vec<Message>>> {
        let name = format!("{queue}.dlq");
        let are_kept = self.consumed.contains(&queue) && !self.consumed.contains(&&*name);
        are_kept.then(|| self.queues.with(&name, |queue| iter::from_fn(|| queue.messages.pop()).collect()))
    }
}
