//! Rate limits that hold a call instead of refusing it.

use std::time::{Duration, UNIX_EPOCH};

use axum::routing::get;
use serde_json::{Value, json};
use wrpc::{
    Clock, Router, RouterBuilder,
    limit::{RateLimitLayer, RedisStore},
    unit,
};

use super::{Plain, Rig, code, on_every_store, per_minute, verdict};
use crate::support::{
    peer::{Journal, Peer, call, host, refusal, settle},
    redis::Redis,
    soon,
};

struct Paced(Journal);

#[unit(access = "public")]
impl Paced {
    #[procedure(rate_limit(limit = 1, window = "1s", wait = "3s"))]
    fn sliding(&self, n: u32) {
        self.0.note(n);
    }

    #[procedure(rate_limit(limit = 1, window = "1s", algorithm = "fixed", wait = "3s"))]
    fn fixed(&self, n: u32) {
        self.0.note(n);
    }

    #[procedure(rate_limit(limit = 10, window = "10s", algorithm = "token_bucket", burst = 1, wait = "3s"))]
    fn bucket(&self, n: u32) {
        self.0.note(n);
    }

    #[procedure(rate_limit(limit = 10, window = "10s", algorithm = "token_bucket", cost = |n| *n, wait = "1m"))]
    fn weighed(&self, n: u32) {
        self.0.note(n);
    }

    #[procedure(rate_limit(limit = 1, window = "1s", wait = "1m"), rate_limit(limit = 2, window = "1h"))]
    fn capped(&self, n: u32) {
        self.0.note(n);
    }

    #[procedure(
        rate_limit(limit = 1, window = "10s", key = ["ip", arg(n)], wait = "1m"),
        rate_limit(limit = 2, window = "1s", key = "global", wait = "1m"),
    )]
    fn shared(&self, n: u32) {
        self.0.note(n);
    }

    #[procedure(rate_limit(limit = 100, window = "1s", algorithm = "fixed", wait = "1m"))]
    fn many(&self, n: u32) {
        self.0.note(n);
    }

    #[procedure(rate_limit(limit = 2, window = "1 day", algorithm = "calendar", wait = "1m"))]
    fn daily(&self, n: u32) {
        self.0.note(n);
    }

    #[procedure(rate_limit(limit = 5, window = "20ms", wait = "1m"))]
    fn brisk(&self, n: u32) {
        self.0.note(n);
    }

    #[event(rate_limit(limit = 1, window = "1s", wait = "3s"))]
    fn ring(&self, n: u32) {
        self.0.note(n);
    }
}

async fn rig(builder: RouterBuilder) -> (Rig, Journal, Peer) {
    let journal = Journal::default();
    let rig = Rig::new(builder.unit(Paced(journal.clone()))).await;
    let peer = Peer::new(&rig.router, host(1)).await;
    (rig, journal, peer)
}

/// Sends the calls with these numbers and one more. Returns the answers that come before that one's.
async fn burst(peer: &mut Peer, method: &str, numbers: impl IntoIterator<Item = u32>) -> Vec<Value> {
    for (id, n) in (1..).zip(numbers) {
        peer.send(call(id, method, json!({"n": n}))).await;
    }
    peer.send(call("last", "plain/a", json!({}))).await;
    let mut answers = Vec::new();
    loop {
        match peer.recv().await {
            last if last["id"] == "last" => return answers,
            answer => answers.push(answer),
        }
    }
}

#[tokio::test]
async fn calls_that_can_pass_in_time_are_held_in_order_and_the_rest_are_refused_at_once() {
    on_every_store(async |builder| {
        let (rig, journal, mut peer) = rig(builder).await;
        for method in ["paced/sliding", "paced/fixed", "paced/bucket"] {
            let answers = burst(&mut peer, method, 1..=6).await;
            let waits: Vec<_> = answers.iter().map(|it| it["error"]["details"]["retryAfterMs"].as_u64()).collect();
            assert_eq!(waits, [None, Some(4000), Some(4000)], "{method}: {answers:?}");
            assert_eq!(journal.take(1).await, ["1"]);
            for n in 2..=4 {
                rig.clock.advance(Duration::from_secs(1));
                let answer = peer.recv().await;
                assert_eq!((&answer["id"], code(&answer)), (&json!(n), 200), "{method}");
                assert_eq!(journal.take(1).await, [n.to_string()]);
            }
        }
        assert_eq!(rig.router.limiter().recent_refusals().iter().map(|it| it.count()).sum::<u64>(), 6);
    })
    .await;
}

#[tokio::test]
async fn a_cancelled_call_gives_its_place_back_and_is_not_charged() {
    on_every_store(async |builder| {
        let (rig, journal, mut peer) = rig(builder).await;
        burst(&mut peer, "paced/sliding", 1..=4).await;
        for id in [2, 4] {
            assert_eq!(code(&peer.ask(json!({"type": "cancel", "id": id})).await), 499);
        }
        settle().await;
        let mut gone = Peer::new(&rig.router, host(1)).await;
        assert!(burst(&mut gone, "paced/sliding", [5]).await.is_empty());
        drop(gone);
        settle().await;
        assert!(burst(&mut peer, "paced/sliding", [6, 7]).await.is_empty());
        assert_eq!(journal.take(1).await, ["1"]);
        for (second, n) in [(1.0, "3"), (2.0, "6"), (3.0, "7")] {
            rig.at(second);
            assert_eq!(journal.take(1).await, [n]);
        }
    })
    .await;
}

#[tokio::test]
async fn a_cheap_call_does_not_overtake_a_costly_one() {
    on_every_store(async |builder| {
        let (rig, journal, mut peer) = rig(builder).await;
        let answers = burst(&mut peer, "paced/weighed", [8, 5]).await;
        assert_eq!((answers.len(), journal.take(1).await), (1, vec!["8".to_owned()]));
        let mut other = Peer::new(&rig.router, host(1)).await;
        let answers = burst(&mut other, "paced/weighed", [1, 11]).await;
        assert_eq!(answers.iter().map(refusal).collect::<Vec<_>>(), [(429, "cost_too_high")]);
        for (second, n) in [(3.0, "5"), (4.0, "1")] {
            rig.at(second);
            assert_eq!(journal.take(1).await, [n]);
        }
    })
    .await;
}

#[tokio::test]
async fn a_limit_without_wait_still_refuses() {
    on_every_store(async |builder| {
        let (rig, _, mut peer) = rig(builder).await;
        assert_eq!(burst(&mut peer, "paced/capped", 1..=3).await.len(), 1);
        rig.at(1.0);
        assert_eq!(code(&peer.recv().await), 200);
        assert_eq!(peer.recv().await["error"]["details"]["policy"], "paced/capped#2");
    })
    .await;
}

#[tokio::test]
async fn a_call_that_waits_for_its_own_bucket_holds_up_nobody_at_a_shared_one() {
    on_every_store(async |builder| {
        let (rig, journal, mut peer) = rig(builder).await;
        burst(&mut peer, "paced/shared", [1, 1, 2, 3]).await;
        assert_eq!(journal.take(2).await, ["1", "2"]);
        for (second, n) in [(1.0, "3"), (10.0, "1")] {
            rig.at(second);
            assert_eq!(journal.take(1).await, [n]);
        }
    })
    .await;
}

#[tokio::test]
async fn an_address_has_only_so_many_calls_held() {
    on_every_store(async |builder| {
        let (rig, journal, mut peer) = rig(builder).await;
        let mut peers = Vec::new();
        for hundred in 0..6 {
            let mut peer = Peer::new(&rig.router, host(1)).await;
            peers.push((burst(&mut peer, "paced/many", hundred * 100..hundred * 100 + 100).await.len(), peer));
        }
        assert!(peers.iter().map(|(answered, _)| *answered).eq([100, 0, 0, 0, 0, 0]));
        assert_eq!(refusal(&peer.call("paced/many", json!({"n": 600})).await), (429, "rate_limited"));
        for hundred in 0..6 {
            rig.at(hundred.into());
            let expected: Vec<_> = (0..100).map(|n| (hundred * 100 + n).to_string()).collect();
            assert_eq!(journal.take(100).await, expected);
        }
    })
    .await;
}

#[tokio::test]
async fn calls_that_are_held_past_midnight_count_toward_the_new_day() {
    let (clock, journal) =
        (Clock::manual_at(UNIX_EPOCH + Duration::from_secs(20_000 * 86_400 - 5)), Journal::default());
    let builder = Router::builder().unit(Plain).unit(Paced(journal.clone())).clock(clock.clone());
    let router = builder.build().unwrap();
    let mut peer = Peer::new(&router, host(1)).await;
    assert!(burst(&mut peer, "paced/daily", 1..=5).await.iter().map(code).eq([200, 200, 429]));
    clock.advance(Duration::from_secs(5));
    assert_eq!(journal.take(4).await, ["1", "2", "3", "4"]);
    assert!(burst(&mut peer, "paced/daily", [6]).await.iter().map(code).eq([200, 200, 429]));
}

#[tokio::test]
async fn with_real_clocks_every_held_call_passes_in_order() {
    let (redis, journal) = (Redis::start().await, Journal::default());
    let store = RedisStore::builder(redis.url()).deadline(Duration::from_secs(30)).connect().await.unwrap();
    let router = Router::builder().unit(Paced(journal.clone())).limit_store(store).build().unwrap();
    let mut peer = Peer::new(&router, host(1)).await;
    for n in 1..=40 {
        peer.send(call(n, "paced/brisk", json!({"n": n}))).await;
    }
    for _ in 1..=40 {
        assert_eq!(code(&peer.recv().await), 200);
    }
    assert_eq!(journal.lines(), (1..=40).map(|n| n.to_string()).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_held_event_outlasts_its_connection() {
    let (rig, journal, mut peer) = rig(Router::builder()).await;
    for n in 1..=2 {
        peer.send(json!({"type": "event", "name": "paced/ring", "data": {"n": n}})).await;
    }
    assert_eq!(code(&peer.call("plain/a", json!({})).await), 200);
    drop(peer);
    settle().await;
    rig.at(1.0);
    assert_eq!(journal.take(2).await, ["1", "2"]);
}

#[tokio::test]
async fn requests_wait_over_http_and_behind_the_layer() {
    let policy = per_minute(1).name("site").wait(Duration::from_secs(60));
    let rig = Rig::hosting(Router::builder().default_limit(policy.name("default")), |server, router| {
        server.routes(
            axum::Router::new().route("/page", get("ok")).layer(RateLimitLayer::beside(router, policy).unwrap()),
        )
    })
    .await;
    for path in ["/page", "/api/plain/a"] {
        let request = || Box::pin(if path == "/page" { rig.get(path) } else { rig.post(path) }.into_future());
        assert_eq!(request().await.status, 200);
        // One of the two is held, which leaves no room in time for the other.
        let (refused, held) = futures_util::future::select(request(), request()).await.factor_first();
        assert_eq!(verdict(refused), (429, Some(120)));
        rig.clock.advance(Duration::from_secs(60));
        assert_eq!(soon(held).await.status, 200);
    }
}
