//! Redis's publish and subscribe as a backplane.

use std::fmt;

use bytes::Bytes;
use futures_util::{StreamExt, future::BoxFuture, stream::BoxStream};

use super::Backplane;
use crate::{
    Result, ResultExt,
    broker::{LogStore, Queues, RedisBroker},
    redis::{Connection, cannot_connect},
};

/// A [`Backplane`] on Redis, Valkey or Redis Cluster. Clones share the connection that publishes.
///
/// ```no_run
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let backplane = wrpc::cluster::RedisBackplane::connect("redis://127.0.0.1", "shop").await?;
/// let router = wrpc::Router::builder().backplane(backplane).build()?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct RedisBackplane {
    connection: Connection,
    namespace: String,
    channel: String,
}

impl RedisBackplane {
    /// Connects to a [Redis URL](crate::cluster#redis-urls).
    ///
    /// The channel's name begins with `namespace`. Routers that share one receive each other's events, so give each
    /// application and each environment its own.
    pub async fn connect(url: &str, namespace: &str) -> Result<Self> {
        Ok(Self::new(Connection::open(url, None).await.map_err(cannot_connect)?, namespace, "events"))
    }

    /// Connects to `rediss://`, trusting these certificates (in PEM) instead of the system's.
    pub async fn connect_with_roots(url: &str, namespace: &str, root_certificates: impl Into<Vec<u8>>) -> Result<Self> {
        let connection = Connection::open(url, Some(&root_certificates.into())).await.map_err(cannot_connect)?;
        Ok(Self::new(connection, namespace, "events"))
    }

    pub(crate) fn new(connection: Connection, namespace: &str, purpose: &str) -> Self {
        // Unlike keys, channels are common to all of a server's databases.
        let channel = format!("{namespace}:{purpose}:{}", connection.database());
        Self { connection, namespace: namespace.to_owned(), channel }
    }
}

impl Backplane for RedisBackplane {
    fn publish(&self, message: Bytes) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            // Any node of a cluster passes a message on to all, but only messages through the same node stay in order.
            let mut publish = redis::cmd("PUBLISH");
            self.connection.query(&self.channel, publish.arg(&self.channel).arg(&*message)).await.or_internal()
        })
    }

    fn subscribe(&self) -> BoxFuture<'_, Result<BoxStream<'static, Bytes>>> {
        Box::pin(async move {
            let messages = self.connection.subscribe(&self.channel).await.or_internal()?;
            Ok(messages.map(|message| Bytes::copy_from_slice(message.get_payload_bytes())).boxed())
        })
    }

    fn logs(&self) -> Option<LogStore> {
        RedisBroker::new(self.connection.clone(), &self.namespace).logs()
    }
}

impl fmt::Debug for RedisBackplane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisBackplane").field("channel", &self.channel).finish_non_exhaustive()
    }
}
