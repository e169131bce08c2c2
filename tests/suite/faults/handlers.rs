//! Handlers and hooks that never end, and the log while calls keep failing.

use serde_json::json;
use wrpc::{Clock, Context, Error, Hooks, Identity, Result};

use super::{SECOND, Transport, builder, stage};
use crate::support::{
    eventually,
    log::Log,
    peer::{Peer, call, host, refusal, settle},
};

super::on!(every connection: service_returns_after_handlers_that_never_end);

async fn service_returns_after_handlers_that_never_end(transport: Transport) {
    let stage =
        stage(transport, |bounds| (bounds.calls_per_address, bounds.abandoned_timeout) = (4, 20 * SECOND)).await;
    let (mut raw, clock) = (stage.raw(transport).await, stage.router.clock());
    let mark = call(9, "faulty/mark", json!({}));
    for id in 1..=4 {
        raw.send(call(id, "faulty/hang", json!({}))).await;
    }
    assert_eq!(refusal(&raw.ask(&mark).await), (429, "too_many_calls"));
    clock.advance(20 * SECOND);
    assert_eq!(refusal(&raw.ask(&mark).await), (429, "too_many_calls"), "a handler that is waited for stays");

    raw.ask(json!({"type": "cancel", "id": 1})).await;
    settle().await;
    clock.advance(19 * SECOND);
    assert_eq!(refusal(&raw.ask(&mark).await), (429, "too_many_calls"));
    clock.advance(SECOND);
    eventually(async || raw.ask(&mark).await["error"].is_null()).await;
}

#[tokio::test]
async fn a_request_that_is_given_up_frees_its_slot_in_the_end() {
    let stage = stage(Transport::Http, |bounds| bounds.calls_per_address = 1).await;
    let mut raw = stage.raw(Transport::Http).await;
    let mut hang = call(1, "faulty/hang", json!({}));
    hang["timeout"] = json!(1);
    let tick = async {
        loop {
            tokio::time::sleep(SECOND / 100).await;
            stage.router.clock().advance(SECOND / 1000);
        }
    };
    tokio::select! {
        answer = raw.ask(hang) => assert_eq!(refusal(&answer), (408, "timeout")),
        () = tick => {}
    }
    let mark = call(2, "faulty/mark", json!({}));
    assert_eq!(refusal(&raw.ask(&mark).await), (429, "too_many_calls"));
    stage.router.clock().advance(600 * SECOND);
    eventually(async || raw.ask(&mark).await["error"].is_null()).await;
}

#[tokio::test]
async fn a_flood_of_failures_leaves_a_few_lines_that_count_the_rest() {
    let down = async |_: String| -> Result<Option<Identity>> { Err(Error::new(503, "the store is down")) };
    for (method, caller, code) in
        [("faulty/fail", host(1), 500), ("faulty/panic", host(1), 500), ("system/authenticate", host(1), 503)]
    {
        let log = Log::capture();
        let router = builder(|_| {}).clock(Clock::manual()).authenticator(down).build().unwrap();
        let mut peer = Peer::new(&router, caller).await;
        for _ in 0..3 {
            for _ in 0..100 {
                assert_eq!(refusal(&peer.call(method, json!({"token": "t"})).await).0, code);
            }
            router.clock().advance(10 * SECOND);
        }
        let text = log.text();
        assert_eq!(text.lines().count(), 12, "{text}");
        assert!(text.ends_with("99\n") && text.lines().all(|line| line.contains(method)), "{text}");
    }
}

#[tokio::test]
async fn a_hook_that_never_ends_is_dropped_like_a_handler() {
    async fn check(cx: &Context) -> Result<()> {
        observe(cx).await;
        Ok(())
    }
    async fn observe(cx: &Context) {
        if cx.meta("hang").is_some() {
            std::future::pending::<()>().await;
        }
    }
    for hooks in [Hooks::new().on_request(check), Hooks::new().pre_handler(check), Hooks::new().on_response(observe)] {
        let router = builder(|bounds| bounds.calls_per_address = 1).hooks(hooks).clock(Clock::manual());
        let router = router.build().unwrap();
        let (mut peer, mut hang) = (Peer::new(&router, host(1)).await, call(1, "faulty/once", json!({})));
        hang["meta"] = json!({"hang": true});
        peer.send(hang).await;
        assert_eq!(refusal(&peer.ask(json!({"type": "cancel", "id": 1})).await).0, 499);
        settle().await;
        router.clock().advance(599 * SECOND);
        settle().await;
        assert_eq!(refusal(&peer.call("faulty/fill", json!({"bytes": 1})).await), (429, "too_many_calls"));
        router.clock().advance(SECOND);
        settle().await;
        assert_eq!(peer.call("faulty/fill", json!({"bytes": 1})).await["result"], "x");
    }
}

#[tokio::test]
async fn a_hook_that_never_ends_on_a_malformed_packet_is_dropped_too() {
    let hooks = Hooks::new().on_error(async |_: &Context, error: &Error| {
        if error.code() != 429 {
            std::future::pending::<()>().await;
        }
    });
    let router = builder(|bounds| bounds.calls_per_address = 1).hooks(hooks).clock(Clock::manual()).build().unwrap();
    let (leaver, mut peer) = (Peer::new(&router, host(1)).await, Peer::new(&router, host(1)).await);
    leaver.send(json!("no packet")).await;
    settle().await;
    drop(leaver);
    settle().await;
    assert_eq!(refusal(&peer.call("faulty/fill", json!({"bytes": 1})).await), (429, "too_many_calls"));
    router.clock().advance(600 * SECOND);
    settle().await;
    assert_eq!(peer.call("faulty/fill", json!({"bytes": 1})).await["result"], "x");
}

#[tokio::test]
async fn a_connection_whose_last_hook_never_ends_is_let_go() {
    let hooks = Hooks::new().on_disconnect(async |_: &Context| std::future::pending::<()>().await);
    let router = builder(|_| {}).hooks(hooks).clock(Clock::manual()).build().unwrap();
    drop(Peer::new(&router, host(1)).await);
    settle().await;
    assert_eq!(router.connections().len(), 1);
    router.clock().advance(600 * SECOND);
    eventually(async || router.connections().is_empty()).await;
}
