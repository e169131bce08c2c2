//! Consumers whose handlers are throttled, or whose upstreams fail.

use std::{sync::Arc, time::Duration};

use async_nats::jetstream;
use serde_json::{Value, json};
use wrpc::{
    Caller, Client, Clock, Context, Error, Result, ResultExt, Router, RouterBuilder,
    broker::{MemoryBroker, Message, Publisher, Queues},
    client::dial,
    limit::{Policy, Subject},
    policy, unit,
};

use super::{Durable, Server, connect, dead_letters};
use crate::support::{
    eventually,
    nats::Nats,
    peer::{Journal, settle},
    redis::Redis,
};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
const HOURLY: Policy = policy!(name = "hourly", limit = 1, window = "1h", key = "global", on_store_error = "deny");

struct Upstream;

#[unit]
impl Upstream {
    #[procedure(access = "public", rate_limit(limit = 1, window = "1h"))]
    fn send(&self) {}
}

/// Each handler notes the hour and the attempt of each run.
#[derive(Clone)]
struct Jobs {
    clock: Clock,
    journal: Journal,
    upstream: Client,
}

async fn asks_upstream(cx: &Context) -> Result<bool> {
    let jobs = cx.state::<Jobs>()?;
    let sent = jobs.upstream.call::<()>("upstream/send", ()).await;
    if sent.is_err() { jobs.note(cx, sent).map(|()| false) } else { Ok(false) }
}

#[unit]
impl Jobs {
    #[consumer(queue = "own", attempts = 1)]
    async fn own(&self, cx: &Context, cost: u64) -> Result<()> {
        let charged = cx.limiter().limit(HOURLY)?.enforce(Subject::from(cx).cost(cost)).await;
        self.note(cx, charged.map(drop))
    }

    #[consumer(queue = "relay", attempts = 1)]
    async fn relay(&self, cx: &Context, wrap: bool) -> Result<()> {
        let sent = self.upstream.call::<()>("upstream/send", ()).await;
        self.note(cx, if wrap { sent.or_internal() } else { sent })
    }

    #[consumer(queue = "planned", attempts = 1, rate_limit(limit = 9, window = "1s", key = "global", exempt = asks_upstream))]
    fn planned(&self, cx: &Context) -> Result<()> {
        self.note(cx, Ok(()))
    }

    /// Fails with the error for its attempt, and succeeds if there is none.
    #[consumer(queue = "scripted", attempts = 3, backoff = "1ms", max_backoff = "1m")]
    fn scripted(&self, cx: &Context, errors: Vec<Value>) -> Result<()> {
        let error = errors.get(cx.delivery().unwrap().attempt() as usize - 1);
        self.note(cx, error.map_or(Ok(()), |error| Err(serde_json::from_value(error.clone()).unwrap())))
    }
}

impl Jobs {
    fn new() -> Self {
        let clock = Clock::manual();
        let upstream = Router::builder().clock(clock.clone()).unit(Upstream).build().unwrap();
        let upstream = Client::builder().dial(dial::Port::new(&upstream, Caller::named("jobs"))).build().unwrap();
        Self { clock, journal: Journal::default(), upstream }
    }

    fn note(&self, cx: &Context, outcome: Result<()>) -> Result<()> {
        let (hour, delivery) = (self.clock.now().as_secs() / 3600, cx.delivery().unwrap());
        assert_eq!(delivery.message().header("x-wrpc-throttled"), None);
        let code = outcome.as_ref().map_or_else(Error::code, |()| 200);
        self.journal.note(format_args!("{hour}h #{} {code}", delivery.attempt()));
        outcome
    }

    fn start(&self, builder: RouterBuilder) -> Router {
        builder.clock(self.clock.clone()).unit(self.clone()).build().unwrap()
    }

    fn memory(&self) -> MemoryBroker {
        MemoryBroker::with_clock(self.clock.clone())
    }

    async fn pass(&self, time: Duration) {
        settle().await;
        self.clock.advance(time);
        settle().await;
    }
}

fn error(code: u16, retry_after: Option<Duration>) -> Value {
    json!({"code": code, "message": "No luck", "details": {"retryAfterMs": retry_after.map(|it| it.as_millis() as u64)}})
}

/// Runs `test` on each broker.
async fn on_every_broker(test: impl AsyncFn(Jobs, Arc<dyn Queues>)) {
    test(Jobs::new(), Arc::new(Durable(MemoryBroker::new()))).await;
    for server in [Server::nats().await, Server::redis().await] {
        test(Jobs::new(), connect(&server.url()).await).await;
    }
}

#[tokio::test]
async fn a_throttled_message_waits_and_uses_no_attempt() {
    let cases = [
        ("own", json!({"cost": 1}), 429),
        ("relay", json!({"wrap": false}), 429),
        ("relay", json!({"wrap": true}), 500),
        ("planned", json!({}), 429),
    ];
    for (queue, args, code) in cases {
        on_every_broker(async |jobs, queues| {
            let router = jobs.start(Router::builder().queues(queues));
            for expected in ["0h #1 200".to_owned(), format!("0h #1 {code}")] {
                router.publisher().publish(queue, &args).await.unwrap();
                assert_eq!(jobs.journal.take(1).await, [expected]);
            }
            jobs.pass(HOUR / 2).await;
            jobs.pass(HOUR).await;
            assert_eq!(jobs.journal.take(1).await, ["1h #1 200"]);
        })
        .await;
    }
}

#[tokio::test]
async fn the_wait_and_the_attempt_survive_restarts_and_end_after_a_day() {
    on_every_broker(async |jobs, queues| {
        let start = || jobs.start(Router::builder().queues(Arc::clone(&queues)));
        let mut router = start();
        let body = json!({"errors": [error(503, None), error(429, Some(HOUR * 10))]}).to_string();
        let message = Message::new(body.clone()).with_header("x-id", "7");
        router.publisher().publish_message("scripted", message).await.unwrap();
        assert_eq!(jobs.journal.take(2).await, ["0h #1 503", "0h #2 429"]);
        for (hours, expected) in [(10, "10h #2 429"), (10, "20h #2 429"), (4, "24h #2 429")] {
            for _ in 0..2 {
                assert!(router.shutdown(SECOND * 30).await);
                router = start();
                jobs.pass(HOUR * hours / 2).await;
            }
            assert_eq!(jobs.journal.take(1).await, [expected]);
        }
        let letter = &dead_letters(&*queues, "scripted", 1).await[0];
        let headers = ["x-wrpc-dead-reason", "x-wrpc-dead-attempts", "x-id", "x-wrpc-throttled"];
        assert_eq!(headers.map(|name| letter.header(name)), [Some("429 No luck"), Some("2"), Some("7"), None]);
        assert_eq!(letter.body, body);
    })
    .await;
}

#[test]
fn the_wait_survives_crashes_which_never_make_a_dead_letter() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let jobs = runtime().block_on(async { Jobs::new() });
    let (broker, args) = (jobs.memory(), json!({"errors": vec![error(429, Some(HOUR * 30)); 3]}));
    runtime().block_on(Publisher::new(broker.clone()).publish("scripted", &args)).unwrap();
    // Each instance ends with its runtime, and has no shutdown.
    for _ in 0..24 {
        runtime().block_on(async {
            jobs.start(Router::builder().queues(broker.clone()));
            jobs.pass(HOUR).await;
        });
    }
    assert_eq!(jobs.journal.lines(), ["0h #1 429", "24h #3 429"]);
    let letters = runtime().block_on(dead_letters(&broker, "scripted", 1));
    assert_eq!(letters[0].header("x-wrpc-dead-reason"), Some("429 No luck"));
}

#[tokio::test]
async fn a_refusal_that_names_no_wait_is_tried_ever_less_often() {
    for retry_after in [None, Some(Duration::ZERO)] {
        let jobs = Jobs::new();
        let router = jobs.start(Router::builder().queues(jobs.memory()));
        router.publisher().publish("scripted", &json!({"errors": [error(429, retry_after)]})).await.unwrap();
        for _ in 0..600 {
            jobs.pass(SECOND).await;
        }
        let tries = jobs.journal.lines();
        assert!((10..50).contains(&tries.len()) && tries.iter().all(|line| line == "0h #1 429"), "{tries:?}");
    }
}

#[tokio::test]
async fn throttled_messages_hold_up_no_others() {
    let jobs = Jobs::new();
    let router = jobs.start(Router::builder().queues(jobs.memory()));
    // A ban that says when it ends is a wait like any other.
    for code in [429, 403].repeat(100) {
        router.publisher().publish("scripted", &json!({"errors": [error(code, Some(HOUR))]})).await.unwrap();
    }
    router.publisher().publish("scripted", &json!({"errors": []})).await.unwrap();
    assert_eq!(jobs.journal.take(201).await[200], "0h #1 200");
    jobs.pass(HOUR).await;
    assert_eq!(jobs.journal.take(200).await.len(), 200);
}

#[tokio::test]
async fn a_message_waits_in_a_queue_that_is_full() {
    let (jobs, nats) = (Jobs::new(), Nats::start().await);
    let stream = jetstream::stream::Config {
        name: "wrpc_scripted".into(),
        subjects: vec!["wrpc.queue.scripted".into()],
        retention: jetstream::stream::RetentionPolicy::WorkQueue,
        discard: jetstream::stream::DiscardPolicy::New,
        max_messages: 1,
        ..Default::default()
    };
    jetstream::new(nats.client().await).create_stream(stream).await.unwrap();
    let queues = connect(&nats.url()).await;
    let router = jobs.start(Router::builder().queues(Arc::clone(&queues)));
    router.publisher().publish("scripted", &json!({"errors": [error(429, Some(HOUR * 2))]})).await.unwrap();
    for hour in (0..=24).step_by(2) {
        assert_eq!(jobs.journal.take(1).await, [format!("{hour}h #1 429")]);
        jobs.pass(HOUR).await;
        jobs.pass(HOUR).await;
    }
    assert_eq!(dead_letters(&*queues, "scripted", 1).await[0].header("x-wrpc-dead-reason"), Some("429 No luck"));
    let stream = nats.jetstream().await.get_stream("wrpc_scripted").await.unwrap();
    assert!(stream.cached_info().state.last_sequence > 1, "the queue took copies back");
}

#[tokio::test]
async fn a_message_waits_while_the_store_of_its_own_limit_is_down() {
    let (jobs, mut redis) = (Jobs::new(), Redis::start().await);
    let router = jobs.start(Router::builder().queues(jobs.memory()).limit_store(redis.store().await));
    redis.kill();
    router.publisher().publish("own", &json!({"cost": 1})).await.unwrap();
    assert_eq!(jobs.journal.take(1).await, ["0h #1 503"]);
    redis.restart().await;
    eventually(async || {
        jobs.pass(SECOND).await;
        jobs.journal.lines().last().is_some_and(|line| line.ends_with("#1 200"))
    })
    .await;
}

#[tokio::test]
async fn a_cost_that_no_wait_would_cover_is_a_dead_letter_at_once() {
    on_every_broker(async |jobs, queues| {
        let router = jobs.start(Router::builder().queues(Arc::clone(&queues)));
        router.publisher().publish("own", &json!({"cost": 2})).await.unwrap();
        let letter = &dead_letters(&*queues, "own", 1).await[0];
        assert!(letter.header("x-wrpc-dead-reason").unwrap().contains("this call costs 2"));
    })
    .await;
}

#[tokio::test]
async fn transient_failures_are_retried() {
    on_every_broker(async |jobs, queues| {
        let router = jobs.start(Router::builder().queues(queues));
        for code in [408, 500, 502, 503, 504, 507] {
            router.publisher().publish("scripted", &json!({"errors": [error(code, None)]})).await.unwrap();
            assert_eq!(jobs.journal.take(2).await, [format!("0h #1 {code}"), "0h #2 200".to_owned()]);
        }
    })
    .await;
}

#[tokio::test]
async fn a_header_that_makes_no_sense_delays_nothing() {
    let jobs = Jobs::new();
    let router = jobs.start(Router::builder().queues(jobs.memory()));
    for value in ["", "soon", "1 2", "0 18446744073709551615 x"] {
        let message = Message::new(r#"{"errors":[]}"#).with_header("x-wrpc-throttled", value);
        router.publisher().publish_message("scripted", message).await.unwrap();
        assert_eq!(jobs.journal.take(1).await, ["0h #1 200"]);
    }
}
