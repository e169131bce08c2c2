//! A call that is not the caller's fault, or that never ran, does not use up the caller's quota.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use futures_util::{
    Stream, StreamExt,
    stream::{self, FuturesUnordered},
};
use serde_json::{Value, json};
use wrpc::{
    Bounds, Context, Eager, Error, Identity, Result, Router,
    limit::{KeyBy, Policy, RateLimitLayer, Subject},
    session::{SessionId, SessionStore},
    unit,
};

use super::{Rig, Sender, code, on_every_store, per_minute, statuses, verdict};
use crate::support::{
    LOCALHOST, eventually,
    peer::{Gate, Peer, call, host, refusal, subscribe},
    redis::Redis,
};

const PAID: Policy = wrpc::policy!(name = "paid", limit = 10, window = "30 days", key = "user");
const ADDRESS: Policy = wrpc::policy!(name = "address", limit = 100, window = "1h");
const BY_HAND: Policy = wrpc::policy!(name = "by-hand", limit = 1, window = "1h");

#[derive(Clone, Default)]
struct Api(Gate);

#[unit(rate_limit(policy = PAID), rate_limit(policy = ADDRESS))]
impl Api {
    #[procedure(rate_limit(limit = 2, window = "1m", key = "global"))]
    fn shared(&self) {}

    #[procedure(queue(concurrency = 1, size = 1, timeout = "5s"))]
    async fn queued(&self) {
        self.0.pass().await;
    }

    #[subscription(max_open = 1)]
    fn feed(&self) -> impl Stream<Item = ()> {
        stream::pending()
    }

    #[procedure(hooks(pre_handler = enforce))]
    fn hooked(&self) {}

    #[procedure]
    async fn midway(&self, cx: &Context) -> Result<()> {
        enforce(cx).await
    }
}

async fn enforce(cx: &Context) -> Result<()> {
    cx.limiter().limit(BY_HAND)?.enforce(cx).await.map(drop)
}

async fn paid_left(router: &Router) -> u64 {
    router.limiter().limit(PAID).unwrap().peek(Subject::new().user("ada")).await.unwrap().remaining()
}

async fn ada(router: &Router) -> Peer {
    Peer::new(router, host(1).with_identity(Identity::new("ada"))).await
}

#[tokio::test]
async fn a_call_that_a_later_limit_refuses_costs_only_its_address_and_the_routers_limits() {
    on_every_store(async |builder| {
        let ceiling = per_minute(50).key(KeyBy::User);
        let rig = Rig::new(builder.unit(Api::default()).ceiling_limit(ceiling)).await;
        let token = rig.token(Identity::new("ada")).await;
        let served = statuses([0; 12].map(|_| rig.hit("api/shared").bearer(&token))).await;
        assert_eq!(served, [[200; 2].as_slice(), &[429; 10]].concat());

        let left = async |name: &str, subject: Subject<'_>| {
            rig.router.limiter().limit_named(name).unwrap().peek(subject).await.unwrap().remaining()
        };
        assert_eq!(paid_left(&rig.router).await, 8);
        assert_eq!(left("address", LOCALHOST.into()).await, 88);
        assert_eq!(left("ceiling", Subject::new().user("ada")).await, 38);
    })
    .await;
}

#[tokio::test]
async fn in_a_burst_nobody_is_told_to_wait_for_quota_that_is_about_to_come_back() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Api::default())).await;
        let token = rig.token(Identity::new("ada")).await;
        let batch = (1..=12).map(|id| call(id, "api/shared", json!({}))).collect();
        let answers = rig.post("/api").bearer(&token).json(batch).await.json();
        let wait = |answer: &Value| answer["error"]["details"]["retryAfterMs"].as_u64().unwrap_or(0);
        assert_eq!(answers.as_array().unwrap().iter().map(wait).max(), Some(60_000));
        assert_eq!(paid_left(&rig.router).await, 8);
    })
    .await;
}

#[tokio::test]
async fn a_call_that_is_shed_or_refused_before_its_handler_is_given_back() {
    let rig = Rig::new(Router::builder().unit(Api::default())).await;
    let mut peer = ada(&rig.router).await;
    let queued = |id: u8| call(id, "api/queued", json!({}));
    assert_eq!(refusal(&peer.ask(json!([queued(1), queued(2), queued(3)])).await), (503, "queue_full"));
    peer.quiet().await;
    rig.at(5.0);
    assert_eq!(refusal(&peer.recv().await), (408, "queue_timeout"));
    assert_eq!(paid_left(&rig.router).await, 9);

    let feeds = json!([subscribe(1, "api/feed", json!({})), subscribe(2, "api/feed", json!({}))]);
    assert_eq!(refusal(&peer.ask(feeds).await), (429, "too_many_subscriptions"));
    assert_eq!(paid_left(&rig.router).await, 8);

    assert_eq!(code(&peer.call("api/hooked", json!({})).await), 200);
    assert_eq!(code(&peer.call("api/hooked", json!({})).await), 429);
    assert_eq!(paid_left(&rig.router).await, 7);

    assert_eq!(code(&peer.call("api/midway", json!({})).await), 429);
    assert_eq!(paid_left(&rig.router).await, 6, "its handler has run");
}

#[tokio::test]
async fn a_layer_gives_back_what_its_later_limit_refuses() {
    let rig = Rig::hosting(Router::builder(), |server, router| {
        let layer = RateLimitLayer::beside(router, [PAID, per_minute(2).name("all").key(KeyBy::Global)]).unwrap();
        server.routes(axum::Router::new().route("/own", axum::routing::get("Hello")).layer(layer))
    })
    .await;
    let token = rig.token(Identity::new("ada")).await;
    assert_eq!(statuses([0; 4].map(|_| rig.get("/own").bearer(&token))).await, [200, 200, 429, 429]);
    assert_eq!(paid_left(&rig.router).await, 8);
}

#[derive(Clone, Default)]
struct Auth(Gate);

#[unit(access = "public", rate_limit(name = "login", limit = 3, window = "1h", count = "failures"))]
impl Auth {
    #[procedure]
    async fn login(&self, cx: &Context, password: String) -> Result<String> {
        match &*password {
            "right" => cx.sign_in(Identity::new("ada")).await.map_err(|_| Error::new(500, "Try later")),
            "provoking" => Err(Error::new(503, "The database is unhappy")),
            _ => Err(Error::new(401, "Wrong password")),
        }
    }

    #[procedure]
    async fn slow(&self, cx: &Context, password: String) -> Result<String> {
        self.0.pass().await;
        self.login(cx, password).await
    }
}

/// Keeps nothing, and fails while it is down.
#[derive(Clone, Default)]
struct Flaky(Arc<AtomicBool>);

impl Flaky {
    fn answer<T: Default>(&self) -> Eager<'_, Result<T>> {
        Eager::now(if self.0.load(Relaxed) { Err(Error::internal("down")) } else { Ok(T::default()) })
    }
}

impl SessionStore for Flaky {
    fn save<'a>(&'a self, _: SessionId, _: &'a Identity) -> Eager<'a, Result<()>> {
        self.answer()
    }
    fn load(&self, _: SessionId) -> Eager<'_, Result<Option<Identity>>> {
        self.answer()
    }
    fn remove<'a>(&'a self, _: &'a str, _: SessionId) -> Eager<'a, Result<()>> {
        self.answer()
    }
    fn remove_user<'a>(&'a self, _: &'a str) -> Eager<'a, Result<()>> {
        self.answer()
    }
    fn trim<'a>(&'a self, _: &'a str, _: usize) -> Eager<'a, Result<Vec<SessionId>>> {
        self.answer()
    }
}

#[tokio::test]
async fn a_session_store_that_is_down_is_not_the_callers_failure() {
    on_every_store(async |builder| {
        let store = Flaky::default();
        let rig = Rig::new(builder.unit(Auth::default()).session_store(store.clone())).await;
        let login = |password| rig.call("auth/login", json!({ "password": password }));
        store.0.store(true, Relaxed);
        assert_eq!(statuses(["right"; 5].map(login)).await, [500; 5]);
        assert_eq!(statuses(["right"; 5].map(|it| login(it).header("cookie", "token=stale"))).await, [503; 5]);
        store.0.store(false, Relaxed);
        assert_eq!(
            statuses(["right", "provoking", "wrong", "wrong", "right"].map(login)).await,
            [200, 503, 401, 401, 429]
        );
    })
    .await;
}

#[tokio::test]
async fn undecided_charges_do_not_set_the_wait() {
    on_every_store(async |builder| {
        let auth = Auth::default();
        let rig = Rig::new(builder.unit(auth.clone())).await;
        let limit = rig.router.limiter().limit_named("login").unwrap();
        for (password, status, retry_after) in [("right", 200, None), ("wrong", 429, Some("3600"))] {
            let slow = || rig.call("auth/slow", json!({ "password": password })).into_future();
            let running = [0; 3].map(|_| tokio::spawn(slow()));
            eventually(async || limit.peek(LOCALHOST).await.unwrap().remaining() == 0).await;
            let crowded = slow().await;
            assert_eq!((crowded.status, crowded.header("retry-after")), (429, Some("1")));
            assert_eq!(crowded.error()["details"]["retryAfterMs"], 1000);

            auth.0.open(3);
            futures_util::future::join_all(running).await;
            let next = rig.call("auth/login", json!({"password": "right"})).await;
            assert_eq!((next.status, next.header("retry-after")), (status, retry_after));
        }
    })
    .await;
}

#[derive(Clone, Default)]
struct Strict(Auth);

#[unit(access = "public")]
impl Strict {
    #[procedure(rate_limit(limit = 3, window = "1h", count = "failures", ban = 1, ban_for = "1 day"))]
    async fn ban(&self, cx: &Context, password: String) -> Result<String> {
        self.0.slow(cx, password).await
    }

    #[procedure(rate_limit(limit = 3, window = "1h", count = "failures", penalty = "backoff"))]
    async fn penalty(&self, cx: &Context, password: String) -> Result<String> {
        self.0.slow(cx, password).await
    }
}

#[tokio::test]
async fn only_decided_charges_lead_to_a_ban_or_penalty() {
    for (method, second) in [("strict/ban", (403, Some(86_400))), ("strict/penalty", (429, Some(7200)))] {
        on_every_store(async |builder| {
            let strict = Strict::default();
            let rig = Rig::new(builder.unit(strict.clone())).await;
            let login = |password| rig.call(method, json!({ "password": password })).into_future();
            let mut burst: FuturesUnordered<_> = ["right"; 10].map(login).into_iter().collect();
            let crowded: Vec<_> = burst.by_ref().take(7).map(verdict).collect().await;
            assert_eq!(crowded, [(429, Some(1)); 7]);
            strict.0.0.open(20);
            assert_eq!(burst.map(verdict).collect::<Vec<_>>().await, [(200, None); 3]);

            for (password, status) in [("right", 200), ("wrong", 401), ("wrong", 401), ("wrong", 401)] {
                assert_eq!(login(password).await.status, status);
            }
            assert_eq!(verdict(login("right").await), (429, Some(3600)));
            assert_eq!(verdict(login("right").await), second);
            rig.at(3601.0);
            assert_eq!(login("right").await.status, second.0, "it outlasts the failures");
        })
        .await;
    }
}

#[tokio::test]
async fn charges_that_are_undecided_on_another_node_do_not_set_the_wait() {
    let (redis, auth) = (Redis::start().await, Auth::default());
    let node = async || Rig::new(Router::builder().limit_store(redis.store().await).unit(auth.clone())).await;
    let (busy, idle) = (node().await, node().await);
    let login = |rig: &Rig| rig.call("auth/slow", json!({"password": "right"})).into_future();
    let running = [0; 3].map(|_| tokio::spawn(login(&busy)));
    let limit = busy.router.limiter().limit_named("login").unwrap();
    eventually(async || limit.peek(LOCALHOST).await.unwrap().remaining() == 0).await;
    for _ in 0..3 {
        assert_eq!(verdict(login(&idle).await), (429, Some(1)));
    }
    auth.0.open(3);
    futures_util::future::join_all(running).await;
}

#[tokio::test]
async fn a_request_whose_body_finds_no_room_is_given_back() {
    let mut bounds = Bounds::default();
    (bounds.message_bytes, bounds.bytes) = (400_000, 500_000);
    let auth = Auth::default();
    let rig = Rig::new(Router::builder().bounds(bounds).unit(auth.clone()).unit(Api::default())).await;
    let large = json!({"password": "right", "photo": "x".repeat(300_000)});
    let mut other = Peer::new(&rig.router, host(1)).await;
    assert_eq!(code(&other.ask(json!([call(1, "auth/slow", large), call(2, "plain/a", json!({}))])).await), 200);

    let token = rig.token(Identity::new("ada")).await;
    for method in ["api/midway", "auth/login"] {
        let headers = format!("host: localhost\r\nauthorization: Bearer {token}\r\ncontent-length: 300000");
        let response = rig.raw(format!("POST /api/{method} HTTP/1.1\r\n{headers}\r\n\r\n")).await.response().await;
        assert!(response.contains("overloaded"), "{response}");
    }
    assert_eq!(paid_left(&rig.router).await, 10);
    let logins = rig.router.limiter().limit_named("login").unwrap();
    assert_eq!(logins.peek(LOCALHOST).await.unwrap().remaining(), 3);
}
