use std::time::Duration;

use serde_json::json;
use tokio::net::TcpListener;
use wrpc::Server;

use crate::{
    http::shop::{self, Shop},
    support::{LOCALHOST, eventually, http::call, serve, soon, start},
};

#[tokio::test]
async fn calls_in_flight_are_answered_and_then_everything_closes() {
    let router = shop::router();
    let mut server = serve(&router).await;
    let (mut busy, mut quiet) = (server.ws().await, server.ws().await);
    let mut idle = server.raw("GET /api/who HTTP/1.1\r\nhost: localhost\r\n\r\n").await;
    idle.response().await;
    busy.send(call("shop/wait", json!({}))).await;
    let request = tokio::spawn(server.post("/api/shop/wait").into_future());
    let shop = router.state::<Shop>().unwrap();
    eventually(async || shop.entered.load(std::sync::atomic::Ordering::SeqCst) == 2).await;

    let handle = server.handle.clone();
    let shutdown = tokio::spawn(async move { handle.shutdown().await });
    assert_eq!(quiet.close_code().await, 1001);
    assert!(idle.rest().await.is_empty());
    eventually(async || TcpListener::bind(server.address).await.is_ok()).await;
    busy.send(json!({ "type": "call", "id": 2, "method": "shop/who" })).await;
    assert_eq!(busy.receive().await["error"]["code"], 503);
    assert!(!shutdown.is_finished() && !server.task.is_finished());

    shop.door.add_permits(2);
    let reply = request.await.unwrap();
    assert_eq!((&reply.json()["result"], reply.header("connection")), (&json!("done"), Some("close")));
    assert_eq!(busy.receive().await["result"], "done");
    assert_eq!(busy.close_code().await, 1001);
    soon(shutdown).await.unwrap();
    soon(&mut server.task).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_handler_that_never_ends_holds_the_shutdown_only_to_its_deadline() {
    let router = shop::router();
    let mut server = start(Server::new(router.clone()).shutdown_deadline(Duration::from_millis(50))).await;
    let stuck = server.raw("POST /api/shop/wait HTTP/1.1\r\nhost: localhost\r\n\r\n").await;
    let mut socket = server.ws().await;
    socket.send(call("shop/wait", json!({}))).await;
    assert_eq!(socket.call("shop/nothing", json!({})).await["error"]["code"], 400);
    Shop::occupied(&router).await;

    soon(server.handle.shutdown()).await;
    soon(&mut server.task).await.unwrap().unwrap();
    assert_eq!(socket.receive().await["error"]["code"], 503);
    assert_eq!(socket.close_code().await, 1001);
    assert!(!stuck.rest().await.starts_with(b"HTTP/1.1 200"));
}

#[tokio::test]
async fn it_turns_unready_first_and_serves_on_through_the_delay() {
    let server = Server::new(shop::router()).readiness_path("/ready").shutdown_delay(Duration::from_secs(3600));
    let server = start(server).await;
    let ready = server.get("/ready").await;
    assert_eq!((ready.status, ready.json()), (200, json!({ "ready": true })));

    assert!(futures_util::FutureExt::now_or_never(server.handle.shutdown()).is_none());
    assert_eq!(server.get("/ready").await.status, 503);
    assert_eq!(server.get("/api/who").await.status, 200);
}

#[tokio::test]
async fn a_future_can_begin_the_shutdown() {
    let router = shop::router();
    let listener = TcpListener::bind((LOCALHOST, 0)).await.unwrap();
    soon(Server::new(router.clone()).shutdown_on(async {}).serve(listener)).await.unwrap();
    assert!(router.is_draining());
}

#[tokio::test]
async fn dropping_the_server_drops_its_connections_and_leaves_the_router_usable() {
    let router = shop::router();
    let server = serve(&router).await;
    let _socket = server.ws().await;
    drop(server);
    eventually(async || router.connections().is_empty()).await;
    assert_eq!(serve(&router).await.get("/api/who").await.status, 200);
}
