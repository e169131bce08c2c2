//! Queues and their consumers, and the event logs on the same brokers.

mod bounds;
mod conformance;
mod consumers;
mod crashes;
mod feeds;
mod foreign;
mod jobs;
mod memory;
mod nodes;
mod pacing;
mod throttling;

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use wrpc::{
    Result,
    broker::{Delivery, MemoryBroker, Message, Queues, RedisBroker, Settlement, Source},
};

use crate::support::{nats::Nats, redis::Redis, soon};

/// Long enough for a busy machine to extend a lease in time, and short enough to wait out.
const LEASE: Duration = Duration::from_secs(2);

/// A real broker that keeps its queues on disk.
enum Server {
    Nats(Nats),
    Redis(Redis),
}

impl Server {
    async fn nats() -> Self {
        Self::Nats(Nats::start().await)
    }

    async fn redis() -> Self {
        // With the default of `everysec`, a slow disk makes Redis answer before it writes, and a kill then loses that.
        Self::Redis(Redis::with_options(&["--appendonly", "yes", "--appendfsync", "no"]).await)
    }

    fn url(&self) -> String {
        match self {
            Self::Nats(nats) => nats.url(),
            Self::Redis(redis) => redis.url(),
        }
    }

    async fn restart(&mut self) {
        match self {
            Self::Nats(nats) => nats.restart().await,
            Self::Redis(redis) => redis.restart().await,
        }
    }

    /// How many messages of `queue` are not done.
    async fn stored(&self, queue: &str) -> u64 {
        match self {
            Self::Nats(nats) => {
                let name = format!("wrpc_{}", queue.replace('.', "~2E"));
                let Ok(stream) = async_nats::jetstream::new(nats.client().await).get_stream(name).await else {
                    return 0;
                };
                // A server that was killed may keep messages in the stream that its consumer knows to be done.
                let consumer = stream.consumer_info("wrpc").await;
                consumer
                    .map_or(stream.cached_info().state.messages, |info| info.num_pending + info.num_ack_pending as u64)
            }
            Self::Redis(redis) => redis.query(&format!("XLEN wrpc:queue:{{{queue}}}")).await,
        }
    }
}

/// Stands in for a broker that outlives its routers, so that a shutdown hands messages back instead of draining them.
#[derive(Clone, Default)]
struct Durable(MemoryBroker);

impl Queues for Durable {
    fn publish<'a>(&'a self, queue: &'a str, message: Message) -> BoxFuture<'a, Result<()>> {
        self.0.publish(queue, message)
    }

    fn open<'a>(&'a self, queue: &'a str) -> BoxFuture<'a, Result<Box<dyn Source>>> {
        self.0.open(queue)
    }

    fn settle<'a>(&'a self, queue: &'a str, deliveries: &'a [(Delivery, Settlement)]) -> BoxFuture<'a, Result<()>> {
        self.0.settle(queue, deliveries)
    }
}

async fn connect(url: &str) -> Arc<dyn Queues> {
    if url.starts_with("nats") {
        Arc::new(wrpc::broker::NatsBroker::connect(url).await.unwrap().lease(LEASE))
    } else {
        Arc::new(RedisBroker::connect(url, "wrpc").await.unwrap().lease(LEASE))
    }
}

/// Fetches until `count` messages have come.
async fn take(source: &mut Box<dyn Source>, count: usize) -> Vec<Delivery> {
    let mut taken = Vec::new();
    soon(async {
        while taken.len() < count {
            taken.extend(source.fetch(count - taken.len()).await.unwrap());
        }
    })
    .await;
    assert_eq!(taken.len(), count);
    taken
}

async fn settle_all(queues: &dyn Queues, queue: &str, deliveries: &[Delivery], settlement: Settlement) {
    let settled: Vec<_> = deliveries.iter().map(|delivery| (delivery.clone(), settlement)).collect();
    queues.settle(queue, &settled).await.unwrap();
}

pub(crate) async fn dead_letters(queues: &dyn Queues, queue: &str, count: usize) -> Vec<Message> {
    let mut source = queues.open(&format!("{queue}.dlq")).await.unwrap();
    take(&mut source, count).await.iter().map(|letter| letter.message().clone()).collect()
}
