//! The signaling unit between two peers.

use std::time::Duration;

use serde_json::{Value, json};
use wrpc::{Clock, Error, Identity, Router, transport::webrtc::Signaling};

use super::{builder, raw::Visitor, tasks};
use crate::support::{
    eventually,
    peer::{Peer, host, refusal},
    webrtc::start,
};

/// A new member of the room `r`, and its id.
async fn member(router: &Router, user: Option<&str>) -> (Peer, Value) {
    let mut peer = Peer::new(router, user.map_or(host(1), |user| host(1).with_identity(Identity::new(user)))).await;
    peer.call("signaling/whoami", json!({"id": user})).await;
    let id = peer.call("signaling/join", json!({"room": "r", "data": {"user": user}})).await["result"]["id"].take();
    (peer, id)
}

async fn signal(peer: &mut Peer, data: Value) {
    peer.send(json!({"type": "event", "name": "signaling/signal", "data": data})).await;
    peer.quiet().await;
}

async fn event(peer: &mut Peer, name: &str) -> Value {
    let mut packet = peer.recv().await;
    assert_eq!(packet["name"], format!("signaling/{name}"), "{packet}");
    packet["data"].take()
}

#[tokio::test]
async fn members_meet_signal_and_leave() {
    let router = builder().build().unwrap();
    let (mut ada, _) = member(&router, Some("ada")).await;
    let mut bob = Peer::new(&router, host(2)).await;
    let id = bob.call("signaling/whoami", json!({"instance": "tab"})).await["result"]["id"].take();
    let roster = bob.call("signaling/join", json!({"room": "r", "data": 7})).await["result"].take();
    let her = &roster["members"][0];
    assert_eq!((&roster["id"], &her["id"], &her["data"]), (&id, &json!("ada"), &json!({"user": "ada"})));
    let joined = event(&mut ada, "join").await;
    let address = &joined["address"];
    assert_eq!(joined, json!({"room": "r", "id": id, "instance": "tab", "address": address, "data": 7}));
    assert_eq!(ada.call("signaling/members", json!({"room": "r"})).await["result"].as_array().unwrap().len(), 2);

    let message = json!({"type": "connect"});
    signal(&mut bob, json!({"to": "ada", "room": "r", "message": message, "from": "eve"})).await;
    assert_eq!(
        event(&mut ada, "signal").await,
        json!({
            "from": id, "instance": "tab", "address": address, "to": "ada", "toInstance": her["instance"],
            "room": "r", "message": message,
        })
    );
    assert_eq!(bob.call("signaling/leave", json!({"room": "r"})).await["result"], json!({"room": "r", "left": true}));
    assert_eq!(event(&mut ada, "leave").await["reason"], "left");
    bob.call("signaling/join", json!({"room": "r"})).await;
    drop(bob);
    event(&mut ada, "join").await;
    assert_eq!(event(&mut ada, "leave").await["reason"], "disconnect");
}

#[tokio::test]
async fn outsiders_neither_see_nor_reach_a_room() {
    let router = builder().build().unwrap();
    let (mut ada, id) = member(&router, None).await;
    let mut eve = Peer::new(&router, host(2)).await;
    eve.call("signaling/join", json!({"room": "other"})).await;
    assert_eq!(refusal(&eve.call("signaling/members", json!({"room": "r"})).await), (403, "not_a_member"));
    for room in ["r", "other"] {
        signal(&mut eve, json!({"to": id, "room": room, "message": {}})).await;
    }
    ada.quiet().await;
}

#[tokio::test]
async fn an_id_is_only_ever_the_callers_own() {
    let router = builder().build().unwrap();
    let (mut first, _) = member(&router, Some("ada")).await;
    let mut eve = Peer::new(&router, host(2).with_identity(Identity::new("eve"))).await;
    assert_ne!(eve.call("signaling/whoami", json!({"id": "ada"})).await["result"]["id"], "ada");

    let (_second, id) = member(&router, Some("ada")).await;
    assert_eq!((id, &event(&mut first, "leave").await["reason"]), (json!("ada"), &json!("replaced")));
    for reserved in ["server", "#1"] {
        assert_ne!(member(&router, Some(reserved)).await.1, reserved);
    }
}

#[tokio::test]
async fn a_member_whose_session_has_ended_leaves_at_once_and_hears_no_more() {
    let router = builder().build().unwrap();
    let (mut ada, _) = member(&router, Some("ada")).await;
    let (mut bob, _) = member(&router, Some("bob")).await;
    event(&mut ada, "join").await;
    router.sessions().end_user("ada").await.unwrap();
    assert_eq!(event(&mut bob, "leave").await["id"], "ada");
    signal(&mut bob, json!({"to": "ada", "room": "r", "message": {}})).await;
    assert_eq!(bob.call("signaling/members", json!({"room": "r"})).await["result"].as_array().unwrap().len(), 1);
    ada.quiet().await;
}

#[tokio::test]
async fn a_member_whose_session_expires_leaves_and_no_task_stays() {
    let router = builder().clock(Clock::manual()).build().unwrap();
    let before = tasks();
    let (ada, _) = member(&router, Some("ada")).await;
    let (mut guest, _) = member(&router, None).await;
    router.clock().advance(Duration::from_secs(400 * 24 * 60 * 60));
    assert_eq!(event(&mut guest, "leave").await["id"], "ada");
    drop((ada, guest, member(&router, Some("bob")).await));
    eventually(async || tasks() == before).await;
}

#[tokio::test]
async fn the_callers_of_the_host_do_not_meet() {
    let router = builder().build().unwrap();
    start(&router);
    let (mut one, mut other) = (Visitor::new(&router, host(1)).await, Visitor::new(&router, host(2)).await);
    let id = one.0.call("signaling/whoami", json!({})).await["result"]["id"].take();
    signal(&mut other.0, json!({"to": id, "room": "wrpc", "message": {}})).await;
    assert_eq!(one.0.call("signaling/members", json!({"room": "wrpc"})).await["result"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn each_bound_holds_just_above_and_not_below() {
    let router = builder().build().unwrap();
    let (mut ada, id) = member(&router, None).await;
    let (mut bob, _) = member(&router, None).await;
    event(&mut ada, "join").await;
    let json_of = |bytes: usize| "x".repeat(bytes - 2);
    for bytes in [(64 << 10) + 1, 64 << 10] {
        signal(&mut bob, json!({"to": id, "room": "r", "message": json_of(bytes)})).await;
    }
    assert!(event(&mut ada, "signal").await["message"] == json_of(64 << 10));

    let mut join = async |room: String, data: String| {
        bob.call("signaling/join", json!({"room": room, "data": data})).await["error"]["code"].as_u64()
    };
    assert_eq!(join("é".repeat(257), json_of(2)).await, Some(400));
    assert_eq!(join("é".repeat(256), json_of(4097)).await, Some(413));
    assert_eq!(join("é".repeat(256), json_of(4096)).await, None);
    for room in 3..=32 {
        assert_eq!(join(room.to_string(), json_of(2)).await, None);
    }
    assert_eq!(join("33".into(), json_of(2)).await, Some(429));
}

#[tokio::test]
async fn the_application_decides_who_joins() {
    let admit = |_: &wrpc::Context, room: &str| if room == "r" { Ok(()) } else { Err(Error::new(403, "No")) };
    let router = Router::builder().unit(Signaling::new(admit).max_room_size(1)).build().unwrap();
    let _ada = member(&router, Some("ada")).await;
    let mut bob = Peer::new(&router, host(2).with_identity(Identity::new("bob"))).await;
    assert_eq!(bob.call("signaling/join", json!({"room": "staff"})).await["error"]["message"], "No");
    assert_eq!(refusal(&bob.call("signaling/join", json!({"room": "r"})).await), (429, "room_full"));
}

#[tokio::test]
async fn signals_to_one_peer_are_limited_and_leave_room_for_others() {
    let router = builder().clock(Clock::manual()).build().unwrap();
    let (mut eve, _) = member(&router, None).await;
    let (mut ada, _) = member(&router, Some("ada")).await;
    let (mut bob, _) = member(&router, Some("bob")).await;
    event(&mut eve, "join").await;
    event(&mut eve, "join").await;
    event(&mut ada, "join").await;
    for to in std::iter::repeat_n("ada", 1201).chain(["bob"]) {
        signal(&mut eve, json!({"to": to, "room": "r", "message": {}})).await;
    }
    for _ in 0..1200 {
        event(&mut ada, "signal").await;
    }
    ada.quiet().await;
    event(&mut bob, "signal").await;
}

#[tokio::test]
async fn signaling_for_a_host_has_no_other_room() {
    let router = Router::builder().unit(Signaling::host_only()).build().unwrap();
    start(&router);
    let Visitor(mut ada) = Visitor::new(&router, host(1).with_identity(Identity::new("ada"))).await;
    assert_eq!(refusal(&ada.call("signaling/join", json!({"room": "r"})).await), (403, "not_admitted"));
}

#[tokio::test]
async fn a_room_holds_256() {
    let router = builder().build().unwrap();
    let mut members = Vec::new();
    for _ in 0..257 {
        members.push(member(&router, None).await);
    }
    assert_eq!(members.iter().position(|(_, id)| id.is_null()), Some(256));
}

#[tokio::test]
async fn an_address_has_1200_joins_and_listings_among_12_000_calls() {
    let router = builder().clock(Clock::manual()).build().unwrap();
    // That is two calls, of which one is a join.
    let (mut peer, _) = member(&router, None).await;
    for (method, left) in [("signaling/members", 1199), ("signaling/whoami", 12_000 - 1201)] {
        for _ in 0..left {
            assert_eq!(peer.call(method, json!({"room": "r"})).await["error"], Value::Null, "{method}");
        }
        assert_eq!(refusal(&peer.call(method, json!({"room": "r"})).await), (429, "rate_limited"), "{method}");
    }
}
