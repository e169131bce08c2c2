//! Concurrency limits: what holds a lease, and that every ending gives it back.

use std::{convert::Infallible, net::IpAddr, time::Duration};

use axum::{body::Body, routing::get};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde_json::{Value, json};
use wrpc::{
    Caller, Context, Download, Error, Identity, Result, Router, RouterBuilder,
    broker::MemoryBroker,
    limit::{MemoryStore, Override, Policy, Quota, RateLimitLayer, RedisStore},
    policy, unit,
};

use super::{Rig, Sender, code, limit_headers, on_every_store, per_minute, verdict};
use crate::support::{
    LOCALHOST, eventually,
    peer::{Gate, Journal, Peer, call, host, refusal, settle, subscribe},
    redis::Redis,
};

const ONE: Policy = policy!(name = "one", concurrency = 1);
const REFUSED: (u64, &str) = (429, "concurrency_limited");

#[derive(Clone, Default)]
struct Work {
    gate: Gate,
    journal: Journal,
}

fn of_plan(cx: &Context) -> Option<Quota> {
    cx.session()?.has_role("pro").then_some(Quota::concurrency(3))
}

async fn linger(_: &Context) {
    std::future::pending::<()>().await;
}

/// One chunk at once, and the end when the gate opens.
fn chunks(gate: Gate) -> impl Stream<Item = Result<Bytes, Infallible>> {
    stream::iter([Ok(Bytes::from("first"))]).chain(stream::once(async move {
        gate.pass().await;
        Ok(Bytes::from("last"))
    }))
}

#[unit(access = "public")]
impl Work {
    async fn run(&self, name: impl ToString) {
        self.journal.note(name);
        self.gate.pass().await;
    }

    #[procedure(access = "session", concurrency_limit(limit = 2, key = "user", limit_with = of_plan))]
    async fn export(&self) {
        self.run("export").await;
    }

    #[procedure(concurrency_limit(policy = ONE))]
    fn quick(&self, ending: Option<String>) -> Result<()> {
        match ending.as_deref() {
            Some("error") => Err(Error::new(409, "No")),
            Some("panic") => panic!("as the test asked"),
            _ => Ok(()),
        }
    }

    #[procedure(concurrency_limit(policy = ONE))]
    async fn slow(&self) {
        self.run("slow").await;
    }

    #[procedure(concurrency_limit(policy = ONE), abort_on_cancel, timeout = "10s")]
    async fn abortable(&self) {
        self.run("abortable").await;
    }

    #[subscription(concurrency_limit(policy = ONE), hooks(on_unsubscribe = linger))]
    fn watch(&self) -> impl Stream<Item = u8> {
        stream::iter([1]).chain(stream::pending())
    }

    #[procedure(concurrency_limit(policy = ONE), http = "GET /file")]
    fn file(&self) -> Download {
        Download::stream(chunks(self.gate.clone()))
    }

    #[procedure(concurrency_limit(policy = ONE), http = "PUT /file")]
    fn store(&self, #[body] file: Bytes) -> usize {
        file.len()
    }

    #[procedure(concurrency_limit(limit = 1, wait = "2s"))]
    async fn patient(&self, n: u8) {
        self.run(n).await;
    }

    #[procedure(concurrency_limit(limit = 1, key = ["ip", arg(file)]), rate_limit(limit = 3, window = "1h", key = "connection", trust_key))]
    async fn convert(&self, file: String) {
        self.run(file).await;
    }

    #[procedure(concurrency_limit(name = "trial", limit = 1, shadow))]
    async fn trial(&self) {
        self.run("trial").await;
    }

    #[procedure(concurrency_limit(limit = 1, on_store_error = "deny"))]
    fn strict(&self) {}

    #[procedure(concurrency_limit(limit = 1, on_store_error = "allow"))]
    async fn lenient(&self) {
        self.run("lenient").await;
    }
}

async fn rig(builder: RouterBuilder) -> (Rig, Work) {
    let work = Work::default();
    (Rig::new(builder.unit(work.clone())).await, work)
}

/// A connection from the address that the rig's sockets have.
async fn peer(rig: &Rig) -> Peer {
    Peer::new(&rig.router, Caller::from_address(LOCALHOST)).await
}

async fn free(router: &Router) -> u64 {
    router.limiter().limit(ONE).unwrap().peek(LOCALHOST).await.unwrap().remaining()
}

fn cancel(id: u8) -> Value {
    json!({"type": "cancel", "id": id})
}

#[tokio::test]
async fn a_user_has_only_so_many_calls_open_from_any_address() {
    on_every_store(async |builder| {
        let (rig, work) = rig(builder).await;
        let (ada, bob) =
            (rig.token(Identity::new("ada")).await, rig.token(Identity::new("bob").with_role("pro")).await);
        let export = |token: &str, last: u8| rig.hit("work/export").bearer(token).client(&format!("192.0.2.{last}"));
        let open = [(&ada, 1), (&ada, 2), (&bob, 1), (&bob, 1), (&bob, 1)];
        let open = open.map(|(token, last)| tokio::spawn(export(token, last).into_future()));
        work.journal.take(5).await;

        let refused = export(&ada, 3).await;
        let details =
            json!({"reason": "concurrency_limited", "retryAfterMs": 1000, "limit": 2, "policy": "work/export"});
        assert_eq!(refused.error()["details"], details);
        assert_eq!(verdict(refused), (429, Some(1)));
        assert_eq!(export(&bob, 3).await.status, 429);
        assert_eq!(rig.router.limiter().recent_refusals()[0].user(), Some("bob"));

        work.gate.open(6);
        for call in open {
            assert_eq!(call.await.unwrap().status, 200);
        }
        let allowed = export(&ada, 3).await;
        assert_eq!((allowed.status, limit_headers(&allowed)), (200, vec![]));
    })
    .await;
}

#[tokio::test]
async fn every_ending_of_a_call_gives_its_lease_back() {
    on_every_store(async |builder| {
        let (rig, work) = rig(builder).await;
        let mut caller = peer(&rig).await;
        for (ending, expected) in [(json!(null), 200), (json!("error"), 409), (json!("panic"), 500), (json!(7), 400)] {
            assert_eq!(code(&caller.call("work/quick", json!({"ending": ending})).await), expected);
            assert_eq!(free(&rig.router).await, 1, "after a {expected}");
        }

        for ending in ["cancel", "timeout", "disconnect"] {
            let mut other = peer(&rig).await;
            other.send(call(1, "work/abortable", json!({}))).await;
            work.journal.take(1).await;
            assert_eq!(refusal(&caller.call("work/quick", json!({})).await), REFUSED);
            match ending {
                "cancel" => assert_eq!(code(&other.ask(cancel(1)).await), 499),
                "timeout" => rig.clock.advance(Duration::from_secs(10)),
                _ => drop(other),
            }
            eventually(async || free(&rig.router).await == 1).await;
        }

        // A handler that runs on keeps its lease, so cancelling gets nobody past the limit.
        caller.send(call(1, "work/slow", json!({}))).await;
        work.journal.take(1).await;
        assert_eq!(code(&caller.ask(cancel(1)).await), 499);
        assert_eq!(refusal(&caller.call("work/quick", json!({})).await), REFUSED);
        work.gate.open(1);
        eventually(async || free(&rig.router).await == 1).await;
    })
    .await;
}

#[tokio::test]
async fn a_subscription_holds_its_lease_until_it_is_replaced() {
    on_every_store(async |builder| {
        let (rig, _) = rig(builder).await;
        let mut socket = rig.ws().await;
        for id in 1..20 {
            socket.send(subscribe(id, "work/watch", json!({}))).await;
            if id > 1 {
                assert_eq!(socket.receive().await, json!({"type": "end", "id": id - 1}));
            }
            assert_eq!(socket.receive().await["type"], "data");
            assert_eq!(rig.hit("work/quick").await.status, 429);
            socket.send(json!({"type": "unsubscribe", "id": id})).await;
        }
        assert_eq!(socket.receive().await["type"], "end");
        assert_eq!(code(&socket.call("work/quick", json!({})).await), 200);
    })
    .await;
}

#[tokio::test]
async fn a_transfer_holds_its_lease_while_it_moves() {
    on_every_store(async |builder| {
        let (rig, work) = rig(builder).await;
        let is_free = async |expected| eventually(async || free(&rig.router).await == expected).await;
        let download = async || {
            let raw = rig.raw("GET /api/file HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n").await;
            raw.0.readable().await.unwrap();
            assert_eq!(rig.hit("work/quick").await.status, 429);
            raw
        };
        let whole = download().await;
        work.gate.open(1);
        assert!(String::from_utf8(whole.rest().await).unwrap().contains("last"));
        is_free(1).await;
        drop(download().await);
        is_free(1).await;

        let mut upload = rig.raw("PUT /api/file HTTP/1.1\r\nhost: localhost\r\ncontent-length: 4\r\n\r\nab").await;
        is_free(0).await;
        upload.write("cd").await;
        assert!(upload.response().await.starts_with("HTTP/1.1 200"));
        assert_eq!(free(&rig.router).await, 1);
    })
    .await;
}

#[tokio::test]
async fn behind_the_layer_a_lease_lasts_until_the_body_ends() {
    on_every_store(async |builder| {
        let gate = Gate::default();
        let rig = Rig::hosting(builder, |server, router| {
            let gate = gate.clone();
            let routes = axum::Router::new()
                .route("/slow", get(async move || Body::from_stream(chunks(gate))))
                .route("/quick", get("ok"));
            server.routes(routes.layer(RateLimitLayer::beside(router, ONE).unwrap()))
        })
        .await;
        for is_read in [true, false] {
            let raw = rig.raw("GET /slow HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n").await;
            raw.0.readable().await.unwrap();
            assert_eq!(verdict(rig.get("/quick").await), (429, Some(1)));
            if is_read {
                gate.open(1);
                raw.rest().await;
            } else {
                drop(raw);
            }
            eventually(async || free(&rig.router).await == 1).await;
        }
        assert_eq!(rig.get("/quick").await.header("content-length"), Some("2"));
    })
    .await;
}

#[tokio::test]
async fn calls_wait_for_a_lease_in_order_and_hold_up_no_others() {
    on_every_store(async |builder| {
        let (rig, work) = rig(builder).await;
        let mut caller = peer(&rig).await;
        for n in 1..=5 {
            caller.send(call(n, "work/patient", json!({"n": n}))).await;
        }
        assert_eq!(code(&caller.call("plain/a", json!({})).await), 200);
        assert_eq!(code(&caller.ask(cancel(2)).await), 499);
        assert_eq!(work.journal.take(1).await, ["1"]);
        for (ended, next) in [(1, "3"), (3, "4")] {
            work.gate.open(1);
            assert_eq!(caller.recv().await["id"], ended);
            assert_eq!(work.journal.take(1).await, [next]);
        }
        rig.at(2.0);
        let late = caller.recv().await;
        assert_eq!((&late["id"], refusal(&late)), (&json!(5), REFUSED));
    })
    .await;
}

#[tokio::test]
async fn a_call_that_finds_no_lease_uses_up_no_quota() {
    on_every_store(async |builder| {
        let (rig, work) = rig(builder).await;
        let mut caller = peer(&rig).await;
        caller.send(call(1, "work/convert", json!({"file": "a"}))).await;
        for _ in 0..5 {
            assert_eq!(refusal(&caller.call("work/convert", json!({"file": "a"})).await), REFUSED);
        }
        caller.send(call(2, "work/convert", json!({"file": "b"}))).await;
        caller.send(call(3, "work/convert", json!({"file": "c"}))).await;
        assert_eq!(work.journal.take(3).await, ["a", "b", "c"]);
        assert_eq!(refusal(&caller.call("work/convert", json!({"file": "d"})).await), (429, "rate_limited"));
    })
    .await;
}

#[tokio::test]
async fn a_shadow_reports_and_an_override_and_the_allow_list_apply() {
    let overrides = [("one", Override { limit: Some(2), ..Override::default() })];
    let (rig, work) = rig(Router::builder().limiter(|it| it.overrides(overrides).allow_list(["192.0.2.9"]))).await;
    let (mut caller, allowed) = (peer(&rig).await, Peer::new(&rig.router, host(9)).await);
    for id in 1..=2 {
        caller.send(call(id, "work/trial", json!({}))).await;
        caller.send(call(id + 2, "work/slow", json!({}))).await;
        allowed.send(call(id, "work/patient", json!({"n": id}))).await;
    }
    work.journal.take(6).await;
    let refusals = rig.router.limiter().recent_refusals();
    assert!(matches!(&refusals[..], [only] if only.policy() == "trial" && only.is_shadow()), "{refusals:?}");
    assert_eq!(refusal(&caller.call("work/quick", json!({})).await), REFUSED);
}

#[tokio::test]
async fn nodes_count_together_and_a_caller_can_go_from_one_to_the_other() {
    let (memory, redis, cluster) = (MemoryStore::new(), Redis::start().await, Redis::cluster().await);
    let on = async |redis: &Redis| Router::builder().limit_store(redis.store().await);
    let in_memory = || Router::builder().limit_store(memory.clone());
    for (one, other) in
        [(in_memory(), in_memory()), (on(&redis).await, on(&redis).await), (on(&cluster).await, on(&cluster).await)]
    {
        let ((one, work), (other, other_work)) = (rig(one).await, rig(other).await);
        for last in 1..10 {
            let mut peers = [Peer::new(&one.router, host(last)).await, Peer::new(&other.router, host(last)).await];
            for turn in 0..10 {
                assert_eq!(code(&peers[turn % 2].call("work/quick", json!({})).await), 200);
            }
            peers[0].send(call(1, "work/patient", json!({"n": 1}))).await;
            peers[0].send(call(2, "work/slow", json!({}))).await;
            work.journal.take(2).await;
            peers[1].send(call(1, "work/patient", json!({"n": 2}))).await;
            assert_eq!(refusal(&peers[1].call("work/quick", json!({})).await), REFUSED);
            assert!(other_work.journal.lines().is_empty());
            work.gate.open(2);
            assert_eq!(other_work.journal.take(1).await, ["2"]);
        }
    }
}

#[tokio::test]
async fn a_node_does_not_keep_a_lease_for_its_own_calls_while_another_has_waited_longer() {
    let redis = Redis::start().await;
    let node = async || rig(Router::builder().limit_store(redis.store().await)).await;
    let ((busy, busy_work), (other, other_work)) = (node().await, node().await);
    let (mut here, there) = (peer(&busy).await, peer(&other).await);
    here.send(call(1, "work/patient", json!({"n": 1}))).await;
    busy_work.journal.take(1).await;
    there.send(call(1, "work/patient", json!({"n": 2}))).await;
    let key = redis.query::<Vec<String>>("KEYS *:leases").await.remove(0);
    eventually(async || redis.query::<u8>(&format!("HLEN {key}")).await == 2).await;
    assert!((1..=30_000).contains(&redis.query::<i64>(&format!("PTTL {key}")).await));

    busy.at(0.5);
    here.send(call(2, "work/patient", json!({"n": 3}))).await;
    assert_eq!(code(&here.call("plain/a", json!({})).await), 200);
    busy_work.gate.open(1);
    assert_eq!(other_work.journal.take(1).await, ["2"]);
    assert!(busy_work.journal.lines().is_empty());
    other_work.gate.open(1);
    assert_eq!(busy_work.journal.take(1).await, ["3"]);
}

#[tokio::test]
async fn a_hung_redis_that_runs_old_claims_late_leaks_no_lease() {
    let redis = Redis::start().await;
    let store = RedisStore::builder(redis.url()).deadline(Duration::from_millis(300)).connect().await.unwrap();
    let (rig, _) = rig(Router::builder().limit_store(store.clone())).await;
    assert_eq!(rig.hit("work/quick").await.status, 200);
    eventually(async || store.is_available()).await;
    redis.pause();
    assert_eq!(rig.statuses("work/quick", 3).await, [200; 3]);
    redis.resume();
    eventually(async || store.is_available() && redis.query::<Vec<String>>("KEYS *:leases").await.is_empty()).await;
}

#[tokio::test]
async fn while_redis_is_down_each_node_limits_by_itself_and_then_its_leases_count_again() {
    let mut redis = Redis::start().await;
    let (rig, work) = rig(Router::builder().limit_store(redis.store().await)).await;
    let mut caller = peer(&rig).await;
    redis.kill();
    for (id, method) in [(1, "work/slow"), (2, "work/lenient"), (3, "work/lenient")] {
        caller.send(call(id, method, json!({}))).await;
        work.journal.take(1).await;
    }
    assert_eq!(refusal(&caller.call("work/quick", json!({})).await), REFUSED);
    assert_eq!(refusal(&caller.call("work/strict", json!({})).await), (503, "limit_store_unavailable"));
    assert_eq!(free(&rig.router).await, 0);

    redis.restart().await;
    let other = Router::builder().clock(rig.router.clock().clone()).limit_store(redis.store().await).build().unwrap();
    eventually(async || free(&other).await == 0).await;
    work.gate.open(3);
    eventually(async || redis.query::<Vec<String>>("KEYS *:leases").await.is_empty()).await;
}

#[tokio::test]
async fn messages_wait_for_a_lease_and_those_of_other_keys_go_on() {
    struct Jobs(Work);

    #[unit]
    impl Jobs {
        #[consumer(queue = "jobs", concurrency = 2, attempts = 1, concurrency_limit(limit = 1, key = arg(tenant)))]
        async fn job(&self, tenant: String, n: u8) {
            self.0.run(format!("{tenant}{n}")).await;
        }
    }

    on_every_store(async |builder| {
        let work = Work::default();
        let rig = Rig::new(builder.queues(MemoryBroker::new()).unit(Jobs(work.clone()))).await;
        for (tenant, n) in [("a", 1), ("a", 2), ("a", 3), ("a", 4), ("b", 1)] {
            rig.router.publisher().publish("jobs", &json!({"tenant": tenant, "n": n})).await.unwrap();
            settle().await;
        }
        assert_eq!(work.journal.take(2).await, ["a1", "b1"]);
        work.gate.open(5);
        assert_eq!(work.journal.take(3).await, ["a2", "a3", "a4"]);
    })
    .await;
}

#[tokio::test]
async fn it_stacks_with_rate_limits_and_takes_the_place_of_none() {
    struct Open(Work);

    #[unit(access = "public", rate_limit(off), concurrency_limit(limit = 1))]
    impl Open {
        #[procedure]
        async fn slow(&self) {
            self.0.run("open").await;
        }
    }

    let open = Work::default();
    let builder = Router::builder().default_limit(per_minute(2)).ceiling_limit(Policy::concurrency(2));
    let (rig, work) = rig(builder.unit(Open(open.clone()))).await;
    let mut caller = peer(&rig).await;
    assert_eq!(rig.statuses("work/quick", 3).await, [200, 200, 429]);
    rig.at(60.0);

    caller.send(call(1, "open/slow", json!({}))).await;
    assert_eq!(caller.call("open/slow", json!({})).await["error"]["details"]["policy"], "open/*");
    caller.send(call(2, "work/slow", json!({}))).await;
    work.journal.take(1).await;
    assert_eq!(caller.call("plain/a", json!({})).await["error"]["details"]["policy"], "ceiling");
}

#[tokio::test]
async fn misuse_is_refused_with_advice() {
    let mistake = |builder: RouterBuilder| builder.build().unwrap_err().to_string();
    assert!(mistake(Router::builder().default_limit(ONE)).contains("cannot be a concurrency limit"));
    assert!(mistake(Router::builder().connect_limit(ONE)).contains("cannot be a concurrency limit"));
    assert!(mistake(Router::builder().ceiling_limit(ONE.token_bucket())).contains("has no"));
    assert!(
        mistake(Router::builder().ceiling_limit(ONE).default_limit(per_minute(1).name("one")))
            .contains("two different")
    );

    let limit = Router::builder().build().unwrap().limiter().limit(ONE).unwrap();
    assert_eq!(limit.check(IpAddr::from([192, 0, 2, 1])).await.unwrap_err().code(), 500);
}
