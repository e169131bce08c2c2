//! The server under test: an ordinary program with default bounds.

use std::{io, net::Ipv4Addr, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use wrpc::{
    Context, Error, ResultExt, Router, Server, WebTransport,
    broker::{Binding, NatsBroker},
    limit::Override,
    transport::webrtc::{PeerHost, Signaling},
    unit,
};

use crate::{Result, ensure};

/// The `max_open` of `soak/watch`.
pub(crate) const QUOTA: usize = 64;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Vitals {
    pub(crate) memory_kib: usize,
    pub(crate) tasks: usize,
    pub(crate) descriptors: usize,
    pub(crate) connections: usize,
    pub(crate) rooms: usize,
}

struct Soak;

#[unit(access = "public", emits(said = String, moved(lossy) = String))]
impl Soak {
    #[procedure(rate_limit(limit = 1_000_000_000, window = "60s"))]
    fn echo(&self, text: String) -> String {
        text
    }

    #[procedure]
    async fn nap(&self) {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }

    #[procedure]
    async fn wait(&self, cx: &Context) {
        cx.cancelled().await;
    }

    #[procedure(rate_limit(limit = 1, window = "1h"))]
    fn scarce(&self) {}

    #[procedure]
    fn fail(&self) -> wrpc::Result<()> {
        Err(Error::internal("a failure on purpose"))
    }

    #[procedure]
    fn panic(&self) {
        // Past the process's panic hook, whose reports are no part of wrpc's log.
        std::panic::resume_unwind(Box::new("a panic on purpose"));
    }

    #[procedure]
    fn join(&self, cx: &Context, room: String) -> wrpc::Result<bool> {
        cx.join(&room)
    }

    #[event]
    fn say(&self, cx: &Context, room: String) -> wrpc::Result<()> {
        cx.rooms().to(&room).emit(Self::SAID, &room)?;
        cx.rooms().to(&room).emit(Self::MOVED, &room).map(drop)
    }

    #[subscription]
    fn count(&self, to: u32) -> impl Stream<Item = u32> {
        stream::iter(0..to)
    }

    #[subscription(max_open = 64)]
    fn watch(&self) -> impl Stream<Item = u32> {
        stream::iter([0]).chain(stream::pending())
    }

    #[procedure]
    fn vitals(&self, cx: &Context) -> wrpc::Result<Vitals> {
        // Without the program's own pages, which load as they are first run.
        let status = std::fs::read_to_string("/proc/self/status").or_internal()?;
        let memory = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
        Ok(Vitals {
            memory_kib: memory.unwrap_or_default().trim().parse().or_internal()?,
            tasks: tokio::runtime::Handle::current().metrics().num_alive_tasks(),
            descriptors: std::fs::read_dir("/proc/self/fd").or_internal()?.count(),
            connections: cx.router().connections().len(),
            rooms: cx.rooms().names().len(),
        })
    }
}

/// Prints its address, and serves until its input ends. It fails if any call or byte is then still counted.
pub(crate) async fn serve(nats: &str) -> Result {
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    // All of the traffic has one address.
    let unlimited = Override { limit: Some(u32::MAX.into()), ..Override::default() };
    let overrides = ["signaling", "signaling-rooms", "signaling-peer"].map(|policy| (policy, unlimited));
    let router = Router::builder().unit(Soak).unit(Signaling::host_only().public());
    let router = router.limiter(|limiter| limiter.overrides(overrides)).build()?;

    let anywhere = (Ipv4Addr::LOCALHOST, 0);
    PeerHost::bind(anywhere)?.serve(&router)?;
    Binding::new(&router, "soak").start(NatsBroker::connect(nats).await?).await?;
    let server = Server::new(router.clone()).webtransport(WebTransport::bind(anywhere).await?);
    let listener = TcpListener::bind(anywhere).await?;
    println!("{}", listener.local_addr()?);
    tokio::spawn(server.shutdown_on(std::future::pending()).serve(listener));

    tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink())).await??;
    ensure(router.shutdown(Duration::from_secs(20)).await, || "something was still in flight at the end".into())
}
