//! What each kind of flood does to the latency of a client beside it.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use futures_util::{SinkExt, StreamExt, future::BoxFuture};
use serde_json::json;
use tokio::{io::AsyncWriteExt, net::TcpStream};
use wrpc::transport::Packet;

use crate::{
    Result,
    site::{Raw, Site, Way, packet},
};

fn refused_call() -> String {
    packet("call", 1, "scarce", json!({})).to_string()
}

pub(crate) async fn measure(site: &Site, duration: Duration) -> Result {
    let idle = site.vitals().await?;
    let pair = json!([packet("subscribe", 1, "watch", json!({})), {"type": "unsubscribe", "id": 1}]);
    let kinds = [
        ("refused calls", refused_call()),
        ("malformed packets", r#"{"type":}"#.into()),
        ("pings", r#"{"type":"ping"}"#.into()),
        ("subscribe and cancel", pair.to_string()),
    ];
    let mut floods: Vec<(String, BoxFuture<'static, Result>)> = Vec::new();
    for (number, way) in site.persistent.iter().enumerate() {
        // All kinds meet the same brake, so the other transports take only the first.
        for (kind, message) in kinds.iter().take(if number == 0 { kinds.len() } else { 1 }) {
            floods.push((format!("{kind}, {}", way.0), Box::pin(of_packets(way.clone(), message.clone()))));
        }
    }
    for way in [site.persistent.first(), site.persistent.last()].into_iter().flatten() {
        floods.push((format!("refused calls, {}, coming back", way.0), Box::pin(coming_back(way.clone()))));
    }
    floods.push(("other traffic on the same NATS".into(), Box::pin(past_the_server(site.nats_url.clone()))));
    let handshake = "GET /api HTTP/1.1\r\nhost: localhost\r\nconnection: upgrade\r\nupgrade: websocket\r\n\
                     sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    floods.push(("protocol pings, ws".into(), Box::pin(of_bytes(site.address, handshake, b"\x89\x80\0\0\0\0"))));
    let request = b"GET /api/soak/scarce HTTP/1.1\r\nhost: localhost\r\n\r\n";
    floods.push(("refused calls, pipelined http".into(), Box::pin(of_bytes(site.address, "", request))));

    println!("| Flood | Quiet p99, µs | Flooded p99, µs | Ratio |\n|---|---|---|---|");
    for (name, flood) in floods {
        let quiet = p99(site, duration).await?;
        let flood = tokio::spawn(flood);
        let flooded = p99(site, duration).await?;
        let note = if flood.is_finished() { " (closed meanwhile)" } else { "" };
        flood.abort();
        let ratio = flooded.div_duration_f64(quiet);
        println!("| {name}{note} | {} | {} | {ratio:.1} |", quiet.as_micros(), flooded.as_micros());
        site.back_to(idle).await?;
    }
    Ok(())
}

/// Of one call after another, over a WebSocket.
async fn p99(site: &Site, duration: Duration) -> Result<Duration> {
    let (end, mut latencies) = (Instant::now() + duration, Vec::new());
    while latencies.is_empty() || Instant::now() < end {
        let began = Instant::now();
        site.observer.call::<String>("soak/echo", json!({"text": "hello"})).await?;
        latencies.push(began.elapsed());
    }
    latencies.sort_unstable();
    Ok(latencies[latencies.len() * 99 / 100])
}

/// Floods with refused calls, and comes back whenever it is closed.
pub(crate) async fn without_end(way: Way) -> Result {
    loop {
        of_packets(way.clone(), refused_call()).await?;
    }
}

/// Leaves for a new connection as soon as it is slowed.
async fn coming_back(way: Way) -> Result {
    loop {
        tokio::time::timeout(Duration::from_millis(100), of_packets(way.clone(), refused_call()))
            .await
            .ok()
            .transpose()?;
    }
}

/// Sends as fast as it is let and reads every answer, until it is closed.
async fn of_packets(way: Way, message: String) -> Result {
    let ((mut sink, answers), packet) = (Raw::open(&way).await?.0.split(), Packet::new(message));
    let sending = async {
        while sink.feed(packet.clone()).await.is_ok() {
            tokio::task::coop::consume_budget().await;
        }
    };
    tokio::select! {
        () = sending => {}
        _ = answers.count() => {}
    }
    Ok(())
}

/// As much as NATS takes, none of it for the server: what sharing the machine with such a flood costs by itself.
async fn past_the_server(url: String) -> Result {
    let (sender, receiver) = (async_nats::connect(&url).await?, async_nats::connect(&url).await?);
    let (messages, packet) = (receiver.subscribe("elsewhere").await?, bytes::Bytes::from(refused_call()));
    tokio::select! {
        () = async { while sender.publish("elsewhere", packet.clone()).await.is_ok() {} } => {}
        _ = messages.count() => {}
    }
    Ok(())
}

async fn of_bytes(address: SocketAddr, opening: &str, repeated: &[u8]) -> Result {
    let (mut reader, mut writer) = TcpStream::connect(address).await?.into_split();
    writer.write_all(opening.as_bytes()).await?;
    let (many, mut nowhere) = (repeated.repeat(100), tokio::io::sink());
    tokio::select! {
        () = async { while writer.write_all(&many).await.is_ok() {} } => {}
        _ = tokio::io::copy(&mut reader, &mut nowhere) => {}
    }
    Ok(())
}
