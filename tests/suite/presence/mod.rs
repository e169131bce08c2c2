//! Presence, eviction and listeners, on one node and on several.

mod eviction;
mod listeners;
mod lists;
mod losses;
mod processes;
mod team;

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use serde_json::{Value, json};
use wrpc::{Clock, Router, cluster::MemoryBackplane};

use self::team::{Faults, ROOM, Team};
use crate::support::{
    peer::{Peer, host, settle, subscribe},
    soon,
};

/// Nodes on one clock that stands still, each of which can lose messages.
struct Cluster {
    backplane: MemoryBackplane,
    clock: Clock,
}

impl Cluster {
    async fn start<const N: usize>() -> (Self, [Router; N]) {
        let cluster = Self { backplane: MemoryBackplane::new(), clock: Clock::manual() };
        let nodes = [(); N].map(|()| cluster.node());
        for node in &nodes {
            assert_eq!(listed(node).await, json!({}));
        }
        (cluster, nodes)
    }

    fn node(&self) -> Router {
        team::on_lossy(self.backplane.clone()).clock(self.clock.clone()).build().unwrap()
    }

    async fn pass(&self, seconds: u64) {
        for _ in 0..seconds {
            settle().await;
            self.clock.advance(Duration::from_secs(1));
        }
        settle().await;
    }
}

fn faults(node: &Router) -> &Faults {
    node.state::<Arc<Faults>>().unwrap()
}

fn lose(node: &Router, percent: u64) {
    faults(node).lost_percent.store(percent, SeqCst);
}

/// As if the node had been killed, or its network had failed.
fn cut_off(node: &Router, is_cut_off: bool) {
    lose(node, if is_cut_off { 100 } else { 0 });
    faults(node).is_mute.store(is_cut_off, SeqCst);
}

fn remove(node: &Router, user: &str) {
    node.state::<Team>().unwrap().removed.lock().unwrap().insert(user.into());
}

fn say(node: &Router, text: &str) {
    node.rooms().to(ROOM).emit(Team::NEWS, json!(text)).unwrap();
}

/// Each member's data by its user.
async fn listed(node: &Router) -> Value {
    let members = soon(node.rooms().presence::<Value>(ROOM)).await;
    members.into_iter().map(|member| (member.user.unwrap_or(member.id), member.data)).collect()
}

async fn connect(node: &Router, user: &str) -> Peer {
    Peer::new(node, host(1).with_token(user)).await
}

async fn track(peer: &mut Peer, data: impl Into<Value>) {
    let answer = peer.call("team/track", json!({"room": ROOM, "data": data.into()})).await;
    assert!(answer["type"] == "callback" && answer["error"].is_null(), "{answer}");
}

async fn tracked(node: &Router, user: &str, data: impl Into<Value>) -> Peer {
    let mut peer = connect(node, user).await;
    track(&mut peer, data).await;
    peer
}

/// A connection that is in no room, with a guarded subscription to the team's news.
async fn following(node: &Router, user: &str) -> Peer {
    let mut peer = connect(node, user).await;
    peer.send(subscribe(1, "team/feed", json!({}))).await;
    peer.quiet().await;
    peer
}

async fn assert_closed(peer: &mut Peer) {
    assert_eq!(soon(peer.0.recv()).await, None);
}
