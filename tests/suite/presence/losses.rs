//! Lost messages, dead nodes, partitions and nodes of the last release.

use std::sync::atomic::Ordering::SeqCst;

use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use wrpc::{Bytes, Router, cluster::Backplane};

use super::{
    Cluster, ROOM, assert_closed, connect, cut_off, faults, following, listed, lose, remove, say, track, tracked,
};
use crate::support::{
    peer::{refusal, settle},
    soon,
};

/// Makes an eviction, and does not wait for its confirmation.
async fn evict(node: &Router, user: &str) {
    assert!(node.rooms().to_user(user).leave(ROOM).now_or_never().is_none());
    settle().await;
}

#[tokio::test]
async fn a_dead_nodes_members_leave_and_nobody_is_disconnected() {
    let (cluster, [east, west]) = Cluster::start().await;
    let (_ada, mut bob) = (tracked(&east, "ada", 1).await, tracked(&west, "bob", 2).await);
    cluster.pass(20).await;
    cut_off(&east, true);
    cluster.pass(14).await;
    assert_eq!(listed(&west).await, json!({"ada": 1, "bob": 2}));
    cluster.pass(2).await;
    assert_eq!(listed(&west).await, json!({"bob": 2}));
    cluster.pass(60).await;
    bob.quiet().await;
}

#[tokio::test]
async fn lists_agree_again_after_a_partition() {
    let (cluster, [east, west]) = Cluster::start().await;
    let (mut ada, bob) = (tracked(&east, "ada", 1).await, tracked(&east, "bob", 1).await);
    settle().await;
    faults(&east).is_mute.store(true, SeqCst);
    drop(bob);
    for (data, seconds) in [(2, 3), (3, 30)] {
        faults(&east).is_mute.store(true, SeqCst);
        track(&mut ada, data).await;
        cluster.pass(seconds).await;
        assert_ne!(listed(&west).await, json!({"ada": data}));
        faults(&east).is_mute.store(false, SeqCst);
        cluster.pass(1).await;
        assert_eq!(listed(&west).await, json!({"ada": data}));
    }
}

#[tokio::test]
async fn many_pages_are_copied_to_a_new_node_and_through_heavy_loss() {
    let (cluster, [east, west]) = Cluster::start().await;
    let mut peers = Vec::new();
    for user in 0..100 {
        peers.push(tracked(&east, &user.to_string(), "x".repeat(3000)).await);
    }
    let late = cluster.node();
    assert_eq!(listed(&late).await.as_object().unwrap().len(), 100);

    let nodes = [east, west, late];
    nodes.iter().for_each(|node| lose(node, 30));
    for round in 0..30 {
        drop(peers.swap_remove(round * 7 % peers.len()));
        track(&mut peers[round * 2], round).await;
        peers.push(tracked(&nodes[round % 3], &format!("user {}", round % 8), round).await);
        cluster.pass(round as u64 % 2).await;
    }
    nodes.iter().for_each(|node| lose(node, 0));
    cluster.pass(2).await;
    let list = listed(&nodes[0]).await;
    assert!(list.as_object().unwrap().len() > 70);
    assert!(listed(&nodes[1]).await == list && listed(&nodes[2]).await == list);
    drop(peers);
    cluster.pass(2).await;
    assert_eq!(listed(&nodes[1]).await, json!({}));
}

#[tokio::test]
async fn a_lost_eviction_is_recovered_from_its_origin_or_from_any_other_node() {
    for origin_dies in [false, true] {
        let (cluster, [east, west, _north]) = Cluster::start().await;
        let (mut ada, mut feed) = (tracked(&west, "ada", 1).await, following(&west, "ada").await);
        let mut bob = tracked(&west, "bob", 1).await;
        lose(&west, 100);
        remove(&west, "ada");
        evict(&east, "ada").await;
        cut_off(&east, origin_dies);
        lose(&west, 0);
        assert_eq!(west.rooms().members(ROOM).len(), 2);

        cluster.pass(1).await;
        say(&west, "secret");
        assert_eq!(refusal(&feed.recv().await), (403, "removed"));
        assert_eq!(bob.recv().await["data"], "secret");
        cluster.pass(30).await;
        ada.quiet().await;
        bob.quiet().await;
    }
}

#[tokio::test]
async fn a_node_that_has_missed_the_end_of_its_only_peer_closes_its_connections_in_rooms() {
    let (cluster, [east, west]) = Cluster::start().await;
    let mut ada = tracked(&west, "ada", 1).await;
    cluster.pass(20).await;
    lose(&west, 100);
    evict(&east, "ada").await;
    cut_off(&east, true);
    cluster.pass(3).await;
    lose(&west, 0);
    cluster.pass(14).await;
    assert_closed(&mut ada).await;

    let mut bob = tracked(&west, "bob", 1).await;
    cluster.pass(30).await;
    bob.quiet().await;
}

#[tokio::test]
async fn a_late_eviction_does_not_silently_undo_a_later_join() {
    let (cluster, [east, west]) = Cluster::start().await;
    lose(&west, 100);
    evict(&east, "ada").await;
    cluster.pass(2).await;
    let (mut ada, new) = (tracked(&west, "ada", 1).await, cluster.node());
    let mut on_new_node = tracked(&new, "ada", 1).await;
    lose(&west, 0);
    cluster.pass(30).await;
    assert_closed(&mut ada).await;
    on_new_node.quiet().await;
}

#[tokio::test]
async fn a_node_that_cannot_recover_closes_its_connections_in_rooms() {
    for is_deaf in [false, true] {
        let (cluster, [east, west]) = Cluster::start().await;
        let (mut bob, mut idle) = (tracked(&west, "bob", 1).await, connect(&west, "eve").await);
        let mut feed = following(&west, "ada").await;
        cluster.pass(5).await;
        cut_off(&west, true);
        remove(&west, "ada");
        evict(&east, "ada").await;
        lose(&west, if is_deaf { 100 } else { 0 });

        cluster.pass(14).await;
        bob.quiet().await;
        cluster.pass(3).await;
        assert_closed(&mut bob).await;
        assert_eq!(refusal(&feed.recv().await), (403, "removed"));
        idle.quiet().await;

        let mut bob = tracked(&west, "bob", 2).await;
        cut_off(&west, false);
        soon(west.in_cluster()).await;
        cluster.pass(30).await;
        bob.quiet().await;
        assert_eq!(listed(&east).await, json!({"bob": 2}));
    }
}

#[tokio::test]
async fn a_node_that_is_cut_off_says_so_and_sends_its_eviction_later() {
    let (cluster, [east, west]) = Cluster::start().await;
    let _tabs = [tracked(&east, "ada", 1).await, tracked(&west, "ada", 1).await];
    cut_off(&east, true);
    let error = east.rooms().to_user("ada").leave(ROOM).await.unwrap_err();
    assert_eq!((error.code(), error.reason()), (503, Some("backplane_unavailable")));
    assert_eq!([&east, &west].map(|node| node.rooms().members(ROOM).len()), [0, 1]);
    cut_off(&east, false);
    cluster.pass(1).await;
    assert_eq!(west.rooms().members(ROOM), []);
}

/// A batch of version 1 from the node 7.
fn batch(number: u64, topic: u8, head: &Value, body: &str) -> Bytes {
    let head = head.to_string();
    let lengths = [head.len(), body.len()].map(|length| (length as u32).to_be_bytes());
    let start = [&[1][..], &7_u64.to_be_bytes(), &number.to_be_bytes(), &[topic]].concat();
    Bytes::from([&start, lengths.as_flattened(), head.as_bytes(), body.as_bytes()].concat())
}

/// Version 0.1.0 reads batches of version 1, and skips the entries of topics above 1.
#[tokio::test]
async fn a_node_of_the_last_release_exchanges_events_and_is_not_waited_for() {
    let (cluster, [node]) = Cluster::start().await;
    let mut published = cluster.backplane.subscribe().await.unwrap();
    let mut ada = tracked(&node, "ada", 1).await;
    let head = json!({"to": [{"room": ROOM}], "except": [], "lossy": false});
    let event = r#"{"type":"event","name":"team/news","data":"hello"}"#;
    say(&node, "hello");
    ada.recv().await;
    node.rooms().to_user("bob").leave(ROOM).await.unwrap();
    cluster.pass(2).await;

    let mut events = Vec::new();
    while let Some(batch) = published.next().now_or_never().flatten() {
        assert_eq!(batch[0], 1);
        let mut rest = &batch[17..];
        while let Some((&[topic, a, b, c, d, e, f, g, h], entry)) = rest.split_first_chunk() {
            let (head, after) = entry.split_at(u32::from_be_bytes([a, b, c, d]) as usize);
            let (body, after) = after.split_at(u32::from_be_bytes([e, f, g, h]) as usize);
            events.extend((topic < 2).then(|| (topic, serde_json::from_slice::<Value>(head).unwrap(), body.to_vec())));
            rest = after;
        }
    }
    assert_eq!(events, [(0, head.clone(), event.into())]);

    for number in [0, 9] {
        cluster.backplane.publish(batch(number, 0, &head, event)).await.unwrap();
        assert_eq!(ada.recv().await["data"], "hello");
        cluster.pass(30).await;
    }
    ada.quiet().await;
}

/// Nodes of later releases share a backplane with this one, so these messages must stay readable.
#[tokio::test]
async fn the_first_format_of_presence_and_evictions_is_read() {
    let (cluster, [node]) = Cluster::start().await;
    let _ada = tracked(&node, "ada", 0).await;
    let record = |id, member| json!({"id": id, "room": ROOM, "member": member, "stamp": 0, "data": id});
    let eviction = json!({"to": [{"user": "ada"}], "except": [], "action": {"leave": ROOM}});
    let messages = [
        json!({"heartbeat": {"version": 2, "evictions": [[7, {"start": 0, "end": 0}]]}}),
        json!({"page": {"version": 2, "ids": {"start": 9, "end": 0}, "records": []}}),
        json!({"page": {"version": 2, "ids": {"start": 0, "end": u64::MAX}, "records": [record(1, "@bob")]}}),
        json!({"change": {"version": 2, "id": 2, "record": record(2, "@eve")}}),
        json!({"eviction": {"origin": 7, "number": 0, "age_ms": null, "eviction": eviction}}),
    ];
    for (number, message) in (0..).zip(messages) {
        cluster.backplane.publish(batch(number, 2, &json!([7, message]), "")).await.unwrap();
    }
    settle().await;
    assert_eq!(listed(&node).await, json!({"bob": 1, "eve": 2}));
}
