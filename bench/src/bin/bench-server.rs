//! The server that the benchmarks measure: an ordinary program, with default settings except for connection caps.

use std::net::SocketAddr;

use axum::{Json, routing::post, serve::ListenerExt};
use tokio::net::TcpListener;
use wrpc::{
    Bounds, Router, Server, Unit,
    limit::{Override, Policy, RateLimitLayer, RedisStore},
};
use wrpc_bench::{Bench, Payload};

const USAGE: &str = "usage: bench-server --listen ADDR [--limit N] [--workers N] [--redis URL | --layer]";

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

async fn serve(address: SocketAddr, limit: Option<u32>, redis: Option<String>) -> Result {
    let mut bounds = Bounds::default();
    bounds.connections_per_address = bounds.connections;
    let numbers = Override { limit, ..Override::default() };
    let overrides = Bench::DESCRIPTOR.members().iter().map(|member| (member.method(), numbers));
    let mut router = Router::builder().unit(Bench).bounds(bounds).limiter(|limiter| limiter.overrides(overrides));
    if let Some(url) = redis {
        router = router.limit_store(RedisStore::connect(url, "bench").await?);
    }
    Ok(Server::new(router.build()?).serve(TcpListener::bind(address).await?).await?)
}

/// A plain axum route behind the tower layer, with no RPC.
async fn serve_layer(address: SocketAddr, limit: Option<u32>) -> Result {
    let policy = Policy::new(limit.unwrap_or(1_000_000_000), std::time::Duration::from_secs(60)).name("echo");
    let echo = post(async |payload: Json<Payload>| payload);
    let app = axum::Router::new().route("/api/bench/echo", echo).layer(RateLimitLayer::new(policy)?);
    let listener = TcpListener::bind(address).await?.tap_io(|socket| drop(socket.set_nodelay(true)));
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}

fn main() -> Result {
    let mut args = pico_args::Arguments::from_env();
    let address = args.opt_value_from_str("--listen")?.ok_or(USAGE)?;
    let limit = args.opt_value_from_str("--limit")?;
    let workers = args.opt_value_from_str("--workers")?.unwrap_or(1);
    let (redis, layer) = (args.opt_value_from_str("--redis")?, args.contains("--layer"));
    if !args.finish().is_empty() {
        return Err(USAGE.into());
    }
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let server =
        if layer { runtime.spawn(serve_layer(address, limit)) } else { runtime.spawn(serve(address, limit, redis)) };
    runtime.block_on(server)?
}
