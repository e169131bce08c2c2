//! What all `Queues` do.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use wrpc::broker::{Delivery, MemoryBroker, Message, Queues, Settlement, Source};

use super::{LEASE, Server, connect, settle_all, take};
use crate::support::redis::Redis;

#[tokio::test]
async fn memory() {
    conforms(&MemoryBroker::new()).await;
}

#[tokio::test]
async fn jetstream() {
    let server = Server::nats().await;
    conforms(&*connect(&server.url()).await).await;
}

#[tokio::test]
async fn redis() {
    let server = Server::redis().await;
    conforms(&*connect(&server.url()).await).await;
}

#[tokio::test]
async fn redis_with_resp3() {
    let redis = Redis::start().await;
    conforms(&*connect(&format!("{}?protocol=resp3", redis.url())).await).await;
}

#[tokio::test]
async fn redis_cluster() {
    let cluster = Redis::cluster().await;
    conforms(&*connect(&cluster.url()).await).await;
}

async fn conforms(queues: &dyn Queues) {
    tokio::join!(
        messages_wait_whole_and_in_order(queues),
        a_retry_waits_and_counts(queues),
        a_release_does_not_count(queues),
        a_dead_consumers_messages_go_to_another(queues),
        an_extended_lease_holds(queues),
        a_dropped_fetch_loses_nothing(queues),
    );
}

fn summary(deliveries: &[Delivery]) -> Vec<(&str, u32)> {
    deliveries.iter().map(|delivery| (str::from_utf8(&delivery.message().body).unwrap(), delivery.attempt())).collect()
}

async fn filled(queues: &dyn Queues, queue: &str, bodies: &[&'static str]) -> Box<dyn Source> {
    for body in bodies {
        queues.publish(queue, Message::new(*body)).await.unwrap();
    }
    queues.open(queue).await.unwrap()
}

/// Fetches for this long.
async fn watch(source: &mut Box<dyn Source>, time: Duration) -> Vec<Delivery> {
    let mut taken = Vec::new();
    let fetching = async {
        loop {
            taken.extend(source.fetch(10).await.unwrap());
        }
    };
    let _elapsed: Result<(), _> = tokio::time::timeout(time, fetching).await;
    taken
}

async fn messages_wait_whole_and_in_order(queues: &dyn Queues) {
    let messages: Vec<_> = (0..5).map(|n| Message::new(vec![n, 0xff, 0]).with_header("body", "Zoë: 1")).collect();
    for message in &messages {
        queues.publish("a.b:c", message.clone()).await.unwrap();
    }
    let mut other = filled(queues, "a.b", &["other"]).await;
    let mut source = queues.open("a.b:c").await.unwrap();
    let taken = [take(&mut source, 2).await, take(&mut source, 3).await].concat();
    assert!(taken.iter().map(Delivery::message).eq(&messages));
    assert_eq!(summary(&take(&mut other, 1).await), [("other", 1)]);

    // Twice, as after an error.
    settle_all(queues, "a.b:c", &taken, Settlement::Done).await;
    settle_all(queues, "a.b:c", &taken, Settlement::Done).await;
    drop(source);
    assert!(watch(&mut queues.open("a.b:c").await.unwrap(), LEASE * 5 / 4).await.is_empty());
}

async fn a_retry_waits_and_counts(queues: &dyn Queues) {
    let mut source = filled(queues, "retry", &["a", "b"]).await;
    let (first, wait, start) = (take(&mut source, 1).await, Duration::from_millis(800), Instant::now());
    settle_all(queues, "retry", &first, Settlement::Retry(wait)).await;
    let taken = take(&mut source, 2).await;
    assert!(start.elapsed() + Duration::from_millis(5) >= wait);
    let mut taken = summary(&taken);
    taken.sort_unstable();
    assert_eq!(taken, [("a", 2), ("b", 1)]);
}

async fn a_release_does_not_count(queues: &dyn Queues) {
    let mut source = filled(queues, "release", &["a"]).await;
    let mut held = take(&mut source, 1).await;
    let (release, retry) = (|attempt| Settlement::Release { attempt }, Settlement::Retry(Duration::ZERO));
    for (settlement, attempt) in [(release(1), 1), (retry, 2), (release(2), 2), (retry, 3), (release(1), 1)] {
        settle_all(queues, "release", &held, settlement).await;
        held = take(&mut source, 1).await;
        assert_eq!((held[0].message(), held[0].attempt()), (&Message::new("a"), attempt));
    }
}

async fn a_dead_consumers_messages_go_to_another(queues: &dyn Queues) {
    let mut dying = filled(queues, "dead", &["a", "b"]).await;
    let held = take(&mut dying, 2).await;
    settle_all(queues, "dead", &held[..1], Settlement::Done).await;
    drop(dying);
    assert_eq!(summary(&take(&mut queues.open("dead").await.unwrap(), 1).await), [("b", 2)]);
}

async fn an_extended_lease_holds(queues: &dyn Queues) {
    let mut holder = filled(queues, "extend", &["a"]).await;
    let (held, mut rival) = (take(&mut holder, 1).await, queues.open("extend").await.unwrap());
    for _ in 0..6 {
        settle_all(queues, "extend", &held, Settlement::Extend).await;
        assert!(watch(&mut rival, LEASE / 4).await.is_empty());
    }
    settle_all(queues, "extend", &held, Settlement::Retry(Duration::ZERO)).await;
    assert_eq!(summary(&take(&mut rival, 1).await), [("a", 2)]);
}

async fn a_dropped_fetch_loses_nothing(queues: &dyn Queues) {
    let mut source = filled(queues, "dropped", &[]).await;
    assert!(watch(&mut source, Duration::from_millis(50)).await.is_empty());
    queues.publish("dropped", Message::new("a")).await.unwrap();
    assert_eq!(summary(&take(&mut source, 1).await), [("a", 1)]);

    assert!(source.fetch(1).now_or_never().is_none());
    queues.publish("dropped", Message::new("b")).await.unwrap();
    let mut last = source.finish().await;
    if last.is_empty() {
        last = take(&mut queues.open("dropped").await.unwrap(), 1).await;
    }
    assert_eq!(summary(&last), [("b", 1)]);
}
