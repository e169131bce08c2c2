//! A session that ends on one node ends on all.

use std::time::Duration;

use wrpc::{Identity, Router, RouterBuilder, cluster::MemoryBackplane, session::RedisSessions};

use super::{Member, node, sign_in};
use crate::support::{eventually, redis::Redis};

pub(super) async fn on(redis: &Redis) -> RouterBuilder {
    Router::builder().session_store(RedisSessions::connect(&redis.url(), "wrpc").await.unwrap())
}

async fn endings_cross(redis: Redis) {
    let (east, west) = (node(on(&redis).await).await, node(on(&redis).await).await);
    let tokens = [sign_in(&east, "ada").await, sign_in(&west, "ada").await, sign_in(&east, "bob").await];
    let mut laptop = Member::subscribed(&west, &tokens[0]).await;
    let mut phone = Member::subscribed(&west, &tokens[1]).await;
    let mut bob = Member::subscribed(&west, &tokens[2]).await;

    east.sessions().end(&east.sessions().find(&tokens[0]).await.unwrap().unwrap()).await.unwrap();
    laptop.assert_ends(&west).await;
    phone.assert_signed_in().await;
    east.sessions().end_user("ada").await.unwrap();
    phone.assert_ends(&west).await;
    bob.assert_signed_in().await;
    for token in &tokens[..2] {
        assert!(west.sessions().find(token).await.unwrap().is_none());
    }
}

#[tokio::test]
async fn on_redis() {
    endings_cross(Redis::start().await).await;
}

#[tokio::test]
async fn on_redis_cluster() {
    endings_cross(Redis::cluster().await).await;
}

#[tokio::test]
async fn on_a_backplane_without_a_shared_store() {
    let authenticating = || Router::builder().authenticator(async |user: String| Ok(Some(Identity::new(user))));
    for has_own_tokens in [true, false] {
        let backplane = MemoryBackplane::new();
        let builder = || if has_own_tokens { authenticating() } else { Router::builder() }.backplane(backplane.clone());
        let (east, west) = (node(builder()).await, node(builder()).await);
        let token = if has_own_tokens { "ada".into() } else { sign_in(&west, "ada").await };
        let mut member = Member::subscribed(&west, &token).await;
        east.sessions().end_user("ada").await.unwrap();
        member.assert_ends(&west).await;
        assert_eq!(west.sessions().find(&token).await.unwrap().is_some(), has_own_tokens);
    }
}

#[tokio::test]
async fn a_late_note_spares_a_session_that_began_after_it() {
    let redis = Redis::start().await;
    let west = node(on(&redis).await).await;
    let mut old = Member::subscribed(&west, &sign_in(&west, "ada").await).await;
    redis.flush().await;
    let mut new = Member::subscribed(&west, &sign_in(&west, "ada").await).await;

    // What a node of version 1 sends for `end_user`.
    let head = r#"{"user":"ada"}"#;
    redis
        .query::<()>(&format!("PUBLISH wrpc:endings:0 \x01a-sender\0\0\0\0\0\0\0\0\x01\0\0\0\x0e\0\0\0\0{head}"))
        .await;
    old.assert_ends(&west).await;
    new.assert_signed_in().await;
}

#[tokio::test]
async fn an_ending_that_nobody_announced_is_found_in_the_store() {
    let redis = Redis::start().await;
    let west = node(on(&redis).await).await;
    let mut reconnected = Member::subscribed(&west, &sign_in(&west, "ada").await).await;
    redis.flush().await;
    let mut later = Member::subscribed(&west, &sign_in(&west, "bob").await).await;
    redis.query::<()>("CLIENT KILL TYPE pubsub").await;
    reconnected.assert_ends(&west).await;
    later.assert_signed_in().await;

    redis.flush().await;
    west.clock().advance(Duration::from_secs(30));
    later.assert_ends(&west).await;
}

#[tokio::test]
async fn an_outage_is_a_503_and_signs_nobody_out() {
    let mut redis = Redis::with_options(&["--appendonly", "yes", "--appendfsync", "always"]).await;
    let (east, west) = (node(on(&redis).await).await, node(on(&redis).await).await);
    let token = sign_in(&east, "ada").await;
    let mut ada = Member::subscribed(&west, &token).await;
    let mut bob = Member::subscribed(&west, &sign_in(&east, "bob").await).await;

    redis.kill();
    west.clock().advance(Duration::from_secs(30));
    assert_eq!(west.sessions().find(&token).await.unwrap_err().reason(), Some("sessions_unavailable"));
    ada.assert_signed_in().await;
    redis.restart().await;
    eventually(async || east.sessions().end_user("ada").await.is_ok()).await;
    ada.assert_ends(&west).await;
    bob.assert_signed_in().await;
}

#[tokio::test]
async fn one_user_cannot_fill_the_memory_store() {
    let router = node(Router::builder().max_sessions(6)).await;
    let mut first = Member::subscribed(&router, &sign_in(&router, "ada").await).await;
    for _ in 0..20 {
        router.clock().advance(Duration::from_secs(1));
        sign_in(&router, "ada").await;
    }
    first.assert_ends(&router).await;
    for user in ["bob", "cy", "di"] {
        sign_in(&router, user).await;
    }
}

#[tokio::test]
async fn a_session_over_the_users_cap_ends_the_oldest_on_every_node() {
    let redis = Redis::start().await;
    let (east, west) = (node(on(&redis).await.max_sessions_per_user(2)).await, node(on(&redis).await).await);
    let mut first = Member::subscribed(&west, &sign_in(&east, "ada").await).await;
    east.clock().advance(Duration::from_secs(60));
    let mut second = Member::subscribed(&west, &sign_in(&east, "ada").await).await;
    first.assert_signed_in().await;
    sign_in(&east, "ada").await;
    first.assert_ends(&west).await;
    second.assert_signed_in().await;
}

#[tokio::test]
async fn a_user_has_100_sessions_or_half_of_the_memory_store() {
    let redis = Redis::start().await;
    for (builder, most) in [(Router::builder(), 100), (on(&redis).await, 100), (Router::builder().max_sessions(6), 3)] {
        let router = node(builder).await;
        let first = sign_in(&router, "ada").await;
        router.clock().advance(Duration::from_secs(60));
        for count in 2..=most + 1 {
            sign_in(&router, "ada").await;
            assert_eq!(router.sessions().find(&first).await.unwrap().is_some(), count <= most, "{count}");
        }
    }
}

#[tokio::test]
async fn a_full_memory_store_refuses_a_sign_in_and_signs_nobody_out() {
    let router = node(Router::builder().max_sessions(3)).await;
    let tokens = [sign_in(&router, "ada").await, sign_in(&router, "bob").await, sign_in(&router, "cy").await];
    assert_eq!(router.sessions().start(Identity::new("di")).await.unwrap_err().code(), 503);
    for token in tokens {
        assert!(router.sessions().find(&token).await.unwrap().is_some());
    }
}
