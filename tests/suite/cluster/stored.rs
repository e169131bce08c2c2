//! What sessions leave in Redis.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use wrpc::{Identity, Router, session::RedisSessions};

use super::{node, sessions::on, sign_in};
use crate::support::{eventually, redis::Redis};

/// The session of `a token`, and the list of `ada`, as version 1 stores them. Every later release has to open these.
const ID: &str = "e3316e2bafebb6103a3418e8778c0adc960d40213a03a7e7f4fcd3426ed807bf";
const RECORD: &str = r#"{"user":"ada","roles":["admin"],"data":{"plan":"pro"},"expires":32503680000000}"#;
const LIST: &str = "wrpc:sessions-of:v1:fdee430d40bd57deeac186cd9790033d0f06f909a8806e7ce6e717ab7c7d5029";

#[tokio::test]
async fn version_1_opens_and_ends_and_is_what_is_written() {
    let redis = Redis::start().await;
    let router = node(on(&redis).await).await;
    redis.query::<()>(&format!("SET wrpc:session:v1:{ID} {RECORD}")).await;
    let bytes: String =
        (0..32).map(|at| format!("\\{}", u8::from_str_radix(&ID[2 * at..][..2], 16).unwrap())).collect();
    redis.query::<()>(&format!("EVAL redis.call('ZADD',KEYS[1],32503680000000,'{bytes}') 1 {LIST}")).await;

    let session = router.sessions().find("a token").await.unwrap().unwrap();
    assert_eq!((session.user(), session.has_role("admin")), ("ada", true));
    assert_eq!(session.data::<serde_json::Value>().unwrap()["plan"], "pro");
    assert_eq!(session.expiry(), Some(UNIX_EPOCH + Duration::from_secs(32_503_680_000)));
    router.sessions().end_user("ada").await.unwrap();
    assert_eq!(redis.query::<usize>("DBSIZE").await, 0);

    let (token, _) = router.sessions().start(Identity::clone(&session)).await.unwrap();
    let key = redis.query::<Vec<String>>("KEYS wrpc:session:v1:*").await.remove(0);
    assert_eq!(redis.query::<String>(&format!("GET {key}")).await, RECORD);
    assert!(!key.contains(&token));
}

#[tokio::test]
async fn every_key_expires_and_a_list_drops_what_has() {
    let redis = Redis::start().await;
    let router = node(on(&redis).await).await;
    sign_in(&router, "ada").await;
    for _ in 0..5 {
        let brief = Identity::new("ada").with_expiry(SystemTime::now() + Duration::from_millis(20));
        router.sessions().start(brief).await.unwrap();
    }
    eventually(async || redis.query::<Vec<String>>("KEYS *").await.len() == 2).await;
    for key in redis.query::<Vec<String>>("KEYS *").await {
        assert!((86_000..=86_400).contains(&redis.query::<i64>(&format!("TTL {key}")).await), "{key}");
    }
    let pruned = async || {
        let (_, session) = router.sessions().start(Identity::new("ada")).await.unwrap();
        router.sessions().end(&session).await.unwrap();
        redis.query::<usize>(&format!("ZCARD {LIST}")).await == 1
    };
    eventually(pruned).await;
}

#[tokio::test]
async fn another_namespace_or_a_broken_record_signs_nobody_in() {
    let redis = Redis::start().await;
    let router = node(on(&redis).await).await;
    let apart = RedisSessions::connect(&redis.url(), "other").await.unwrap();
    let token = sign_in(&node(Router::builder().session_store(apart)).await, "ada").await;
    assert!(router.sessions().find(&token).await.unwrap().is_none());

    redis.query::<()>(&format!("SET wrpc:session:v1:{ID} broken")).await;
    assert_eq!(router.sessions().find("a token").await.unwrap_err().code(), 503);
}
