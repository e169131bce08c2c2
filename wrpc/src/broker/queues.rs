//! What a broker must do to keep queues.

use std::{future::ready, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;

use super::{LogStore, MemoryBroker, Message};
use crate::{Error, Result};

/// The default [lease](Source::lease) of a delivery.
pub(crate) const LEASE: Duration = Duration::from_secs(30);

/// The header that holds the version of a stored message's format, and that version.
pub(crate) const FORMAT: (&str, &str) = ("x-wrpc-format", "1");

/// A broker that keeps each message until a consumer is done with it. Queues are created when they are first used.
///
/// Only the first three methods are required. Without the others, delays and the listing of dead letters are a 501.
pub trait Queues: Send + Sync + 'static {
    /// Adds `message` to `queue`, and returns once it is stored. One that is too large is a 413.
    fn publish<'a>(&'a self, queue: &'a str, message: Message) -> BoxFuture<'a, Result<()>>;

    /// Joins the consumers that compete for the messages of `queue`.
    fn open<'a>(&'a self, queue: &'a str) -> BoxFuture<'a, Result<Box<dyn Source>>>;

    /// Tells the broker what is to become of these deliveries. After an error it may be called with them again.
    fn settle<'a>(&'a self, queue: &'a str, deliveries: &'a [(Delivery, Settlement)]) -> BoxFuture<'a, Result<()>>;

    /// Stores `message` now, and adds it to `queue` once `delay` has passed.
    fn publish_after<'a>(&'a self, delay: Duration, queue: &'a str, message: Message) -> BoxFuture<'a, Result<()>> {
        let _ = (delay, queue, message);
        unsupported("publish_after")
    }

    /// Adds a copy that is to take the place of a leased message, if possible even to a queue that is full.
    fn requeue<'a>(&'a self, queue: &'a str, message: Message) -> BoxFuture<'a, Result<()>> {
        self.publish(queue, message)
    }

    /// Returns up to `count` stored messages with their ids, oldest first, and leases none. With `first`, it leaves out
    /// those that are older than the message that has, or had, this id.
    fn peek<'a>(
        &'a self,
        queue: &'a str,
        first: Option<&'a str>,
        count: usize,
    ) -> BoxFuture<'a, Result<Vec<(String, Message)>>> {
        let _ = (queue, first, count);
        unsupported("peek")
    }

    /// Deletes the message that [`peek`](Self::peek) gave this id, if it is still there.
    fn remove<'a>(&'a self, queue: &'a str, id: &'a str) -> BoxFuture<'a, Result<()>> {
        let _ = (queue, id);
        unsupported("remove")
    }

    /// Returns the event logs that this broker keeps.
    #[doc(hidden)]
    fn logs(&self) -> Option<LogStore> {
        None
    }

    /// Returns this broker if its messages end with the process, so that a shutdown must drain its queues.
    #[doc(hidden)]
    fn in_memory(&self) -> Option<&MemoryBroker> {
        None
    }
}

fn unsupported<T: Send + 'static>(method: &str) -> BoxFuture<'static, Result<T>> {
    let cause = format!("the broker does not implement `Queues::{method}`");
    Box::pin(ready(Err(Error::new(501, "The broker cannot do that").with_cause(cause))))
}

/// One consumer's end of a queue.
pub trait Source: Send {
    /// How long a delivery stays with its consumer unless it is [extended](Settlement::Extend). After that it is
    /// delivered again, as its next attempt.
    fn lease(&self) -> Duration;

    /// Waits for messages, and takes up to `max_messages`. It may return with none, and may be called again after an error.
    ///
    /// Dropping the future loses nothing: messages in flight come with the next call.
    fn fetch(&mut self, max_messages: usize) -> BoxFuture<'_, Result<Vec<Delivery>>>;

    /// Asks for no more messages, and returns those that were in flight.
    fn finish(&mut self) -> BoxFuture<'_, Vec<Delivery>>;
}

/// A message that a broker has leased to one consumer. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Delivery(Arc<DeliveryInner>);

#[derive(Debug)]
struct DeliveryInner {
    message: Message,
    attempt: u32,
    receipt: String,
}

/// What is to become of a [`Delivery`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    /// The message leaves the queue.
    Done,
    /// Its next attempt is delivered after this time.
    Retry(Duration),
    /// It is delivered again without a wait.
    Release {
        /// The [attempt](Delivery::attempt) that it then is.
        attempt: u32,
    },
    /// Its lease starts again.
    Extend,
}

impl Delivery {
    /// A delivery that its broker knows by `receipt`.
    pub fn new(message: Message, attempt: u32, receipt: String) -> Self {
        Self(Arc::new(DeliveryInner { message, attempt, receipt }))
    }

    /// The message.
    pub fn message(&self) -> &Message {
        &self.0.message
    }

    /// Which attempt this is, counted from 1.
    pub fn attempt(&self) -> u32 {
        self.0.attempt
    }

    /// The broker's identifier for this delivery.
    pub fn receipt(&self) -> &str {
        &self.0.receipt
    }
}

impl<Q: Queues + ?Sized> Queues for Arc<Q> {
    fn publish<'a>(&'a self, queue: &'a str, message: Message) -> BoxFuture<'a, Result<()>> {
        Q::publish(self, queue, message)
    }

    fn open<'a>(&'a self, queue: &'a str) -> BoxFuture<'a, Result<Box<dyn Source>>> {
        Q::open(self, queue)
    }

    fn settle<'a>(&'a self, queue: &'a str, deliveries: &'a [(Delivery, Settlement)]) -> BoxFuture<'a, Result<()>> {
        Q::settle(self, queue, deliveries)
    }

    fn publish_after<'a>(&'a self, delay: Duration, queue: &'a str, message: Message) -> BoxFuture<'a, Result<()>> {
        Q::publish_after(self, delay, queue, message)
    }

    fn requeue<'a>(&'a self, queue: &'a str, message: Message) -> BoxFuture<'a, Result<()>> {
        Q::requeue(self, queue, message)
    }

    fn peek<'a>(
        &'a self,
        queue: &'a str,
        first: Option<&'a str>,
        count: usize,
    ) -> BoxFuture<'a, Result<Vec<(String, Message)>>> {
        Q::peek(self, queue, first, count)
    }

    fn remove<'a>(&'a self, queue: &'a str, id: &'a str) -> BoxFuture<'a, Result<()>> {
        Q::remove(self, queue, id)
    }

    fn logs(&self) -> Option<LogStore> {
        Q::logs(self)
    }

    fn in_memory(&self) -> Option<&MemoryBroker> {
        Q::in_memory(self)
    }
}
