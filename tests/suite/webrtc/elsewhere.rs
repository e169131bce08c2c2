//! A host that is a peer of another router's signaling.

use std::time::Duration;

use serde_json::{Value, json};
use wrpc::{
    Client, Identity, Router, RouterBuilder,
    client::dial::{self, Wire},
    limit::Policy,
    transport::webrtc::{PeerHost, Signaling},
};

use super::{App, ask, next, open};
use crate::support::{
    LOCALHOST, eventually,
    peer::{self, refusal},
    serve,
    webrtc::{dialer, host},
};

fn device() -> RouterBuilder {
    Router::builder().unit(App::default())
}

async fn signed_in(server: &Router, user: &str) -> Client {
    let port = dial::Port::new(server, peer::host(1).with_identity(Identity::new(user)));
    Client::builder().dial(port).backoff(Duration::from_millis(1), Duration::from_millis(1)).connect().await.unwrap()
}

async fn visit(server: &Router, id: &str) -> wrpc::Result<Wire> {
    open(&dialer(server, peer::host(7).with_identity(Identity::new("ada"))).peer("devices", id), None).await
}

fn signaling() -> Router {
    Router::builder().unit(Signaling::any_room()).build().unwrap()
}

#[tokio::test]
async fn a_peer_is_the_remote_address_of_its_link_whoever_offers() {
    // The first id sorts after the caller's and the second before it.
    for id in ["printer", "!printer"] {
        for host in [host(), PeerHost::behind_nat(LOCALHOST, []).unwrap()] {
            let (server, device) = (signaling(), device().build().unwrap());
            host.join(&device, signed_in(&server, id).await, "devices", id).await.unwrap();
            let (mut first, mut second) = (visit(&server, id).await.unwrap(), visit(&server, id).await.unwrap());
            let who = ask(&mut first, "app/who", json!({})).await;
            assert_eq!(who["result"], json!({"address": "127.0.0.1", "transport": "webrtc", "user": null}));
            assert_eq!(ask(&mut first, "app/once_per_address", json!({})).await.get("error"), None);
            assert_eq!(refusal(&ask(&mut second, "app/once_per_address", json!({})).await), (429, "rate_limited"));
        }
    }
}

#[tokio::test]
async fn both_ends_signal_over_websocket() {
    let (server, device) = (signaling(), device().build().unwrap());
    let served = serve(&server).await;
    let token = async |user| server.sessions().start(Identity::new(user)).await.unwrap().0;
    let socket = || dial::WebSocket::new(served.url("ws"));
    let signaling = Client::builder().dial(socket()).token(token("printer").await).connect().await.unwrap();
    host().join(&device, signaling, "devices", "printer").await.unwrap();

    let dialer = dial::WebRtc::new(socket()).bind(LOCALHOST).peer("devices", "printer");
    let client = Client::builder().dial(dialer).token(token("ada").await).connect().await.unwrap();
    assert_eq!(client.call::<Value>("app/who", json!({})).await.unwrap()["transport"], "webrtc");
}

#[tokio::test]
async fn a_host_cannot_take_anothers_id() {
    let (server, device) = (signaling(), device().build().unwrap());
    let refusal = host().join(&device, signed_in(&server, "eve").await, "devices", "printer").await.unwrap_err();
    assert_eq!(refusal.reason(), Some("peer_id_refused"));
}

#[tokio::test]
async fn the_host_joins_again_after_a_reconnection_and_leaves_at_shutdown() {
    let (server, device) = (signaling(), device().build().unwrap());
    let client = signed_in(&server, "printer").await;
    host().join(&device, client.clone(), "devices", "printer").await.unwrap();
    let mut link = visit(&server, "printer").await.unwrap();

    let mut watcher = peer::Peer::new(&server, peer::host(2).with_identity(Identity::new("bob"))).await;
    watcher.call("signaling/join", json!({"room": "devices"})).await;
    let mut hears = async |name: &str| {
        eventually(async || {
            let event = watcher.recv().await;
            event["name"] == name && event["data"]["id"] == "printer"
        })
        .await;
    };
    let is_host = |connection: &wrpc::Connection| connection.session().unwrap().user() == "printer";
    server.connections().into_iter().find(is_host).unwrap().close("restart");
    hears("signaling/join").await;
    visit(&server, "printer").await.unwrap();
    assert_eq!(ask(&mut link, "app/echo", json!({"text": "still"})).await["result"], "still");

    assert!(device.shutdown(Duration::from_secs(20)).await);
    hears("signaling/leave").await;
    assert_eq!(visit(&server, "printer").await.unwrap_err().reason(), Some("unreachable"));
}

#[tokio::test]
async fn a_refused_link_is_told_why() {
    let once = Policy::new(1, Duration::from_secs(3600));
    let (server, device) = (signaling(), device().connect_limit(once).build().unwrap());
    host().join(&device, signed_in(&server, "printer").await, "devices", "printer").await.unwrap();
    ask(&mut visit(&server, "printer").await.unwrap(), "app/who", json!({})).await;
    let mut refused = visit(&server, "printer").await.unwrap();
    assert_eq!(refusal(&next(&mut refused).await.unwrap()), (429, "rate_limited"));
    assert_eq!(next(&mut refused).await, None);
}
