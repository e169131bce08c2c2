//! Pushes values to a feed that has 1 and then 1,000 followers on another node, and prints what the broker counted.
//!
//! It starts its own `nats-server` and `redis-server` on loopback. Option: `--values N`.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::Arc,
    time::Instant,
};

use futures_util::{StreamExt, TryStreamExt, future::try_join_all};
use wrpc::{
    Feed, Router,
    broker::{NatsBroker, Queues, RedisBroker},
};
use wrpc_bench::Server;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const FEED: Feed<String> = Feed::new("bench").max_values(1_000_000);

#[tokio::main]
async fn main() -> Result<()> {
    let mut args = pico_args::Arguments::from_env();
    let values = args.opt_value_from_str("--values")?.unwrap_or(2000);
    if !args.finish().is_empty() || !(1..=1_000_000).contains(&values) {
        return Err("the option is --values N, from 1 to 1000000".into());
    }
    let monitor = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let nats_options = ["-js", "-sd", ".", "-a", "127.0.0.1", "-m", &monitor.port().to_string(), "-p"];
    let nats_server = Server::start("nats-server", &nats_options).await?;
    let redis_server = Server::start("redis-server", &["--save", "", "--bind", "127.0.0.1", "--port"]).await?;
    let (nats, redis) = (nats_server.url("nats"), redis_server.url("redis"));

    println!("The broker's requests and bytes sent are for each value, and include its push.");
    println!(
        "{:<12}{:>10}{:>10}{:>12}{:>12}{:>15}",
        "", "followers", "requests", "bytes sent", "pushes/s", "deliveries/s"
    );
    let connect = async || Ok(Arc::new(RedisBroker::connect(&redis, "wrpc").await?) as _);
    measure("Redis", values, connect, || redis_counters(&redis)).await?;
    let connect = async || Ok(Arc::new(NatsBroker::connect(&nats).await?) as _);
    measure("JetStream", values, connect, || nats_counters(monitor)).await
}

async fn measure(
    broker: &str,
    values: usize,
    connect: impl AsyncFn() -> Result<Arc<dyn Queues>>,
    counters: impl Fn() -> Result<[f64; 2]>,
) -> Result<()> {
    let writer = Router::builder().queues(connect().await?).build()?;
    let reader = Router::builder().queues(connect().await?).build()?;
    for followers in [1_u32, 1000] {
        let (written, followed) = (writer.event_log(FEED, followers), reader.event_log(FEED, followers));
        let value = "x".repeat(100);
        let start = written.push(&value).await?;
        let before = counters()?;
        let streams = try_join_all((0..followers).map(|_| followed.after(&start))).await?;
        let started = Instant::now();
        let follow = |stream| tokio::spawn(StreamExt::take(stream, values).try_for_each(async |_| Ok(())));
        let tasks: Vec<_> = streams.into_iter().map(follow).collect();
        for _ in 0..values {
            written.push(&value).await?;
        }
        for task in tasks {
            task.await??;
        }
        let (rate, after) = (values as f64 / started.elapsed().as_secs_f64(), counters()?);
        let [requests, bytes] = [0, 1].map(|counter| (after[counter] - before[counter]) / values as f64);
        let deliveries = rate * f64::from(followers);
        println!("{broker:<12}{followers:>10}{requests:>10.2}{bytes:>12.0}{rate:>12.0}{deliveries:>15.0}");
    }
    Ok(())
}

/// Every read and write of a log is one run of a script.
fn redis_counters(url: &str) -> Result<[f64; 2]> {
    let info: String = redis::cmd("INFO").arg("all").query(&mut redis::Client::open(url)?.get_connection()?)?;
    Ok([number_after(&info, "cmdstat_evalsha:calls=")?, number_after(&info, "total_net_output_bytes:")?])
}

fn nats_counters(monitor: SocketAddr) -> Result<[f64; 2]> {
    let (mut socket, mut varz) = (TcpStream::connect(monitor)?, String::new());
    socket.write_all(b"GET /varz HTTP/1.0\r\n\r\n")?;
    socket.read_to_string(&mut varz)?;
    Ok([number_after(&varz, "\"in_msgs\": ")?, number_after(&varz, "\"out_bytes\": ")?])
}

fn number_after(text: &str, label: &str) -> Result<f64> {
    let rest = text.split_once(label).ok_or_else(|| format!("the broker does not report {label}"))?.1;
    Ok(rest.split(|character: char| !character.is_ascii_digit()).next().unwrap_or_default().parse()?)
}
