//! Queues on Redis Streams. `script.lua` describes how they are stored.

mod logs;

use std::{
    fmt,
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures_util::future::BoxFuture;
use redis::{RedisResult, Value};
use tokio::time::Instant;

use super::{
    Delivery, LEASE, LogStore, Message, Queues, Settlement, Source, dead_letters::MAX_DEAD_LETTERS, parse_id,
    unavailable,
};
use crate::{
    Result,
    redis::{Connection, Script},
};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("script.lua")));

/// The name of the group, and of its one consumer: leases go by time, so instances need no names of their own.
const GROUP: &str = "wrpc";
const BODY: &str = "body";
/// How long a read blocks, and so how often retries, delayed messages and lapsed leases are looked for.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How many arguments one run of the script takes: a multiple of three, and well within what Lua can unpack.
const MAX_ARGS: usize = 3000;
/// How many delayed messages may wait for one queue.
const MAX_DELAYED: &str = "1000000";

/// [`Queues`] and [event logs](crate::DurableLog) on Redis Streams (Redis 6.2 or later, or Valkey; one server or a
/// cluster). Clones share the connection.
///
/// ```no_run
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let redis = wrpc::broker::RedisBroker::connect("redis://127.0.0.1", "shop").await?;
/// let router = wrpc::Router::builder().queues(redis).build()?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct RedisBroker {
    connection: Connection,
    namespace: String,
    lease: Duration,
}

impl RedisBroker {
    /// Connects to a [Redis URL](crate::cluster#redis-urls).
    ///
    /// Keys begin with `namespace`. Routers that share one share their queues, so give each application and each
    /// environment its own.
    pub async fn connect(url: &str, namespace: &str) -> Result<Self> {
        Self::open_with(url, namespace, None).await
    }

    /// Connects to `rediss://`, trusting these certificates (in PEM) instead of the system's.
    pub async fn connect_with_roots(url: &str, namespace: &str, root_certificates: impl Into<Vec<u8>>) -> Result<Self> {
        Self::open_with(url, namespace, Some(&root_certificates.into())).await
    }

    async fn open_with(url: &str, namespace: &str, root_certificates: Option<&[u8]>) -> Result<Self> {
        let connection = Connection::open(url, root_certificates).await.map_err(unavailable)?;
        Ok(Self::new(connection, namespace))
    }

    pub(crate) fn new(connection: Connection, namespace: &str) -> Self {
        Self { connection, namespace: namespace.to_owned(), lease: LEASE }
    }

    /// Sets how long after an instance's death its messages go to another (30 seconds). All instances must agree on it.
    #[must_use]
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease;
        self
    }

    fn stream(&self, queue: &str) -> String {
        format!("{}:queue:{{{queue}}}", self.namespace)
    }

    /// Returns the keys that the script takes. The braces keep them in one slot of a cluster.
    fn keys(&self, queue: &str) -> [String; 4] {
        ["", ":delayed:v1", ":scheduled:v1", ":waiting:v1"].map(|suffix| self.stream(queue) + suffix)
    }

    async fn run(&self, queue: &str, operation: &[&str], args: &[&[u8]]) -> Result<()> {
        let args: Vec<_> = operation.iter().map(|word| word.as_bytes()).chain(args.iter().copied()).collect();
        self.connection.eval(&SCRIPT, &self.keys(queue), &args).await.map_err(unavailable)
    }
}

impl Queues for RedisBroker {
    fn publish<'a>(&'a self, queue: &'a str, message: Message) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if queue.ends_with(".dlq") {
                return self.run(queue, &["add_dead", &MAX_DEAD_LETTERS.to_string()], &fields(&message)).await;
            }
            let (stream, mut add) = (self.stream(queue), redis::cmd("XADD"));
            self.connection.query(&stream, add.arg(&stream).arg("*").arg(fields(&message))).await.map_err(unavailable)
        })
    }

    fn publish_after<'a>(&'a self, delay: Duration, queue: &'a str, message: Message) -> BoxFuture<'a, Result<()>> {
        // Both the delay and the server's time are rounded down, and the message must not be early.
        let delay = (delay.as_millis() + 2).to_string();
        Box::pin(async move { self.run(queue, &["schedule", MAX_DELAYED, &delay], &fields(&message)).await })
    }

    fn requeue<'a>(&'a self, queue: &'a str, message: Message) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { self.run(queue, &["add"], &fields(&message)).await })
    }

    fn peek<'a>(
        &'a self,
        queue: &'a str,
        first: Option<&'a str>,
        count: usize,
    ) -> BoxFuture<'a, Result<Vec<(String, Message)>>> {
        Box::pin(async move {
            first.iter().flat_map(|id| id.splitn(2, '-')).try_for_each(|number| parse_id(number).map(drop))?;
            let (stream, mut range) = (self.stream(queue), redis::cmd("XRANGE"));
            range.arg(&stream).arg(first.unwrap_or("-")).arg("+").arg("COUNT").arg(count);
            let entries = items(self.connection.query(&stream, &range).await.map_err(unavailable)?);
            Ok(entries.into_iter().filter_map(read_entry).map(|(id, message, _)| (id, message)).collect())
        })
    }

    fn remove<'a>(&'a self, queue: &'a str, id: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { self.run(queue, &["done", id], &[]).await })
    }

    fn logs(&self) -> Option<LogStore> {
        Some(LogStore(Arc::new(self.clone())))
    }

    fn open<'a>(&'a self, queue: &'a str) -> BoxFuture<'a, Result<Box<dyn Source>>> {
        Box::pin(async move {
            let connection = self.connection.dedicated();
            let stream = Arc::new(Stream { connection, keys: self.keys(queue), lease: self.lease });
            stream.create_group().await.map_err(unavailable)?;
            Ok(Box::new(Reader { stream, reading: None, reclaim_at: Instant::now() }) as _)
        })
    }

    fn settle<'a>(&'a self, queue: &'a str, deliveries: &'a [(Delivery, Settlement)]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let (mut done, mut extended, mut delayed) = (Vec::new(), Vec::new(), Vec::new());
            for (delivery, settlement) in deliveries {
                let id = delivery.receipt();
                let mut delay = |attempt: u32, wait: Duration| {
                    delayed.extend([id.to_owned(), attempt.to_string(), wait.as_millis().to_string()]);
                };
                match *settlement {
                    Settlement::Done => done.push(id.as_bytes()),
                    Settlement::Extend => extended.push(id.as_bytes()),
                    Settlement::Retry(wait) => delay(delivery.attempt().saturating_add(1), wait),
                    Settlement::Release { attempt } => delay(attempt, Duration::ZERO),
                }
            }
            let delayed = delayed.iter().map(String::as_bytes).collect();
            for (operation, args) in [("done", done), ("extend", extended), ("delay", delayed)] {
                for chunk in args.chunks(MAX_ARGS) {
                    self.run(queue, &[operation], chunk).await?;
                }
            }
            Ok(())
        })
    }
}

impl fmt::Debug for RedisBroker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisBroker").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}

struct Stream {
    connection: Connection,
    keys: [String; 4],
    lease: Duration,
}

impl Stream {
    async fn create_group(&self) -> RedisResult<()> {
        self.connection.eval(&SCRIPT, &self.keys, &[b"create"]).await
    }

    /// Queues the delayed messages that are due, and takes the retries that are due and the messages of dead instances.
    async fn reclaim(&self, max_count: usize) -> RedisResult<Vec<Value>> {
        let (max_count, lease) = (max_count.to_string(), self.lease.as_millis().to_string());
        self.connection
            .eval(&SCRIPT, &self.keys, &[b"reclaim", max_count.as_bytes(), lease.as_bytes()])
            .await
            .map(items)
    }

    async fn read_new(&self, max_count: usize) -> RedisResult<Vec<Value>> {
        let mut read = redis::cmd("XREADGROUP");
        read.arg("GROUP")
            .arg(GROUP)
            .arg(GROUP)
            .arg("COUNT")
            .arg(max_count)
            .arg("BLOCK")
            .arg(POLL_INTERVAL.as_millis() as u64);
        let streams = self.connection.query(&self.keys[0], read.arg("STREAMS").arg(&self.keys[0]).arg(">")).await?;
        Ok(items(streams).pop().and_then(|stream| items(stream).pop()).map(items).unwrap_or_default())
    }

    async fn read(self: Arc<Self>, max_count: usize, reclaims: bool) -> Result<Vec<Delivery>> {
        match if reclaims { self.reclaim(max_count).await } else { self.read_new(max_count).await } {
            Ok(entries) => {
                let entries = entries.into_iter().filter_map(read_entry);
                Ok(entries.map(|(id, message, attempt)| Delivery::new(message, attempt, id)).collect())
            }
            Err(error) => {
                // A server that restarted without persistence has lost the group. If this fails, so does the next read.
                if !error.is_io_error() {
                    drop(self.create_group().await);
                }
                Err(unavailable(error))
            }
        }
    }
}

struct Reader {
    stream: Arc<Stream>,
    /// A read cannot be withdrawn, so it outlives a `fetch` that is dropped. The flag says whether it reclaims.
    reading: Option<(BoxFuture<'static, Result<Vec<Delivery>>>, bool)>,
    reclaim_at: Instant,
}

impl Source for Reader {
    fn lease(&self) -> Duration {
        self.stream.lease
    }

    fn fetch(&mut self, max_count: usize) -> BoxFuture<'_, Result<Vec<Delivery>>> {
        Box::pin(async move {
            let (reading, reclaims) = self.reading.get_or_insert_with(|| {
                let reclaims = Instant::now() >= self.reclaim_at;
                (Box::pin(Arc::clone(&self.stream).read(max_count.max(1), reclaims)), reclaims)
            });
            let deliveries = reading.await;
            if *reclaims && deliveries.as_ref().is_ok_and(Vec::is_empty) {
                self.reclaim_at = Instant::now() + POLL_INTERVAL;
            }
            self.reading = None;
            deliveries
        })
    }

    fn finish(&mut self) -> BoxFuture<'_, Vec<Delivery>> {
        Box::pin(async move {
            let Some((reading, _)) = self.reading.take() else { return Vec::new() };
            reading.await.unwrap_or_default()
        })
    }
}

/// Returns the elements of an array, or the pairs of the map that RESP3 has in its place.
fn items(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items,
        Value::Map(pairs) => pairs.into_iter().map(|(key, value)| Value::Array(vec![key, value])).collect(),
        _ => Vec::new(),
    }
}

fn bytes(value: Value) -> Vec<u8> {
    if let Value::BulkString(bytes) = value { bytes } else { Vec::new() }
}

fn text(value: Value) -> String {
    String::from_utf8(bytes(value)).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

fn fields(message: &Message) -> Vec<&[u8]> {
    let headers = message.headers.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
    [BODY.as_bytes(), &message.body].into_iter().chain(headers).collect()
}

/// Reads an id, its fields, and the attempt if it is not the first.
fn read_entry(entry: Value) -> Option<(String, Message, u32)> {
    let mut parts = items(entry).into_iter();
    let (id, mut fields) = (text(parts.next()?), items(parts.next()?).into_iter());
    let attempt = if let Some(Value::Int(attempt)) = parts.next() { attempt.try_into().unwrap_or(u32::MAX) } else { 1 };
    let (mut message, mut body) = (Message::default(), None);
    while let Some((name, value)) = fields.next().map(text).zip(fields.next()) {
        match body {
            None if name == BODY => body = Some(bytes(value)),
            _ => message.headers.push((name.into(), text(value))),
        }
    }
    // The fields of an entry without a body, as other programs write them, are the arguments themselves.
    let body = body.unwrap_or_else(|| {
        let fields = message.headers.drain(..).map(|(name, value)| (name.into_owned(), serde_json::Value::from(value)));
        serde_json::Value::Object(fields.collect()).to_string().into()
    });
    message.body = body.into();
    Some((id, message, attempt))
}
