//! Who is shown, and what a watcher is told.

use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use wrpc::{Bounds, Context, PresenceEvent, Stream, schema::Api, unit};

use super::{Cluster, ROOM, connect, listed, team, track, tracked};
use crate::support::{
    peer::{Peer, host, refusal, settle, subscribe},
    soon,
};

fn member(user: &str, data: impl Into<Value>) -> Value {
    json!({"id": format!("@{user}"), "user": user, "data": data.into()})
}

#[tokio::test]
async fn a_user_with_three_tabs_on_two_nodes_leaves_when_the_last_closes() {
    let (_, [east, west]) = Cluster::start().await;
    let mut bob = connect(&east, "bob").await;
    let first = bob.ask(subscribe(1, "team/online", json!({"data": "here"}))).await;
    assert_eq!(first["data"], json!({"type": "list", "members": [member("bob", "here")]}));

    let one = tracked(&west, "ada", "idle").await;
    assert_eq!(bob.recv().await["data"], json!({"type": "join", "member": member("ada", "idle")}));
    let two = tracked(&east, "ada", "idle").await;
    settle().await;
    let three = tracked(&west, "ada", "typing").await;
    assert_eq!(bob.recv().await["data"], json!({"type": "update", "member": member("ada", "typing")}));
    assert_eq!(listed(&west).await, json!({"ada": "typing", "bob": "here"}));

    drop(three);
    assert_eq!(bob.recv().await["data"], json!({"type": "update", "member": member("ada", "idle")}));
    drop(two);
    settle().await;
    bob.quiet().await;
    drop(one);
    assert_eq!(bob.recv().await["data"], json!({"type": "leave", "id": "@ada"}));
}

#[tokio::test]
async fn a_subscription_shows_its_caller_until_the_last_one_ends() {
    let node = team::builder().build().unwrap();
    for has_joined in [false, true] {
        let mut ada = connect(&node, "ada").await;
        if has_joined {
            ada.call("team/join", json!({"room": ROOM})).await;
        }
        for id in [1, 2] {
            ada.ask(subscribe(id, "team/online", json!({"data": 1}))).await;
        }
        track(&mut ada, 1).await;
        for (id, shown) in [(1, json!({"ada": 1})), (2, json!({}))] {
            assert_eq!(ada.ask(json!({"type": "unsubscribe", "id": id})).await["type"], "end");
            settle().await;
            assert_eq!(listed(&node).await, shown);
        }
        assert_eq!(node.rooms().members(ROOM).len(), usize::from(has_joined));
    }
}

#[tokio::test]
async fn a_guest_becomes_the_user_that_it_signs_in_as_and_leaves_with_that_session() {
    let (_, [east, west]) = Cluster::start().await;
    let mut guest = Peer::new(&east, host(1)).await;
    track(&mut guest, 1).await;
    settle().await;
    assert_eq!(listed(&west).await, json!({format!("#{}", east.rooms().members(ROOM)[0]): 1}));
    guest.call("team/sign_in", json!({"user": "ada"})).await;
    settle().await;
    assert_eq!(listed(&west).await, json!({"ada": 1}));
    west.sessions().end_user("ada").await.unwrap();
    settle().await;
    assert_eq!(listed(&west).await, json!({}));
}

#[tokio::test]
async fn a_watcher_that_falls_behind_gets_the_list_again() {
    let node = team::builder().build().unwrap();
    let (mut ada, mut watcher) = (tracked(&node, "ada", 0).await, node.rooms().watch_presence::<u32>(ROOM));
    assert!(matches!(watcher.next().await, Some(PresenceEvent::List { .. })));
    for number in 1..=257 {
        track(&mut ada, number).await;
    }
    let Some(PresenceEvent::List { members }) = watcher.next().await else { panic!("no list") };
    assert_eq!(members[0].data, 257);
    assert!(watcher.next().now_or_never().is_none());
    ada.call("team/leave", json!({})).await;
    assert_eq!(soon(watcher.next()).await.unwrap(), PresenceEvent::Leave { id: "@ada".into() });
}

#[tokio::test]
async fn what_is_past_a_bound_is_refused_and_changes_nothing() {
    let mut bounds = Bounds::default();
    (bounds.message_bytes, bounds.connections_per_address) = (6000, 2);
    let node = team::builder().bounds(bounds).build().unwrap();
    let (mut ada, mut bob) = (tracked(&node, "ada", "x".repeat(4094)).await, connect(&node, "bob").await);
    let mut try_track = async |room: &str, data| bob.call("team/track", json!({"room": room, "data": data})).await;

    assert_eq!(refusal(&try_track("other", json!("x".repeat(4095))).await), (413, "too_large"));
    assert_eq!(refusal(&try_track(ROOM, json!("x".repeat(2000))).await), (429, "room_full"));
    assert_eq!(refusal(&try_track(ROOM, (0..125).fold(json!(0), |inner, _| json!([inner]))).await), (400, "too_deep"));
    assert_eq!((node.rooms().names(), node.rooms().members(ROOM).len()), (vec![ROOM.to_owned()], 1));
    for room in 1..8 {
        assert!(try_track(&room.to_string(), json!(0)).await["error"].is_null());
    }
    assert_eq!(refusal(&try_track("ninth", json!(0)).await), (429, "too_many_rooms"));
    ada.call("team/leave", json!({})).await;
    assert!(try_track(ROOM, json!("x".repeat(2000))).await["error"].is_null());
}

#[tokio::test]
async fn a_member_whose_data_has_another_type_is_left_out_and_ends_nobodys_stream() {
    let node = team::builder().build().unwrap();
    let (_ada, mut bob) = (tracked(&node, "ada", 1).await, tracked(&node, "bob", "old").await);
    assert_eq!(json!(node.rooms().presence::<u8>(ROOM).await), json!([member("ada", 1)]));
    let mut watcher = node.rooms().watch_presence::<u8>(ROOM);
    let mut next = async || json!(soon(watcher.next()).await);
    assert_eq!(next().await, json!({"type": "list", "members": [member("ada", 1)]}));
    // A float that is not finite is written as `null`.
    for data in [json!("older"), json!(2), json!(f32::INFINITY), json!(3)] {
        track(&mut bob, data).await;
    }
    assert_eq!(next().await, json!({"type": "join", "member": member("bob", 2)}));
    assert_eq!(next().await, json!({"type": "leave", "id": "@bob"}));
    assert_eq!(next().await, json!({"type": "join", "member": member("bob", 3)}));
}

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
struct Cursor {
    x: f32,
}

struct Board;

#[unit(schema)]
impl Board {
    #[subscription]
    fn cursors(&self, cx: &Context) -> impl Stream<Item = PresenceEvent<Cursor>> {
        cx.rooms().watch_presence("board")
    }
}

#[test]
fn the_stream_has_a_typescript_type_that_is_named_for_its_data() {
    let types = Api::new("", "").unit::<Board>().typescript();
    for line in ["data: CursorPresenceEvent;", "members: CursorPresence[];", "type: \"leave\";", "data: Cursor;"] {
        assert!(types.contains(line), "{line} is not in {types}");
    }
}
