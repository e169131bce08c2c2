//! Open links to the host inside the signaling server.

use std::{net::UdpSocket, sync::atomic::Ordering, time::Duration};

use futures_util::StreamExt;
use serde_json::json;
use wrpc::{
    Identity, Router,
    transport::webrtc::{IceServer, Signaling},
};

use super::{App, app, ask, builder, links, next, open, raw::Visitor, send, tasks};
use crate::support::{
    eventually,
    peer::{self, Peer, call, refusal, subscribe},
    soon,
    webrtc::{dialer, host, start},
};

#[tokio::test]
async fn a_message_of_many_fragments_goes_both_ways() {
    let router = builder().build().unwrap();
    let mut wire = open(&start(&router), None).await.unwrap();
    let text = "é0123456789".repeat(200_000);
    assert!(ask(&mut wire, "app/echo", json!({"text": text})).await["result"] == text.as_str());
}

#[tokio::test]
async fn the_host_is_announced_with_what_a_browser_needs() {
    let router = builder().build().unwrap();
    let relay = IceServer::new("turn:127.0.0.1:3478").with_credentials("guest", "secret");
    host().client_ice_server(relay).public_address([192, 0, 2, 9].into()).serve(&router).unwrap();
    let mut visitor = Visitor::new(&router, peer::host(1)).await;
    let servers = json!([{"urls": ["turn:127.0.0.1:3478"], "username": "guest", "credential": "secret"}]);
    let announced = visitor.0.call("system/transports", json!({})).await["result"]["webrtc"].take();
    assert_eq!(announced, json!({"room": "wrpc", "peer": "server"}), "anyone can read this");
    let members = visitor.0.call("signaling/members", json!({"room": "wrpc"})).await["result"].take();
    assert_eq!(members[0]["data"], json!({"iceServers": servers}));
    visitor.signal(json!({"type": "connect"})).await;
    let offer = visitor.reply().await;
    let sdp = offer["description"]["sdp"].as_str().unwrap();
    assert!(sdp.contains("a=ice-lite") && sdp.contains(" 192.0.2.9 ") && !sdp.contains(" 127.0.0.1 "), "{sdp}");
}

#[tokio::test]
async fn mistakes_in_the_set_up_are_named() {
    let mistake = |result: std::io::Result<()>| result.unwrap_err().to_string();
    assert!(mistake(host().serve(&Router::builder().build().unwrap())).contains("Signaling::host_only()"));
    let router = builder().build().unwrap();
    assert!(mistake(host().client_ice_server(IceServer::new("nonsense")).serve(&router)).contains("nonsense"));
    let error = open(&dialer(&router, peer::host(1)), None).await.unwrap_err();
    assert!(error.message().contains("no WebRTC host"), "{error}");
    start(&router);
    assert!(mistake(host().serve(&router)).contains("already"));
}

#[tokio::test]
async fn a_peer_is_the_caller_of_its_signaling_connection() {
    let router = Router::builder().unit(Signaling::host_only()).unit(App::default()).build().unwrap();
    host().serve(&router).unwrap();
    let dialer = dialer(&router, peer::host(7));
    assert_eq!(open(&dialer, None).await.unwrap_err().reason(), Some("no_session"));

    let (token, _) = router.sessions().start(Identity::new("ada")).await.unwrap();
    let mut wire = open(&dialer, Some(&token)).await.unwrap();
    let who = ask(&mut wire, "app/who", json!({})).await;
    assert_eq!(who["result"], json!({"address": "192.0.2.7", "transport": "webrtc", "user": "ada"}));

    let mut port = Peer::new(&router, peer::host(7).with_token(token)).await;
    for method in ["app/once_per_address", "app/once_per_session"] {
        assert_eq!(port.call(method, json!({})).await.get("error"), None);
        assert_eq!(refusal(&ask(&mut wire, method, json!({})).await), (429, "rate_limited"));
    }
}

#[tokio::test]
async fn ending_the_session_reaches_the_link_after_signaling_is_gone() {
    let router = builder().build().unwrap();
    let (token, session) = router.sessions().start(Identity::new("ada")).await.unwrap();
    let mut wire = open(&start(&router), Some(&token)).await.unwrap();
    eventually(async || router.connections().len() == 1).await;
    router.sessions().end(&session).await.unwrap();
    assert_eq!(refusal(&ask(&mut wire, "app/once_per_session", json!({})).await), (403, "session_expired"));
}

#[tokio::test]
async fn a_session_started_on_the_signaling_connection_is_the_links_too() {
    let router = builder().build().unwrap();
    start(&router);
    let mut visitor = Visitor::new(&router, peer::host(1)).await;
    visitor.0.call("app/sign_in", json!({"user": "ada"})).await;
    let link = super::raw::RawPeer::new().await;
    link.accept(visitor.offer(&link.offer).await).await;

    link.send(2, call(1, "app/who", json!({})).to_string().as_bytes()).await;
    assert_eq!(link.recv().await.unwrap()["result"]["user"], "ada");
    link.send(2, call(2, "app/sign_out", json!({})).to_string().as_bytes()).await;
    link.recv().await.unwrap();
    assert_eq!(visitor.0.call("app/who", json!({})).await["result"]["user"], json!(null));
}

#[tokio::test]
async fn a_reader_that_stops_pauses_its_subscription_and_nobody_else() {
    let router = builder().build().unwrap();
    let dialer = start(&router);
    let (mut stopped, mut other) = (open(&dialer, None).await.unwrap(), open(&dialer, None).await.unwrap());
    send(&mut stopped, subscribe(1, "app/flood", json!({}))).await;
    let produced = || app(&router).produced.load(Ordering::Relaxed);
    eventually(async || produced() > 0).await;
    let mut paused_at = 0;
    while std::mem::replace(&mut paused_at, produced()) != paused_at {
        assert!(paused_at < 4000, "more than 16 MB is buffered");
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    assert_eq!(ask(&mut other, "app/echo", json!({"text": "hi"})).await["result"], "hi");
    for _ in 0..paused_at + 100 {
        assert_eq!(next(&mut stopped).await.unwrap()["type"], "data");
    }
}

#[tokio::test]
async fn dropped_links_leave_nothing_behind() {
    let router = builder().build().unwrap();
    let dialer = start(&router);
    let before = tasks();
    for _ in 0..10 {
        ask(&mut open(&dialer, None).await.unwrap(), "app/who", json!({})).await;
    }
    eventually(async || router.connections().is_empty() && tasks() == before).await;
}

#[tokio::test]
async fn a_shutdown_delivers_the_last_answers_and_frees_the_port() {
    let router = builder().build().unwrap();
    let host = host();
    let address = host.local_addr().unwrap();
    host.serve(&router).unwrap();
    let mut wire = open(&dialer(&router, peer::host(1)), None).await.unwrap();
    let mut pending = Visitor::new(&router, peer::host(2)).await;
    pending.signal(json!({"type": "connect"})).await;
    pending.reply().await;
    send(&mut wire, call(1, "app/slow", json!({}))).await;
    app(&router).journal.take(1).await;

    let release = async {
        eventually(async || router.is_draining() && links(&router) == 1).await;
        app(&router).gate.open(1);
        assert_eq!(next(&mut wire).await.unwrap()["result"].as_str().unwrap().len(), 500_000);
        let farewell = wire.next().await.unwrap().unwrap_err();
        assert_eq!(farewell.details().unwrap()["closeCode"], 1001);
        assert_eq!(next(&mut wire).await, None);
    };
    assert!(soon(async { tokio::join!(router.shutdown(Duration::from_secs(20)), release).0 }).await);
    eventually(async || UdpSocket::bind(address).is_ok()).await;
}
