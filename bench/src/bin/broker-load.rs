//! Runs the binding and the consumers beside the bare client libraries doing the same work, and prints their ratios.
//!
//! It starts its own `nats-server` and `redis-server` on loopback. Options: `--messages N`, `--rounds N`, `--only NAME`.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use async_nats::{HeaderMap, jetstream};
use futures_util::{StreamExt, TryStreamExt, stream};
use redis::streams::{StreamReadOptions, StreamReadReply};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use wrpc::{
    Router,
    broker::{Binding, NatsBroker, Publisher, Queues, RedisBroker},
    unit,
};
use wrpc_bench::{Bench, Payload, Server};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const IN_FLIGHT: usize = 256;
/// What the limiter adds to a stateless response.
const QUOTA: [(&str, &str); 3] =
    [("x-ratelimit-limit", "1000000000"), ("x-ratelimit-remaining", "999000000"), ("x-ratelimit-reset", "60")];

#[tokio::main]
async fn main() -> Result<()> {
    let mut args = pico_args::Arguments::from_env();
    let messages = args.opt_value_from_str("--messages")?.unwrap_or(50_000);
    let rounds = args.opt_value_from_str("--rounds")?.unwrap_or(5);
    let only: String = args.opt_value_from_str("--only")?.unwrap_or_default();
    if !args.finish().is_empty() || messages == 0 || rounds == 0 {
        return Err("the options are --messages N and --rounds N, both at least 1, and --only NAME".into());
    }
    let plan = Plan { only, rounds, messages };
    let nats_server = Server::start("nats-server", &["-js", "-sd", ".", "-a", "127.0.0.1", "-p"]).await?;
    let redis_server = Server::start("redis-server", &["--save", "", "--bind", "127.0.0.1", "--port"]).await?;
    let (nats, redis) = (nats_server.url("nats"), redis_server.url("redis"));

    println!("{:<26}{:>10}{:>10}{:>8}  (median of {rounds} rounds)", "messages a second", "bare", "wrpc", "ratio");
    let router = Router::builder().unit(Bench).build()?;
    Binding::new(&router, "bench").start(NatsBroker::connect(&nats).await?).await?;
    serve_bare(&nats).await?;
    let client = async_nats::connect(&nats).await?;
    for (name, session) in [("binding, stateless", false), ("binding, session", true)] {
        let run = async |service| call(&client, service, session, messages).await;
        compare(name, &plan, async || run("bare").await, async || run("bench").await).await?;
    }

    let jetstream: Arc<dyn Queues> = Arc::new(NatsBroker::connect(&nats).await?);
    let streams: Arc<dyn Queues> = Arc::new(RedisBroker::connect(&redis, "wrpc").await?);
    for (queue, prefetch) in [("default", 16), ("wide", 256)] {
        let backlog = Backlog { queues: &jetstream, queue, prefetch, messages };
        let (bare, ours) = (async || backlog.drain_jetstream(&nats).await, async || backlog.consume().await);
        compare(&format!("JetStream, prefetch {prefetch}"), &plan, bare, ours).await?;

        let backlog = Backlog { queues: &streams, ..backlog };
        let (bare, ours) = (async || backlog.drain_redis(&redis).await, async || backlog.consume().await);
        compare(&format!("Redis, prefetch {prefetch}"), &plan, bare, ours).await?;
    }
    Ok(())
}

struct Plan {
    only: String,
    rounds: usize,
    messages: usize,
}

/// Runs the two in turn, so that both meet the same moods of the machine.
async fn compare(
    name: &str,
    plan: &Plan,
    bare: impl AsyncFn() -> Result<Duration>,
    ours: impl AsyncFn() -> Result<Duration>,
) -> Result<()> {
    let Plan { ref only, rounds, messages } = *plan;
    if !name.contains(only) {
        return Ok(());
    }
    let mut columns = [const { Vec::new() }; 3];
    for round in 0..rounds {
        let times = match round % 2 {
            0 => [bare().await?, ours().await?],
            _ => {
                let ours = ours().await?;
                [bare().await?, ours]
            }
        };
        let [bare, ours] = times.map(|time| messages as f64 / time.as_secs_f64());
        columns.iter_mut().zip([bare, ours, ours / bare]).for_each(|(column, value)| column.push(value));
    }
    let [bare, ours, ratio] = columns.map(|mut column| *column.select_nth_unstable_by(rounds / 2, f64::total_cmp).1);
    println!("{name:<26}{bare:>10.0}{ours:>10.0}{ratio:>8.2}");
    Ok(())
}

#[derive(Deserialize)]
struct Call<'a> {
    id: u64,
    method: &'a str,
    args: Payload,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "callback")]
struct Callback {
    id: u64,
    result: Payload,
}

fn framing(kind: &str, correlation: &str, number: Option<&str>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    let lines = [("wrpc-kind", kind), ("wrpc-correlation", correlation), ("wrpc-text", "1")];
    lines
        .into_iter()
        .chain(number.map(|number| ("wrpc-seq", number)))
        .for_each(|(name, value)| headers.insert(name, value));
    headers
}

fn header<'a>(message: &'a async_nats::Message, name: &str) -> Option<&'a str> {
    Some(message.headers.as_ref()?.get(name)?.as_str())
}

/// The same echo with the same headers, and no limits, sessions or checks. Like a binding, it listens on a connection
/// with a thread of its own.
async fn serve_bare(url: &str) -> Result<()> {
    let apart = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let listening = Box::leak(Box::new(apart)).spawn(async_nats::connect(url.to_owned())).await??;
    let mut requests = listening.queue_subscribe("wrpc.direct.wrpc~2Ebare", "bare".into()).await?;
    let client = async_nats::connect(url).await?;
    tokio::spawn(async move {
        while let Some(request) = requests.next().await {
            let (id, number) = (header(&request, "wrpc-correlation").unwrap_or_default(), header(&request, "wrpc-seq"));
            let mut headers = framing(if number.is_some() { "packet" } else { "response" }, id, number);
            if number.is_none() {
                QUOTA.into_iter().for_each(|(name, value)| headers.insert(name, value));
            }
            let mut body = Vec::new();
            if request.payload.is_empty() {
                headers.insert("wrpc-inbox", "wrpc~2Ebare");
            } else {
                let call: Call<'_> = serde_json::from_slice(&request.payload)?;
                if call.method != "bench/echo" {
                    continue;
                }
                body = serde_json::to_vec(&Callback { id: call.id, result: call.args })?;
            }
            let subject = format!("wrpc.direct.{}", request.reply.as_deref().unwrap_or_default());
            client.publish_with_headers(subject, headers, body.into()).await?;
        }
        Result::Ok(())
    });
    Ok(())
}

/// Keeps `IN_FLIGHT` calls going until all are answered.
async fn call(client: &async_nats::Client, service: &str, session: bool, calls: usize) -> Result<Duration> {
    let me = client.new_inbox().replace('.', "-");
    let mut replies = client.subscribe(format!("wrpc.direct.{me}")).await?;
    let mut reply =
        async || Result::Ok(tokio::time::timeout(Duration::from_secs(10), replies.next()).await?.ok_or("closed")?);
    let mut subject = format!("wrpc.direct.wrpc~2E{service}");
    if session {
        client.publish_with_reply_and_headers(subject, me.clone(), framing("hello", &me, None), "".into()).await?;
        subject = format!("wrpc.direct.{}", header(&reply().await?, "wrpc-inbox").ok_or("no welcome")?);
    }
    let start = Instant::now();
    let args = serde_json::to_string(&Payload::with_items(1))?;
    for id in 1..=calls + IN_FLIGHT {
        if id > IN_FLIGHT && !reply().await?.payload.ends_with(b"}]}}") {
            return Err("a call failed".into());
        }
        if id <= calls {
            let number = id.to_string();
            let headers =
                if session { framing("packet", &me, Some(&number)) } else { framing("request", &number, None) };
            let body = format!(r#"{{"type":"call","id":{id},"method":"bench/echo","args":{args}}}"#);
            client.publish_with_reply_and_headers(subject.clone(), me.clone(), headers, body.into()).await?;
        }
    }
    Ok(start.elapsed())
}

struct Jobs {
    left: AtomicUsize,
    done: Notify,
}

#[unit(rate_limit(limit = 1_000_000_000, window = "60s"))]
impl Jobs {
    #[consumer(queue = "default")]
    async fn default(&self, #[args] payload: Payload) {
        std::hint::black_box(payload);
        if self.left.fetch_sub(1, Relaxed) == 1 {
            self.done.notify_one();
        }
    }

    #[consumer(queue = "wide", concurrency = 256)]
    async fn wide(&self, #[args] payload: Payload) {
        self.default(payload).await;
    }
}

/// Each run fills a queue, and times how long it takes until the last message is decoded, with acknowledgements
/// going out meanwhile.
#[derive(Clone, Copy)]
struct Backlog<'a> {
    queues: &'a Arc<dyn Queues>,
    queue: &'static str,
    prefetch: usize,
    messages: usize,
}

impl Backlog<'_> {
    async fn fill(&self) -> Result<()> {
        self.queues.open(self.queue).await?;
        let (publisher, payload) = (Publisher::new(Arc::clone(self.queues)), Payload::with_items(1));
        let messages = stream::iter(0..self.messages).map(|_| publisher.publish(self.queue, &payload));
        Ok(messages.buffer_unordered(IN_FLIGHT).try_collect().await?)
    }

    async fn consume(&self) -> Result<Duration> {
        self.fill().await?;
        let (jobs, start) = (Arc::new(Jobs { left: self.messages.into(), done: Notify::new() }), Instant::now());
        let router = Router::builder().queues(Arc::clone(self.queues)).shared_unit(Arc::clone(&jobs)).build()?;
        jobs.done.notified().await;
        let time = start.elapsed();
        router.shutdown(Duration::from_secs(10)).await;
        Ok(time)
    }

    async fn drain_jetstream(&self, url: &str) -> Result<Duration> {
        self.fill().await?;
        let (context, start) = (jetstream::new(async_nats::connect(url).await?), Instant::now());
        let consumer: jetstream::consumer::PullConsumer =
            context.get_consumer_from_stream("wrpc", format!("wrpc_{}", self.queue)).await?;
        let mut messages = consumer.stream().max_messages_per_batch(self.prefetch).messages().await?;
        let mut time = Duration::ZERO;
        for left in (0..self.messages).rev() {
            let message = messages.next().await.ok_or("closed")??;
            std::hint::black_box(serde_json::from_slice::<Payload>(&message.payload)?);
            if left > 0 {
                message.ack().await?;
            } else {
                time = start.elapsed();
                message.double_ack().await?;
            }
        }
        Ok(time)
    }

    async fn drain_redis(&self, url: &str) -> Result<Duration> {
        self.fill().await?;
        let (key, start) = (format!("wrpc:queue:{{{}}}", self.queue), Instant::now());
        let mut connection = redis::Client::open(url)?.get_multiplexed_async_connection().await?;
        let options = StreamReadOptions::default().group("wrpc", "wrpc").count(self.prefetch);
        let (mut left, mut pipe) = (self.messages, redis::pipe());
        while left > 0 {
            // Each read shares its round trip with the acknowledgements of the one before.
            let (reply,): (StreamReadReply,) =
                pipe.xread_options(&[&key], &[">"], &options).query_async(&mut connection).await?;
            let mut ids = Vec::new();
            for entry in reply.keys.into_iter().flat_map(|stream| stream.ids) {
                let body: Vec<u8> = entry.get("body").ok_or("no body")?;
                std::hint::black_box(serde_json::from_slice::<Payload>(&body)?);
                ids.push(entry.id);
            }
            pipe.clear();
            pipe.xack(&key, "wrpc", &ids).ignore().xdel(&key, &ids).ignore();
            left -= ids.len();
        }
        let time = start.elapsed();
        pipe.exec_async(&mut connection).await?;
        Ok(time)
    }
}
