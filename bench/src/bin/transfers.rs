//! The rate of uploads and downloads over HTTP and a WebSocket, beside a bare axum route and a bare tungstenite socket,
//! and the latency of a small call on a WebSocket that carries one. A second server also has a limit on bytes.
//!
//! `cargo run --release -p wrpc-bench --bin transfers -- --mib 1024 --rounds 5`
//!
//! Each server has a thread of its own, and the client has another. The servers take turns, and the median counts.

use std::{
    convert::Infallible,
    future::ready,
    net::SocketAddr,
    path::PathBuf,
    time::{Duration, Instant},
};

use axum::{
    body::Body,
    extract::{Path, State},
    routing::{get, put},
    serve::ListenerExt,
};
use bytes::Bytes;
use futures_util::{SinkExt, Stream, StreamExt, TryStreamExt, stream};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    runtime,
};
use tokio_tungstenite::tungstenite::Message;
use tokio_util::io::ReaderStream;
use wrpc::{Client, Download, Router, RouterBuilder, Server, Upload, http::Request, limit::Policy, unit};

const USAGE: &str = "usage: transfers [--mib N] [--rounds N]";
const CHUNK_BYTES: usize = 256 << 10;
const TRAFFIC: Policy = Policy::new(1 << 45, Duration::from_secs(3600)).name("traffic").cost_bytes();

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

struct Transfers {
    file: PathBuf,
}

#[unit(client, access = "public", rate_limit(limit = 1_000_000_000, window = "60s"))]
impl Transfers {
    #[procedure(http = "PUT /sink", max_upload = "1TiB")]
    async fn sink(&self, #[body] file: Upload) -> wrpc::Result<usize> {
        count(file).await
    }

    #[procedure(http = "GET /source/{bytes}")]
    fn source(&self, bytes: usize) -> Download {
        Download::stream(chunks(bytes))
    }

    #[procedure(http = "GET /file")]
    async fn file(&self) -> wrpc::Result<Download> {
        Download::file(&self.file).await
    }

    #[procedure]
    fn small(&self) {}
}

/// The same routes, with nothing around them.
fn bare(file: PathBuf) -> axum::Router {
    let sink = async |body: Body| count(body.into_data_stream()).await.unwrap_or_default().to_string();
    let send_file = async |State(path): State<PathBuf>| {
        let file = tokio::fs::File::open(path).await.expect("the file was just made");
        Body::from_stream(ReaderStream::with_capacity(file, CHUNK_BYTES))
    };
    axum::Router::new()
        .route("/api/sink", put(sink))
        .route("/api/source/{bytes}", get(async |Path(bytes): Path<usize>| Body::from_stream(chunks(bytes))))
        .route("/api/file", get(send_file))
        .with_state(file)
}

/// The same transfers as WebSocket messages, with no flow control. A socket's first message names its transfer.
async fn bare_websocket(listener: TcpListener, file: PathBuf, bytes: usize) -> Result {
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        let mut socket = tokio_tungstenite::accept_async(socket).await?;
        match socket.try_next().await?.ok_or("no transfer was named")?.to_text()? {
            "/api/sink" => {
                let moved = count((&mut socket).take(bytes / CHUNK_BYTES).map_ok(Message::into_data)).await?;
                socket.send(moved.to_string().into()).await?;
            }
            "/api/file" => {
                let file = ReaderStream::with_capacity(tokio::fs::File::open(&file).await?, CHUNK_BYTES);
                socket.send_all(&mut file.map(|chunk| Ok(Message::Binary(chunk?)))).await?;
            }
            _ => socket.send_all(&mut chunks(bytes).map(|Ok(chunk)| Ok(Message::Binary(chunk)))).await?,
        }
        socket.close(None).await?;
    }
}

fn main() -> Result {
    let mut args = pico_args::Arguments::from_env();
    let bytes = args.opt_value_from_str::<_, usize>("--mib")?.unwrap_or(1024) << 20;
    let rounds: usize = args.opt_value_from_str("--rounds")?.unwrap_or(5);
    if !args.finish().is_empty() || rounds == 0 {
        return Err(USAGE.into());
    }
    let file = tempfile::NamedTempFile::new()?;
    file.as_file().set_len(bytes as u64)?;

    let routes = bare(file.path().into());
    let axum =
        serve(async |listener| Ok(axum::serve(listener.tap_io(|socket| _ = socket.set_nodelay(true)), routes).await?))?;
    let path = file.path().into();
    let tungstenite = serve(async move |listener| bare_websocket(listener, path, bytes).await)?;
    let serve_wrpc = |router: RouterBuilder| {
        let router = router.unit(Transfers { file: file.path().into() });
        serve(async |listener| {
            Ok(Server::new(router.build()?).shutdown_on(std::future::pending()).serve(listener).await?)
        })
    };
    let (wrpc, metered) = (serve_wrpc(Router::builder())?, serve_wrpc(Router::builder().ceiling_limit(TRAFFIC))?);

    println!("| Transfer | Bare, MiB/s | wrpc, MiB/s | Ratio | With a limit on bytes | p99 of a small call, ms |");
    println!("|---|--:|--:|--:|--:|--:|");
    runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let source = format!("/api/source/{bytes}");
        for (name, path) in
            [("upload", "/api/sink"), ("download of a stream", &source), ("download of a file", "/api/file")]
        {
            let (mut http, mut websocket, mut latencies) = (Vec::new(), Vec::new(), Vec::new());
            for _ in 0..rounds {
                http.push([
                    over_http(axum, path, bytes).await?,
                    over_http(wrpc, path, bytes).await?,
                    over_http(metered, path, bytes).await?,
                ]);
                websocket.push([
                    over_bare_websocket(tungstenite, path, bytes).await?,
                    over_websocket(wrpc, path, bytes, &mut latencies).await?,
                    over_websocket(metered, path, bytes, &mut Vec::new()).await?,
                ]);
            }
            println!("| {name} over HTTP | {} | |", cells(&http));
            println!("| {name} over a WebSocket | {} | {:.2} |", cells(&websocket), percentile(latencies, 99));
        }
        Ok(())
    })
}

fn cells(rounds: &[[f64; 3]]) -> String {
    let median = |side: usize| percentile(rounds.iter().map(|rates| rates[side]).collect(), 50);
    let [bare, ours, metered] = std::array::from_fn(median);
    format!("{bare:.0} | {ours:.0} | {:.2} | {:.2}", ours / bare, metered / bare)
}

/// Runs a server on a thread of its own, and returns its address.
fn serve(server: impl AsyncFnOnce(TcpListener) -> Result + Send + 'static) -> Result<SocketAddr> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    let (address, runtime) = (listener.local_addr()?, runtime::Builder::new_current_thread().enable_all().build()?);
    std::thread::spawn(move || {
        runtime.block_on(async { server(TcpListener::from_std(listener)?).await }).expect("the server failed");
    });
    Ok(address)
}

/// Makes one transfer, checks its size, and returns its rate in MiB/s.
async fn over_http(address: SocketAddr, path: &str, bytes: usize) -> Result<f64> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);

    let (request, started) = (Request::builder().uri(path).header("host", "localhost"), Instant::now());
    let moved = if path == "/api/sink" {
        let request = request.method("PUT").header("content-length", bytes).body(Body::from_stream(chunks(bytes)))?;
        let answer = sender.send_request(request).await?.into_body();
        serde_json::from_slice(&axum::body::to_bytes(Body::new(answer), 1 << 10).await?)?
    } else {
        let answer = sender.send_request(request.body(Body::empty())?).await?.into_body();
        count(Body::new(answer).into_data_stream()).await?
    };
    rate(path, moved, bytes, started)
}

async fn over_bare_websocket(address: SocketAddr, path: &str, bytes: usize) -> Result<f64> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let (mut socket, _) = tokio_tungstenite::client_async(format!("ws://{address}"), socket).await?;
    let started = Instant::now();
    socket.send(path.into()).await?;
    let moved = if path == "/api/sink" {
        socket.send_all(&mut chunks(bytes).map(|Ok(chunk)| Ok(Message::Binary(chunk)))).await?;
        socket.try_next().await?.ok_or("the upload was not answered")?.to_text()?.parse()?
    } else {
        count(socket.try_take_while(|message| ready(Ok(message.is_binary()))).map_ok(Message::into_data)).await?
    };
    rate(path, moved, bytes, started)
}

/// Like [`over_http`], with the Rust client. Meanwhile it makes small calls, and adds their times in ms to `latencies`.
async fn over_websocket(address: SocketAddr, path: &str, bytes: usize, latencies: &mut Vec<f64>) -> Result<f64> {
    let client = TransfersClient::new(&Client::connect(&format!("ws://{address}/api")).await?);
    let started = Instant::now();
    let transfer = async {
        match path {
            "/api/sink" => client.sink(Upload::stream(chunks(bytes))).await,
            "/api/file" => count(client.file().await?).await,
            _ => count(client.source(bytes).await?).await,
        }
    };
    let moved = tokio::select! {
        biased;
        Err(error) = small_calls(&client, latencies) => return Err(error),
        moved = transfer => moved?,
    };
    rate(path, moved, bytes, started)
}

async fn small_calls(client: &TransfersClient, latencies: &mut Vec<f64>) -> Result<Infallible> {
    loop {
        let sent = Instant::now();
        client.small().await?;
        latencies.push(sent.elapsed().as_secs_f64() * 1000.0);
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

fn rate(path: &str, moved: usize, bytes: usize, started: Instant) -> Result<f64> {
    if moved != bytes {
        return Err(format!("{path} moved {moved} of {bytes} bytes").into());
    }
    Ok((bytes >> 20) as f64 / started.elapsed().as_secs_f64())
}

fn chunks(bytes: usize) -> impl Stream<Item = std::result::Result<Bytes, Infallible>> {
    stream::repeat(Ok(Bytes::from(vec![7; CHUNK_BYTES]))).take(bytes / CHUNK_BYTES)
}

async fn count<E>(chunks: impl Stream<Item = std::result::Result<Bytes, E>>) -> std::result::Result<usize, E> {
    chunks.try_fold(0, async |bytes, chunk| Ok(bytes + chunk.len())).await
}

fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() * percent / 100).copied().unwrap_or(f64::NAN)
}
