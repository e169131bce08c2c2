//! Queues on NATS JetStream: for each, a work-queue stream and one durable pull consumer.
//!
//! JetStream counts every delivery of a message, and that count is its attempt. A release must use none, so it stores a
//! copy that says how many came before.

use std::{mem, sync::Arc, time::Duration};

use async_nats::{
    Request, StatusCode, Subject, Subscriber,
    jetstream::{
        consumer::{AckPolicy, pull},
        context::PublishErrorKind,
    },
};
use bytes::Bytes;
use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, join_all},
};
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    NatsBroker,
    connection::Connection,
    convert,
    streams::{Wanted, is_refusal, stream_name, subject},
};
use crate::{
    Result,
    broker::{Delivery, LogStore, Message, Queues, Settlement, Source, parse_id, unavailable, unique},
    util::Task,
};

const DURABLE: &str = "wrpc";
const EARLIER_ATTEMPTS: &str = "x-wrpc-earlier-attempts";
pub(super) const MESSAGE_ID: &str = "Nats-Msg-Id";
/// Starts the id that a publisher gives a message so that it can send it again.
pub(super) const RETRY_ID: &str = "wrpc-retry-";
const ACK: Bytes = Bytes::from_static(b"+ACK");
const NAK: Bytes = Bytes::from_static(b"-NAK");

/// How long a pull request stays open. It cannot be withdrawn, so a shutdown waits this long.
const EXPIRY: Duration = Duration::from_millis(500);
/// How much longer the server may be silent before the request counts as lost.
const GRACE: Duration = Duration::from_secs(2);
/// How many messages are taken at once. With more, the server would idle while they are handled.
const MAX_BATCH: usize = 32;
/// How long a publisher keeps trying on a cluster. That is enough to leave a server that hangs, and to elect a leader.
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_DELAY: Duration = Duration::from_millis(200);

impl NatsBroker {
    /// Gets or creates the queue's consumer, and returns its lease.
    async fn consumer(&self, queue: &str) -> Result<Duration> {
        let config = pull::Config {
            durable_name: Some(DURABLE.to_owned()),
            ack_policy: AckPolicy::Explicit,
            ack_wait: self.lease,
            // Messages that wait for a retry count as pending, and must not hold up the rest.
            max_ack_pending: -1,
            max_deliver: -1,
            ..Default::default()
        };
        let stream = self.stream(queue).await.map_err(unavailable)?;
        let consumer = stream.get_or_create_consumer(DURABLE, config).await.map_err(unavailable)?;
        Ok(consumer.cached_info().config.ack_wait)
    }

    pub(super) async fn store(&self, queue: &str, mut message: Message) -> Result<()> {
        let connection = self.manager.current();
        let deadline = Instant::now() + if connection.is_clustered { FAILOVER_TIMEOUT } else { Duration::ZERO };
        // With an id, the server keeps one copy however often this is tried. A message at the size limit goes without.
        let has_room = message.size() + 128 <= connection.client.max_payload();
        if connection.is_clustered && has_room && message.header(MESSAGE_ID).is_none() {
            message = message.with_header(MESSAGE_ID, unique(RETRY_ID)?);
        }
        let (headers, mut is_first) = (convert::write_headers(message.headers)?, true);
        loop {
            let jetstream = &self.manager.current().jetstream;
            let sent = jetstream.publish_with_headers(subject(queue), headers.clone(), message.body.clone());
            let error: async_nats::Error = match async { sent.await?.await }.await {
                Ok(ack) if ack.sequence > 0 => break,
                Ok(_) => "JetStream has not yet stored an earlier copy".into(),
                Err(error) if error.kind() == PublishErrorKind::MaxPayloadExceeded => return Err(self.too_large()),
                Err(error) if error.kind() == PublishErrorKind::StreamNotFound => match self.stream(queue).await {
                    Ok(_) if mem::take(&mut is_first) => continue,
                    stream => stream.err().unwrap_or(error.into()),
                },
                Err(error) => error.into(),
            };
            if is_refusal(&*error) || Instant::now() >= deadline {
                return Err(unavailable(error));
            }
            sleep(RETRY_DELAY).await;
        }
        self.replicate(stream_name(queue));
        Ok(())
    }

    pub(super) async fn puller(&self, queue: &str) -> Result<Puller> {
        Ok(Puller {
            broker: self.clone(),
            queue: queue.to_owned(),
            lease: self.consumer(queue).await?,
            next: format!("$JS.API.CONSUMER.MSG.NEXT.{}.{DURABLE}", stream_name(queue)).into(),
            inbox: Inbox::open(self.manager.current()).await?,
            requested: 0,
            deadline: Instant::now(),
            must_recreate: false,
            mover: None,
        })
    }

    /// Stores a copy, and returns the acknowledgement for the original.
    async fn release(&self, queue: &str, delivery: &Delivery, attempt: u32) -> Bytes {
        let copy = delivery.message().clone().with_header(EARLIER_ATTEMPTS, attempt.saturating_sub(1).to_string());
        // The receipt is the id, because the same release may be asked for again.
        let stored = self.store(queue, copy.with_header(MESSAGE_ID, delivery.receipt())).await;
        // Without a copy, as in a full stream, this uses an attempt and loses nothing.
        if stored.is_ok() { ACK } else { NAK }
    }
}

impl Queues for NatsBroker {
    fn publish<'a>(&'a self, queue: &'a str, message: Message) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.store(queue, message))
    }

    fn open<'a>(&'a self, queue: &'a str) -> BoxFuture<'a, Result<Box<dyn Source>>> {
        Box::pin(async move {
            let puller = self.puller(queue).await?;
            // Nothing else may touch the dead letters for a long time.
            self.replicate(stream_name(&format!("{queue}.dlq")));
            let mover = Task::spawn(self.clone().move_delayed(queue.to_owned()));
            Ok(Box::new(Puller { mover: Some(mover), ..puller }) as _)
        })
    }

    fn publish_after<'a>(&'a self, delay: Duration, queue: &'a str, message: Message) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.store_delayed(queue, message, delay))
    }

    fn requeue<'a>(&'a self, queue: &'a str, message: Message) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            match self.store(queue, message.clone()).await {
                // A full stream has room again once the original has left it.
                Err(error) if error.causes().any(is_refusal) => self.store_delayed(queue, message, RETRY_DELAY).await,
                stored => stored,
            }
        })
    }

    fn peek<'a>(
        &'a self,
        queue: &'a str,
        first: Option<&'a str>,
        count: usize,
    ) -> BoxFuture<'a, Result<Vec<(String, Message)>>> {
        Box::pin(async move {
            let (stream, mut next, mut messages) = (stream_name(queue), first.map_or(Ok(1), parse_id)?, Vec::new());
            while messages.len() < count {
                let found = self.get_message(&stream, &subject(queue), Wanted::From(next)).await?;
                let Some((sequence, mut message)) = found else { break };
                take_own_headers(&mut message);
                messages.push((sequence.to_string(), message));
                next = sequence + 1;
            }
            Ok(messages)
        })
    }

    fn remove<'a>(&'a self, queue: &'a str, id: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { self.delete_message(queue, parse_id(id)?).await })
    }

    fn logs(&self) -> Option<LogStore> {
        Some(LogStore(Arc::new(self.clone())))
    }

    fn settle<'a>(&'a self, queue: &'a str, deliveries: &'a [(Delivery, Settlement)]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            // Only releases need a round trip before their acknowledgement, so they run concurrently.
            let releases = deliveries.iter().filter_map(|(delivery, settlement)| match settlement {
                Settlement::Release { attempt } => Some(self.release(queue, delivery, *attempt)),
                _ => None,
            });
            let mut releases = join_all(releases).await.into_iter();
            let connection = self.manager.current();
            for (index, (delivery, settlement)) in deliveries.iter().enumerate() {
                let answer = match settlement {
                    Settlement::Done => ACK,
                    Settlement::Extend => Bytes::from_static(b"+WPI"),
                    Settlement::Retry(wait) => format!(r#"-NAK {{"delay":{}}}"#, wait.as_nanos().min(1 << 62)).into(),
                    Settlement::Release { .. } => releases.next().unwrap_or(NAK),
                };
                let subject = delivery.receipt().to_owned();
                if index + 1 < deliveries.len() {
                    connection.client.publish(subject, answer).await.map_err(unavailable)?;
                } else {
                    // The server takes them in order, so its confirmation of the last covers them all.
                    let request = Request::new().payload(answer).timeout(Some(connection.request_timeout()));
                    connection.client.send_request(subject, request).await.map_err(unavailable)?;
                }
            }
            Ok(())
        })
    }
}

/// Asks for messages by the pull protocol itself. The client's `Batch` waits for a batch to fill, and its `Stream` takes
/// messages ahead, whose leases nobody would extend.
pub(super) struct Puller {
    broker: NatsBroker,
    queue: String,
    lease: Duration,
    next: Subject,
    inbox: Inbox,
    /// How many messages the open pull requests may still bring.
    requested: usize,
    deadline: Instant,
    /// Whether the server may have lost the consumer.
    must_recreate: bool,
    /// Moves the queue's delayed messages into it.
    mover: Option<Task>,
}

/// Where the answers to pull requests arrive.
struct Inbox {
    connection: Arc<Connection>,
    subject: Subject,
    subscriber: Subscriber,
}

impl Inbox {
    async fn open(connection: Arc<Connection>) -> Result<Self> {
        let subject = Subject::from(connection.client.new_inbox());
        let subscriber = connection.client.subscribe(subject.clone()).await.map_err(unavailable)?;
        Ok(Self { connection, subject, subscriber })
    }
}

impl Puller {
    async fn request(&mut self, batch: usize) -> Result<()> {
        let connection = self.broker.manager.current();
        if !Arc::ptr_eq(&connection, &self.inbox.connection) {
            // The requests on the old connection must end first, or their messages would wait out a lease.
            if self.requested > 0 {
                return Ok(());
            }
            self.inbox = Inbox::open(Arc::clone(&connection)).await?;
        }
        if self.must_recreate {
            self.broker.consumer(&self.queue).await?;
            self.must_recreate = false;
        }
        let request = format!(r#"{{"batch":{batch},"expires":{}}}"#, EXPIRY.as_nanos());
        let (subject, inbox) = (self.next.clone(), self.inbox.subject.clone());
        connection.client.publish_with_reply(subject, inbox, request.into()).await.map_err(unavailable)?;
        (self.requested, self.deadline) = (self.requested + batch, Instant::now() + EXPIRY + GRACE);
        Ok(())
    }

    /// Waits for the server's next message, and takes those that have arrived with it.
    async fn receive(&mut self) -> Result<Vec<Delivery>> {
        let mut arrival = match self.inbox.subscriber.next().now_or_never() {
            Some(arrival) => arrival,
            None => timeout_at(self.deadline, self.inbox.subscriber.next()).await.ok().flatten(),
        };
        let mut failure = arrival.is_none().then(|| "JetStream does not answer".to_owned());
        let mut deliveries = Vec::new();
        while let Some(message) = arrival {
            match message.status {
                None => {
                    self.requested = self.requested.saturating_sub(1);
                    deliveries.extend(delivery(message));
                }
                Some(StatusCode::TIMEOUT) => {
                    let unused = message.headers.as_ref().and_then(|headers| headers.get("Nats-Pending-Messages"));
                    let unused = unused.and_then(|count| count.as_str().parse().ok());
                    self.requested = unused.map_or(0, |unused| self.requested.saturating_sub(unused));
                }
                Some(status) => {
                    failure = Some(format!("JetStream says {status} {}", message.description.unwrap_or_default()));
                }
            }
            arrival =
                (deliveries.len() < MAX_BATCH).then(|| self.inbox.subscriber.next().now_or_never()).flatten().flatten();
        }
        let Some(failure) = failure else { return Ok(deliveries) };
        (self.requested, self.must_recreate) = (0, true);
        if deliveries.is_empty() { Err(unavailable(failure)) } else { Ok(deliveries) }
    }
}

impl Source for Puller {
    fn lease(&self) -> Duration {
        self.lease
    }

    fn fetch(&mut self, max_messages: usize) -> BoxFuture<'_, Result<Vec<Delivery>>> {
        Box::pin(async move {
            // Requesting more at the halfway mark keeps messages coming without a request for each one.
            if self.requested <= max_messages / 2 && max_messages > 0 {
                self.request(max_messages - self.requested).await?;
            }
            self.receive().await
        })
    }

    fn finish(&mut self) -> BoxFuture<'_, Vec<Delivery>> {
        Box::pin(async move {
            drop(self.mover.take());
            let mut deliveries = Vec::new();
            while self.requested > 0 {
                deliveries.extend(self.receive().await.unwrap_or_default());
            }
            deliveries
        })
    }
}

fn delivery(message: async_nats::Message) -> Option<Delivery> {
    let mut message = convert::read(message);
    let receipt = message.reply_to.take()?;
    // `$JS.ACK.<stream>.<consumer>.<deliveries>` and four more tokens. A later form has two more in front.
    let position = if receipt.bytes().filter(|byte| *byte == b'.').count() == 8 { 4 } else { 6 };
    let deliveries: u32 = receipt.split(['.']).nth(position)?.parse().unwrap_or(u32::MAX);
    let earlier = take_own_headers(&mut message);
    Some(Delivery::new(message, deliveries.saturating_add(earlier), receipt))
}

/// Removes the headers that were added to store a message, and returns how many attempts came before this copy.
fn take_own_headers(message: &mut Message) -> u32 {
    let earlier = message.take_header(EARLIER_ATTEMPTS).and_then(|count| count.parse().ok());
    if earlier.is_some() || message.header(MESSAGE_ID).is_some_and(|id| id.starts_with(RETRY_ID)) {
        message.take_header(MESSAGE_ID);
    }
    // On a copy these would be instructions to the server, which might then drop it.
    for (name, _) in message.headers.iter_mut().filter(|(name, _)| name.starts_with("Nats-")) {
        *name = format!("x-wrpc-{}", name.to_ascii_lowercase()).into();
    }
    earlier.unwrap_or(0)
}
