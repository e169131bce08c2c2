//! Puts messages on queues.

use std::{fmt, sync::Arc, time::Duration};

use serde::Serialize;

use super::{FORMAT, Message, Queue, Queues};
use crate::{
    Error, Result,
    protocol::{
        Codec,
        trace::{Operation, OutgoingSpan, TRACE_PARENT, TRACE_STATE},
    },
};

pub(crate) const CHOOSE_A_BROKER: &str = "give the router a broker with `.queues(..)`: `RedisBroker` or `NatsBroker` to keep \
                               messages through a crash, or `MemoryBroker` if a crash may lose them";

const MAX_DELAY: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// Puts messages on queues. Handlers have their router's as [`Context::publisher`](crate::Context::publisher). Clones are cheap.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> wrpc::Result<()> {
/// use wrpc::broker::{MemoryBroker, Publisher};
///
/// let publisher = Publisher::new(MemoryBroker::new());
/// publisher.publish("welcome-mail", &serde_json::json!({ "email": "ada@example.com" })).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Publisher {
    /// Only the publisher of a router without a broker has none.
    queues: Option<Arc<dyn Queues>>,
}

impl Publisher {
    /// A publisher that needs no router.
    pub fn new(queues: impl Queues) -> Self {
        Self { queues: Some(Arc::new(queues)) }
    }

    /// The publisher of a router that has no broker, which fails and says so.
    pub(crate) const fn unconfigured() -> Self {
        Self { queues: None }
    }

    pub(crate) fn queues(&self) -> Option<&Arc<dyn Queues>> {
        self.queues.as_ref()
    }

    /// Queues a message with these arguments for a consumer, and returns once the broker has stored it.
    ///
    /// It is a 503 if the broker is full or does not answer. In the second case the message may be stored all the same.
    pub fn publish<'a, T: Serialize + ?Sized>(
        &'a self,
        queue: &'a str,
        args: &T,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        self.send(queue, encode(args), Duration::ZERO)
    }

    /// As [`publish`](Self::publish), but the broker keeps the message from consumers until `delay` has passed.
    ///
    /// A delay of more than 366 days is a 400. It is a 503 if too many messages already wait for this queue: a million
    /// on Redis, 100,000 on NATS, or the queue's 64 MiB in memory. Redis goes by its own clock. On NATS, the clocks of
    /// the publisher and the consumer must agree.
    pub fn publish_after<'a, T: Serialize + ?Sized>(
        &'a self,
        delay: Duration,
        queue: &'a str,
        args: &T,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        self.send(queue, encode(args), delay)
    }

    /// Queues a message whose body is encoded already, with its headers.
    pub async fn publish_message(&self, queue: &str, message: Message) -> Result<()> {
        self.send(queue, Ok(message), Duration::ZERO).await
    }

    /// The queue of this name, for its dead letters.
    pub fn queue<'a>(&'a self, name: &'a str) -> Queue<'a> {
        Queue { publisher: self, name }
    }

    /// Returns the broker, unless there is none or `queue` is not a valid name.
    pub(super) fn queues_for(&self, queue: &str) -> Result<&dyn Queues> {
        let queues = mistake_in_queue_name(queue).map_or(self.queues.as_deref().ok_or(CHOOSE_A_BROKER), Err);
        queues.map_err(|why| Error::internal(format!("cannot publish to `{}`: {why}", queue.escape_debug())))
    }

    pub(crate) async fn send(&self, queue: &str, message: Result<Message>, delay: Duration) -> Result<()> {
        let (mut message, queues) = (message?, self.queues_for(queue)?);
        if delay > MAX_DELAY {
            return Err(Error::refusal(400, "delay_too_long", "A message can be delayed by 366 days at most"));
        }
        let (span, trace) = OutgoingSpan::start(Operation::Send(queue));
        // A message that is only passed on stays in the trace that made it.
        if let Some(parent) = trace.parent.filter(|_| message.header(TRACE_PARENT).is_none()) {
            message = message.with_header(TRACE_PARENT, parent);
            message.take_header(TRACE_STATE);
            message.headers.extend(trace.state.map(|state| (TRACE_STATE.into(), state)));
        }
        let message = message.with_header(FORMAT.0, FORMAT.1);
        let stored =
            if delay.is_zero() { queues.publish(queue, message) } else { queues.publish_after(delay, queue, message) };
        span.finish(stored.await)
    }
}

/// Makes the message that has these arguments.
pub(crate) fn encode<T: Serialize + ?Sized>(args: &T) -> Result<Message> {
    Codec::value(args).map(|body| if body == b"null" { Message::new("{}") } else { Message::new(body) })
}

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher").finish_non_exhaustive()
    }
}

/// Names are kept to what every broker takes, with room for the dead letters' `.dlq`.
pub(crate) const fn mistake_in_queue_name(queue: &str) -> Option<&'static str> {
    let (mut rest, mut length) = (queue.as_bytes(), queue.len());
    if let [.., b'.', b'd', b'l', b'q'] = rest {
        length -= 4;
    }
    while let [b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'_' | b'.' | b':', others @ ..] = rest {
        rest = others;
    }
    if rest.is_empty() && matches!(length, 1..=64) {
        return None;
    }
    Some("a queue's name is 1 to 64 ASCII letters, digits or any of `-_.:`, as in `queue = \"welcome-mail\"`")
}
