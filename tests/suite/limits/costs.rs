//! Costs that are known only after the call was charged.

use std::{future::pending, time::Duration};

use axum::{Extension, body::Body, extract::Path, routing::get};
use futures_util::{Stream, StreamExt, stream};
use serde_json::json;
use wrpc::{
    Context, Download, Error, Result, Router,
    limit::{HeaderStyle, Policy, RateLimitLayer, Subject},
    policy, unit,
};

use super::{Rig, code, limit_headers, on_every_store, verdict};
use crate::{
    support::{LOCALHOST, eventually, soon},
    transports::{PERSISTENT, STATELESS, stage::Stage},
};

const TOKENS: Policy = policy!(name = "tokens", limit = 1000, window = "1m", cost = 100);

struct Model;

/// Ten tokens for each item, and then no end.
fn words(cx: &Context, count: u64) -> impl Stream<Item = Result<String>> + use<> {
    let cx = cx.clone();
    stream::iter(1..=count)
        .map(move |nth| cx.set_cost("tokens", nth * 10).map(|()| "word".into()))
        .chain(stream::pending())
}

#[unit(access = "public", rate_limit(policy = TOKENS))]
impl Model {
    #[procedure(rate_limit(name = "Requests/min", limit = 50, window = "1m"))]
    fn complete(&self, cx: &Context, tokens: u64) -> Result<()> {
        cx.set_cost("tokens", 7)?;
        cx.set_cost("tokens", tokens)
    }

    #[procedure(timeout = "5s")]
    async fn end(&self, cx: &Context, how: &str) -> Result<()> {
        cx.set_cost("tokens", 150)?;
        match how {
            "error" => Err(Error::new(502, "The model failed")),
            "panic" => panic!("the model broke"),
            "timeout" => pending().await,
            _ => {
                cx.cancelled().await;
                Ok(())
            }
        }
    }

    #[subscription]
    fn stream(&self, cx: &Context, count: u64) -> impl Stream<Item = Result<String>> + use<> {
        words(cx, count)
    }

    #[procedure(http = "GET /text/{count}")]
    fn text(&self, cx: &Context, count: u64) -> Download {
        Download::stream(words(cx, count))
    }

    #[procedure]
    fn misspelled(&self, cx: &Context) -> String {
        format!("{:?}", cx.set_cost("token", 1).unwrap_err())
    }
}

struct Paid;

#[unit(access = "public")]
impl Paid {
    #[procedure(rate_limit(name = "paid", limit = 1000, window = "1m", count = |it| it.is_ok()))]
    fn paid(&self, cx: &Context, fails: bool) -> Result<()> {
        cx.set_cost("paid", 300)?;
        if fails { Err(Error::new(502, "The model failed")) } else { Ok(()) }
    }
}

async fn left(router: &Router, name: &str) -> u64 {
    let limit = router.limiter().limit_named(name).unwrap();
    limit.peek(Subject::from(LOCALHOST).cost(0)).await.unwrap().remaining()
}

async fn becomes(router: &Router, expected: u64) {
    eventually(async || left(router, "tokens").await == expected).await;
}

#[tokio::test]
async fn the_last_cost_is_settled_down_up_and_into_debt() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Model)).await;
        for (tokens, expected) in [(30, 970), (0, 970), (100, 870), (400, 470), (1200, 0)] {
            assert_eq!(rig.call("model/complete", json!({ "tokens": tokens })).await.status, 200);
            assert_eq!(left(&rig.router, "tokens").await, expected);
        }
        assert_eq!(verdict(rig.at(15.0).call("model/complete", json!({"tokens": 1})).await), (429, Some(45)));
        assert_eq!(rig.at(60.0).call("model/complete", json!({"tokens": 1})).await.status, 200);
    })
    .await;
}

#[tokio::test]
async fn it_is_settled_however_the_call_ends() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Model)).await;
        let mut socket = rig.ws().await;
        for (how, status, expected) in [("error", 502, 850), ("panic", 500, 700)] {
            assert_eq!(code(&socket.call("model/end", json!({ "how": how })).await), status);
            assert_eq!(left(&rig.router, "tokens").await, expected);
        }
        for (id, how) in [(7, "timeout"), (8, "cancel"), (9, "disconnect")] {
            socket.send(json!({"type": "call", "id": id, "method": "model/end", "args": {"how": how}})).await;
            // Packets are taken in order, so the handler has started once this is answered.
            socket.call("plain/a", json!({})).await;
            match how {
                "timeout" => {
                    rig.at(5.0);
                    assert_eq!(code(&socket.receive().await), 408);
                }
                "cancel" => {
                    socket.send(json!({"type": "cancel", "id": id})).await;
                    socket = rig.ws().await;
                }
                _ => socket = rig.ws().await,
            }
            becomes(&rig.router, 550 - 150 * (id - 7)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn every_transport_settles_calls_and_abandoned_streams() {
    let stage = Stage::start_with(Router::builder().unit(Model), &[STATELESS, PERSISTENT].concat()).await;
    let tokens = stage.router.limiter().limit(TOKENS).unwrap();
    for &transport in STATELESS.iter().chain(PERSISTENT) {
        let client = stage.client(transport).await;
        let call = async |tokens: u64| client.call::<()>("model/complete", json!({ "tokens": tokens })).await;
        if PERSISTENT.contains(&transport) {
            let stream = client.subscribe::<String>("model/stream", json!({"count": 30})).await.unwrap();
            assert_eq!(soon(stream.take(30).count()).await, 30);
        } else {
            call(300).await.unwrap();
        }
        becomes(&stage.router, 700).await;
        call(650).await.unwrap();
        assert_eq!(call(1).await.unwrap_err().code(), 429, "{transport:?}");
        tokens.reset(LOCALHOST).await.unwrap();
    }
}

/// Reads a response until `words` have come, and hangs up.
async fn hang_up_after(rig: &Rig, path: &str, words: usize) {
    let mut raw = rig.raw(format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n")).await;
    let mut read = Vec::new();
    while String::from_utf8_lossy(&read).matches("word").count() < words {
        assert_ne!(soon(tokio::io::AsyncReadExt::read_buf(&mut raw.0, &mut read)).await.unwrap(), 0);
    }
}

#[tokio::test]
async fn hanging_up_on_a_download_is_not_free() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Model)).await;
        hang_up_after(&rig, "/api/text/25", 25).await;
        becomes(&rig.router, 750).await;
    })
    .await;
}

#[tokio::test]
async fn a_route_behind_layers_sets_the_costs_of_both_until_its_body_ends() {
    on_every_store(async |builder| {
        let rig = Rig::hosting(builder, |server, router| {
            let layer = |policy: Policy| RateLimitLayer::beside(router, policy).unwrap();
            let once = async |Extension(cx): Extension<Context>, Path(tokens)| {
                cx.set_cost("tokens", tokens).and(cx.set_cost("inner", 3)).unwrap();
            };
            let text = async |Extension(cx): Extension<Context>| Body::from_stream(words(&cx, 25));
            let routes = axum::Router::new().route("/once/{tokens}", get(once)).route("/text", get(text));
            server
                .routes(routes.layer(layer(policy!(name = "inner", limit = 5000, window = "1m"))).layer(layer(TOKENS)))
        })
        .await;
        assert_eq!(rig.get("/once/400").await.header("x-ratelimit-remaining"), Some("600"));
        assert_eq!((left(&rig.router, "tokens").await, left(&rig.router, "inner").await), (600, 4997));
        hang_up_after(&rig, "/text", 25).await;
        becomes(&rig.router, 350).await;
    })
    .await;
}

#[tokio::test]
async fn a_call_that_does_not_count_costs_nothing_and_a_wrong_name_is_an_error() {
    let rig = Rig::new(Router::builder().unit(Model).unit(Paid)).await;
    for fails in [true, false, true] {
        rig.call("paid/paid", json!({ "fails": fails })).await;
    }
    assert_eq!(left(&rig.router, "paid").await, 700);
    assert!(rig.hit("model/misspelled").await.json()["result"].as_str().unwrap().contains("no limit with `name = "));

    let rig = Rig::new(Router::builder().unit(Model).limiter(|it| it.allow_list([LOCALHOST]))).await;
    for _ in 0..2 {
        assert_eq!(rig.call("model/complete", json!({"tokens": 5000})).await.status, 200);
    }
}

#[tokio::test]
async fn a_shutdown_waits_for_the_costs_of_the_streams_that_it_ends() {
    let redis = crate::support::redis::Redis::start().await;
    let node = async || Router::builder().unit(Model).limit_store(redis.store().await).build().unwrap();
    let (ending, other) = (node().await, node().await);
    let client = wrpc::testing::connect(&ending, wrpc::Caller::from_address(LOCALHOST)).await.unwrap();
    let mut stream = client.subscribe::<String>("model/stream", json!({"count": 30})).await.unwrap();
    assert_eq!(soon(stream.by_ref().take(30).count()).await, 30);
    ending.shutdown(Duration::from_secs(10)).await;
    assert_eq!(left(&other, "tokens").await, 700);
}

#[tokio::test]
async fn the_charge_for_an_unknown_token_does_not_end_its_call() {
    let ceiling = policy!(name = "ceiling", limit = 50, window = "1m");
    let rig = Rig::new(Router::builder().unit(Model).ceiling_limit(ceiling)).await;
    let call = rig.call("model/complete", json!({"tokens": 250})).header("cookie", "token=old; token=older");
    assert_eq!(call.await.status, 200);
    assert_eq!((left(&rig.router, "ceiling").await, left(&rig.router, "tokens").await), (48, 750));
}

#[tokio::test]
async fn a_decision_is_settled_from_code() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder).await;
        let tokens = rig.router.limiter().limit(TOKENS).unwrap();
        for (reserved, cost, expected) in [(100, 20, 980), (0, 80, 900), (2000, 5, 900), (100, 1200, 0)] {
            let decision = tokens.check(Subject::from(LOCALHOST).cost(reserved)).await.unwrap();
            tokens.settle(decision, cost).await.unwrap();
            assert_eq!(left(&rig.router, "tokens").await, expected);
        }
        assert_eq!(tokens.check(LOCALHOST).await.unwrap().wait(), Duration::from_secs(60));
    })
    .await;
}

#[tokio::test]
async fn an_answer_shows_requests_and_settled_tokens_at_once() {
    let headers = async |style: HeaderStyle| {
        let rig = Rig::new(Router::builder().unit(Model).limiter(|limiter| limiter.headers(style))).await;
        limit_headers(&rig.call("model/complete", json!({"tokens": 250})).await)
    };
    let expected = [
        "x-ratelimit-limit-requests-min: 50",
        "x-ratelimit-limit-tokens: 1000",
        "x-ratelimit-limit: 50",
        "x-ratelimit-remaining-requests-min: 49",
        "x-ratelimit-remaining-tokens: 750",
        "x-ratelimit-remaining: 49",
        "x-ratelimit-reset-requests-min: 60",
        "x-ratelimit-reset-tokens: 60",
        "x-ratelimit-reset: 60",
    ];
    assert_eq!(headers(HeaderStyle::PerLimit).await, expected);
    assert_eq!(headers(HeaderStyle::Ietf).await[1], r#"ratelimit: "Requests/min";r=49;t=60, "tokens";r=750;t=60"#);
}
