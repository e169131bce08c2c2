//! Typed handles, delayed messages and dead letters.

use std::{
    borrow::Cow,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use serde_json::json;
use wrpc::{
    Clock, Context, Error, Result, Router,
    broker::{MemoryBroker, Message, Publisher, Queues, RedisBroker},
    unit,
};

use super::{Durable, Server, connect, take};
use crate::support::{
    eventually,
    nats::Nats,
    peer::{Journal, settle},
    redis::Redis,
    soon,
};

const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, Deserialize, Serialize)]
struct Address {
    city: String,
}

/// Only another program sends it, so it has no `Serialize`.
#[derive(Clone, Deserialize)]
struct Foreign;

#[derive(Deserialize)]
struct Name<'a>(#[expect(dead_code)] Cow<'a, str>);

#[derive(Deserialize, Serialize)]
struct Title<'a>(Cow<'a, str>);

#[derive(Clone, Default)]
struct Mail {
    journal: Journal,
    is_mended: Arc<AtomicBool>,
}

#[unit]
impl Mail {
    #[consumer(queue = "send", attempts = 1)]
    fn send(&self, cx: &Context, to: String, #[serde(rename = "cc")] copies: &[u32], delay: Option<&str>) {
        self.journal.note(format!("{to} {copies:?} {delay:?} #{}", cx.delivery().unwrap().attempt()));
    }

    #[consumer(queue = "whole")]
    fn whole(&self, #[args] address: Address) {
        self.journal.note(address.city);
    }

    #[consumer(queue = "flat")]
    fn flat(&self, name: Cow<str>, #[serde(flatten)] address: Address) {
        self.journal.note(format!("{name} in {}", address.city));
    }

    #[consumer(queue = "tick")]
    fn tick(&self) {
        self.journal.note("tick");
    }

    #[consumer(queue = "foreign")]
    fn foreign<'a>(&self, _one: Foreign, _more: &'a [Foreign], _name: Name<'a>, #[serde(flatten)] _rest: Foreign) {}

    #[consumer(queue = "foreign-elided")]
    fn foreign_elided(&self, _name: Name, _names: &[Name], _all: Cow<[Foreign]>) {}

    #[consumer(queue = "elided")]
    fn elided(&self, title: Title, body: &[u8]) {
        self.journal.note(format!("{} {body:?}", title.0));
    }

    #[consumer(queue = "foreign-whole")]
    fn foreign_whole(&self, #[args] _all: Foreign) {}

    #[consumer(queue = "fragile", attempts = 1)]
    fn fragile(&self, cx: &Context, n: u32) -> Result<()> {
        if !self.is_mended.load(Relaxed) {
            return Err(Error::new(422, "Broken"));
        }
        let delivery = cx.delivery().unwrap();
        self.journal.note(format!("{n} #{} {:?}", delivery.attempt(), delivery.message().header("x-wrpc-dead-reason")));
        Ok(())
    }
}

struct Echo<T>(Journal, Option<T>);

#[unit]
impl<T: serde::de::DeserializeOwned + ToString> Echo<T> {
    #[consumer(queue = "echo")]
    fn echo(&self, #[garde(skip)] value: T) {
        self.0.note(value);
    }

    #[consumer(queue = "echo-all")]
    fn echo_all(&self, #[garde(skip)] _values: &[T]) {}
}

fn start(queues: impl Queues) -> (Router, Mail) {
    let mail = Mail::default();
    (Router::builder().queues(queues).unit(mail.clone()).build().unwrap(), mail)
}

#[tokio::test]
async fn a_handle_sends_what_its_consumer_takes() {
    let mail = Mail::default();
    let builder = Router::builder().queues(MemoryBroker::new()).unit(Echo::<u8>(mail.journal.clone(), None));
    let router = builder.unit(mail.clone()).build().unwrap();
    let (publisher, oslo) = (router.publisher(), || Address { city: "Oslo".into() });
    Mail::send_queue(publisher).publish("ada", &[1, 2], Some("none")).await.unwrap();
    Mail::whole_queue(publisher).publish(oslo()).await.unwrap();
    Mail::flat_queue(publisher).publish("bo".into(), oslo()).await.unwrap();
    Mail::tick_queue(publisher).publish().await.unwrap();
    Echo::<u8>::echo_queue(publisher).publish(7).await.unwrap();
    let title = String::from("local");
    Mail::elided_queue(publisher).publish(Title(title.as_str().into()), b"a").await.unwrap();
    let mut lines = mail.journal.take(6).await;
    lines.sort();
    assert_eq!(lines, ["7", "Oslo", r#"ada [1, 2] Some("none") #1"#, "bo in Oslo", "local [97]", "tick"]);
    assert_eq!(Mail::foreign_queue(publisher).name(), "foreign");
}

#[tokio::test]
async fn memory_keeps_a_message_until_it_is_due_and_a_shutdown_does_not_wait_for_it() {
    let clock = Clock::manual();
    let (router, mail) = start(MemoryBroker::with_clock(clock.clone()));
    let queue = Mail::send_queue(router.publisher());
    for (days, to) in [(366, "never"), (2, "second"), (1, "first")] {
        queue.publish_after(DAY * days, to, &[], None).await.unwrap();
    }
    let error = queue.publish_after(Duration::MAX, "late", &[], None).await.unwrap_err();
    assert_eq!((error.code(), error.reason()), (400, Some("delay_too_long")));
    for to in ["first", "second"] {
        clock.advance(DAY - Duration::from_nanos(1));
        settle().await;
        assert!(mail.journal.lines().is_empty());
        clock.advance(Duration::from_nanos(1));
        assert_eq!(mail.journal.take(1).await, [format!("{to} [] None #1")]);
    }
    assert!(!soon(router.shutdown(DAY)).await, "the message that was not due is reported as lost");
}

#[tokio::test]
async fn memory() {
    conforms(Arc::new(MemoryBroker::new())).await;
}

#[tokio::test]
async fn redis_cluster() {
    let cluster = Redis::cluster().await;
    conforms(connect(&cluster.url()).await).await;
}

#[tokio::test]
async fn jetstream() {
    let server = Server::nats().await;
    conforms(connect(&server.url()).await).await;
}

async fn conforms(queues: Arc<dyn Queues>) {
    a_delayed_message_waits_whole_and_holds_up_no_other(&*queues).await;
    dead_letters_are_listed_put_back_and_discarded(queues).await;
}

async fn a_delayed_message_waits_whole_and_holds_up_no_other(queues: &dyn Queues) {
    let (message, delay) = (Message::new(vec![0xff, 0]).with_header("x-tenant", "Zoë"), Duration::from_millis(700));
    queues.publish_after(DAY, "later", Message::new("tomorrow")).await.unwrap();
    let start = Instant::now();
    queues.publish_after(delay, "later", message.clone()).await.unwrap();
    let mut source = queues.open("later").await.unwrap();
    let taken = take(&mut source, 1).await;
    assert!(start.elapsed() >= delay);
    assert_eq!((taken[0].message(), taken[0].attempt()), (&message, 1));
}

async fn dead_letters_are_listed_put_back_and_discarded(queues: Arc<dyn Queues>) {
    let (router, mail) = start(queues);
    let queue = Mail::fragile_queue(router.publisher());
    assert!(queue.dead_letters(None).await.unwrap().is_empty());
    for n in 0..103 {
        queue.publish(n).await.unwrap();
    }
    eventually(async || queue.dead_letters(None).await.unwrap().len() == 100).await;
    let page = queue.dead_letters(None).await.unwrap();
    let rest = async || queue.dead_letters(Some(&page[99].id)).await.unwrap();
    eventually(async || rest().await.len() == 3).await;
    assert_eq!((page[0].reason.as_deref(), page[0].attempts), (Some("422 Broken"), Some(1)));

    mail.is_mended.store(true, Relaxed);
    let n = &serde_json::from_slice::<serde_json::Value>(&page[99].message.body).unwrap()["n"];
    assert!(queue.put_back(&page[99].id).await.unwrap());
    assert_eq!(mail.journal.take(1).await, [format!("{n} #1 None")]);
    assert!(queue.discard(&page[0].id).await.unwrap());
    for gone in [&page[0].id, &page[99].id] {
        assert!(!queue.put_back(gone).await.unwrap() && !queue.discard(gone).await.unwrap());
    }
    assert_eq!(rest().await.len(), 3, "a page may begin after a letter that is gone");
    assert_eq!(queue.dead_letters(None).await.unwrap()[0].id, page[1].id);
    for junk in ["", "-", "+", "junk", "1-2-3"] {
        assert_eq!(queue.put_back(junk).await.unwrap_err().code(), 400, "{junk}");
    }
}

#[tokio::test]
async fn a_broker_of_the_users_own_refuses_what_it_does_not_implement() {
    let publisher = Publisher::new(Durable::default());
    assert_eq!(publisher.publish_after(DAY, "mail", &json!({})).await.unwrap_err().code(), 501);
    assert_eq!(publisher.queue("mail").dead_letters(None).await.unwrap_err().code(), 501);
}

#[tokio::test]
async fn full_memory_refuses_a_delayed_message_and_takes_a_copy_back() {
    let (broker, large) = (MemoryBroker::new(), Message::new(vec![0; 40 << 20]));
    broker.publish_after(DAY, "full", large.clone()).await.unwrap();
    assert_eq!(broker.publish_after(DAY, "full", large.clone()).await.unwrap_err().code(), 503);
    broker.requeue("full", large).await.unwrap();
    take(&mut broker.open("full").await.unwrap(), 1).await;
}

#[tokio::test]
async fn a_full_redis_refuses_a_delayed_message_and_takes_a_copy_back() {
    let redis = Redis::start().await;
    let broker = RedisBroker::connect(&redis.url(), "wrpc").await.unwrap();
    broker.publish_after(Duration::from_millis(1), "full", Message::new("due")).await.unwrap();
    redis.query::<()>("CONFIG SET maxmemory 1").await;
    assert_eq!(broker.publish_after(DAY, "full", Message::new("new")).await.unwrap_err().code(), 503);
    broker.requeue("full", Message::new("copy")).await.unwrap();
    take(&mut broker.open("full").await.unwrap(), 2).await;
}

#[tokio::test]
async fn the_delayed_messages_of_a_queue_are_bounded() {
    let redis = Redis::start().await;
    let fill = "for n = 1, 999999 do redis.call('ZADD', KEYS[1], '4000000000000', n) end";
    let mut socket = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    redis::cmd("EVAL").arg(fill).arg(1).arg("wrpc:queue:{mail}:scheduled:v1").exec(&mut socket).unwrap();
    let publisher = Publisher::new(connect(&redis.url()).await);
    publisher.publish_after(DAY, "mail", &()).await.unwrap();
    let error = publisher.publish_after(DAY, "mail", &()).await.unwrap_err();
    assert!(error.code() == 503 && format!("{error:?}").contains("1000000 delayed messages"), "{error:?}");

    let nats = Nats::start().await;
    let (publisher, jetstream) = (Publisher::new(nats.broker().await), nats.jetstream().await);
    publisher.publish_after(DAY, "mail", &()).await.unwrap();
    let mut config = jetstream.get_stream("wrpc_mail~2Fdelayed-v1").await.unwrap().cached_info().config.clone();
    assert_eq!(std::mem::replace(&mut config.max_messages, 1), 100_000);
    jetstream.update_stream(config).await.unwrap();
    assert_eq!(publisher.publish_after(DAY, "mail", &()).await.unwrap_err().code(), 503);
}

#[tokio::test]
async fn the_dead_letters_of_a_queue_are_bounded_and_none_makes_room() {
    let (redis, nats) = (Redis::start().await, Nats::start().await);
    let fill = "for n = 1, 999999 do redis.call('XADD', KEYS[1], n, 'body', '') end";
    let mut socket = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    redis::cmd("EVAL").arg(fill).arg(1).arg("wrpc:queue:{mail.dlq}").exec(&mut socket).unwrap();
    let brokers = [connect(&redis.url()).await, connect(&nats.url()).await];
    for broker in &brokers {
        broker.publish("mail.dlq", Message::new("last")).await.unwrap();
    }
    let jetstream = nats.jetstream().await;
    let mut config = jetstream.get_stream("wrpc_mail~2Edlq").await.unwrap().cached_info().config.clone();
    assert_eq!(std::mem::replace(&mut config.max_messages, 1), 1_000_000);
    jetstream.update_stream(config).await.unwrap();

    for broker in brokers {
        let publisher = Publisher::new(broker);
        let oldest = publisher.queue("mail").dead_letters(None).await.unwrap().remove(0);
        assert_eq!(publisher.publish("mail.dlq", &()).await.unwrap_err().code(), 503);
        assert!(publisher.queue("mail").discard(&oldest.id).await.unwrap());
        publisher.publish("mail.dlq", &()).await.unwrap();
    }
}

#[tokio::test]
async fn a_misspelt_parameter_of_a_redis_url_is_refused() {
    let redis = Redis::start().await;
    for query in ["start_degarded=true", "db=2", "sentinel_password=secret"] {
        let error = RedisBroker::connect(&format!("{}?{query}", redis.url()), "wrpc").await.unwrap_err();
        let error = format!("{error:?}");
        assert!(error.contains("unknown query parameter") && !error.contains("secret"), "{error}");
    }
}
