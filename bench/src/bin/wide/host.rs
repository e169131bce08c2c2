//! A server on threads of its own, and the way to it.

use std::{
    cell::Cell,
    net::{IpAddr, Ipv4Addr},
};

use tokio::{net::TcpListener, runtime};
use wrpc::{
    Caller, Identity, Router, RouterBuilder, Server, Tls,
    client::dial::{self, Dial, Options, Wire},
    transport::webrtc::{PeerHost, Signaling},
};
use wrpc_bench::{Bench, Payload};

use crate::{
    Result, bare,
    profile::Profile,
    units::{Echoes, Hall, Paid},
};

pub(crate) const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(clippy::enum_variant_names, reason = "WebTransport is its name")]
pub(crate) enum Transport {
    Port,
    Http,
    WebSocket,
    SecureWebSocket,
    Sse,
    WebTransport,
    WebRtc,
}

enum Way {
    Dial(Box<dyn Dial>),
    /// Each port is another caller.
    Port(Router),
    BarePort,
    BareWebRtc,
}

/// Is awaited on the server's threads, so that the tasks of its stores run there.
pub(crate) trait Building: Future<Output = Result<RouterBuilder>> + Send + 'static {}

impl<F: Future<Output = Result<RouterBuilder>> + Send + 'static> Building for F {}

pub(crate) struct Host {
    threads: Threads,
    way: Way,
    options: Options,
    connections: Cell<u32>,
}

impl Host {
    pub(crate) async fn wrpc(transport: Transport) -> Result<Self> {
        Self::serve(transport, Router::builder(), 1).await
    }

    /// Serves the usual units beside those of `router`.
    pub(crate) async fn serve(transport: Transport, router: RouterBuilder, workers: usize) -> Result<Self> {
        Self::start(transport, async { Ok(router) }, workers).await.map(|(host, _)| host)
    }

    /// Serves ports, once the router hears its backplane.
    pub(crate) async fn node(router: impl Building) -> Result<Self> {
        let (host, router) = Self::start(Transport::Port, router, 1).await?;
        router.in_cluster().await;
        Ok(host)
    }

    /// Serves WebSockets, with this many other addresses banned from the limit `changed`.
    pub(crate) async fn with_bans(router: impl Building, bans: u32) -> Result<Self> {
        let (host, router) = Self::start(Transport::WebSocket, router, 1).await?;
        let limit = router.limiter().limit_named("changed")?;
        for number in 0..bans {
            limit.ban(IpAddr::from(Ipv4Addr::from_bits(10 << 24 | number)), None).await?;
        }
        Ok(host)
    }

    /// Serves HTTP requests that each carry the token of a stored session.
    pub(crate) async fn with_stored_session(router: impl Building) -> Result<Self> {
        let (host, router) = Self::start(Transport::Http, router, 1).await?;
        let (token, _) = router.sessions().start(Identity::new("ada")).await?;
        host.options.set_token(Some(token));
        Ok(host)
    }

    async fn start(transport: Transport, router: impl Building, workers: usize) -> Result<(Self, Router)> {
        let threads = Threads::start(workers)?;
        let serving = threads.run(async move {
            let router = router
                .await?
                .unit(Bench)
                .unit(Echoes)
                .unit(Hall)
                .unit(Paid)
                .unit(Signaling::host_only().public())
                .build()?;
            let mut options = Options::default();
            Ok((listen(transport, router.clone(), &mut options).await?, options, router))
        });
        let (way, options, router) = serving.await?;
        Ok((Self { options, ..Self::new(way, threads) }, router))
    }

    /// Serves a typed echo written straight on the transport's library.
    pub(crate) async fn bare(transport: Transport) -> Result<Self> {
        let threads = Threads::start(1)?;
        let way = match transport {
            Transport::Port => Way::BarePort,
            Transport::WebSocket => Way::Dial(Box::new(threads.run(bare::websocket::listen::<Payload>()).await?)),
            Transport::Sse => Way::Dial(Box::new(threads.run(bare::sse::listen()).await?)),
            Transport::WebTransport => Way::Dial(Box::new(threads.run(bare::webtransport::listen()).await?)),
            Transport::WebRtc => Way::BareWebRtc,
            Transport::Http | Transport::SecureWebSocket => return Err(format!("no bare echo on {transport:?}").into()),
        };
        Ok(Self::new(way, threads))
    }

    /// Serves an echo of profiles written straight on tungstenite.
    pub(crate) async fn bare_profiles() -> Result<Self> {
        let threads = Threads::start(1)?;
        Ok(Self::new(Way::Dial(Box::new(threads.run(bare::websocket::listen::<Profile>()).await?)), threads))
    }

    /// Serves WebSockets whose callers have a session.
    pub(crate) async fn signed_in() -> Result<Self> {
        let router = Router::builder().authenticator(async |user: String| Ok(Some(Identity::new(user))));
        let host = Self::serve(Transport::WebSocket, router, 1).await?;
        host.options.set_token(Some("ada".into()));
        Ok(host)
    }

    fn new(way: Way, threads: Threads) -> Self {
        Self { threads, way, options: Options::default(), connections: Cell::new(0) }
    }

    pub(crate) async fn connect(&self) -> Result<Wire> {
        let number = self.connections.replace(self.connections.get() + 1);
        match &self.way {
            Way::Dial(dialer) => Ok(dialer.dial(&self.options).await?),
            Way::Port(router) => {
                let port = dial::Port::new(router, Caller::named(format!("caller {number}")));
                self.threads.run(async move { Ok(port.dial(&Options::default()).await?) }).await
            }
            Way::BarePort => self.threads.run(async { Ok(bare::port::connect()) }).await,
            Way::BareWebRtc => bare::webrtc::connect(&self.threads).await,
        }
    }
}

async fn listen(transport: Transport, router: Router, options: &mut Options) -> Result<Way> {
    let listener = TcpListener::bind((LOOPBACK, 0)).await?;
    let url = format!("http://{}/api", listener.local_addr()?);
    let mut server = Server::new(router.clone()).shutdown_on(std::future::pending());
    let dialer: Box<dyn Dial> = match transport {
        Transport::Port => return Ok(Way::Port(router)),
        Transport::WebSocket => Box::new(dial::WebSocket::new(url)),
        Transport::SecureWebSocket => {
            let own = rcgen::generate_simple_self_signed([LOOPBACK.to_string()])?;
            server = server.tls(Tls::from_pem(own.cert.pem(), own.signing_key.serialize_pem())?);
            options.roots.push(own.cert.der().to_vec());
            Box::new(dial::WebSocket::new(url.replace("http", "https")))
        }
        Transport::Http => Box::new(dial::Http::new(url)),
        Transport::Sse => Box::new(dial::Sse::new(url)),
        Transport::WebTransport => {
            server = server.webtransport(wrpc::WebTransport::bind((LOOPBACK, 0)).await?);
            Box::new(dial::WebTransport::discover(url))
        }
        Transport::WebRtc => {
            PeerHost::bind((LOOPBACK, 0))?.serve(&router)?;
            Box::new(dial::WebRtc::new(dial::WebSocket::new(url)).bind(LOOPBACK))
        }
    };
    tokio::spawn(server.serve(listener));
    Ok(Way::Dial(dialer))
}

/// A runtime that can be dropped within another.
pub(crate) struct Threads {
    handle: runtime::Handle,
    runtime: Option<runtime::Runtime>,
}

impl Threads {
    fn start(workers: usize) -> Result<Self> {
        let mut builder = runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(workers).thread_name("server").enable_all().build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.handle.spawn(work).await?
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(runtime::Runtime::shutdown_background);
    }
}
