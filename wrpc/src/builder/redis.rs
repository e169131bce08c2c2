//! Shares all of a router's state through one Redis.

use super::RouterBuilder;
use crate::{Error, Result, broker::RedisBroker, cluster::RedisBackplane, limit::RedisStore, session::RedisSessions};

impl RouterBuilder {
    /// Keeps limits, sessions and queues in Redis, and sends events through it, so that several nodes work as one.
    ///
    /// Keys and channels begin with `namespace`: use the same on all nodes of an application, and another for each
    /// application. This sets [`limit_store`](Self::limit_store), [`session_store`](Self::session_store),
    /// [`backplane`](Self::backplane) and [`queues`](Self::queues), each of which a later call can replace.
    ///
    /// ```no_run
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let router = wrpc::Router::builder().redis("redis://127.0.0.1", "shop").await?.build()?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the URL or the namespace is malformed, or Redis cannot be reached and the URL has no `start_degraded=true`.
    pub async fn redis(self, url: &str, namespace: &str) -> Result<Self> {
        let limits = RedisStore::builder(url).namespace(namespace).connect();
        let (limits, sessions, backplane, queues) = tokio::try_join!(
            async { limits.await.map_err(|cause| Error::new(503, "Cannot connect to Redis").with_cause(cause)) },
            RedisSessions::connect(url, namespace),
            RedisBackplane::connect(url, namespace),
            RedisBroker::connect(url, namespace),
        )?;
        Ok(self.limit_store(limits).session_store(sessions).backplane(backplane).queues(queues))
    }
}
