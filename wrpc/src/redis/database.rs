//! A connection together with what it takes to subscribe beside it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use redis::{
    ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo, RedisResult, Value,
    aio::PubSubStream,
    cluster_routing::{Route, RoutingInfo, SingleNodeRoutingInfo, SlotAddr},
    from_redis_value,
};

use super::{Connection, Settings};
use crate::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Database {
    pub(crate) connection: Connection,
    settings: Settings,
    info: ConnectionInfo,
    /// Which of a cluster's nodes the next subscription tries.
    turn: AtomicUsize,
}

impl Database {
    pub(crate) async fn open(url: &str, root_certificates: Option<Vec<u8>>) -> Result<Arc<Self>> {
        let settings = Settings { url: url.to_owned(), timeout: TIMEOUT, root_certificates };
        let unavailable = |cause| Error::new(503, "Cannot connect to Redis").with_cause(cause);
        let info = url.into_connection_info().map_err(unavailable)?;
        let connection = Connection::open(&settings).await.map_err(unavailable)?;
        let turn = AtomicUsize::new(getrandom::u32().unwrap_or_default() as usize);
        Ok(Arc::new(Self { connection, settings, info, turn }))
    }

    pub(crate) fn number(&self) -> i64 {
        self.info.redis_settings().db()
    }

    pub(crate) async fn publish(&self, channel: &str, message: &[u8]) -> RedisResult<()> {
        let mut command = redis::cmd("PUBLISH");
        command.arg(channel).arg(message);
        let Connection::Cluster(cluster) = &self.connection else { return self.connection.query(&command).await };
        // Any node passes a message on to all, but only those that go through the same node stay in order.
        let node = SingleNodeRoutingInfo::SpecificNode(Route::with_key(channel, SlotAddr::Master));
        cluster.clone().route_command(command, RoutingInfo::SingleNode(node)).await?.extract_error().map(drop)
    }

    /// Subscribes on a connection of its own, which the stream ends with.
    pub(crate) async fn subscribe(&self, channel: &str) -> RedisResult<PubSubStream> {
        let info = if self.connection.is_cluster() { self.next_node().await? } else { self.info.clone() };
        let mut subscriber = self.settings.client(info)?.get_async_pubsub().await?;
        subscriber.subscribe(channel).await?;
        Ok(subscriber.into_on_message())
    }

    /// A cluster's primaries in turn, since the one that the URL names may be gone.
    async fn next_node(&self) -> RedisResult<ConnectionInfo> {
        // Each range is its first slot, its last, its primary and its replicas. A node is a host, a port and more.
        let ranges: Vec<Vec<Value>> = self.connection.query(redis::cmd("CLUSTER").arg("SLOTS")).await?;
        let range = ranges.get(self.turn.fetch_add(1, Relaxed) % ranges.len().max(1));
        let Some([its_host, its_port, ..]) = range.and_then(|range| range.get(2)?.as_sequence()) else {
            return Err((ErrorKind::Client, "the cluster names no node").into());
        };
        let mut address = self.info.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } = &mut address {
            *port = from_redis_value(its_port.clone())?;
            // A node that gives no host is at the one that was dialed.
            if let Some(its_host) = from_redis_value::<Option<String>>(its_host.clone())?.filter(|it| !it.is_empty()) {
                *host = its_host;
            }
        }
        Ok(self.info.clone().set_addr(address))
    }
}
