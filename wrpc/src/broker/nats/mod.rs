//! NATS as a bus, and as a keeper of queues and event logs.

mod connection;
mod convert;
mod delayed;
mod group;
mod logs;
mod queues;
mod streams;
mod subscription;

use std::{collections::HashMap, fmt, io, sync::Arc, time::Duration};

use async_nats::{ConnectOptions, PublishError, ServerAddr, Subject, client::PublishErrorKind};
use bytes::Bytes;
use futures_util::{Stream, future::BoxFuture};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio::sync::OnceCell;
use tokio_util::sync::DropGuard;

pub(crate) use self::convert::token;
use self::{
    connection::ConnectionManager,
    convert::{direct, write_headers},
    group::Groups,
    subscription::Subscription,
};
use super::{Bus, LEASE, Listener, Message, unavailable};
use crate::{Error, Result, util::crypto};

/// How long [`NatsBroker::connect`] tries one server. After a hang, the first that it tries may be the one that hangs.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// NATS: a [`Bus`] on core NATS, and [`Queues`](crate::broker::Queues) and [event logs](crate::DurableLog) on JetStream.
/// Clones share its connections.
///
/// ```no_run
/// # async fn example() -> wrpc::Result<()> {
/// let nats = wrpc::broker::NatsBroker::connect("nats://127.0.0.1:4222").await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct NatsBroker {
    manager: ConnectionManager,
    inner: Arc<NatsBrokerInner>,
    lease: Duration,
    replicas: usize,
}

struct NatsBrokerInner {
    options: ConnectOptions,
    servers: Vec<ServerAddr>,
    /// The second connection, for listeners, which is made when it is first needed.
    listening: OnceCell<Arc<Groups>>,
    /// The streams whose replicas have been checked, each with the guard of the task that adds missing ones.
    replications: Mutex<HashMap<String, DropGuard>>,
    writers: logs::Writers,
}

impl NatsBroker {
    /// Connects to `nats://host:port` or `tls://host:port`, with `user:password@` or `token@` before the host if the
    /// server asks for one. From then on it leaves a server that dies, hangs or announces lame duck mode.
    ///
    /// For a cluster, give several such URLs with commas between them, so that any one server may be down.
    pub async fn connect(url: &str) -> Result<Self> {
        Self::connect_with(url, ConnectOptions::new().connection_timeout(CONNECT_TIMEOUT)).await
    }

    /// Like [`connect`](Self::connect), with other credentials or TLS settings.
    ///
    /// The options also hold for the second connection, on which a binding or dialer listens, except for their
    /// `event_callback`: that connection's events go to the log. `ping_interval` is always 2 seconds.
    pub async fn connect_with(url: &str, options: ConnectOptions) -> Result<Self> {
        let servers = servers(url).map_err(unavailable)?;
        if servers.iter().any(ServerAddr::tls_required) {
            crypto::ensure_default();
        }
        // The client itself ignores the credentials in a URL.
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let options = match servers.iter().find_map(|server| Some((server.username()?, server.password()))) {
            Some((user, Some(password))) => options.user_and_password(decode(user), decode(password)),
            Some((token, None)) => options.token(decode(token)),
            None => options,
        };
        let manager = ConnectionManager::connect(options.clone(), servers.clone()).await?;
        let (listening, replications, writers) = Default::default();
        let inner = NatsBrokerInner { options, servers, listening, replications, writers };
        Ok(Self { manager, inner: Arc::new(inner), lease: LEASE, replicas: 3 })
    }

    /// Sets how long after an instance's death its messages go to another (30 seconds), for queues that are new.
    #[must_use]
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease;
        self
    }

    /// Sets how many servers of a cluster hold each queue and feed (3). One that has fewer gets more as soon as the cluster
    /// can place them, and one that has more keeps them.
    #[must_use]
    pub fn replicas(mut self, replicas: usize) -> Self {
        self.replicas = replicas;
        self
    }

    /// Publishes to every subscriber of `subject`, and waits until the server has the message.
    pub(crate) async fn broadcast(&self, subject: Subject, body: Bytes) -> Result<()> {
        let connection = self.manager.ordered().await;
        // While it is disconnected, the client keeps what it is given and sends it however much later.
        if !connection.is_connected() {
            return Err(disconnected());
        }
        connection.client.publish(subject, body).await.map_err(|error| self.publish_error(error))?;
        connection.round_trip().await
    }

    /// Subscribes to all of `subject`.
    pub(crate) async fn subscribe(&self, subject: Subject) -> Result<impl Stream<Item = Message> + use<>> {
        if !self.manager.current().is_connected() {
            return Err(disconnected());
        }
        Subscription::open(&self.manager, subject, None).await
    }

    fn is_connected(&self) -> bool {
        self.manager.current().is_connected() && self.inner.listening.get().is_none_or(|groups| groups.is_connected())
    }

    fn too_large(&self) -> Error {
        Error::too_large(self.manager.current().client.max_payload())
    }

    fn publish_error(&self, error: PublishError) -> Error {
        if error.kind() == PublishErrorKind::MaxPayloadExceeded { self.too_large() } else { unavailable(error) }
    }
}

impl Bus for NatsBroker {
    fn send<'a>(&'a self, address: &'a str, message: Message) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let client = &self.manager.ordered().await.client;
            let member = self.inner.listening.get().and_then(|groups| groups.next_member(address));
            let (subject, headers) = (member.unwrap_or_else(|| direct(address)), write_headers(message.headers)?);
            let sent = match message.reply_to {
                // The client would keep it, and have it run long after its caller was told of a timeout.
                Some(_) if !self.is_connected() => return Err(disconnected()),
                Some(reply) => client.publish_with_reply_and_headers(subject, reply, headers, message.body).await,
                None => client.publish_with_headers(subject, headers, message.body).await,
            };
            sent.map_err(|error| self.publish_error(error))
        })
    }

    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, Result<Box<dyn Listener>>> {
        Box::pin(async move {
            let NatsBrokerInner { options, servers, listening, .. } = &*self.inner;
            let connect = || async {
                Groups::open(ConnectionManager::connect_on_thread(options.clone(), servers.clone()).await?).await
            };
            listening.get_or_try_init(connect).await?.listen(address).await
        })
    }

    fn flush(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { self.manager.ordered().await.round_trip().await })
    }
}

impl fmt::Debug for NatsBroker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NatsBroker").field("is_connected", &self.is_connected()).finish_non_exhaustive()
    }
}

fn disconnected() -> Error {
    unavailable("the connection to NATS is down")
}

fn servers(urls: &str) -> io::Result<Vec<ServerAddr>> {
    // A comma may also be part of a password.
    if urls.split(',').all(|url| url.contains("://")) {
        return urls.split(',').map(|url| url.trim().parse()).collect();
    }
    // Several hosts may share one scheme and one set of credentials, as they do in a Redis URL.
    let hosts_start = urls.rfind('@').map(|at| at + 1).or(urls.find("://").map(|at| at + 3));
    let (shared, hosts) = urls.split_at(hosts_start.unwrap_or(0));
    let url = |host: &str| if host.contains("://") { host.to_owned() } else { format!("{shared}{host}") };
    hosts.split(',').map(|host| url(host.trim()).trim().parse()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comma_in_a_password_makes_no_list() {
        assert_eq!(servers("nats://ada:a,b@localhost").unwrap()[0].password(), Some("a,b"));
    }

    #[test]
    fn several_hosts_may_share_a_scheme_and_credentials() {
        for urls in ["tls://ada:a,b@east, west:4223", "tls://east,west:4223", "tls://east,tls://west:4223"] {
            let servers = servers(urls).unwrap();
            let addresses: Vec<_> = servers.iter().map(|server| (server.host(), server.port())).collect();
            assert_eq!(addresses, [("east", 4222), ("west", 4223)]);
            assert!(servers.iter().all(ServerAddr::tls_required));
        }
        assert_eq!(servers("east:4222,west:4222").unwrap().len(), 2);
    }
}
