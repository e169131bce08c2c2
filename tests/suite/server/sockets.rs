use std::time::{Duration, Instant};

use serde_json::json;
use tokio::io::AsyncWriteExt;
use wrpc::Server;

use crate::{
    http::shop::{self, Shop},
    support::{LOCALHOST, Served, dial, eventually, http::Raw, serve, soon, start},
};

const BRIEF: Duration = Duration::from_millis(100);
const REQUEST: &str = "GET /api/who HTTP/1.1\r\nhost: localhost\r\n\r\n";

/// The status of a request on a new socket, which is kept open.
async fn knock(server: &Served, from: [u8; 4]) -> (String, Raw) {
    let mut socket = Raw(dial(from.into(), server.address).await);
    socket.write(REQUEST).await;
    (socket.response().await[9..12].to_owned(), socket)
}

#[tokio::test]
async fn headers_that_trickle_or_never_come_lose_the_socket() {
    let server = start(Server::new(shop::router()).header_timeout(BRIEF)).await;
    assert!(server.raw("").await.rest().await.is_empty());

    // An idle socket is not in the middle of its headers.
    let mut socket = server.raw(REQUEST).await;
    socket.response().await;
    tokio::time::sleep(BRIEF * 3).await;
    socket.write(REQUEST).await;
    assert!(socket.response().await.starts_with("HTTP/1.1 200"));

    socket.write("GET /api/who HTTP/1.1\r\nx: ").await;
    eventually(async || socket.0.write_all(b"x").await.is_err()).await;
    assert!(socket.rest().await.is_empty());
}

#[tokio::test]
async fn an_idle_socket_is_closed_but_not_one_that_waits_for_its_answer() {
    let router = shop::router();
    let server = start(Server::new(router.clone()).idle_timeout(BRIEF).header_timeout(BRIEF * 3)).await;
    let (waiting, mut socket) = (tokio::spawn(server.post("/api/shop/wait").into_future()), server.ws().await);
    let shop = Shop::occupied(&router).await;
    assert!(server.raw(REQUEST).await.rest().await.starts_with(b"HTTP/1.1 200"));
    assert!(server.raw("").await.rest().await.is_empty());

    shop.door.add_permits(1);
    assert_eq!(waiting.await.unwrap().status, 200);
    assert_eq!(socket.call("shop/echo", json!({ "text": "a" })).await["result"], "a");
}

#[tokio::test]
async fn what_is_not_http_is_refused_and_the_server_goes_on() {
    let server = serve(&shop::router()).await;
    assert!(server.raw("\x16\x03\x01 hello\r\n\r\n").await.rest().await.starts_with(b"HTTP/1.1 400"));
    assert_eq!(server.get("/api/who").header("x-large", "x".repeat(33 << 10)).await.status, 431);
    assert_eq!(server.get("/api/who").header("x-large", "x".repeat(31 << 10)).await.status, 200);
    for (count, status) in [(100, "200"), (101, "431")] {
        let request = format!("GET /api/who HTTP/1.1\r\nhost: localhost\r\n{}\r\n", "x-a: b\r\n".repeat(count - 1));
        assert_eq!(&server.raw(request).await.response().await[9..12], status);
    }
}

#[tokio::test]
async fn sockets_are_capped_by_address_and_in_all() {
    let server = Server::new(shop::router()).max_sockets(5).max_sockets_per_address(2);
    let server = start(server.trust_proxy("127.0.0.9/32".parse().unwrap())).await;
    let upgraded = server.ws().await;
    let mut open = Vec::new();
    for (last, expected) in [(1, "200"), (1, "429"), (9, "200"), (9, "200"), (9, "200"), (9, "503"), (2, "503")] {
        let (status, socket) = knock(&server, [127, 0, 0, last]).await;
        assert_eq!(status, expected, "from 127.0.0.{last}");
        open.push(socket);
    }
    drop(upgraded);
    eventually(async || knock(&server, [127, 0, 0, 1]).await.0 == "200").await;
}

#[tokio::test]
async fn a_client_that_never_reads_gives_its_place_back() {
    let server = start(Server::new(shop::router()).write_timeout(BRIEF).max_sockets(1)).await;
    let mut stalled = dial(LOCALHOST, server.address).await;
    let request = "GET /api/shop/fill?bytes=1000000 HTTP/1.1\r\nhost: localhost\r\n\r\n";
    soon(stalled.write_all(request.repeat(32).as_bytes())).await.unwrap();
    assert_eq!(knock(&server, [127, 0, 0, 2]).await.0, "503");
    eventually(async || knock(&server, [127, 0, 0, 2]).await.0 == "200").await;
}

/// These go by real time, in which only the lower end of a wait is certain.
#[tokio::test]
async fn no_socket_is_closed_before_its_time() {
    let server = Server::new(shop::router()).header_timeout(BRIEF).body_timeout(BRIEF * 3).idle_timeout(BRIEF * 5);
    let server = start(server.ping_interval(BRIEF * 2)).await;
    let cases = [
        ("GET /api", BRIEF),
        ("POST /api HTTP/1.1\r\ncontent-length: 9\r\n\r\n", BRIEF * 3),
        (REQUEST, BRIEF * 5),
        (crate::ws::HANDSHAKE, BRIEF * 4),
    ];
    let outlasts = async |(sent, least): (&str, Duration)| {
        let began = Instant::now();
        server.raw(sent).await.rest().await;
        assert!(began.elapsed() >= least, "{sent}");
    };
    futures_util::future::join_all(cases.map(outlasts)).await;
}
