//! Our client against our server: pipelined calls of `bench/echo` over WebSockets.
//!
//! `cargo run --release -p wrpc-bench --bin client-load -- --payload 1k --in-flight 64`
//!
//! With no `--url` it serves on a thread of its own, so that each side has one core. Every answer is compared with
//! what was sent.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::try_join_all;
use tokio::runtime;
use wrpc::{Client, Router, Server};
use wrpc_bench::{Bench, Payload};

const USAGE: &str = "usage: client-load [--url ws://HOST/api] [--payload small|1k|16k] [--connections N] \
                     [--in-flight N] [--seconds N]";
const WARM_UP: Duration = Duration::from_secs(1);

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> Result {
    let mut args = pico_args::Arguments::from_env();
    let url: Option<String> = args.opt_value_from_str("--url")?;
    let size: String = args.opt_value_from_str("--payload")?.unwrap_or_else(|| "small".into());
    let connections: usize = args.opt_value_from_str("--connections")?.unwrap_or(1);
    let in_flight: usize = args.opt_value_from_str("--in-flight")?.unwrap_or(64);
    let seconds: u64 = args.opt_value_from_str("--seconds")?.unwrap_or(5);
    let items = [("small", 1), ("1k", 23), ("16k", 389)].into_iter().find(|(name, _)| *name == size).ok_or(USAGE)?.1;
    if !args.finish().is_empty() || connections == 0 || in_flight == 0 || seconds == 0 {
        return Err(USAGE.into());
    }

    let url = url.map_or_else(|| serve().map(|address| format!("ws://{address}/api")), Ok)?;
    let payload = Arc::new(Payload::with_items(items));
    let rate = one_core()?.block_on(async {
        let clients = try_join_all((0..connections).map(|_| Client::connect(&url))).await?;
        measure(&clients, in_flight, &payload, WARM_UP).await?;
        measure(&clients, in_flight, &payload, Duration::from_secs(seconds)).await
    })?;
    println!("call-{connections}x{in_flight}-{size}: {rate:.0} calls/s");
    Ok(())
}

fn one_core() -> Result<runtime::Runtime> {
    Ok(runtime::Builder::new_current_thread().enable_all().build()?)
}

fn serve() -> Result<SocketAddr> {
    let runtime = one_core()?;
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let address = listener.local_addr()?;
    let server = Server::new(Router::builder().unit(Bench).build()?).shutdown_on(std::future::pending());
    std::thread::spawn(move || runtime.block_on(server.serve(listener)));
    Ok(address)
}

/// Keeps `in_flight` calls open on each client, each from a task of its own, and gives the calls per second.
async fn measure(clients: &[Client], in_flight: usize, payload: &Arc<Payload>, duration: Duration) -> Result<f64> {
    let start = Instant::now();
    let callers = clients.iter().flat_map(|client| std::iter::repeat_n(client, in_flight));
    let callers = callers.map(|client| tokio::spawn(call_until(start + duration, client.clone(), Arc::clone(payload))));
    let calls: Result<u64> = try_join_all(callers).await?.into_iter().sum();
    Ok(calls? as f64 / start.elapsed().as_secs_f64())
}

async fn call_until(end: Instant, client: Client, payload: Arc<Payload>) -> Result<u64> {
    let mut calls = 0;
    while Instant::now() < end {
        if client.call::<Payload>("bench/echo", &*payload).await? != *payload {
            return Err("an answer differs from what was sent".into());
        }
        calls += 1;
    }
    Ok(calls)
}
