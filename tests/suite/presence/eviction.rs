//! Evictions that arrive, and what they race with.

use futures_util::{Stream, stream};
use serde_json::json;
use wrpc::{Context, Next, Reply, Result, unit};

use super::{Cluster, ROOM, Team, assert_closed, connect, following, listed, remove, say, team, tracked};
use crate::support::{
    peer::{Journal, call, refusal, settle, subscribe},
    serve,
};

#[tokio::test]
async fn a_user_leaves_the_room_its_presence_and_its_feed_on_every_node() {
    let (_, [east, west]) = Cluster::start().await;
    let (mut near, mut far) = (tracked(&east, "ada", 1).await, tracked(&west, "ada", 1).await);
    let (mut feed, mut bob) = (following(&west, "ada").await, following(&west, "bob").await);
    far.call("team/join", json!({"room": "other"})).await;
    let mut watching = connect(&west, "ada").await;
    watching.ask(subscribe(1, "team/online", json!({"data": 1}))).await;

    remove(&west, "ada");
    east.rooms().to_user("ada").leave(ROOM).await.unwrap();
    say(&west, "secret");
    assert_eq!(refusal(&feed.recv().await), (403, "removed"));
    assert_eq!(refusal(&watching.recv().await), (403, "evicted"));
    assert_eq!(bob.recv().await["data"], "secret");
    settle().await;
    for peer in [&mut near, &mut far, &mut feed, &mut watching] {
        peer.quiet().await;
    }
    assert_eq!((listed(&east).await, west.rooms().names()), (json!({}), vec!["other".to_owned()]));
}

#[tokio::test]
async fn an_audience_is_closed_on_every_node_but_for_its_exceptions() {
    let (_, [east, west]) = Cluster::start().await;
    let mut kept = tracked(&west, "ada", 1).await;
    let id = west.rooms().members(ROOM)[0];
    let (mut near, mut far) = (tracked(&east, "ada", 1).await, tracked(&west, "bob", 1).await);
    east.rooms().to(ROOM).except(id).close("The room is closed").await.unwrap();
    assert_closed(&mut near).await;
    assert_closed(&mut far).await;
    kept.quiet().await;
    assert_eq!(east.rooms().to_user(&"x".repeat(16 << 10)).recheck().await.unwrap_err().code(), 413);
}

#[tokio::test]
async fn a_join_whose_guard_passed_just_before_the_eviction_is_refused() {
    let (_, [east, west]) = Cluster::start().await;
    let rooms = east.rooms();
    for (audience, bob_is_evicted) in
        [(rooms.to_user("ada"), false), (rooms.to(ROOM), true), (rooms.to_everyone(), true)]
    {
        let database = west.state::<Team>().unwrap().database.write().await;
        let mut joins = Vec::new();
        for (user, method, room, is_evicted) in [
            ("ada", "team/join", ROOM, true),
            ("ada", "team/track", ROOM, true),
            ("ada", "team/join", "other", false),
            ("bob", "team/join", ROOM, bob_is_evicted),
        ] {
            let peer = connect(&west, user).await;
            peer.send(call(1, method, json!({"room": room, "data": 1}))).await;
            joins.push((peer, is_evicted));
        }
        settle().await;
        audience.leave(ROOM).await.unwrap();
        drop(database);
        for (mut peer, is_evicted) in joins {
            let answer = peer.recv().await;
            assert_eq!(answer["error"]["details"]["reason"] == "evicted", is_evicted, "{answer}");
            assert_eq!(peer.call("team/join", json!({"room": ROOM})).await["error"], json!(null));
        }
    }
}

#[tokio::test]
async fn a_join_that_is_older_than_all_remembered_evictions_is_tried_again() {
    let node = team::builder().build().unwrap();
    let (mut ada, database) = (connect(&node, "ada").await, node.state::<Team>().unwrap().database.write().await);
    ada.send(call(1, "team/join", json!({"room": ROOM}))).await;
    settle().await;
    for user in ["ada"].into_iter().chain(["bob"; 10_000]) {
        node.rooms().to_user(user).leave(ROOM).await.unwrap();
    }
    drop(database);
    assert_eq!(refusal(&ada.recv().await), (503, "call_too_old"));
}

#[tokio::test]
async fn a_subscription_whose_guard_passed_just_before_the_eviction_sends_nothing() {
    let node = team::builder().build().unwrap();
    let database = node.state::<Team>().unwrap().database.write().await;
    let mut ada = following(&node, "ada").await;
    remove(&node, "ada");
    node.rooms().to_user("ada").recheck().await.unwrap();
    drop(database);
    settle().await;
    say(&node, "secret");
    assert_eq!(refusal(&ada.recv().await), (403, "removed"));
}

#[tokio::test]
async fn values_wait_for_the_latest_verdict_and_none_is_lost() {
    let node = team::builder().build().unwrap();
    let (mut ada, mut bob) = (following(&node, "ada").await, following(&node, "bob").await);
    let database = node.state::<Team>().unwrap().database.write().await;
    node.rooms().to_everyone().recheck().await.unwrap();
    settle().await;
    remove(&node, "ada");
    node.rooms().to_user("ada").recheck().await.unwrap();
    ["one", "two"].iter().for_each(|text| say(&node, text));
    settle().await;
    bob.quiet().await;
    drop(database);
    assert_eq!(refusal(&ada.recv().await), (403, "removed"));
    assert_eq!([bob.recv().await["data"].take(), bob.recv().await["data"].take()], ["one", "two"]);
}

struct Counted(Journal);

fn guard(cx: &Context, topic: &str) -> Result<()> {
    cx.state::<Counted>().map(|counted| counted.0.note(format!("guard {topic}")))
}

async fn around(cx: &Context, next: Next<'_>) -> Result<Reply> {
    cx.state::<Counted>()?.0.note("around");
    next.run().await
}

#[unit]
impl Counted {
    #[subscription(guard = guard(topic), hooks(around = around), rate_limit(limit = 2, window = "1h", key = arg(topic)))]
    fn follow(&self, topic: String) -> impl Stream<Item = ()> {
        self.0.note(format!("handler {topic}"));
        stream::pending()
    }
}

#[tokio::test]
async fn a_recheck_runs_no_hook_or_handler_and_charges_no_limit() {
    let journal = Journal::default();
    let node = team::builder().unit(Counted(journal.clone())).build().unwrap();
    let mut ada = connect(&node, "ada").await;
    for id in [1, 2] {
        ada.send(subscribe(id, "counted/follow", json!({"topic": "a"}))).await;
        assert_eq!(journal.take(3).await, ["guard a", "around", "handler a"]);
        node.rooms().to_user("ada").recheck().await.unwrap();
        assert_eq!(journal.take(id).await, ["guard a"].repeat(id));
    }
    ada.quiet().await;
}

#[tokio::test]
async fn a_subscription_on_a_route_is_evicted_and_gets_no_events() {
    let node = team::builder().build().unwrap();
    let served = serve(&node).await;
    let mut feed = served.event_stream("/api/feed", &[("authorization", "Bearer ada")]).await;
    assert_eq!(node.rooms().to_user("ada").emit(Team::NEWS, json!("direct")).unwrap(), 0);
    say(&node, "hello");
    assert_eq!(feed.block().await.unwrap(), r#"data: "hello""#);
    remove(&node, "ada");
    node.rooms().to_user("ada").leave(ROOM).await.unwrap();
    say(&node, "secret");
    let end = feed.block().await.unwrap();
    assert!(end.starts_with("event: error") && end.contains("removed"), "{end}");
}
