//! Limits on the bytes of uploads and downloads.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use axum::routing::post;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt, future::join_all};
use serde_json::json;
use wrpc::{
    Download, Result, Router, Upload,
    limit::{HeaderStyle, Policy, RateLimitLayer, Subject},
    policy, unit,
};

use super::{Rig, limit_headers, on_every_store, verdict};
use crate::{
    support::{LOCALHOST, eventually, http::Request, peer::settle, soon},
    transports::stage::{Stage, Transport},
};

const LIMIT: u64 = 4_000_000;
const TRAFFIC: Policy = policy!(name = "traffic", limit = "4MB", window = "1h", cost = "bytes");

#[derive(Default)]
struct Files {
    progress: Arc<AtomicU64>,
}

#[unit(access = "public")]
impl Files {
    #[procedure(http = "POST /put", max_upload = "1GB", rate_limit(policy = TRAFFIC))]
    async fn put(&self, #[body] mut file: Upload) {
        // The call fails even if its handler ignores the error.
        while let Some(Ok(_)) = file.next().await {}
    }

    #[procedure(http = "GET /zeros/{size}", rate_limit(policy = TRAFFIC))]
    fn zeros(&self, size: usize) -> Download {
        Download::bytes(vec![0; size])
    }

    #[procedure(http = "GET /file", rate_limit(policy = TRAFFIC))]
    async fn file(&self) -> Result<Download> {
        let progress = Arc::clone(&self.progress);
        let file = Download::file(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")).await?;
        Ok(file.on_progress(move |bytes| progress.store(bytes, Relaxed)))
    }

    #[procedure(
        http = "POST /folders/{folder}",
        rate_limit(name = "folder", limit = "1PB", window = "1h", cost = "bytes", key = ["ip", arg(folder)])
    )]
    fn keep(&self, folder: &str, #[body] file: Bytes) -> String {
        format!("{folder}: {}", file.len())
    }

    #[procedure(rate_limit(limit = "100KiB", window = "1s", cost = "bytes"))]
    fn paced(&self) -> Download {
        Download::bytes(vec![0; 250 << 10])
    }
}

async fn used(router: &Router) -> u64 {
    LIMIT - router.limiter().limit(TRAFFIC).unwrap().peek(LOCALHOST).await.unwrap().remaining()
}

fn sending(request: Request, size: usize) -> Request {
    request.body("application/octet-stream", vec![0; size])
}

#[tokio::test]
async fn uploads_and_downloads_cost_their_bytes() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Files::default())).await;
        let reply = sending(rig.post("/api/put"), 1_500_000).await;
        assert_eq!((reply.header("x-ratelimit-remaining"), used(&rig.router).await), (Some("2500000"), 1_500_000));
        assert_eq!(rig.get("/api/zeros/2499000").await.body.len(), 2_499_000);
        assert_eq!(used(&rig.router).await, 3_999_000);

        // What is small is not cut short, and goes into debt.
        assert_eq!(rig.get("/api/zeros/1200").await.body.len(), 1200);
        assert_eq!(verdict(rig.get("/api/zeros/1").await), (429, Some(3600)));
    })
    .await;
}

#[tokio::test]
async fn an_upload_is_charged_while_it_is_under_way_and_stopped_at_the_limit() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Files::default())).await;
        let head = "POST /api/put HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/octet-stream\r\n";
        let mut raw = rig.raw(format!("{head}content-length: 4200000\r\n\r\n")).await;
        raw.write(vec![0; 2_000_000]).await;
        eventually(async || used(&rig.router).await >= 1 << 20).await;
        raw.write(vec![0; 2_100_000]).await;
        let response = raw.response().await;
        assert!(response.starts_with("HTTP/1.1 429") && response.contains("retry-after: 3600"), "{response}");
    })
    .await;
}

#[tokio::test]
async fn a_range_costs_only_itself_and_progress_leaves_a_file_a_file() {
    let rig = Rig::new(Router::builder().unit(Files::default())).await;
    let part = rig.get("/api/file").header("range", "bytes=1-7").await;
    assert_eq!((part.status, &part.body[..], used(&rig.router).await), (206, &b"package"[..], 7));
    assert_eq!(rig.router.state::<Files>().unwrap().progress.load(Relaxed), 7);

    assert_eq!(rig.get("/api/file").header("if-none-match", part.header("etag").unwrap()).await.status, 304);
    assert_eq!(rig.request("HEAD", "/api/file").await.status, 200);
    assert_eq!(used(&rig.router).await, 9, "a call costs at least 1");
}

#[tokio::test]
async fn a_body_that_was_read_before_its_limit_is_charged_too() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Files::default()).limiter(|limiter| limiter.headers(HeaderStyle::Ietf))).await;
        let expected = [
            r#"ratelimit-policy: "folder";q=999999999999999;qu="content-bytes";w=3600"#,
            r#"ratelimit: "folder";r=999999999995000;t=3600"#,
        ];
        assert_eq!(limit_headers(&sending(rig.post("/api/folders/a"), 5000).await), expected);
        let folder = rig.router.limiter().limit_named("folder").unwrap();
        let left = folder.peek(Subject::from(LOCALHOST).arg("folder", "a")).await.unwrap().remaining();
        assert_eq!(left, 999_999_999_995_000);
    })
    .await;
}

#[tokio::test]
async fn every_transport_that_carries_files_counts_and_stops_them() {
    let transports = [Transport::Http, Transport::Port, Transport::WebSocket, Transport::WebTransport];
    let stage = Stage::start_with(Router::builder().unit(Files::default()), &transports).await;
    for transport in transports {
        let client = stage.client(transport).await;
        let get = async |size: u64| client.call::<Download>("files/zeros", json!({ "size": size })).await;
        client.upload::<()>("files/put", json!({}), "file", Upload::bytes(vec![0; 700_000])).await.unwrap();
        assert_eq!(get(300_000).await.unwrap().into_bytes().await.unwrap().len(), 300_000);
        assert_eq!(used(&stage.router).await, 1_000_000, "{transport:?}");

        assert!(get(3_100_000).await.unwrap().into_bytes().await.is_err(), "{transport:?}");
        assert_eq!(get(1).await.unwrap_err().code(), 429, "{transport:?}");
        stage.router.limiter().limit(TRAFFIC).unwrap().reset(LOCALHOST).await.unwrap();
    }
}

#[tokio::test]
async fn a_limit_on_each_second_slows_a_transfer_down() {
    let rig = Rig::new(Router::builder().unit(Files::default())).await;
    let client = wrpc::testing::connect(&rig.router, wrpc::Caller::from_address(LOCALHOST)).await.unwrap();
    let (mut download, mut received) = (client.call::<Download>("files/paced", ()).await.unwrap(), 0);
    for (second, expected) in [(0.0, 100 << 10), (1.0, 200 << 10), (2.0, 250 << 10)] {
        rig.at(second);
        while received < expected {
            received += soon(download.try_next()).await.unwrap().unwrap().len();
        }
        assert_eq!(received, expected);
    }
    assert_eq!(download.try_next().await.unwrap(), None);
}

#[tokio::test]
async fn a_limit_on_bandwidth_admits_a_second_transfer_and_makes_it_wait() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Files::default())).await;
        let client = wrpc::testing::connect(&rig.router, wrpc::Caller::from_address(LOCALHOST)).await.unwrap();
        let (mut first, mut received) = (client.call::<Download>("files/paced", ()).await.unwrap(), 0);
        while received < 100 << 10 {
            received += soon(first.try_next()).await.unwrap().unwrap().len();
        }
        drop(first);
        let paced = rig.router.limiter().limit_named("files/paced").unwrap();
        eventually(async || !paced.peek(LOCALHOST).await.unwrap().is_allowed()).await;

        let mut second = client.call::<Download>("files/paced", ()).await.unwrap();
        settle().await;
        assert!(second.try_next().now_or_never().is_none());
        rig.at(1.0);
        assert!(soon(second.try_next()).await.unwrap().is_some());
    })
    .await;
}

#[tokio::test]
async fn transfers_that_run_at_once_share_what_is_left() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Files::default())).await;
        let download = async |_| {
            let client = wrpc::testing::connect(&rig.router, wrpc::Caller::from_address(LOCALHOST)).await.unwrap();
            let Ok(mut file) = client.call::<Download>("files/zeros", json!({"size": LIMIT})).await else { return 0 };
            let mut received = 0;
            while let Ok(Some(chunk)) = file.try_next().await {
                received += chunk.len() as u64;
            }
            received
        };
        let received: u64 = soon(join_all((0..8).map(download))).await.into_iter().sum();
        assert!((1..=LIMIT + 8 * LIMIT / 16).contains(&received), "{received}");
    })
    .await;
}

#[tokio::test]
async fn a_layer_counts_both_bodies_and_answers_for_one_that_it_stops() {
    on_every_store(async |builder| {
        let rig = Rig::hosting(builder, |server, router| {
            let echo = axum::Router::new().route("/echo", post(async |body: Bytes| body));
            server.routes(echo.layer(RateLimitLayer::beside(router, TRAFFIC).unwrap()))
        })
        .await;
        let reply = sending(rig.post("/echo"), 1_950_000).await;
        assert_eq!((reply.header("content-length"), reply.body.len()), (Some("1950000"), 1_950_000));
        assert_eq!(used(&rig.router).await, 3_900_000);
        assert_eq!(verdict(sending(rig.post("/echo"), 170_000).await), (429, Some(3600)));
    })
    .await;
}
