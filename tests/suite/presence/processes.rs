//! Three node processes on a real broker and the system's clock, through lost messages, a restart and a `kill -9`.

use std::{net::SocketAddr, process::Stdio, time::Duration};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use super::ROOM;
use crate::support::{
    LOCALHOST, eventually,
    nats::Nats,
    peer::{refusal, subscribe},
    redis::Redis,
    soon,
    ws::Ws,
};

struct Node {
    child: Child,
    address: SocketAddr,
    control: Ws,
}

/// A user who is tracked in the room, and follows its feed.
struct Member(Ws);

impl Node {
    async fn start(url: &str) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_room-node"));
        let mut child = command.arg(url).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let line = soon(BufReader::new(child.stdout.take().unwrap()).lines().next_line()).await;
        let address = line.unwrap().unwrap().parse().unwrap();
        Self { child, address, control: Ws::open(LOCALHOST, address, "/api", &[]).await.unwrap() }
    }

    async fn call(&mut self, method: &str, args: Value) -> Value {
        let mut answer = self.control.call(method, args).await;
        assert!(answer["error"].is_null(), "{method}: {answer}");
        answer["result"].take()
    }

    async fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id().unwrap());
        assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
    }

    async fn admit(&self, user: &str) -> Member {
        let bearer = format!("Bearer {user}");
        let mut ws = Ws::open(LOCALHOST, self.address, "/api", &[("authorization", &bearer)]).await.unwrap();
        ws.send(subscribe("feed", "team/feed", json!({}))).await;
        assert!(ws.call("team/track", json!({"room": ROOM, "data": 0})).await["error"].is_null());
        Member(ws)
    }
}

impl Member {
    /// Takes a text once as an event and once from the feed.
    async fn hears(&mut self, text: &str) {
        assert_eq!([self.0.receive().await["data"].take(), self.0.receive().await["data"].take()], [text; 2]);
    }

    /// Shows that the feed has ended, and that nothing came before or after that.
    async fn was_evicted(&mut self) {
        assert_eq!(refusal(&self.0.receive().await), (403, "removed"));
        self.0.send(json!({"type": "ping"})).await;
        assert_eq!(self.0.receive().await["type"], "pong");
    }
}

async fn tell_all(nodes: &mut [Node], method: &str, args: Value) {
    for node in nodes {
        node.call(method, args.clone()).await;
    }
}

async fn converge(nodes: &mut [Node], users: &[&str]) {
    for node in nodes {
        eventually(async || {
            node.call("team/list", json!({})).await.as_array().unwrap().iter().map(|it| &it["user"]).eq(users)
        })
        .await;
    }
}

async fn survive(url: &str, restart_broker: impl AsyncFnOnce()) {
    let mut nodes = vec![Node::start(url).await, Node::start(url).await, Node::start(url).await];
    let (mut ada, mut bob, mut cy) =
        (nodes[0].admit("ada").await, nodes[0].admit("bob").await, nodes[0].admit("cy").await);
    let (mut dan, eve, _fay) = (nodes[0].admit("dan").await, nodes[1].admit("eve").await, nodes[2].admit("fay").await);
    converge(&mut nodes, &["ada", "bob", "cy", "dan", "eve", "fay"]).await;

    // An eviction has taken effect everywhere when it returns.
    tell_all(&mut nodes, "team/remove", json!({"user": "bob"})).await;
    nodes[1].call("team/evict", json!({"user": "bob"})).await;
    nodes[0].call("team/say", json!({"text": "first"})).await;
    bob.was_evicted().await;
    for member in [&mut ada, &mut cy, &mut dan] {
        member.hears("first").await;
    }

    // The first node misses an eviction and changes, and then the broker restarts.
    tell_all(&mut nodes, "team/remove", json!({"user": "cy"})).await;
    nodes[0].call("team/lose", json!({"percent": 100})).await;
    nodes[1].call("team/evict", json!({"user": "cy"})).await;
    drop(eve);
    restart_broker().await;
    let _gus = nodes[1].admit("gus").await;
    tell_all(&mut nodes, "team/lose", json!({"percent": 10})).await;
    converge(&mut nodes, &["ada", "dan", "fay", "gus"]).await;
    tell_all(&mut nodes, "team/lose", json!({"percent": 0})).await;
    nodes[0].call("team/say", json!({"text": "second"})).await;
    cy.was_evicted().await;
    for member in [&mut ada, &mut dan] {
        member.hears("second").await;
    }

    // It misses another, whose origin is killed before it can send it again.
    tell_all(&mut nodes, "team/remove", json!({"user": "dan"})).await;
    nodes[0].call("team/lose", json!({"percent": 100})).await;
    nodes[2].call("team/evict", json!({"user": "dan"})).await;
    nodes.remove(2).child.kill().await.unwrap();
    tell_all(&mut nodes, "team/lose", json!({"percent": 10})).await;
    converge(&mut nodes, &["ada", "gus"]).await;
    nodes[0].call("team/say", json!({"text": "third"})).await;
    dan.was_evicted().await;
    ada.hears("third").await;
}

#[tokio::test]
async fn on_redis() {
    let mut redis = Redis::start().await;
    survive(&redis.url(), async || redis.restart().await).await;
}

#[tokio::test]
async fn a_node_that_was_paused_for_long_closes_its_connections_in_rooms() {
    let redis = Redis::start().await;
    let mut node = Node::start(&redis.url()).await;
    let Member(mut ada) = node.admit("ada").await;
    node.signal("STOP").await;
    tokio::time::sleep(Duration::from_secs(17)).await;
    node.signal("CONT").await;
    assert_eq!(ada.close_code().await, 1013);
    assert_eq!(node.call("team/say", json!({"text": "secret"})).await, 0);
}

#[tokio::test]
async fn on_nats() {
    let mut nats = Nats::start().await;
    survive(&nats.url(), async || nats.restart().await).await;
}
