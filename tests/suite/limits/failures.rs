//! `count = "failures"`: charged first, and given back only for a success that the caller waited for.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::{Stream, StreamExt, future::join_all, stream};
use serde_json::json;
use tokio::sync::Semaphore;
use wrpc::{Context, Error, Result, Router, http::StatusCode, unit};

use super::{Rig, code, count, on_every_store, statuses};
use crate::support::{LOCALHOST, eventually};

struct Auth {
    started: AtomicUsize,
    ended: AtomicUsize,
    gate: Semaphore,
}

#[unit(access = "public", hooks(on_response = note_end))]
impl Auth {
    #[procedure(rate_limit(limit = 2, window = "60s", count = "failures"))]
    fn login(&self, password: String) -> Result<()> {
        if password == "right" { Ok(()) } else { Err(Error::new(401, "Wrong password")) }
    }

    #[procedure(rate_limit(limit = 2, window = "60s", count = "failures"))]
    async fn slow(&self, password: String) -> Result<()> {
        self.started.fetch_add(1, Relaxed);
        self.gate.acquire().await.unwrap().forget();
        self.login(password)
    }

    /// Gives up, with no error, as soon as nobody waits for it.
    #[procedure(rate_limit(limit = 3, window = "60s", count = "failures"))]
    async fn polite(&self, cx: &Context) {
        self.started.fetch_add(1, Relaxed);
        cx.cancelled().await;
    }

    #[procedure(rate_limit(limit = 1, window = "60s", count = is_unauthorized))]
    fn fail(&self, code: u16) -> Result<()> {
        Err(Error::new(code, "No"))
    }

    #[procedure(rate_limit(limit = 1, window = "60s", count = "failures"))]
    fn panics(&self) {
        panic!("on purpose");
    }

    #[procedure(rate_limit(limit = 2, window = "60s", count = "failures"))]
    fn by_status(&self, cx: &Context, status: u16) {
        cx.set_status(StatusCode::from_u16(status).unwrap());
    }

    #[procedure(rate_limit(limit = 1, window = "60s", count = is_careless))]
    fn misjudged(&self) {}

    #[subscription(rate_limit(limit = 1, window = "60s", count = "failures"))]
    fn feed(&self) -> impl Stream<Item = u8> {
        stream::iter([1]).chain(stream::pending())
    }
}

fn is_unauthorized(outcome: Result<(), &Error>) -> bool {
    outcome.is_err_and(|error| error.code() == 401)
}

fn is_careless(outcome: Result<(), &Error>) -> bool {
    outcome.unwrap_err().code() == 401
}

fn note_end(cx: &Context) {
    cx.state::<Auth>().unwrap().ended.fetch_add(1, Relaxed);
}

impl Auth {
    fn new() -> Self {
        Self { started: AtomicUsize::new(0), ended: AtomicUsize::new(0), gate: Semaphore::new(0) }
    }

    fn of(rig: &Rig) -> &Self {
        rig.router.state().unwrap()
    }
}

#[tokio::test]
async fn successes_are_free_and_do_not_wipe_out_failures() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Auth::new())).await;
        let login = |password| rig.call("auth/login", json!({ "password": password }));
        assert_eq!(login("right").await.header("x-ratelimit-remaining"), Some("2"));
        let attempts = ["right", "right", "wrong", "right", "right", "wrong", "right"].map(login);
        assert_eq!(statuses(attempts).await, [200, 200, 401, 200, 200, 401, 429]);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn fifty_wrong_logins_at_once_run_a_slow_handler_twice() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Auth::new())).await;
        let attempts =
            join_all((0..50).map(|_| async { rig.call("auth/slow", json!({"password": "x"})).await.status }));
        let release = async {
            eventually(async || rig.router.limiter().recent_refusals().iter().any(|each| each.count() == 48)).await;
            Auth::of(&rig).gate.add_permits(50);
        };
        let (statuses, ()) = tokio::join!(attempts, release);
        assert_eq!((count(&statuses, 401), count(&statuses, 429)), (2, 48));
        assert_eq!(Auth::of(&rig).started.load(Relaxed), 2);
    })
    .await;
}

#[tokio::test]
async fn cancelling_timing_out_and_disconnecting_earn_no_refund() {
    let rig = Rig::new(Router::builder().unit(Auth::new())).await;
    let reaches = async |counter: &AtomicUsize, calls| eventually(async || counter.load(Relaxed) == calls).await;
    let (auth, mut socket) = (Auth::of(&rig), rig.ws().await);

    socket.send(json!({"type": "call", "id": 1, "method": "auth/polite"})).await;
    reaches(&auth.started, 1).await;
    socket.send(json!({"type": "cancel", "id": 1})).await;
    assert_eq!(code(&socket.receive().await), 499);

    socket.send(json!({"type": "call", "id": 2, "method": "auth/polite", "timeout": 1000})).await;
    reaches(&auth.started, 2).await;
    rig.at(1.0);
    assert_eq!(code(&socket.receive().await), 408);

    socket.send(json!({"type": "call", "id": 3, "method": "auth/polite"})).await;
    reaches(&auth.started, 3).await;
    drop(socket);

    reaches(&auth.ended, 3).await;
    let limit = rig.router.limiter().limit_named("auth/polite").unwrap();
    assert_eq!(limit.peek(LOCALHOST).await.unwrap().remaining(), 0);
}

#[tokio::test]
async fn a_success_after_its_window_creates_no_credit() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Auth::new())).await;
        let (auth, slow) = (Auth::of(&rig), |password| rig.call("auth/slow", json!({ "password": password })));
        let late = tokio::spawn(slow("right").into_future());
        eventually(async || auth.started.load(Relaxed) == 1).await;

        rig.at(60.0);
        let wrong = tokio::spawn(slow("wrong").into_future());
        eventually(async || auth.started.load(Relaxed) == 2).await;
        auth.gate.add_permits(9);
        assert_eq!((late.await.unwrap().status, wrong.await.unwrap().status), (200, 401));
        assert_eq!(statuses([slow("wrong"), slow("wrong")]).await, [401, 429]);
    })
    .await;
}

#[tokio::test]
async fn a_function_chooses_the_outcomes_that_count() {
    let rig = Rig::new(Router::builder().unit(Auth::new())).await;
    let calls = [503, 409, 401, 409].map(|code| rig.call("auth/fail", json!({ "code": code })));
    assert_eq!(statuses(calls).await, [503, 409, 401, 429]);
}

#[tokio::test]
async fn bad_arguments_and_panics_are_failures() {
    let rig = Rig::new(Router::builder().unit(Auth::new())).await;
    assert_eq!(rig.statuses("auth/login", 3).await, [400, 400, 429]);
    assert_eq!(rig.statuses("auth/panics", 2).await, [500, 429]);
}

#[tokio::test]
async fn a_subscription_has_succeeded_once_it_is_open() {
    let rig = Rig::new(Router::builder().unit(Auth::new())).await;
    let mut socket = rig.ws().await;
    for id in 1..=3 {
        socket.send(json!({"type": "subscribe", "id": id, "method": "auth/feed"})).await;
        assert_eq!(socket.receive().await, json!({"type": "data", "id": id, "data": 1}));
    }
}

#[tokio::test]
async fn a_failing_status_earns_no_refund_on_any_transport() {
    let rig = Rig::new(Router::builder().unit(Auth::new())).await;
    let call = |status: u16| rig.call("auth/by_status", json!({ "status": status }));
    assert_eq!(statuses([201, 201, 201, 401].map(call)).await, [201, 201, 201, 401]);
    rig.ws().await.call("auth/by_status", json!({"status": 401})).await;
    assert_eq!(call(201).await.status, 429);
}

#[tokio::test]
async fn a_panic_in_the_function_spares_the_connection_and_keeps_the_charge() {
    let rig = Rig::new(Router::builder().unit(Auth::new())).await;
    let mut socket = rig.ws().await;
    assert_eq!(socket.call("auth/misjudged", json!({})).await.get("error"), None);
    assert_eq!(code(&socket.call("auth/misjudged", json!({})).await), 429);
}

#[tokio::test]
async fn a_connection_that_a_hook_refuses_has_failed() {
    fn check_key(cx: &Context) -> Result<()> {
        if cx.caller().headers().contains_key("x-key") { Ok(()) } else { Err(Error::new(401, "No key")) }
    }
    let limit = wrpc::policy!(name = "connect", limit = 2, window = "60s", count = "failures");
    let rig = Rig::new(Router::builder().connect_limit(limit).hooks(wrpc::Hooks::new().on_connect(check_key))).await;
    for _ in 0..3 {
        rig.ws_with("/api", &[("x-key", "1")]).await.unwrap();
    }
    for status in [401, 401, 429] {
        assert_eq!(rig.ws_with("/api", &[]).await.unwrap_err().status, status);
    }
}
