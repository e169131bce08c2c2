use serde_json::json;
use wrpc::{Bounds, Caller, Router};

use super::{SECOND, Work, serve};
use crate::support::{
    eventually,
    peer::{Peer, call, host, refusal, settle},
    soon,
};

fn bounded(set: impl FnOnce(&mut Bounds)) -> (Router, Work) {
    let mut bounds = Bounds::default();
    set(&mut bounds);
    serve(|builder| builder.bounds(bounds))
}

#[tokio::test]
async fn calls_and_events_hold_their_slots_until_they_end() {
    let (router, work) = bounded(|bounds| bounds.calls_per_connection = 2);
    let mut peer = Peer::new(&router, host(1)).await;
    peer.send(json!([call(1, "work/wait", json!({})), {"type": "event", "name": "work/linger"}])).await;
    peer.ask(json!({"type": "cancel", "id": 1})).await;
    assert_eq!(refusal(&peer.call("work/echo", json!({"value": 1})).await), (429, "too_many_calls"));
    work.gate.open(2);
    work.journal.take(3).await;
    assert_eq!(peer.call("work/echo", json!({"value": 1})).await["result"], 1);
}

#[tokio::test]
async fn reconnecting_frees_nothing() {
    let (router, _) = bounded(|bounds| (bounds.calls_per_address, bounds.calls) = (1, 2));
    let v6 = |address: &str| Caller::from_address(address.parse().unwrap());
    let occupy = async |caller| {
        let mut peer = Peer::new(&router, caller).await;
        peer.send(call(1, "work/wait", json!({}))).await;
        peer.quiet().await;
        drop(peer);
        eventually(async || router.connections().is_empty()).await;
    };
    let echo = async |caller| Peer::new(&router, caller).await.call("work/echo", json!({"value": 1})).await;

    occupy(v6("2001:db8::1")).await;
    assert_eq!(refusal(&echo(v6("2001:db8::2")).await), (429, "too_many_calls"));
    occupy(host(2)).await;
    assert_eq!(refusal(&echo(host(3)).await), (503, "overloaded"));
}

#[tokio::test]
async fn bytes_are_bounded_for_a_message_and_in_flight() {
    let (router, _) = bounded(|bounds| (bounds.message_bytes, bounds.bytes_per_connection) = (1000, 1500));
    let mut peer = Peer::new(&router, host(1)).await;
    let of_size = |id: u32, method: &str, size: usize| {
        let empty = call(id, method, json!({"value": ""})).to_string().len();
        call(id, method, json!({"value": "x".repeat(size - empty)}))
    };
    assert!(peer.ask(of_size(1, "work/echo", 1000)).await["result"].is_string());
    assert_eq!(refusal(&peer.ask(of_size(1, "work/echo", 1001)).await), (413, "too_large"));
    peer.send(of_size(1, "work/wait", 1000)).await;
    assert_eq!(refusal(&peer.ask(of_size(2, "work/wait", 1000)).await), (429, "too_many_calls"));
}

#[tokio::test]
async fn connections_are_capped_per_address_and_in_all() {
    let (router, _) = bounded(|bounds| (bounds.connections_per_address, bounds.connections) = (1, 2));
    let first = Peer::new(&router, host(1)).await;
    assert_eq!(router.port(host(1)).await.unwrap_err().code(), 429);
    let _second = Peer::new(&router, host(2)).await;
    assert_eq!(router.port(host(3)).await.unwrap_err().code(), 503);
    drop(first);
    eventually(async || router.connections().len() == 1).await;
    Peer::new(&router, host(1)).await.quiet().await;
}

#[test]
fn bounds_that_admit_no_full_message_are_refused() {
    let mut bounds = Bounds::default();
    bounds.message_bytes = 32 << 20;
    assert!(Router::builder().bounds(bounds).build().unwrap_err().to_string().contains("bytes_per_connection"));
}

#[tokio::test]
async fn a_queue_runs_in_order_and_refuses_when_full_or_late() {
    let (router, work) = serve(|builder| builder);
    let mut peer = Peer::new(&router, host(1)).await;
    let queued = |line: u32| call(line, "work/queued", json!({"line": line}));
    let full = peer.ask(json!([queued(1), queued(2), queued(3), queued(4)])).await;
    assert_eq!((&full["id"], refusal(&full)), (&json!(4), (503, "queue_full")));
    assert_eq!(peer.call("work/echo", json!({"value": 1})).await["result"], 1, "a queue holds up no other call");

    work.gate.open(1);
    assert_eq!(peer.recv().await["result"], 1);
    assert_eq!(work.journal.take(2).await, ["1", "2"]);
    router.clock().advance(10 * SECOND);
    assert_eq!(refusal(&peer.recv().await), (408, "queue_timeout"));
    work.gate.open(1);
    assert_eq!(peer.recv().await["result"], 2);
}

#[tokio::test]
async fn a_blocking_handler_that_times_out_keeps_its_slot() {
    let (router, work) = bounded(|bounds| bounds.calls_per_connection = 1);
    let mut peer = Peer::new(&router, host(1)).await;
    peer.send(call(1, "work/block", json!({}))).await;
    work.journal.take(1).await;
    router.clock().advance(5 * SECOND);
    assert_eq!(refusal(&peer.recv().await), (408, "timeout"));
    assert_eq!(refusal(&peer.call("work/echo", json!({"value": 1})).await), (429, "too_many_calls"));
    work.gate.open(1);
    assert!(soon(router.shutdown(30 * SECOND)).await);
}

#[tokio::test]
async fn a_peer_that_never_reads_is_no_longer_read() {
    let (router, _) = serve(|builder| builder);
    let peer = Peer::new(&router, host(1)).await;
    let packet = call(1, "work/echo", json!({"value": "x".repeat(64 << 10)})).to_string();
    let mut sent = 0;
    // On one thread, a send that is still pending after the server has had many turns will stay so.
    while sent < 1000 {
        tokio::select! {
            biased;
            _ = peer.0.send(packet.clone()) => sent += 1,
            () = settle() => break,
        }
    }
    assert!((32..200).contains(&sent), "{sent}");
}
