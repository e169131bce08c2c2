//! What every backplane does.

use std::time::Duration;

use futures_util::StreamExt;
use serde_json::json;
use wrpc::{
    Router,
    cluster::{Backplane, MemoryBackplane, NatsBackplane, RedisBackplane},
};

use super::{Member, NEWS, node, sign_in};
use crate::support::{eventually, nats::Nats, redis::Redis, soon};

/// `east` and `west` are on one channel, and `apart` on another.
async fn conforms<B: Backplane>(east: B, west: B, apart: B) {
    let (mut own, mut other) = (east.subscribe().await.unwrap(), west.subscribe().await.unwrap());
    let mut foreign = apart.subscribe().await.unwrap();
    let messages = [vec![0, 255, b'\r', b'\n'], vec![7; 500_000], vec![1]];
    for message in &messages {
        east.publish(message.clone().into()).await.unwrap();
    }
    for message in &messages {
        assert!(soon(own.next()).await.unwrap() == message && soon(other.next()).await.unwrap() == message);
    }
    apart.publish("apart".into()).await.unwrap();
    assert_eq!(soon(foreign.next()).await.unwrap(), "apart");
    drop((own, other, foreign));

    let (east, west) = pair(east, west).await;
    every_audience_is_reached(&east, &west).await;

    let mut member = Member::new(&west, "last", "").await;
    (0..3000).for_each(|number| drop(east.rooms().to("last").emit(NEWS, json!(number))));
    east.shutdown(Duration::from_secs(30)).await;
    drop(east);
    for number in 0..3000 {
        assert_eq!(member.news().await, number);
    }
}

async fn pair<B: Backplane>(east: B, west: B) -> (Router, Router) {
    (node(Router::builder().backplane(east)).await, node(Router::builder().backplane(west)).await)
}

async fn every_audience_is_reached(east: &Router, west: &Router) {
    let odd = "a \"room\"\n*.>é";
    let near = Member::new(east, odd, "").await;
    let ada = Member::new(west, odd, &sign_in(west, "ada").await).await;
    let guest = Member::new(west, "hall", "").await;

    let rooms = east.rooms();
    let audiences = [
        ("room", rooms.to(odd)),
        ("user", rooms.to_user("ada")),
        ("union", rooms.to(odd).to("hall").to_user("ada")),
        ("except", rooms.to(odd).to("hall").except(ada.id)),
        ("far", rooms.to_connection(guest.id)),
        ("near", rooms.to_connection(near.id)),
        ("everyone", rooms.to_everyone()),
    ];
    for (name, audience) in audiences {
        audience.emit(NEWS, json!(name)).unwrap();
    }
    let expected = [
        (near, &["room", "union", "except", "near", "everyone"][..]),
        (ada, &["room", "user", "union", "everyone"]),
        (guest, &["union", "except", "far", "everyone"]),
    ];
    for (mut member, names) in expected {
        for name in names {
            assert_eq!(member.news().await, *name);
        }
        member.peer.quiet().await;
    }
}

/// Emits until something arrives, since what is sent before both nodes are back is lost.
async fn assert_mends(east: &Router, west: &Router) {
    let mut member = Member::new(west, "lobby", "").await;
    let emit = eventually(async || east.rooms().to("lobby").emit(NEWS, json!("back")).is_err());
    tokio::select! {
        news = member.news() => assert_eq!(news, "back"),
        () = emit => panic!("an emit failed"),
    }
}

async fn on(redis: &Redis) -> RedisBackplane {
    RedisBackplane::connect(&redis.url(), "shop").await.unwrap()
}

#[tokio::test]
async fn memory() {
    let backplane = MemoryBackplane::new();
    conforms(backplane.clone(), backplane, MemoryBackplane::new()).await;
}

#[tokio::test]
async fn redis() {
    let mut redis = Redis::start().await;
    let other_database = RedisBackplane::connect(&format!("{}/1", redis.url()), "shop").await.unwrap();
    conforms(on(&redis).await, on(&redis).await, other_database).await;

    let (east, west) = pair(on(&redis).await, on(&redis).await).await;
    redis.restart().await;
    assert_mends(&east, &west).await;
}

#[tokio::test]
async fn redis_cluster() {
    let redis = Redis::cluster().await;
    let other_namespace = RedisBackplane::connect(&redis.url(), "blog").await.unwrap();
    conforms(on(&redis).await, on(&redis).await, other_namespace).await;

    let (east, west) = pair(on(&redis).await, on(&redis).await).await;
    redis.query_all::<()>("CLIENT KILL TYPE pubsub").await;
    redis.query_all::<()>("CLIENT KILL TYPE normal").await;
    assert_mends(&east, &west).await;
}

#[tokio::test]
async fn nats() {
    let mut nats = Nats::start().await;
    let on = async |namespace| NatsBackplane::new(nats.broker().await, namespace);
    conforms(on("shop").await, on("shop").await, on("*").await).await;

    let (east, west) = pair(on("shop").await, on("shop").await).await;
    nats.restart().await;
    assert_mends(&east, &west).await;
}

#[test]
fn a_backplane_needs_a_runtime() {
    let error = Router::builder().backplane(MemoryBackplane::new()).build().unwrap_err();
    assert!(error.to_string().contains("inside a Tokio runtime"), "{error}");
}
