//! Overrides, bans and exemptions that are made at run time.

use std::{
    net::IpAddr,
    time::{Duration, SystemTime},
};

use axum::routing::get;
use serde_json::json;
use wrpc::{
    Caller, Clock, Context, Identity, Router,
    broker::MemoryBroker,
    limit::{Limit, Limiter, Outcome, Override, Quota, RateLimitLayer, Store, Subject},
    testing, unit,
};

use super::{MINUTE, Rig, Sender, code, on_every_store, per_minute, statuses, verdict};
use crate::support::{
    LOCALHOST, eventually,
    peer::{Journal, Peer, call, settle},
    redis::Redis,
};

struct Api;

fn plan(cx: &Context) -> Option<Quota> {
    cx.session()?.has_role("paying").then_some(Quota::new(5, MINUTE))
}

#[unit]
impl Api {
    #[procedure(access = "public", rate_limit(name = "open", limit = 2, window = "1m"))]
    fn open(&self) {}

    #[procedure(rate_limit(name = "plan", limit = 1, window = "1m", key = "user", limit_with = plan))]
    fn planned(&self) {}

    #[procedure(access = "public", rate_limit(name = "paced", limit = 1, window = "1s", wait = "1m"))]
    fn paced(&self) {}

    #[procedure(access = "public", concurrency_limit(name = "turns", limit = 1, wait = "1m"))]
    async fn turn(&self, cx: &Context) {
        cx.cancelled().await;
    }

    #[subscription(access = "public", concurrency_limit(name = "feeds", limit = 1))]
    fn feed(&self) -> impl futures_util::Stream<Item = ()> {
        futures_util::StreamExt::chain(futures_util::stream::iter([()]), futures_util::stream::pending())
    }
}

fn limit_of(limit: u64) -> Override {
    Override { limit: Some(limit), ..Override::default() }
}

fn named(rig: &Rig, name: &str) -> Limit {
    rig.router.limiter().limit_named(name).unwrap()
}

/// The one limit of a node that has nothing else.
fn node(store: impl Store) -> Limit {
    Limiter::builder().store(store).build().unwrap().limit(per_minute(2).name("open")).unwrap()
}

async fn has(limit: &Limit, outcome: Outcome, remaining: u64) -> bool {
    limit.peek(LOCALHOST).await.is_ok_and(|seen| (seen.outcome(), seen.remaining()) == (outcome, remaining))
}

#[tokio::test]
async fn a_ban_holds_on_every_way_in_until_it_expires_and_uses_nothing_up() {
    on_every_store(async |builder| {
        let layered = |server: wrpc::Server, router: &Router| {
            let layer = RateLimitLayer::beside(router, per_minute(2).name("open")).unwrap();
            server.routes(axum::Router::new().route("/own", get("own")).layer(layer))
        };
        let rig = Rig::hosting(builder.unit(Api), layered).await;
        let mut socket = rig.ws().await;
        named(&rig, "open").ban(LOCALHOST, Some(MINUTE * 10)).await.unwrap();

        assert_eq!(verdict(rig.hit("api/open").await), (403, Some(600)));
        assert_eq!(verdict(rig.get("/own").await), (403, Some(600)));
        assert_eq!(code(&socket.call("api/open", json!({})).await), 403);
        let port = testing::connect(&rig.router, Caller::from_address(LOCALHOST)).await.unwrap();
        assert_eq!(port.call::<()>("api/open", ()).await.unwrap_err().reason(), Some("banned"));
        assert_eq!(named(&rig, "open").enforce(LOCALHOST).await.unwrap_err().code(), 403);
        assert_eq!(rig.hit("api/open").client("192.0.2.1").await.status, 200);

        assert_eq!(verdict(rig.at(599.0).hit("api/open").await), (403, Some(1)));
        assert_eq!(rig.at(600.0).statuses("api/open", 3).await, [200, 200, 429]);
    })
    .await;
}

#[tokio::test]
async fn an_exemption_counts_nothing_and_lifting_it_keeps_the_callers_numbers() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Api)).await;
        let open = named(&rig, "open");
        open.set_override_for(LOCALHOST, limit_of(3), None).await.unwrap();
        open.ban(LOCALHOST, None).await.unwrap();
        open.exempt(LOCALHOST, None).await.unwrap();
        assert_eq!(rig.statuses("api/open", 5).await, [200; 5]);
        open.lift(LOCALHOST).await.unwrap();
        assert_eq!(rig.statuses("api/open", 4).await, [200, 200, 200, 429]);
        open.set_override(Override { shadow: Some(true), ..Override::default() }, None).await.unwrap();
        assert_eq!(rig.statuses("api/open", 2).await, [200; 2]);
    })
    .await;
}

#[tokio::test]
async fn a_callers_numbers_come_before_its_quota_and_that_before_the_policys() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Api)).await;
        let free = rig.token(Identity::new("free")).await;
        let paying = rig.token(Identity::new("paying").with_role("paying")).await;
        let limits = async || {
            let replies = [rig.hit("api/planned").bearer(&free).await, rig.hit("api/planned").bearer(&paying).await];
            replies.map(|reply| reply.header("x-ratelimit-limit").unwrap().parse::<u64>().unwrap())
        };
        let plan = named(&rig, "plan");
        plan.set_override(limit_of(3), None).await.unwrap();
        assert_eq!(limits().await, [3, 5]);
        plan.set_override_for(Subject::new().user("paying"), limit_of(1 << 40), Some(MINUTE)).await.unwrap();
        assert_eq!(limits().await, [3, 1 << 40]);
        plan.set_override(Override::default(), None).await.unwrap();
        rig.at(60.0);
        assert_eq!(limits().await, [1, 5]);
    })
    .await;
}

#[tokio::test]
async fn a_concurrency_limit_takes_changes_too() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Api)).await;
        let (feeds, mut sockets) = (named(&rig, "feeds"), Vec::new());
        let mut subscribe = async || {
            let mut socket = rig.ws().await;
            socket.send(json!({"type": "subscribe", "id": 1, "method": "api/feed"})).await;
            let status = code(&socket.receive().await);
            sockets.push(socket);
            status
        };
        assert_eq!([subscribe().await, subscribe().await], [200, 429]);
        feeds.set_override(limit_of(2), None).await.unwrap();
        assert_eq!([subscribe().await, subscribe().await], [200, 429]);
        feeds.exempt(LOCALHOST, None).await.unwrap();
        assert_eq!(subscribe().await, 200);
        feeds.ban(LOCALHOST, None).await.unwrap();
        assert_eq!(subscribe().await, 403);
    })
    .await;
}

struct Mailer(Journal);

#[unit]
impl Mailer {
    #[consumer(queue = "mail", attempts = 1, rate_limit(name = "mail", limit = 9, window = "1m", key = arg(to)))]
    fn send(&self, to: String) {
        self.0.note(format_args!("{to}"));
    }
}

#[tokio::test]
async fn a_ban_stops_the_calls_that_are_held() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Api)).await;
        for (method, name) in [("api/paced", "paced"), ("api/turn", "turns")] {
            let mut peer = Peer::new(&rig.router, Caller::from_address(LOCALHOST)).await;
            for (id, method) in [(1, method), (2, method), (3, "plain/a")] {
                peer.send(call(id, method, json!({}))).await;
            }
            while peer.recv().await["id"] != 3 {}
            named(&rig, name).ban(LOCALHOST, None).await.unwrap();

            rig.clock.advance(Duration::from_secs(1));
            peer.send(json!({"type": "cancel", "id": 1})).await;
            let mut answer = peer.recv().await;
            if answer["id"] == 1 {
                answer = peer.recv().await;
            }
            assert_eq!((&answer["id"], code(&answer)), (&json!(2), 403), "{method}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_reset_of_a_billing_period_reaches_what_another_node_counted_in_an_outage() {
    let redis = Redis::start().await;
    let policy = wrpc::policy!(name = "billed", limit = 100, window = "1 month", algorithm = "calendar");
    let node = |store| Limiter::builder().store(store).build().unwrap().limit(policy).unwrap();
    let store = wrpc::limit::RedisStore::connect(redis.url()).await.unwrap();
    let (one, other) = (node(redis.store().await), node(store.clone()));
    let start = SystemTime::now() - MINUTE;
    let billed = || Subject::from(LOCALHOST).quota(Quota::between(1, start, start + MINUTE * 1440 * 30));

    redis.pause();
    assert!(other.check(billed()).await.unwrap().is_allowed());
    redis.resume();
    eventually(async || store.is_available()).await;
    assert!(!other.peek(billed()).await.unwrap().is_allowed());
    one.reset(billed()).await.unwrap();
    eventually(async || other.peek(billed()).await.unwrap().is_allowed()).await;
}

#[tokio::test]
async fn a_message_waits_until_its_ban_is_lifted() {
    let (clock, journal) = (Clock::manual(), Journal::default());
    let builder = Router::builder().queues(MemoryBroker::with_clock(clock.clone())).clock(clock.clone());
    let router = builder.unit(Mailer(journal.clone())).build().unwrap();
    let (mail, eve) = (router.limiter().limit_named("mail").unwrap(), || Subject::new().arg("to", "Eve"));
    mail.ban(eve(), None).await.unwrap();
    for to in ["eve", "ada"] {
        router.publisher().publish("mail", &json!({ "to": to })).await.unwrap();
        settle().await;
    }
    assert_eq!(journal.take(1).await, ["ada"]);
    mail.lift(eve()).await.unwrap();
    clock.advance(Duration::from_secs(1));
    assert_eq!(journal.take(1).await, ["eve"]);
}

#[tokio::test]
async fn changes_reach_the_other_node_and_hold_from_the_first_call_after_a_restart() {
    for redis in [Redis::start().await, Redis::cluster().await] {
        let (here, there) = (node(redis.store().await), node(redis.store().await));
        assert!(has(&there, Outcome::Allowed, 2).await);
        here.set_override(limit_of(7), None).await.unwrap();
        eventually(async || has(&there, Outcome::Allowed, 7).await).await;
        there.ban(LOCALHOST, None).await.unwrap();
        eventually(async || has(&here, Outcome::Banned, 0).await).await;

        let builder = Router::builder().limit_store(redis.store().await).unit(Api);
        let port = testing::connect(&builder.build().unwrap(), Caller::from_address(LOCALHOST)).await.unwrap();
        assert_eq!(port.call::<()>("api/open", ()).await.unwrap_err().reason(), Some("banned"));

        here.lift(LOCALHOST).await.unwrap();
        eventually(async || has(&there, Outcome::Allowed, 7).await).await;
        redis.flush().await;
        eventually(async || has(&there, Outcome::Allowed, 2).await).await;
    }
}

#[tokio::test]
async fn an_outage_keeps_the_changes_and_a_reset_reaches_what_a_node_counted_meanwhile() {
    let redis = Redis::start().await;
    let store = wrpc::limit::RedisStore::connect(redis.url()).await.unwrap();
    let (here, there) = (node(redis.store().await), node(store.clone()));
    let banned: IpAddr = "192.0.2.1".parse().unwrap();
    there.ban(banned, None).await.unwrap();

    redis.pause();
    assert_eq!(there.lift(banned).await.unwrap_err().reason(), Some("limit_store_unavailable"));
    assert_eq!(there.check(banned).await.unwrap().outcome(), Outcome::Banned);
    while there.check(LOCALHOST).await.unwrap().is_allowed() {}
    redis.resume();
    eventually(async || store.is_available()).await;

    assert!(has(&there, Outcome::Refused, 0).await);
    eventually(async || here.reset(LOCALHOST).await.is_ok() && has(&there, Outcome::Allowed, 2).await).await;
}

#[tokio::test]
async fn the_stored_format_is_kept_and_a_later_one_is_skipped() {
    let redis = Redis::start().await;
    let store = redis.store().await;
    let stored = r#"{"v1":{"change":{"policy":"open","caller":{"id":"00000001000000007f000001","label":"127.0.0.1"},
        "effect":{"override":{"limit":9,"window":"1h"}},"at":1,"until":null,"by":null,"note":""}}}"#;
    for (name, record) in [("later", r#"{"v2":{}}"#), ("now", stored)] {
        store.records().unwrap().put("changes", name, record, None).await.unwrap();
    }
    let seen = node(store).peek(LOCALHOST).await.unwrap();
    assert_eq!((seen.limit(), seen.window()), (9, MINUTE * 60));
}

#[tokio::test]
async fn wrong_numbers_and_too_many_changes_are_refused() {
    let clock = Clock::manual();
    let open = Limiter::builder().clock(clock.clone()).build().unwrap().limit(per_minute(2).name("open")).unwrap();
    let none = Override::default();
    for (numbers, words) in [
        (limit_of(0), "at least 1"),
        (Override { burst: Some(5), ..none }, "token bucket"),
        (Override { ban: Some(5), ..none }, "declared with one"),
    ] {
        let error = open.set_override(numbers, None).await.unwrap_err();
        assert!(error.code() == 400 && error.message().contains(words), "{error:?}");
    }
    assert_eq!(open.ban(LOCALHOST, Some(Duration::MAX)).await.unwrap_err().code(), 400);

    let address = |number: u32| IpAddr::from(number.to_be_bytes());
    for number in 0..10_000 {
        open.ban(address(number), (number == 7).then_some(MINUTE)).await.unwrap();
    }
    assert_eq!(open.ban(LOCALHOST, None).await.unwrap_err().reason(), Some("too_many_changes"));
    open.exempt(address(1), None).await.unwrap();
    open.lift(address(2)).await.unwrap();
    open.ban(address(10_000), None).await.unwrap();
    clock.advance(MINUTE);
    open.ban(LOCALHOST, None).await.unwrap();
    for number in 0..20_000 {
        let is_banned = number <= 10_000 && ![1, 2, 7].contains(&number);
        assert_eq!(open.peek(address(number)).await.unwrap().is_allowed(), !is_banned, "{number}");
    }
}

#[tokio::test]
async fn calls_take_one_round_trip_whatever_has_been_changed() {
    let redis = Redis::start().await;
    let rig = Rig::new(Router::builder().limit_store(redis.store().await).unit(Api)).await;
    named(&rig, "open").set_override(limit_of(1000), None).await.unwrap();
    redis.query::<()>("CONFIG RESETSTAT").await;
    assert_eq!(statuses((0..200).map(|_| rig.hit("api/open"))).await, [200; 200]);
    let stats: String = redis.query("INFO commandstats").await;
    let scripts = stats.split_once("cmdstat_evalsha:calls=").unwrap().1.split(',').next().unwrap();
    assert!((200..300).contains(&scripts.parse::<u32>().unwrap()), "{stats}");
}
