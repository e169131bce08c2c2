//! The binding's two modes, on the broker in memory.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use futures_util::TryStreamExt;
use serde_json::{Value, json};
use wrpc::{
    Client, Clock, Router,
    broker::{Binding, Bus, MemoryBroker, Message},
    client::dial,
    transport::ForwardingHeader,
};

use super::{Sender, billing, body, calling, client};
use crate::support::{
    eventually,
    peer::{refusal, settle},
    soon,
};

async fn serve(binding: Binding) -> Sender<MemoryBroker> {
    let bus = MemoryBroker::new();
    binding.start(bus.clone()).await.unwrap();
    Sender::new(bus).await
}

fn farewell(message: &Message) -> &str {
    assert_eq!(message.header("wrpc-kind"), Some("bye"));
    message.header("wrpc-reason").unwrap()
}

#[tokio::test]
async fn all_senders_are_one_caller_whatever_they_claim() {
    let (router, _) = billing(Router::builder());
    let mut sender = serve(Binding::new(&router, "billing")).await;
    let from = |address| calling("billing/limited", json!({})).with_header("x-forwarded-for", address);
    assert_eq!(sender.request(from("192.0.2.1")).await["error"], Value::Null);
    client(dial::Broker::session(sender.bus.clone(), "billing")).await.call::<()>("billing/limited", ()).await.unwrap();

    sender.send("wrpc.billing", "request", "r", from("192.0.2.2")).await;
    let response = sender.recv().await;
    assert_eq!((refusal(&body(&response)).0, response.header("retry-after")), (429, Some("3600")));
}

#[tokio::test]
async fn a_trusted_gateway_says_who_is_calling() {
    let (router, _) = billing(Router::builder());
    let mut sender = serve(Binding::new(&router, "billing").trust_gateway(ForwardingHeader::XForwardedFor)).await;
    let mut codes = Vec::new();
    for chain in ["192.0.2.1", "198.51.100.1, 192.0.2.1", "::ffff:192.0.2.1", "192.0.2.2", "unknown", "", "0.0.0.0"] {
        let answer = sender.request(calling("billing/limited", json!({})).with_header("X-Forwarded-For", chain)).await;
        codes.push(answer["error"]["code"].as_u64().unwrap_or(200));
    }
    assert_eq!(codes, [200, 200, 429, 200, 200, 200, 429]);
}

#[tokio::test]
async fn both_modes_carry_a_token_and_meta() {
    let (router, _) = billing(Router::builder());
    let bus = serve(Binding::new(&router, "billing")).await.bus;
    for dialer in [dial::Broker::session(bus.clone(), "billing"), dial::Broker::stateless(bus, "billing")] {
        let anonymous = client(dialer.clone()).await.call::<Value>("billing/whoami", ()).await;
        assert_eq!(anonymous.unwrap_err().code(), 403);
        let ada = Client::builder().dial(dialer).token("user:ada").meta("tenant", "acme").connect().await.unwrap();
        assert_eq!(ada.call::<Value>("billing/whoami", ()).await.unwrap(), json!(["ada", "broker:billing", "acme"]));
    }
}

#[tokio::test]
async fn bad_requests_are_refused_and_the_service_goes_on() {
    let (router, _) = billing(Router::builder());
    let mut sender = serve(Binding::new(&router, "billing")).await;
    sender.bus.send("wrpc.billing", calling("billing/echo", json!({"n": 1}))).await.unwrap();
    sender.send("wrpc.billing", "shout", "r", Message::default()).await;

    assert_eq!(refusal(&sender.request(Message::new("{")).await), (400, "malformed_json"));
    assert_eq!(refusal(&sender.request(Message::new(vec![b' '; 5 << 20])).await), (413, "too_large"));
    let subscribe = r#"{"type":"subscribe","id":1,"method":"billing/count"}"#;
    assert_eq!(refusal(&sender.request(Message::new(subscribe)).await), (400, "needs_connection"));
    let echo = || calling("billing/echo", json!({"n": 7}));
    assert_eq!(refusal(&sender.request(echo().with_header("x-wrpc-meta", "{")).await).0, 400);
    let mut crowded = echo();
    crowded.headers.extend((0..40_000).map(|n| (format!("x-{n}").into(), "\0".repeat(n % 9000 / 8999))));
    assert_eq!(sender.request(crowded).await["result"], 7);
}

#[tokio::test]
async fn a_session_carries_subscriptions_and_ends_with_its_client() {
    let (router, _) = billing(Router::builder());
    let bus = serve(Binding::new(&router, "billing")).await.bus;
    let client = client(dial::Broker::session(bus, "billing")).await;
    let values = client.subscribe::<u32>("billing/count", json!({"to": 5000})).await.unwrap();
    assert!(soon(values.try_collect::<Vec<_>>()).await.unwrap().into_iter().eq(0..5000));
    assert_eq!(router.connections().len(), 1);
    drop(client);
    eventually(async || router.connections().is_empty()).await;
}

#[tokio::test]
async fn a_gap_in_the_numbers_ends_the_session() {
    let (router, _) = billing(Router::builder());
    let mut sender = serve(Binding::new(&router, "billing")).await;
    let welcome = sender.hello("s").await;
    for number in ["1", "2"] {
        assert_eq!(sender.ping(&welcome, number.parse().unwrap()).await.header("wrpc-seq"), Some(number));
    }
    assert_eq!(farewell(&sender.ping(&welcome, 4).await), "protocol error");
    settle().await;
    assert_eq!(farewell(&sender.ping(&welcome, 3).await), "unknown session");
    assert!(router.connections().is_empty());
}

#[tokio::test]
async fn a_session_ends_ninety_seconds_after_its_last_packet() {
    let clock = Clock::manual();
    let (router, _) = billing(Router::builder().clock(clock.clone()));
    let mut sender = serve(Binding::new(&router, "billing")).await;
    let welcome = sender.hello("s").await;
    for number in 1..=3 {
        clock.advance(Duration::from_secs(89));
        settle().await;
        assert_eq!(body(&sender.ping(&welcome, number).await)["type"], "pong");
    }
    clock.advance(Duration::from_secs(90));
    assert_eq!(farewell(&sender.recv().await), "no answer to a ping");
}

#[tokio::test]
async fn sessions_have_a_cap_of_their_own_and_cannot_be_taken_over() {
    let (router, _) = billing(Router::builder());
    let most = router.bounds().connections_per_address + 1;
    let mut sender = serve(Binding::new(&router, "billing").max_sessions(most)).await;
    let first = sender.hello("0").await;
    assert_eq!(farewell(&sender.hello("0").await), "invalid_session");
    assert_eq!(farewell(&sender.hello("").await), "invalid_session");
    for id in 1..most {
        assert_eq!(sender.hello(&id.to_string()).await.header("wrpc-kind"), Some("welcome"));
    }
    let refused = Client::builder().dial(dial::Broker::session(sender.bus.clone(), "billing")).connect().await;
    assert_eq!(refused.unwrap_err().reason(), Some("overloaded"));
    assert_eq!(body(&sender.ping(&first, 1).await)["type"], "pong");
}

#[tokio::test]
async fn a_shutdown_waits_for_the_answers_of_both_modes() {
    let (router, unit) = billing(Router::builder());
    let bus = serve(Binding::new(&router, "billing")).await.bus;
    let session = client(dial::Broker::session(bus.clone(), "billing")).await;
    let stateless = client(dial::Broker::stateless(bus, "billing")).await;
    let shutdown = async {
        eventually(async || unit.started.load(Relaxed) == 2).await;
        let open = async {
            settle().await;
            unit.gate.open(2);
        };
        tokio::join!(router.shutdown(Duration::from_secs(30)), open).0
    };
    let calls = tokio::join!(session.call("billing/held", ()), stateless.call("billing/held", ()), shutdown);
    assert_eq!((calls.0.unwrap(), calls.1.unwrap(), calls.2), (true, true, true));
    assert_eq!(Binding::new(&router, "billing").start(MemoryBroker::new()).await.unwrap_err().code(), 503);
}

#[tokio::test]
async fn a_session_takes_no_packet_behind_16_mib_of_unread_ones() {
    for past in [0, 1] {
        let (router, _) = billing(Router::builder());
        let mut sender = serve(Binding::new(&router, "billing")).await;
        let welcome = sender.hello("s").await;
        // Each counts 256 bytes more than it has. On one thread, all arrive before the session reads any.
        let quarter = (4 << 20) - 256;
        for (number, bytes) in (1..).zip([quarter, quarter, quarter, quarter + past, 15]) {
            let ping = Message::new(" ".repeat(bytes - 15) + r#"{"type":"ping"}"#);
            let ping = ping.with_header("wrpc-seq", format!("{number}"));
            sender.send(welcome.header("wrpc-inbox").unwrap(), "packet", "s", ping).await;
        }
        let mut last = sender.recv().await;
        while last.header("wrpc-kind") == Some("packet") && last.header("wrpc-seq") != Some("5") {
            last = sender.recv().await;
        }
        assert_eq!(last.header("wrpc-reason"), [None, Some("sending too fast")][past]);
    }
}
