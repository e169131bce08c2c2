//! The servers that are measured, and the clients of those that have one. Each server decodes the payload into its
//! type and encodes it again.

mod actix;
mod grpc;
mod http;
mod jsonrpc;
mod socketio;
mod tarpc;
mod wrpc;

// wrpc's binary codec is private, so the loop includes its source.
#[path = "../../../../wrpc/src/protocol/mod.rs"]
#[allow(unused, unexpected_cfgs, reason = "the loop needs a small part of it")]
mod protocol;
#[path = "../../../../wrpc/src/util/byte_queue.rs"]
#[allow(unused, reason = "the codec needs one trait of it")]
mod util;

use std::{net::SocketAddr, num::NonZeroU32};

use axum::{Router, serve::ListenerExt};
use governor::Quota;
use serde::Deserialize;
use tokio::{net::TcpListener, runtime::Builder};
use workload::{Result, drive};

const USAGE: &str = "usage: peer jsonrpsee|socketioxide|tarpc|tonic|actix-web|axum|axum-headers|axum-direct|\
                     hyper|hyper-limited|loop --listen 127.0.0.1:PORT [--quota huge|tiny] [--current-thread]\n       \
                     peer --client jsonrpsee|tarpc|tonic OPTIONS";

#[derive(Deserialize)]
struct Count {
    to: u64,
}

/// Never runs out.
fn huge_quota() -> Quota {
    Quota::per_second(NonZeroU32::new(1_000_000_000).unwrap())
}

/// Lets one request through.
fn tiny_quota() -> Quota {
    Quota::per_hour(NonZeroU32::MIN)
}

async fn serve(addr: SocketAddr, app: Router) -> Result {
    let listener = TcpListener::bind(addr).await?.tap_io(|tcp| drop(tcp.set_nodelay(true)));
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}

async fn run(mut args: pico_args::Arguments) -> Result {
    let name = args.subcommand()?.ok_or(USAGE)?;
    let addr: SocketAddr = args.opt_value_from_str("--listen")?.ok_or(USAGE)?;
    let limit: Option<String> = args.opt_value_from_str("--quota")?;
    if !addr.ip().is_loopback() {
        return Err("only loopback addresses are allowed".into());
    }
    let quota = if limit.as_deref() == Some("tiny") { tiny_quota() } else { huge_quota() };
    match name.as_str() {
        "jsonrpsee" => jsonrpc::serve(addr, quota).await,
        "socketioxide" => serve(addr, socketio::app()).await,
        "tarpc" => tarpc::serve(addr).await,
        "tonic" => grpc::serve(addr).await,
        "actix-web" => {
            let server = actix::server(addr, quota)?;
            Ok(server.await?)
        }
        "axum" => serve(addr, http::limited(quota, false)).await,
        "axum-headers" => serve(addr, http::limited(quota, true)).await,
        "axum-direct" => serve(addr, http::limited_directly(quota)).await,
        "hyper" => http::serve_hyper(addr, limit.map(|_| quota)).await,
        "hyper-limited" => http::serve_hyper_limited(addr, quota).await,
        "loop" => serve(addr, wrpc::app()).await,
        _ => Err(USAGE.into()),
    }
}

/// Runs the client or the server that the command line names. All of a server runs on one worker thread.
pub fn main() -> Result {
    let mut args = pico_args::Arguments::from_env();
    match args.opt_value_from_str::<_, String>("--client")?.as_deref() {
        Some("jsonrpsee") => drive(args, jsonrpc::connect),
        Some("tarpc") => drive(args, tarpc::connect),
        Some("tonic") => drive(args, grpc::connect),
        Some(_) => Err(USAGE.into()),
        None => {
            let mut builder = if args.contains("--current-thread") {
                Builder::new_current_thread()
            } else {
                Builder::new_multi_thread()
            };
            let runtime = builder.worker_threads(1).enable_all().build()?;
            runtime.block_on(runtime.spawn(run(args)))?
        }
    }
}
