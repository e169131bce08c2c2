//! Half-received messages and unwritten answers count against their address and the server.

use serde_json::{Value, json};
use wrpc::{Bounds, Caller, Clock, Router, transport::webrtc::Signaling};

use super::{SECOND, Stage, Transport, builder, stage};
use crate::{
    support::{
        self, LOCALHOST, Served, eventually,
        http::Raw,
        peer::{Peer, call, host, refusal, settle},
        webtransport::framed,
        ws::Ws,
    },
    webrtc::raw::RawPeer,
};

super::on!(every connection: unread_answers_count_until_their_reader_goes, a_reader_that_never_reads_is_closed);

/// An address has room for one message of this size, and not for two.
const SIZE: usize = 90_000;

fn tight(bounds: &mut Bounds) {
    (bounds.message_bytes, bounds.bytes_per_address) = (100_000, 130_000);
}

fn router() -> Router {
    builder(tight).unit(Signaling::host_only().public()).clock(Clock::manual()).build().unwrap()
}

/// The code of the answer to a large call.
async fn probe(router: &Router, caller: Caller) -> u64 {
    let Ok(port) = router.port(caller).await else { return 429 };
    let answer = Peer(port).call("faulty/fill", json!({"bytes": 0, "pad": "x".repeat(SIZE)})).await;
    answer["error"]["code"].as_u64().unwrap_or(200)
}

async fn fills_up(router: &Router) {
    eventually(async || probe(router, Caller::from_address(LOCALHOST)).await == 429).await;
    assert_eq!(probe(router, host(2)).await, 200);
}

async fn empties(router: &Router) {
    eventually(async || probe(router, Caller::from_address(LOCALHOST)).await == 200).await;
}

/// A ping, but for its last byte.
fn unfinished() -> String {
    format!(r#"{{"type":"ping"{}"#, " ".repeat(SIZE))
}

/// A text frame whose mask changes nothing.
fn frame(text: &str) -> Vec<u8> {
    [&[0x81, 0xff][..], &(text.len() as u64).to_be_bytes(), &[0; 4], text.as_bytes()].concat()
}

async fn write(socket: &mut Ws, bytes: &[u8]) {
    tokio::io::AsyncWriteExt::write_all(socket.stream.get_mut(), bytes).await.unwrap();
}

async fn half_a_frame(server: &Served) -> Ws {
    let mut socket = server.ws().await;
    write(&mut socket, frame(&(unfinished() + "}")).split_last().unwrap().1).await;
    socket
}

#[tokio::test]
async fn half_a_websocket_message() {
    let router = router();
    let server = support::serve(&router).await;
    let mut first = half_a_frame(&server).await;
    fills_up(&router).await;
    let mut second = half_a_frame(&server).await;
    assert_eq!(refusal(&second.receive().await), (429, "too_many_calls"));
    assert_eq!(second.close_code().await, 1013);
    write(&mut first, b"}").await;
    assert_eq!(first.receive().await["type"], "pong");
    empties(&router).await;

    let third = half_a_frame(&server).await;
    fills_up(&router).await;
    drop(third);
    empties(&router).await;
}

#[tokio::test]
async fn one_byte_of_the_next_frame_does_not_count_as_much_as_the_last_message() {
    let router = router();
    let server = support::serve(&router).await;
    let mut socket = server.ws().await;
    write(&mut socket, &[frame(&(unfinished() + "}")), vec![0x89]].concat()).await;
    socket.receive().await;
    settle().await;
    assert_eq!(probe(&router, Caller::from_address(LOCALHOST)).await, 200);
}

#[tokio::test]
async fn half_a_message_counts_against_the_server_too() {
    let router = builder(|bounds| (bounds.message_bytes, bounds.bytes) = (100_000, 130_000)).build().unwrap();
    let server = support::serve(&router).await;
    let first = half_a_frame(&server).await;
    eventually(async || probe(&router, host(2)).await == 503).await;
    assert_eq!(refusal(&half_a_frame(&server).await.receive().await), (503, "overloaded"));
    drop(first);
    empties(&router).await;
}

#[tokio::test]
async fn half_a_webtransport_message() {
    let router = router();
    let host = support::webtransport::serve(&router).await;
    let (mut first, mut second, whole) = (host.session().await, host.session().await, framed(0, unfinished() + "}"));
    first.write(&whole[..whole.len() - 1]).await;
    fills_up(&router).await;
    second.write(&whole[..whole.len() - 1]).await;
    assert_eq!(refusal(&second.receive().await), (429, "too_many_calls"));
    assert_eq!(second.farewell().await, 1013);
    first.write("}").await;
    assert_eq!(first.receive().await["type"], "pong");
    empties(&router).await;
}

#[tokio::test]
async fn half_a_webrtc_message() {
    let router = router();
    support::webrtc::start(&router);
    let begin = async || {
        let peer = RawPeer::connect(&router).await;
        for fragment in unfinished().as_bytes().chunks(10_000) {
            peer.send(0, fragment).await;
        }
        peer
    };
    let first = begin().await;
    fills_up(&router).await;
    let second = begin().await;
    assert_eq!(refusal(&second.recv().await.unwrap()), (429, "too_many_calls"));
    assert_eq!(second.recv().await.unwrap()["error"]["details"]["closeCode"], 1013);
    first.send(2, b"}").await;
    assert_eq!(first.recv().await.unwrap()["type"], "pong");
    empties(&router).await;
    tokio::join!(first.close(), second.close());
}

/// A link that is not read until the clock moves, and has then sent this many calls of 16,000 bytes.
async fn paused_link(calls: usize, set: impl FnOnce(&mut Bounds)) -> (Router, Clock, RawPeer) {
    let (clock, builder) = (
        Clock::manual(),
        builder(|bounds| {
            (bounds.wasted_per_second, bounds.message_bytes) = (1, 100_000);
            set(bounds);
        }),
    );
    let router = builder.unit(Signaling::host_only().public()).clock(clock.clone()).build().unwrap();
    support::webrtc::start(&router);
    let peer = RawPeer::connect(&router).await;
    for _ in 0..11 {
        peer.ping().await;
    }
    send_calls(&peer, calls).await;
    (router, clock, peer)
}

async fn send_calls(peer: &RawPeer, calls: usize) {
    for id in 1..=calls {
        let call = json!({"type": "call", "id": id, "method": "faulty/fill", "args": {"bytes": 0}});
        peer.send(2, format!("{:15999}", call.to_string()).as_bytes()).await;
    }
}

#[tokio::test]
async fn what_waits_on_a_paused_webrtc_link() {
    let (router, clock, peer) = paused_link(37, |bounds| bounds.bytes_per_address = 600_000).await;
    fills_up(&router).await;
    send_calls(&peer, 1).await;
    empties(&router).await;
    clock.advance(10 * SECOND);
    assert_eq!(peer.recv().await.unwrap()["error"]["details"]["closeCode"], 1013);
}

#[tokio::test]
async fn a_webrtc_link_that_is_far_behind_counts_as_all_that_it_can_hold() {
    let room = |bounds: &mut Bounds| {
        (bounds.bytes_per_connection, bounds.bytes_per_address) = (200_000, (12 << 20) + 250_000);
    };
    let (router, clock, peer) = paused_link(100, room).await;
    fills_up(&router).await;
    clock.advance(10 * SECOND);
    for id in 1..=100 {
        assert_eq!(peer.recv().await.unwrap(), json!({"type": "callback", "id": id, "result": ""}));
    }
    empties(&router).await;
}

async fn half_a_post(server: &Served, header: &str) -> Raw {
    let (body, json) = (unfinished(), "content-type: application/json");
    let length = body.len() + 1;
    server
        .raw(format!(
            "POST /api HTTP/1.1\r\nhost: localhost\r\n{json}\r\n{header}content-length: {length}\r\n\r\n{body}"
        ))
        .await
}

#[tokio::test]
async fn half_a_post_on_a_channel_or_on_none() {
    let router = router();
    let server = support::serve(&router).await;
    let channels = [server.events("", &[]).await, server.events("", &[]).await];
    let on_channels = channels.each_ref().map(|events| format!("x-wrpc-channel: {}\r\n", events.channel));
    for ([one, other], status) in [(on_channels, "HTTP/1.1 202"), (Default::default(), "HTTP/1.1 200")] {
        let mut first = half_a_post(&server, &one).await;
        fills_up(&router).await;
        assert!(half_a_post(&server, &other).await.response().await.starts_with("HTTP/1.1 429"));
        first.write("}").await;
        assert!(first.response().await.starts_with(status));
        empties(&router).await;
    }
}

#[tokio::test]
async fn a_body_that_is_only_promised_holds_nothing() {
    let router = router();
    let server = support::serve(&router).await;
    let head = format!("HTTP/1.1\r\nhost: localhost\r\nexpect: 100-continue\r\ncontent-length: {SIZE}\r\n\r\n");
    let mut promises = Vec::new();
    for path in ["/api", "/api/faulty/fill", "/api", "/api/faulty/fill"] {
        let mut promise = server.raw(format!("POST {path} {head}")).await;
        assert!(promise.response().await.starts_with("HTTP/1.1 100"));
        promises.push(promise);
    }
    assert_eq!(probe(&router, Caller::from_address(LOCALHOST)).await, 200);
}

#[tokio::test]
async fn a_large_body_counts_until_its_handler_ends() {
    let router = router();
    let body = json!({"pad": "x".repeat(SIZE)}).to_string();
    let head = format!("POST /api/faulty/hang HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}", body.len());
    let server = support::serve(&router).await;
    let _waiting = server.raw(format!("{head}\r\n\r\n{body}")).await;
    fills_up(&router).await;
    let mut second = server.raw(format!("{head}\r\nexpect: 100-continue\r\n\r\n")).await;
    assert!(second.response().await.starts_with("HTTP/1.1 429"));
}

/// A share so large that the answers which it admits do not fit in any transport's buffers.
fn roomy(bounds: &mut Bounds) {
    bounds.bytes_per_address = 6 << 20;
}

async fn deaf_reader(stage: &Stage, transport: Transport) -> crate::transports::stage::Raw {
    let mut deaf = stage.raw(transport).await;
    deaf.send(Value::from_iter((1..=96).map(|id| call(id, "faulty/fill", json!({"bytes": 256 << 10}))))).await;
    fills_up(&stage.router).await;
    deaf
}

async fn unread_answers_count_until_their_reader_goes(transport: Transport) {
    let stage = stage(transport, roomy).await;
    drop(deaf_reader(&stage, transport).await);
    empties(&stage.router).await;
}

async fn a_reader_that_never_reads_is_closed(transport: Transport) {
    let stage = stage(transport, |bounds| {
        roomy(bounds);
        bounds.unread_timeout = 10 * SECOND;
    })
    .await;
    let _deaf = deaf_reader(&stage, transport).await;
    stage.router.clock().advance(9 * SECOND);
    assert_eq!(probe(&stage.router, Caller::from_address(LOCALHOST)).await, 429);
    // The answer that the transport has taken gets the time that it needs at 1 KB a second.
    stage.router.clock().advance(264 * SECOND);
    eventually(async || {
        // In that step an event stream's `write_timeout` may come first, and its channel then waits for another stream.
        if transport == Transport::Sse {
            stage.router.clock().advance(SECOND);
        }
        stage.router.connections().is_empty()
    })
    .await;
    empties(&stage.router).await;
}

/// One answer leaves the connection's queue at once, for the transport's own buffer.
#[tokio::test]
async fn one_large_answer_counts_until_it_is_read() {
    let router = router();
    let server = support::serve(&router).await;
    let large = call(1, "faulty/fill", json!({"bytes": 12 << 20}));

    let mut socket = server.ws().await;
    socket.send(large.clone()).await;
    fills_up(&router).await;
    assert!(socket.receive().await["result"].is_string());
    empties(&router).await;

    let mut events = server.events("", &[]).await;
    server.post_on(&events.channel, large).await;
    fills_up(&router).await;
    assert!(events.frame().await.1["result"].is_string());
    empties(&router).await;

    let mut socket = server.raw("GET /api/faulty/fill?bytes=12000000 HTTP/1.1\r\nhost: localhost\r\n\r\n").await;
    fills_up(&router).await;
    assert!(socket.response().await.starts_with("HTTP/1.1 200"));
    empties(&router).await;
}

#[tokio::test]
async fn channels_keep_large_frames_for_replay_only_while_the_server_has_room() {
    // A quarter of this holds two of the results.
    let set = |bounds: &mut Bounds| (bounds.message_bytes, bounds.bytes) = (100_000, 1_000_000);
    let server = support::serve(&builder(set).clock(Clock::manual()).build().unwrap()).await;
    let mut channels = Vec::new();
    for (bytes, is_kept) in [(SIZE, true), (SIZE, true), (SIZE, false), (10_000, true)] {
        let mut events = server.events("", &[]).await;
        server.post_on(&events.channel, call(1, "faulty/fill", json!({"bytes": bytes}))).await;
        assert_eq!(events.frame().await.1["result"].as_str().unwrap().len(), bytes);
        channels.push((events, is_kept));
    }
    for (events, is_kept) in channels {
        let replayed = server.events("", &[("x-wrpc-channel", &events.channel)]).await.block().await.unwrap();
        assert!(replayed.starts_with(if is_kept { "id: 0" } else { "event: gap" }), "{replayed:.20}");
    }
}

#[tokio::test]
async fn what_a_broker_has_delivered_to_a_slowed_session_counts() {
    let stage = stage(Transport::NatsSession, |bounds| {
        tight(bounds);
        bounds.wasted_per_second = 1;
    })
    .await;
    let mut raw = stage.raw(Transport::NatsSession).await;
    raw.ask(Value::from(vec![json!({"type": "ping"}); 11])).await;
    raw.send(unfinished() + "}").await;
    fills_up(&stage.router).await;
    stage.router.clock().advance(2 * SECOND);
    empties(&stage.router).await;
}

#[tokio::test]
async fn answers_that_pile_up_to_eight_times_an_address_s_share_give_way_to_an_error() {
    const ANSWER: usize = 100_000;
    for (calls, whole) in [(80, 80), (100, 80)] {
        let router = builder(|bounds| (bounds.message_bytes, bounds.bytes_per_address) = (ANSWER, 10 * ANSWER))
            .clock(Clock::manual())
            .build()
            .unwrap();
        let mut peer = Peer::new(&router, host(1)).await;
        peer.send(Value::from_iter((1..=calls).map(|id| call(id, "faulty/fill_later", json!({"bytes": ANSWER})))))
            .await;
        settle().await;
        router.clock().advance(SECOND);
        let mut answers = Vec::new();
        for _ in 0..calls {
            answers.push(peer.recv().await);
        }
        answers.retain(|answer| answer["result"].is_null());
        assert_eq!(answers.len(), calls - whole);
        assert!(answers.iter().all(|answer| refusal(answer) == (500, "answer_dropped")));
        assert_eq!(probe(&router, host(1)).await, 200);
    }
}

#[tokio::test]
async fn the_answers_of_a_batch_count_while_it_waits_for_its_last() {
    let router = router();
    let server = support::serve(&router).await;
    let batch = json!([call(1, "faulty/fill", json!({"bytes": SIZE})), call(2, "faulty/hang", json!({}))]).to_string();
    let head = format!("POST /api HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}", batch.len());
    let waiting = server.raw(format!("{head}\r\n\r\n{batch}")).await;
    fills_up(&router).await;
    drop(waiting);
    empties(&router).await;
}

#[tokio::test]
async fn an_answer_that_comes_after_its_cancellation_does_not_count() {
    let router = router();
    let mut peer = Peer::new(&router, host(1)).await;
    peer.send(call(1, "faulty/fill_when_cancelled", json!({"bytes": SIZE}))).await;
    settle().await;
    assert_eq!(refusal(&peer.ask(json!({"type": "cancel", "id": 1})).await), (499, "cancelled"));
    settle().await;
    assert_eq!(probe(&router, host(1)).await, 200);
}
