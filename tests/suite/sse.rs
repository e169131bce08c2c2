//! What is particular to server-sent events.

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use serde_json::{Value, json, value::RawValue};
use tokio::{net::TcpListener, sync::Notify};
use wrpc::{Bounds, Client, Clock, Event, Identity, Router, Server, ServerHandle, client::dial};

use crate::{
    support::{
        LOCALHOST, Served, eventually,
        peer::{call, refusal, settle, subscribe},
        serve, soon, start,
    },
    transports::lab::Lab,
};

const ELSEWHERE: [u8; 4] = [127, 0, 0, 2];

fn router() -> Router {
    Router::builder().clock(Clock::manual()).unit(Lab::default()).build().unwrap()
}

fn ping() -> Value {
    json!({"type": "ping"})
}

fn pass(router: &Router, seconds: u64) {
    router.clock().advance(Duration::from_secs(seconds));
}

/// Waits until `lab/endless` has made more than so many values and makes no more, and gives their number.
async fn stalled(router: &Router, past: u64) -> u64 {
    let produced = || router.state::<Lab>().unwrap().produced.load(SeqCst);
    eventually(async || {
        let before = produced();
        settle().await;
        before > past && produced() == before
    })
    .await;
    produced()
}

/// Serves an axum application that holds the API.
async fn inside(api: axum::Router, handle: ServerHandle) -> Served {
    let listener = TcpListener::bind((LOCALHOST, 0)).await.unwrap();
    let address = listener.local_addr().unwrap();
    let app = axum::serve(listener, api.into_make_service_with_connect_info::<SocketAddr>());
    Served { address, handle, task: tokio::spawn(async { app.await }) }
}

async fn bearer(router: &Router, user: &str) -> String {
    format!("Bearer {}", router.sessions().start(Identity::new(user)).await.unwrap().0)
}

#[tokio::test]
async fn a_channel_numbers_its_frames_and_keeps_its_stream_alive() {
    let router = router();
    let server = serve(&router).await;
    let mut events = server.events("", &[]).await;
    for header in ["content-type: text/event-stream", "cache-control: no-cache, no-transform", "x-accel-buffering: no"]
    {
        assert!(events.head.contains(header), "{}", events.head);
    }
    for id in 0..3 {
        let accepted = server.post_on(&events.channel, ping()).await;
        assert_eq!((accepted.status, accepted.body.len()), (202, 0));
        assert_eq!(events.frame().await, (id, json!({"type": "pong"})));
    }
    for _ in 0..6 {
        pass(&router, 15);
        assert_eq!(events.block().await.unwrap(), ": keep-alive");
    }
}

#[tokio::test]
async fn raw_json_with_line_ends_stays_one_frame() {
    let router = router();
    let server = serve(&router).await;
    let mut events = server.events("", &[]).await;
    let data = RawValue::from_string("[1,\r\n\n2]".into()).unwrap();
    router.connections()[0].emit(Event::<RawValue>::new("lab/raw"), data).unwrap();
    assert_eq!(events.frame().await.1["data"], json!([1, 2]));
}

#[tokio::test]
async fn a_stream_that_is_attached_again_gets_what_it_missed_and_ends_the_other() {
    let server = serve(&router()).await;
    let mut first = server.events("", &[]).await;
    server.post_on(&first.channel, json!([ping(), ping(), ping()])).await;
    for id in 0..3 {
        assert_eq!(first.frame().await.0, id);
    }
    let query = format!("?channel={}&lastEventId=0", first.channel);
    let mut second = server.events(&query, &[]).await;
    assert_eq!(first.block().await, None);
    assert_eq!(second.channel, first.channel);
    assert_eq!([second.frame().await.0, second.frame().await.0], [1, 2]);

    assert_eq!(server.events(&query, &[("last-event-id", "1")]).await.frame().await.0, 2);
    for last in ["3", "soon"] {
        let refused = server.get(&format!("/api/events{query}")).header("last-event-id", last).await;
        refused.assert_refused(400, "unknown_event", "Last-Event-ID");
    }
}

#[tokio::test]
async fn a_dropped_channel_pauses_its_subscription_and_loses_nothing() {
    let router = router();
    let server = serve(&router).await;
    let channel = server.events("", &[]).await.hang_up().await;
    server.post_on(&channel, subscribe(1, "lab/endless", json!({"size": 100}))).await;
    let paused = stalled(&router, 200).await;
    assert!(paused < 5000, "{paused} values were made for no reader");

    let mut events = server.events("", &[("x-wrpc-channel", &channel)]).await;
    for expected in 0..paused + 100 {
        let (id, packet) = events.frame().await;
        assert_eq!((id, &packet["data"][0]), (expected, &json!(expected)));
    }
}

#[tokio::test]
async fn frames_that_are_no_longer_kept_are_a_gap_that_closes_the_channel() {
    let router = router();
    let server = serve(&router).await;
    let mut events = server.events("", &[]).await;
    server.post_on(&events.channel, vec![ping(); 120].into()).await;
    while events.frame().await.0 < 119 {}
    let mut late = server.events("", &[("x-wrpc-channel", &events.channel), ("last-event-id", "18")]).await;
    assert_eq!(late.block().await.unwrap(), "event: gap\ndata: {\"oldest\":20}");
    assert_eq!(late.block().await, None);
    server.post_on(&late.channel, ping()).await.assert_refused(409, "unknown_channel", "open a new one");
    eventually(async || router.connections().is_empty()).await;
}

#[tokio::test]
async fn a_dropped_channel_lives_thirty_seconds() {
    let router = router();
    let server = serve(&router).await;
    let channel = server.events("", &[]).await.hang_up().await;
    pass(&router, 29);
    server.events("", &[("x-wrpc-channel", &channel)]).await.hang_up().await;
    pass(&router, 29);
    assert_eq!(server.post_on(&channel, ping()).await.status, 202);
    pass(&router, 1);
    server.get("/api/events").header("x-wrpc-channel", &channel).await.assert_refused(409, "unknown_channel", "");
    eventually(async || router.connections().is_empty()).await;
}

#[tokio::test]
async fn a_reader_that_takes_nothing_is_closed() {
    let router = router();
    let server = serve(&router).await;
    let events = server.events("", &[]).await;
    server.post_on(&events.channel, subscribe(1, "lab/endless", json!({"size": 100_000}))).await;
    stalled(&router, 0).await;
    for seconds in [15, 15, 15, 14] {
        pass(&router, seconds);
        settle().await;
    }
    assert_eq!(router.connections().len(), 1);
    eventually(async || {
        pass(&router, 15);
        router.connections().is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_channel_belongs_to_the_session_that_opened_it() {
    let router = router();
    let server = serve(&router).await;
    let (ada, bob) = (bearer(&router, "ada").await, bearer(&router, "bob").await);
    let (own, nobodys) = (server.events("", &[("authorization", &ada)]).await, server.events("", &[]).await);
    for (channel, token) in [(&own.channel, &*bob), (&own.channel, "Bearer unknown"), (&nobodys.channel, &*ada)] {
        for (verb, path) in [("POST", "/api"), ("GET", "/api/events"), ("DELETE", "/api/events")] {
            let request = server.request(verb, path).headers(&[("x-wrpc-channel", channel), ("authorization", token)]);
            request.json(ping()).await.assert_refused(403, "foreign_channel", "another session");
        }
    }
    assert_eq!(server.post_on(&own.channel, ping()).await.status, 403);
    assert_eq!(
        server.post_on(&own.channel, ping()).header("cookie", ada.replace("Bearer ", "token=")).await.status,
        202
    );
    assert_eq!(server.post_on(&nobodys.channel, ping()).header("cookie", "token=stale").await.status, 202);
    let foreign = server.get("/api/events").header("origin", "https://foreign.example").await;
    foreign.assert_refused(403, "foreign_origin", "");
}

#[tokio::test]
async fn after_a_sign_in_on_a_channel_both_the_old_token_and_the_new_reach_it() {
    let router = router();
    let server = serve(&router).await;
    let old = bearer(&router, "ada").await;
    let mut events = server.events("", &[("authorization", &old)]).await;
    server.post_on(&events.channel, call(1, "lab/sign_in", json!({"user": "bob"}))).header("authorization", &old).await;
    let new = format!("Bearer {}", events.frame().await.1["result"].as_str().unwrap());
    for token in [old, new] {
        server.post_on(&events.channel, call(2, "lab/me", json!({}))).header("authorization", token).await;
        assert_eq!(events.frame().await.1["result"], "bob");
    }
    assert_eq!(server.post_on(&events.channel, ping()).await.status, 403);
}

#[tokio::test]
async fn the_address_that_holds_the_stream_is_charged_and_cannot_change() {
    let server = serve(&router()).await;
    let mut events = server.events("", &[]).await;
    for attempt in 1..=6 {
        server.post_on(&events.channel, call(1, "lab/limited", json!({}))).from([127, 0, 0, 1 + attempt]).await;
        assert_eq!(events.frame().await.1["error"]["code"] == 429, attempt == 6);
    }
    assert_eq!(server.call("lab/limited", json!({})).await.status, 429);
    let moved = server.get("/api/events").header("x-wrpc-channel", &events.channel).from(ELSEWHERE).await;
    moved.assert_refused(409, "unknown_channel", "another address");
}

#[tokio::test]
async fn channels_are_capped_until_they_are_closed() {
    let router = router();
    let server = start(Server::new(router.clone()).max_channels(2).max_channels_per_address(1)).await;
    let dropped = server.events("", &[]).await.hang_up().await;
    server.get("/api/events").await.assert_refused(429, "too_many_connections", "channels");
    assert_eq!(server.request("DELETE", "/api/events").header("x-wrpc-channel", &dropped).await.status, 204);
    eventually(async || router.connections().is_empty()).await;
    server.events("", &[]).await;

    let server = start(Server::new(router).max_channels(1)).await;
    let _only = server.events("", &[]).await;
    server.get("/api/events").from(ELSEWHERE).await.assert_refused(503, "overloaded", "channels");
}

#[tokio::test]
async fn on_one_channel_256_posts_wait() {
    let server = serve(&router()).await;
    let events = server.events("", &[]).await;
    let (body, channel) = (ping().to_string(), &events.channel);
    let head = format!("POST /api HTTP/1.1\r\nx-wrpc-channel: {channel}\r\ncontent-length: {}\r\n\r\n", body.len());
    // The first has the turn until its body comes, and the others wait behind it.
    let mut posts = Vec::new();
    for _ in 0..257 {
        posts.push(server.raw(&head).await);
    }
    let answers = posts.iter().map(|post| Box::pin(async { post.0.peek(&mut [0]).await }));
    let (_, first, _) = soon(futures_util::future::select_all(answers)).await;
    let refused = posts.remove(first).response().await;
    assert!(refused.starts_with("HTTP/1.1 429") && refused.contains("too_many_calls"), "{refused}");
    for post in &mut posts {
        post.write(&body).await;
    }
    for mut post in posts {
        assert!(post.response().await.starts_with("HTTP/1.1 202"));
    }
}

#[tokio::test]
async fn a_bad_post_is_refused_and_the_channel_stays() {
    let server = serve(&router()).await;
    let mut events = server.events("", &[]).await;
    let post = || server.post("/api").header("x-wrpc-channel", &events.channel);
    assert_eq!(post().body("image/png", "{}").await.status, 415);
    assert_eq!(post().body("application/json", "{").await.status, 202);
    assert_eq!(post().body("application/json", "\u{feff}{\"type\":\"ping\"}").await.status, 202);
    assert_eq!(refusal(&events.frame().await.1), (400, "malformed_json"));
    assert_eq!(events.frame().await.1["type"], "pong");
}

#[tokio::test]
async fn inside_axum_a_shutdown_says_why_and_waits_for_no_dropped_channel() {
    let router = router();
    let (api, handle) = Server::new(router.clone()).into_axum();
    let server = inside(api, handle).await;

    let dropped = server.events("", &[]).await.hang_up().await;
    server.post_on(&dropped, subscribe(1, "lab/endless", json!({"size": 100_000}))).await;
    eventually(async || router.state::<Lab>().unwrap().produced.load(SeqCst) > 1).await;
    let mut events = server.events("", &[]).await;
    assert!(router.shutdown(Duration::from_secs(20)).await);
    let (_, last) = events.frame().await;
    assert_eq!((refusal(&last), &last["error"]["details"]["closeCode"]), ((503, "closed"), &json!(1001)));
    assert_eq!(events.block().await, None);
}

#[tokio::test]
async fn the_client_goes_on_when_its_sockets_are_cut() {
    let router = router();
    let server = serve(&router).await;
    let relay = TcpListener::bind((LOCALHOST, 0)).await.unwrap();
    let (url, cut) = (format!("http://{}/api", relay.local_addr().unwrap()), Arc::new(Notify::new()));
    let (address, scissors) = (server.address, Arc::clone(&cut));
    tokio::spawn(async move {
        while let Ok((mut near, _)) = relay.accept().await {
            let (mut far, cut) = (crate::support::dial(LOCALHOST, address).await, Arc::clone(&cut));
            tokio::spawn(async move {
                tokio::select! {
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                    () = cut.notified() => {}
                }
            });
        }
    });
    let client = Client::builder().dial(dial::Sse::new(url)).reconnect(false).connect().await.unwrap();
    let (mut heard, connection) = (client.events(Lab::SAID), router.connections().remove(0));
    for line in ["one", "two", "three", "four", "five"] {
        scissors.notify_waiters();
        connection.emit(Lab::SAID, line.to_owned()).unwrap();
        assert_eq!(soon(heard.next()).await.unwrap().unwrap(), line);
    }
}

#[tokio::test]
async fn the_client_fits_its_batches_to_a_small_bound() {
    let mut bounds = Bounds::default();
    bounds.message_bytes = 300;
    let server = serve(&Router::builder().bounds(bounds).unit(Lab::default()).build().unwrap()).await;
    let client = Client::builder().dial(dial::Sse::new(server.url("http"))).clock(Clock::manual());
    let client = client.connect().await.unwrap();
    let echo = |size| client.call::<String>("lab/echo", json!({"text": "x".repeat(size)}));
    let answers = soon(futures_util::future::join_all([50, 50, 50, 400, 50, 50, 50, 50].map(echo))).await;
    let codes: Vec<_> = answers.iter().map(|answer| answer.as_ref().map_or_else(wrpc::Error::code, |_| 200)).collect();
    assert_eq!(codes, [200, 200, 200, 413, 200, 200, 200, 200]);
}

#[tokio::test]
async fn a_post_that_a_firewall_forbids_fails_its_call_alone() {
    let (api, handle) = Server::new(router()).into_axum();
    let firewall = axum::middleware::map_request(async |request: axum::extract::Request| {
        let length = request.headers().get("content-length").map_or(0, |it| it.to_str().unwrap().parse().unwrap());
        if length < 500 { Ok(request) } else { Err(http::StatusCode::FORBIDDEN) }
    });
    let server = inside(api.layer(firewall), handle).await;
    let client = Client::builder().dial(dial::Sse::new(server.url("http"))).reconnect(false).connect().await.unwrap();
    let echo = |size| soon(client.call::<String>("lab/echo", json!({"text": "x".repeat(size)})));
    assert_eq!(echo(500).await.unwrap_err().code(), 403);
    assert_eq!(echo(1).await.unwrap(), "x");
}
