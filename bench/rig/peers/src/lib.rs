//! The servers that are measured. Each decodes the payload into [`Echo`] and encodes it again.

mod http;
mod jsonrpc;
mod socketio;
mod wrpc;

use std::{net::SocketAddr, num::NonZeroU32};

use axum::{Router, serve::ListenerExt};
use governor::Quota;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const USAGE: &str = "usage: peer jsonrpsee|socketioxide|axum|axum-direct|hyper|loop \
                     --listen 127.0.0.1:PORT [--quota huge|tiny]";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Echo {
    id: u64,
    name: String,
    tags: Vec<String>,
    items: Vec<Item>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Item {
    sku: String,
    qty: u32,
    price: f64,
}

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

async fn run(args: Vec<String>) -> Result {
    let flag = |name| args.iter().skip_while(|arg| *arg != name).nth(1).map(String::as_str);
    let addr: SocketAddr = flag("--listen").ok_or(USAGE)?.parse()?;
    if !addr.ip().is_loopback() {
        return Err("only loopback addresses are allowed".into());
    }
    let quota = if flag("--quota") == Some("tiny") { tiny_quota() } else { huge_quota() };
    match args[0].as_str() {
        "jsonrpsee" => jsonrpc::serve(addr, quota).await,
        "socketioxide" => serve(addr, socketio::app()).await,
        "axum" => serve(addr, http::limited(quota)).await,
        "axum-direct" => serve(addr, http::limited_directly(quota)).await,
        "hyper" => http::serve_hyper(addr, flag("--quota").map(|_| quota)).await,
        "loop" => serve(addr, wrpc::app()).await,
        _ => Err(USAGE.into()),
    }
}

/// Runs the server that the command line names, all of it on one worker thread.
pub fn main() -> Result {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    runtime.block_on(runtime.spawn(run(std::env::args().skip(1).collect())))?
}
