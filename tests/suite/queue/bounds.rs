//! The bounds of queues, at their value and one past it.

use serde_json::json;
use wrpc::{
    Clock, Router,
    broker::{MemoryBroker, Message, Queues, Settlement},
    unit,
};

use super::{dead_letters, settle_all, take};
use crate::support::peer::{Journal, settle};

struct Jobs(Journal);

#[unit]
impl Jobs {
    #[consumer(queue = "jobs", prefetch = 1, concurrency = 1, rate_limit(limit = 1, window = "1h", key = arg(tenant)))]
    fn run(&self, tenant: &str) {
        self.0.note(tenant);
    }
}

fn consume(broker: &MemoryBroker) -> (Router, Journal) {
    let journal = Journal::default();
    let builder = Router::builder().clock(Clock::manual()).queues(broker.clone());
    (builder.unit(Jobs(journal.clone())).build().unwrap(), journal)
}

/// A job with a body of exactly this many bytes.
fn job(tenant: &str, bytes: usize) -> Message {
    let mut body = json!({ "tenant": tenant }).to_string().into_bytes();
    body.resize(bytes, b' ');
    Message::new(body)
}

/// What a message without headers counts besides its body.
const OVERHEAD: usize = size_of::<Message>();

#[tokio::test]
async fn memory_holds_1024_queues() {
    let broker = MemoryBroker::new();
    for queue in 1..=1024 {
        broker.publish(&queue.to_string(), Message::default()).await.unwrap();
    }
    let refusal = broker.publish("1025", Message::default()).await.unwrap_err();
    assert_eq!((refusal.code(), refusal.reason()), (503, Some("broker_unavailable")));
    broker.publish("1024", Message::default()).await.unwrap();
}

#[tokio::test]
async fn a_queue_in_memory_holds_64_mib_until_they_are_done() {
    let (broker, mebibyte) = (MemoryBroker::new(), job("a", (1 << 20) - OVERHEAD));
    for _ in 1..64 {
        broker.publish("jobs", mebibyte.clone()).await.unwrap();
    }
    assert_eq!(broker.publish("jobs", job("a", (1 << 20) - OVERHEAD + 1)).await.unwrap_err().code(), 503);
    broker.publish("jobs", mebibyte.clone()).await.unwrap();
    broker.publish("other", mebibyte.clone()).await.unwrap();

    let mut source = broker.open("jobs").await.unwrap();
    let lent = take(&mut source, 1).await;
    assert_eq!(broker.publish("jobs", Message::default()).await.unwrap_err().code(), 503);
    settle_all(&broker, "jobs", &lent, Settlement::Done).await;
    broker.publish("jobs", mebibyte).await.unwrap();
}

#[tokio::test]
async fn a_message_has_4_mib_and_16_with_its_headers() {
    let with_headers = |bytes| {
        let mut message = job("a", 100).with_header("x", "");
        message.headers[0].1 = " ".repeat(bytes - OVERHEAD - 100 - size_of_val(&message.headers[0]) - "x".len());
        message
    };
    for (largest, too_large) in
        [(job("a", 4 << 20), job("a", (4 << 20) + 1)), (with_headers(16 << 20), with_headers((16 << 20) + 1))]
    {
        let broker = MemoryBroker::new();
        let (_router, journal) = consume(&broker);
        broker.publish("jobs", too_large).await.unwrap();
        assert!(dead_letters(&broker, "jobs", 1).await[0].header("x-wrpc-dead-reason").unwrap().starts_with("413"));
        broker.publish("jobs", largest).await.unwrap();
        assert_eq!(journal.take(1).await, ["a"]);
    }
}

#[tokio::test]
async fn past_4096_throttled_messages_or_32_mib_those_behind_wait() {
    for (most, bytes) in [(4096, 100), (32, (1 << 20) - OVERHEAD)] {
        let (broker, busy) = (MemoryBroker::new(), job("busy", bytes));
        let (_router, journal) = consume(&broker);
        // The first is not throttled.
        for message in std::iter::repeat_n(busy, 1 + most).chain([job("passes", 100)]) {
            broker.publish("jobs", message).await.unwrap();
        }
        assert_eq!(journal.take(2).await, ["busy", "passes"]);

        for message in [job("busy", 100), job("waits", 100)] {
            broker.publish("jobs", message).await.unwrap();
        }
        settle().await;
        assert_eq!(take(&mut broker.open("jobs").await.unwrap(), 1).await[0].message().body, job("waits", 100).body);
        assert!(journal.lines().is_empty());
    }
}
