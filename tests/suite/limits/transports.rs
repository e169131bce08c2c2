//! One bucket, whichever way a call comes in.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::{Stream, future::join_all, stream};
use serde_json::{Value, json};
use wrpc::{Caller, Router, testing, unit};

use super::{Rig, code, limit_headers, on_every_store, per_minute, statuses};
use crate::support::{LOCALHOST, eventually};

#[derive(Default)]
struct Door {
    runs: AtomicUsize,
}

#[unit(access = "public")]
impl Door {
    #[procedure(rate_limit(limit = 5, window = "60s"), http = "GET /knock")]
    fn knock(&self) -> usize {
        self.runs.fetch_add(1, Relaxed) + 1
    }

    #[event(rate_limit(limit = 2, window = "60s"))]
    fn ring(&self) {
        self.runs.fetch_add(1, Relaxed);
    }

    #[subscription(rate_limit(limit = 1, window = "60s"))]
    fn watch(&self) -> impl Stream<Item = u8> {
        stream::iter(0..3)
    }
}

fn runs(rig: &Rig) -> usize {
    rig.router.state::<Door>().unwrap().runs.load(Relaxed)
}

#[tokio::test(flavor = "multi_thread")]
async fn twenty_connections_share_one_limit() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Door::default())).await;
        let answers = join_all((0..20).map(|_| async { rig.ws().await.call("door/knock", json!({})).await })).await;
        assert_eq!(answers.iter().filter(|answer| code(answer) == 429).count(), 15);
        assert_eq!(runs(&rig), 5);
    })
    .await;
}

#[tokio::test]
async fn neither_another_transport_nor_a_reconnect_restores_anything() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Door::default())).await;
        let by_http = || [rig.hit("door/knock"), rig.post("/api/door/knock"), rig.get("/api/knock")];
        assert_eq!(statuses(by_http()).await, [200; 3]);

        let mut socket = rig.ws().await;
        for expected in [200, 200, 429, 429] {
            assert_eq!(code(&socket.call("door/knock", json!({})).await), expected);
        }
        drop(socket);
        assert_eq!(code(&rig.ws().await.call("door/knock", json!({})).await), 429);
        assert_eq!(statuses(by_http()).await, [429; 3]);

        let port = testing::connect(&rig.router, Caller::from_address(LOCALHOST)).await.unwrap();
        assert_eq!(port.call::<usize>("door/knock", ()).await.unwrap_err().reason(), Some("rate_limited"));
        assert_eq!(runs(&rig), 5);
    })
    .await;
}

#[tokio::test]
async fn head_and_other_spellings_of_a_url_share_its_bucket() {
    let rig = Rig::new(Router::builder().unit(Door::default())).await;
    let spellings = [("GET", "/api/knock"), ("HEAD", "/api/knock"), ("GET", "/api/knock/"), ("GET", "/api/knock?x=1")];
    let requests = spellings.iter().cycle().take(8).map(|(verb, path)| rig.request(verb, path));
    assert_eq!(statuses(requests).await, [200, 200, 200, 200, 200, 429, 429, 429]);
}

#[tokio::test]
async fn each_call_of_a_batch_counts() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Door::default())).await;
        let batch: Value = (1..=8).map(|id| json!({"type": "call", "id": id, "method": "door/knock"})).collect();
        let reply = rig.post("/api").json(batch).await;

        let answers = reply.json();
        let answers = answers.as_array().unwrap().iter().map(|answer| (answer["id"].as_u64().unwrap(), code(answer)));
        assert!(answers.eq((1..=8).map(|id| (id, if id <= 5 { 200 } else { 429 }))), "{reply:?}");
        assert_eq!((reply.status, reply.header("x-ratelimit-remaining")), (200, Some("0")));
    })
    .await;
}

#[tokio::test]
async fn a_refused_event_is_dropped_without_a_reply() {
    let rig = Rig::new(Router::builder().unit(Door::default())).await;
    let mut socket = rig.ws().await;
    for _ in 0..5 {
        socket.send(json!({"type": "event", "name": "door/ring"})).await;
    }
    assert_eq!(socket.call("door/knock", json!({})).await["result"], 3);
    assert_eq!(rig.router.limiter().recent_refusals()[0].count(), 3);
}

#[tokio::test]
async fn a_subscription_is_charged_when_it_opens_and_never_for_a_value() {
    let rig = Rig::new(Router::builder().unit(Door::default())).await;
    let mut socket = rig.ws().await;
    socket.send(json!({"type": "subscribe", "id": 1, "method": "door/watch"})).await;
    for value in 0..3 {
        assert_eq!(socket.receive().await["data"], value);
    }
    assert_eq!(socket.receive().await, json!({"type": "end", "id": 1}));

    socket.send(json!({"type": "subscribe", "id": 2, "method": "door/watch"})).await;
    let refused = socket.receive().await;
    assert_eq!((&refused["type"], code(&refused)), (&json!("end"), 429));
}

#[tokio::test]
async fn the_connect_limit_counts_connections_on_any_transport_and_no_calls() {
    let rig = Rig::new(Router::builder().connect_limit(per_minute(2)).ceiling_limit(per_minute(3))).await;
    let _port = rig.router.port(Caller::from_address(LOCALHOST)).await.unwrap();
    drop(rig.ws().await);
    eventually(async || rig.router.connections().len() == 1).await;

    let refused = rig.ws_with("/api", &[]).await.unwrap_err();
    assert_eq!((refused.status, refused.header("retry-after")), (429, Some("60")));
    let headers = ["limit", "remaining", "reset"].map(|name| refused.header(&format!("x-ratelimit-{name}")));
    assert_eq!(headers, [Some("2"), Some("0"), Some("60")]);
    assert_eq!(rig.router.port(Caller::from_address(LOCALHOST)).await.unwrap_err().code(), 429);
    assert_eq!(rig.statuses("plain/a", 3).await, [200; 3]);
}

#[tokio::test]
async fn preflights_are_free_and_a_page_can_read_its_refusal() {
    const PAGE: &str = "https://app.example.com";
    let builder = Router::builder().ceiling_limit(per_minute(1));
    let rig = Rig::hosting(builder, |server, _| server.allow_origin(PAGE.parse().unwrap())).await;
    let preflight =
        || rig.request("OPTIONS", "/api").headers(&[("origin", PAGE), ("access-control-request-method", "POST")]);
    let post = || rig.hit("plain/a").header("origin", PAGE);
    assert_eq!(statuses([preflight(), post(), preflight()]).await, [204, 200, 204]);

    let refused = post().await;
    assert_eq!((refused.status, refused.header("access-control-allow-origin")), (429, Some(PAGE)));
    let exposed: Vec<_> = refused.header("access-control-expose-headers").unwrap().split(',').map(str::trim).collect();
    let sent = limit_headers(&refused);
    assert_eq!(sent.len(), 4);
    assert!(sent.iter().all(|line| exposed.contains(&line.split_once(':').unwrap().0)), "{sent:?} and {exposed:?}");
}
