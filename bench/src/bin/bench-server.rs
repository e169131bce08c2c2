//! The server that the benchmarks measure: an ordinary program, with default settings except for its caps on
//! connections and floods.

use std::{net::SocketAddr, time::Duration};

use axum::{Json, routing::post, serve::ListenerExt};
use tokio::{net::TcpListener, runtime::Builder};
use wrpc::{
    Bounds, Router, Server, Unit,
    limit::{Override, Policy, RateLimitLayer, RedisStore},
};
use wrpc_bench::{Bench, Document, Payload};

const USAGE: &str = "usage: bench-server --listen ADDR [--limit N] [--current-thread] [--redis URL | --layer]";

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

async fn serve(address: SocketAddr, limit: Option<u64>, redis: Option<String>) -> Result {
    let mut bounds = Bounds::default();
    bounds.connections_per_address = bounds.connections;
    // Each refusal is to be answered at once, as the peers do. By default a flood of them is slowed.
    bounds.wasted_per_second = u32::MAX;
    let numbers = Override { limit, ..Override::default() };
    let overrides = Bench::DESCRIPTOR.members().iter().map(|member| (member.method(), numbers));
    let mut router = Router::builder().unit(Bench).bounds(bounds).limiter(|limiter| limiter.overrides(overrides));
    if let Some(url) = redis {
        let store = RedisStore::connect(url).await?;
        router = router.limit_store(store.clone());
        tokio::spawn(end_at_a_failure(store));
    }
    Ok(Server::new(router.build()?).serve(TcpListener::bind(address).await?).await?)
}

/// Calls that were decided without Redis would spoil the figure.
async fn end_at_a_failure(store: RedisStore) {
    while store.failures() == 0 {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    eprintln!("some calls were decided without Redis");
    std::process::exit(1);
}

/// A plain axum route behind the tower layer, with no RPC.
async fn serve_layer(address: SocketAddr, limit: Option<u64>) -> Result {
    let policy = Policy::new(limit.unwrap_or(1_000_000_000), Duration::from_secs(60)).name("echo");
    let app = axum::Router::new()
        .route("/api/bench/echo", post(async |payload: Json<Payload>| payload))
        .route("/api/bench/prose", post(async |document: Json<Document>| document))
        .layer(RateLimitLayer::new(policy)?);
    let listener = TcpListener::bind(address).await?.tap_io(|socket| drop(socket.set_nodelay(true)));
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}

fn main() -> Result {
    let mut args = pico_args::Arguments::from_env();
    let address = args.opt_value_from_str("--listen")?.ok_or(USAGE)?;
    let limit = args.opt_value_from_str("--limit")?;
    let mut runtime =
        if args.contains("--current-thread") { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let (redis, layer) = (args.opt_value_from_str("--redis")?, args.contains("--layer"));
    if !args.finish().is_empty() {
        return Err(USAGE.into());
    }
    let runtime = runtime.worker_threads(1).enable_all().build()?;
    let server =
        if layer { runtime.spawn(serve_layer(address, limit)) } else { runtime.spawn(serve(address, limit, redis)) };
    runtime.block_on(server)?
}
