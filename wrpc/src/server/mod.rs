//! The ready-made server: it owns the sockets, and hands their requests to the transports.

mod acceptor;
mod frame_counter;
mod http1;
mod http2;
mod keep_alive;
mod listener;
mod mount;
mod preamble;
mod request_body;
mod service;
mod settings;
mod shutdown;
#[cfg(feature = "tls")]
mod tls;
mod wakes;
#[cfg(feature = "webtransport")]
mod webtransport;

use std::{fmt, io, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

#[cfg(feature = "tls")]
pub use self::tls::Tls;
#[cfg(feature = "webtransport")]
pub use self::webtransport::WebTransport;
use self::{
    acceptor::Acceptor,
    listener::UNIX_PEER,
    service::HttpService,
    shutdown::{ShutdownTiming, Signals, StopOnDrop, Trigger},
};
pub use self::{listener::Listener, shutdown::ServerHandle};
use crate::{
    BuildError, Router,
    bounds::{Pool, bound},
    transport::http::{self, Endpoint},
};

/// Serves a [`Router`] over HTTP, REST, WebSocket and server-sent events.
///
/// ```no_run
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let router = wrpc::Router::builder().build()?;
/// wrpc::Server::new(router)
///     .trust_proxy("10.0.0.0/8".parse()?)
///     .allow_origin("https://app.example.com".parse()?)
///     .serve(tokio::net::TcpListener::bind("127.0.0.1:8000").await?)
///     .await?;
/// # Ok(()) }
/// ```
#[must_use = "a server does nothing until it serves"]
pub struct Server {
    router: Router,
    http: http::HttpSettings,
    application: Option<axum::Router>,
    has_forwarding_header: bool,
    proxy_protocol: bool,
    header_timeout: Duration,
    idle_timeout: Duration,
    max_sockets: usize,
    max_sockets_per_address: usize,
    shutdown: ShutdownTiming,
    /// The lock is only there to make a server `Sync`.
    trigger: Mutex<Option<BoxFuture<'static, ()>>>,
    handle: ServerHandle,
    #[cfg(feature = "tls")]
    tls: Option<Tls>,
    #[cfg(feature = "webtransport")]
    webtransport: Option<WebTransport>,
}

impl Server {
    /// A server with the API under `/api`, which trusts no proxy and no foreign page.
    pub fn new(router: Router) -> Self {
        Self {
            http: http::HttpSettings::new(&router),
            application: None,
            has_forwarding_header: false,
            proxy_protocol: false,
            header_timeout: Duration::from_secs(10),
            // Longer than the minute for which load balancers keep a connection, so that they close it first.
            idle_timeout: Duration::from_secs(75),
            // Room for as many plain HTTP sockets as persistent connections.
            max_sockets: router.bounds().connections.saturating_mul(2),
            max_sockets_per_address: router.bounds().connections_per_address.saturating_mul(2),
            shutdown: ShutdownTiming::default(),
            trigger: Mutex::new(None),
            handle: ServerHandle::new(router.clone()),
            #[cfg(feature = "tls")]
            tls: None,
            #[cfg(feature = "webtransport")]
            webtransport: None,
            router,
        }
    }

    /// A handle that shuts this server down.
    pub fn handle(&self) -> ServerHandle {
        self.handle.clone()
    }

    /// Serves HTTP/1.1 and HTTP/2 on a TCP or Unix [listener](Listener), until a shutdown has ended.
    ///
    /// SIGTERM or Ctrl-C begins one and a second cuts it short, unless [`shutdown_on`](Self::shutdown_on) is set.
    /// Dropping the future closes every connection at once.
    ///
    /// # Errors
    ///
    /// If settings cannot work, the error is of the kind `InvalidInput` and wraps a [`BuildError`] that lists them all.
    /// It also fails if the process cannot listen for signals, or the shutdown lost messages that only a
    /// [`MemoryBroker`](crate::broker::MemoryBroker) held. Errors of single sockets are no reason to stop.
    pub async fn serve(mut self, listener: impl Into<Listener>) -> io::Result<()> {
        let (listener, handle, uses_tls) = (listener.into(), self.handle(), self.uses_tls());
        let _stop = StopOnDrop(&handle.0);
        let (port, mut mistakes) = (listener.port()?, self.mistakes());
        if port.is_none() && !self.proxy_protocol {
            self.http.rules.proxies = self.http.rules.proxies.trust(UNIX_PEER.ip().into());
            if !self.has_forwarding_header {
                mistakes.push(
                    "the peers of a Unix socket have no address: say where callers' addresses come from, with \
                     `forwarding_header` or `proxy_protocol`"
                        .into(),
                );
            }
        }
        BuildError::check(mistakes).map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;

        let endpoint = self.endpoint();
        let trigger = match self.trigger.into_inner() {
            Some(trigger) => Trigger::Future(trigger),
            None => Trigger::Signals(Signals::listen()?),
        };
        #[cfg(feature = "webtransport")]
        if let Some(webtransport) = self.webtransport {
            webtransport.start(&endpoint, port);
        }
        let service = Arc::new(HttpService {
            application: self.application.map(|application| mount::unclaimed(&endpoint, application, uses_tls)),
            endpoint,
            uses_tls,
            sockets: Pool::of_items(
                (self.max_sockets, &bound::SOCKETS),
                (self.max_sockets_per_address, &bound::SOCKETS_PER_ADDRESS),
            ),
            keep_alive: Default::default(),
            header_timeout: self.header_timeout,
            idle_timeout: self.idle_timeout,
            draining: handle.0.draining.clone(),
        });
        let acceptor = Arc::new(Acceptor {
            service,
            proxy_protocol: self.proxy_protocol,
            #[cfg(feature = "tls")]
            tls: self.tls,
        });
        let serving = async {
            // A client that came sooner would miss the other nodes' events. A broker that is down delays nobody for
            // long.
            let _ = tokio::time::timeout(std::time::Duration::from_secs(2), self.router.in_cluster()).await;
            handle.0.draining.run_until_cancelled(acceptor.run(listener)).await;
            handle.0.stopped.cancelled().await;
        };
        tokio::select! {
            () = serving => {}
            () = trigger.shut_down(&handle) => {}
        }
        handle.0.outcome()
    }

    /// The API as routes to merge into an axum application, and the handle that drains it.
    ///
    /// The application must be served with its peers' addresses, or every request is a 500 that says so. It also owns
    /// the sockets, so TLS, signals, the caps on sockets and the header and idle timeouts are its own to set.
    /// Extensions that its layers put in a request reach [`Context::get`](crate::Context::get).
    ///
    /// ```no_run
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let router = wrpc::Router::builder().build()?;
    /// use std::net::SocketAddr;
    ///
    /// let (api, handle) = wrpc::Server::new(router).into_axum();
    /// let app = axum::Router::new().route("/", axum::routing::get("Hello")).merge(api);
    ///
    /// let listener = tokio::net::TcpListener::bind("127.0.0.1:8000").await?;
    /// axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>())
    ///     .with_graceful_shutdown(async move {
    ///         let _ = tokio::signal::ctrl_c().await;
    ///         handle.shutdown().await;
    ///     })
    ///     .await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// With a [`BuildError`] that lists the settings that cannot work. `tls` and `proxy_protocol` are among them.
    #[track_caller]
    pub fn into_axum(self) -> (axum::Router, ServerHandle) {
        let socket_settings = [("tls", self.uses_tls()), ("proxy_protocol", self.proxy_protocol)];
        let ignored = socket_settings.into_iter().filter(|(_, is_set)| *is_set);
        let ignored = ignored
            .map(|(name, _)| format!("`{name}` would have no effect: set it up where the axum application is served"));
        if let Err(error) = BuildError::check(self.mistakes().into_iter().chain(ignored)) {
            panic!("{error}");
        }
        let endpoint = self.endpoint();
        #[cfg(feature = "webtransport")]
        if let Some(webtransport) = self.webtransport {
            webtransport.start(&endpoint, None);
        }
        (mount::merged(&endpoint, self.application), self.handle)
    }

    fn uses_tls(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.tls.is_some();
        #[cfg(not(feature = "tls"))]
        false
    }

    fn endpoint(&self) -> Arc<Endpoint> {
        let lifecycle = &self.handle.0;
        lifecycle.timing.get_or_init(|| self.shutdown);
        Endpoint::new(self.router.clone(), self.http.clone(), lifecycle.tasks.clone(), lifecycle.unready.clone()).into()
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("router", &self.router).field("http", &self.http).finish_non_exhaustive()
    }
}
