//! The server that the benchmarks measure: an ordinary program, with default settings except for connection caps.

use std::net::SocketAddr;

use tokio::net::TcpListener;
use wrpc::{Bounds, Router, Server, Unit, limit::Override};
use wrpc_bench::Bench;

const USAGE: &str = "usage: bench-server --listen ADDR [--limit N] [--workers N]";

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

async fn serve(address: SocketAddr, limit: Option<u32>) -> Result {
    let mut bounds = Bounds::default();
    bounds.connections_per_address = bounds.connections;
    let numbers = Override { limit, ..Override::default() };
    let overrides = Bench::DESCRIPTOR.members().iter().map(|member| (member.method(), numbers));
    let router =
        Router::builder().unit(Bench).bounds(bounds).limiter(|limiter| limiter.overrides(overrides)).build()?;
    Ok(Server::new(router).serve(TcpListener::bind(address).await?).await?)
}

fn main() -> Result {
    let mut args = pico_args::Arguments::from_env();
    let address = args.opt_value_from_str("--listen")?.ok_or(USAGE)?;
    let limit = args.opt_value_from_str("--limit")?;
    let workers = args.opt_value_from_str("--workers")?.unwrap_or(1);
    if !args.finish().is_empty() {
        return Err(USAGE.into());
    }
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    runtime.block_on(runtime.spawn(serve(address, limit)))?
}
