//! The binding on a real NATS server.

use std::{
    cell::Cell,
    env,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use async_nats::{ConnectOptions, HeaderMap};
use futures_util::{StreamExt, future::join_all};
use serde_json::json;
use wrpc::{
    Client, Router,
    broker::{Binding, Bus, Message, NatsBroker},
    client::dial,
};

use super::{billing, calling, client};
use crate::support::{eventually, log::Log, nats::Nats, soon};

#[tokio::test]
async fn a_plain_nats_client_calls_by_the_documented_subjects_and_headers() {
    let nats = Nats::start().await;
    let (router, _) = billing(Router::builder());
    Binding::new(&router, "billing").start(nats.broker().await).await.unwrap();

    let plain = nats.client().await;
    let mut replies = plain.subscribe("wrpc.direct.me~2E1").await.unwrap();
    let mut headers = HeaderMap::new();
    headers.insert("wrpc-kind", "request");
    headers.insert("wrpc-correlation", "42");
    let call = calling("billing/echo", json!({"n": 7})).body;
    plain.publish_with_reply_and_headers("wrpc.direct.wrpc~2Ebilling", "me.1", headers, call).await.unwrap();

    let response = soon(replies.next()).await.unwrap();
    assert_eq!(response.payload, r#"{"type":"callback","id":1,"result":7}"#);
    let headers = response.headers.unwrap();
    let framing = ["wrpc-kind", "wrpc-correlation", "wrpc-text"].map(|name| headers.get(name).unwrap().as_str());
    assert_eq!(framing, ["response", "42", "1"]);
}

#[tokio::test]
async fn what_nats_cannot_carry_fails_that_call_alone() {
    let nats = Nats::start().await;
    for dialer in nats.serve(&billing(Router::builder()).0).await {
        let client = client(dialer).await;
        let answer = client.call::<String>("billing/pad", json!({"bytes": 2 << 20})).await.unwrap_err();
        assert_eq!((answer.code(), answer.reason()), (500, Some("answer_too_large")));
        let call = client.call::<String>("billing/pad", json!({"bytes": "x".repeat(2 << 20)})).await.unwrap_err();
        assert_eq!(call.code(), 413);
        assert_eq!(client.call::<String>("billing/pad", json!({"bytes": 1})).await.unwrap(), "x");
    }
}

#[tokio::test]
async fn a_message_has_1_mib() {
    let nats = Nats::start().await;
    let broker = nats.broker().await;
    let mut listener = broker.listen("here").await.unwrap();
    let of_size = |bytes| Message::new(vec![b' '; bytes - "NATS/1.0\r\na: b\r\n\r\n".len()]).with_header("a", "b");
    assert_eq!(broker.send("here", of_size((1 << 20) + 1)).await.unwrap_err().code(), 413);
    broker.send("here", of_size(1 << 20)).await.unwrap();
    assert_eq!(soon(listener.next()).await.unwrap(), of_size(1 << 20));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_restart_under_load_fails_no_call() {
    let nats = Nats::start().await;
    let instance = async || {
        let (router, unit) = billing(Router::builder());
        (Binding::new(&router, "billing").start(nats.broker().await).await.unwrap(), router, unit)
    };
    let mut old = instance().await;
    let (client, is_over) =
        (client(dial::Broker::stateless(nats.broker().await, "billing")).await, AtomicBool::new(false));
    let load = (0..32).map(|_| async {
        let mut calls = 0;
        while !is_over.load(Relaxed) {
            assert_eq!(client.call::<usize>("billing/echo", json!({"n": calls})).await.unwrap(), calls);
            calls += 1;
        }
        calls
    });
    let restarts = async {
        let mut handled = 0;
        for _ in 0..5 {
            let new = instance().await;
            let before = old.2.started.load(Relaxed);
            eventually(async || new.2.started.load(Relaxed) > 20 && old.2.started.load(Relaxed) > before + 20).await;
            old.0.leave().await;
            assert!(old.1.shutdown(Duration::from_secs(30)).await);
            handled += std::mem::replace(&mut old, new).2.started.load(Relaxed);
        }
        is_over.store(true, Relaxed);
        handled
    };
    let (calls, handled) = tokio::join!(join_all(load), restarts);
    assert_eq!(calls.iter().sum::<usize>(), handled + old.2.started.load(Relaxed));
}

#[tokio::test]
async fn the_service_is_back_after_nats_restarts() {
    let mut nats = Nats::start().await;
    let [_, stateless] = nats.serve(&billing(Router::builder()).0).await;
    let client = Client::builder().dial(stateless).timeout(Duration::from_millis(300)).connect().await.unwrap();
    nats.restart().await;
    eventually(async || client.call::<u8>("billing/echo", json!({"n": 1})).await.is_ok()).await;
}

#[tokio::test]
async fn a_call_during_an_outage_fails_at_once_and_is_not_kept() {
    let mut nats = Nats::start().await;
    let (broker, (router, unit)) = (nats.broker().await, billing(Router::builder()));
    Binding::new(&router, "billing").start(broker.clone()).await.unwrap();
    let client = Client::builder().dial(dial::Broker::stateless(broker.clone(), "billing"));
    let client = client.timeout(Duration::from_millis(500)).connect().await.unwrap();
    nats.kill();
    eventually(async || format!("{broker:?}").contains("is_connected: false")).await;
    assert_eq!(client.call::<u8>("billing/echo", json!({"n": 1})).await.unwrap_err().code(), 503);
    nats.restart().await;
    eventually(async || client.call::<serde_json::Value>("system/transports", ()).await.is_ok()).await;
    assert_eq!(unit.started.load(Relaxed), 0);
}

#[tokio::test]
async fn a_listener_holds_65536_messages_and_the_rest_leave_a_short_log() {
    let (nats, log) = (Nats::start().await, Log::capture());
    let broker = nats.broker().await;
    let (listener, mut last) = (broker.listen("flooded").await.unwrap(), broker.listen("last").await.unwrap());
    for _ in 0..65_536 + 1000 {
        broker.send("flooded", Message::default()).await.unwrap();
    }
    broker.send("last", Message::default()).await.unwrap();
    soon(last.next()).await.unwrap();
    let held = tokio::task::unconstrained(listener.ready_chunks(100_000).next()).await;
    assert_eq!(held.unwrap().len(), 65_536);
    eventually(async || log.text().contains("slow consumer")).await;
    assert!(log.text().lines().count() <= 15, "{}", log.text());
}

#[tokio::test]
async fn a_listener_keeps_64_mib_of_large_messages_in_their_order() {
    let nats = Nats::start().await;
    let broker = nats.broker().await;
    let (mut listener, mut last) = (broker.listen("flooded").await.unwrap(), broker.listen("last").await.unwrap());
    for (sent, kept) in [(80, 68), (68, 68)] {
        for number in 0..sent {
            broker.send("flooded", Message::new(vec![number; 1_000_000])).await.unwrap();
            broker.send("last", Message::default()).await.unwrap();
            soon(last.next()).await.unwrap();
        }
        for number in 0..kept {
            assert_eq!(soon(listener.next()).await.unwrap().body[0], number);
        }
    }
    listener.leave().await.unwrap();
    assert!(soon(listener.next()).await.is_none());
}

#[tokio::test]
async fn credentials_in_the_url_are_presented() {
    let cases = [(r#"user: ada, password: "p@ss/word""#, "ada:p%40ss%2Fword@"), ("token: secret", "secret@")];
    for (authorization, credentials) in cases {
        let nats = Nats::with_config(&format!("authorization {{ {authorization} }}")).await;
        assert_eq!(NatsBroker::connect(&nats.url()).await.unwrap_err().code(), 503);
        NatsBroker::connect(&nats.url().replace("//", &format!("//{credentials}"))).await.unwrap();
    }
}

#[tokio::test]
async fn options_hold_for_listening_too() {
    let nats = Nats::with_config("authorization { token: secret }").await;
    let broker = NatsBroker::connect_with(&nats.url(), ConnectOptions::with_token("secret".into())).await.unwrap();
    let mut listener = broker.listen("here").await.unwrap();
    broker.send("here", Message::new("hello")).await.unwrap();
    assert_eq!(soon(listener.next()).await.unwrap().body, "hello");
}

#[tokio::test]
async fn any_of_several_servers_will_do() {
    let (mut first, second) = (Nats::start().await, Nats::start().await);
    first.kill();
    let broker = NatsBroker::connect(&format!("{}, {}", first.url(), second.url())).await.unwrap();
    let mut listener = broker.listen("here").await.unwrap();
    broker.send("here", Message::new("hello")).await.unwrap();
    assert_eq!(soon(listener.next()).await.unwrap().body, "hello");
}

#[tokio::test]
async fn the_listening_thread_ends_with_its_last_user_even_in_an_outage() {
    thread_local!(static UNTIL_THE_THREAD_ENDS: Cell<Option<Arc<()>>> = const { Cell::new(None) });
    let (mut nats, token) = (Nats::start().await, Arc::new(()));
    let (weak, own) = (Arc::downgrade(&token), thread::current().id());
    let options = ConnectOptions::new().reconnect_delay_callback(move |attempt| {
        // A second attempt shows that the outage has been noticed.
        UNTIL_THE_THREAD_ENDS.set(weak.upgrade().filter(|_| attempt > 1 && thread::current().id() != own));
        Duration::from_millis(10)
    });
    let broker = NatsBroker::connect_with(&nats.url(), options).await.unwrap();
    let mut listener = broker.listen("here").await.unwrap();
    drop(broker);
    let sender = nats.broker().await;
    sender.send("here", Message::new("hello")).await.unwrap();
    assert_eq!(soon(listener.next()).await.unwrap().body, "hello");

    nats.kill();
    eventually(async || Arc::strong_count(&token) > 1).await;
    drop(listener);
    eventually(async || Arc::strong_count(&token) == 1).await;
}

/// Once any subscriber has been set, `tracing` passes nothing more to the `log` crate, in the whole process.
#[tokio::test]
async fn listening_sets_no_subscriber_in_a_program_that_has_none() {
    const ALONE: &str = "WRPC_TEST_ALONE";
    if env::var_os(ALONE).is_none() {
        let mut alone = Command::new(env::current_exe().unwrap());
        let output = alone.args([thread::current().name().unwrap(), "--exact"]).env(ALONE, "1").output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        return assert!(report.contains(" 1 passed"), "{report}");
    }
    let nats = Nats::start().await;
    let _listener = nats.broker().await.listen("here").await.unwrap();
    assert!(!tracing::dispatcher::has_been_set());
}
