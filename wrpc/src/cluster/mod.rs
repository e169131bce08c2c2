//! Several nodes as one: the backplane that carries events, presence, evictions and the endings of sessions.
//!
//! | Backplane | Feature |
//! |-|-|
//! | [`MemoryBackplane`] | |
//! | `RedisBackplane` | `redis` |
//! | `NatsBackplane` | `nats` |
//!
//! [`RouterBuilder::backplane`](crate::RouterBuilder::backplane) sets one.
//!
//! # Redis URLs
//!
//! Limits, sessions, the backplane and queues all take these URLs, and follow a failover by themselves.
//!
//! | For | URL |
//! |-|-|
//! | One server, or an address that leads to the primary | `redis://user:password@host:6379/0`, or `unix:///path` |
//! | A cluster | `redis://a:6379,b:6379`, with one or more of its nodes |
//! | Sentinel | `redis+sentinel://user:password@a:26379,b:26379/mymaster/0?sentinel_password=secret` |
//!
//! `rediss` in place of `redis` uses TLS. With `?start_degraded=true`, connecting succeeds while Redis is down.

mod batch;
mod incoming;
mod memory;
#[cfg(feature = "nats")]
mod nats;
mod outgoing;
#[cfg(feature = "redis")]
mod redis;
mod relay;

use std::{fmt, sync::Arc, time::Duration};

pub(crate) use batch::Topic;
use bytes::Bytes;
use futures_util::{future::BoxFuture, stream::BoxStream};
pub(crate) use incoming::TopicHandler;
pub use memory::MemoryBackplane;
#[cfg(feature = "nats")]
pub use nats::NatsBackplane;
pub(crate) use relay::Relay;

#[cfg(feature = "redis")]
pub use self::redis::RedisBackplane;
use crate::{Error, Result, broker::LogStore, util::LogThrottle};

/// One channel on which every node receives the messages of every node, its own included.
///
/// It only moves bytes, and may lose some. The router numbers and batches what it sends, publishes one message at a
/// time, drops duplicates, counts losses, and subscribes again when a subscription ends or falls silent.
pub trait Backplane: Send + Sync + 'static {
    /// Sends `message` to every subscription, behind those that were published before it. Returns once the broker
    /// has it. One that is too large is a 413.
    fn publish(&self, message: Bytes) -> BoxFuture<'_, Result<()>>;

    /// The messages that are published from the moment that this returns. The stream may end if its connection breaks.
    fn subscribe(&self) -> BoxFuture<'_, Result<BoxStream<'static, Bytes>>>;

    /// Returns the event logs on the same server.
    #[doc(hidden)]
    fn logs(&self) -> Option<LogStore> {
        None
    }
}

impl<B: Backplane + ?Sized> Backplane for Arc<B> {
    fn publish(&self, message: Bytes) -> BoxFuture<'_, Result<()>> {
        B::publish(self, message)
    }

    fn subscribe(&self) -> BoxFuture<'_, Result<BoxStream<'static, Bytes>>> {
        B::subscribe(self)
    }

    fn logs(&self) -> Option<LogStore> {
        B::logs(self)
    }
}

/// How many bytes may wait to be published. Twice as many may wait to be delivered.
const MAX_QUEUED_BYTES: usize = 16 << 20;
/// How often an idle node publishes its next sequence number, so that a loss shows even if nothing follows it.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// How long a backplane has to publish or to subscribe.
const TIMEOUT: Duration = Duration::from_secs(10);

async fn with_timeout<T>(request: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(TIMEOUT, request).await.map_err(|_| Error::internal("no answer in time"))?
}

fn warn(log: &LogThrottle, message: &str, cause: &dyn fmt::Debug) {
    if let Some(unlogged) = log.admit_now() {
        tracing::warn!(?cause, unlogged, "{message}");
    }
}

fn count_lost(cause: &'static str, count: u64) {
    metrics::counter!("wrpc_backplane_lost_total", "cause" => cause).increment(count);
}
