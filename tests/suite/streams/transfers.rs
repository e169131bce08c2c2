//! What the Rust client does with files, whatever carries them.

use std::{sync::mpsc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use wrpc::{Caller, Client, Clock, Download, Error, Result, Router, Upload, client::dial, testing, unit};

use super::vault::{Meter, PIECE, Scene, Vault, VaultClient, count, pattern};
use crate::{
    support::{self, soon},
    transports::stage::Transport,
};

/// As many pieces as make 512 MiB, which no test is to get through.
const MANY: usize = 8192;

pub(super) async fn files_of_any_size_go_up_and_come_back(Scene { typed, client, stage: _stage, .. }: Scene) {
    for size in [0, 1, PIECE, PIECE + 1, 700_000] {
        let upload = Upload::bytes(pattern(size)).with_name("写真 1.png").with_content_type("image/png");
        let summary = typed.put("a b", upload).await.unwrap();
        assert_eq!(summary, format!(r#"a b Some("写真 1.png") Some("image/png") Some({size})"#));
        let download = typed.get().await.unwrap();
        assert_eq!((download.name(), download.content_type()), (Some("отчёт 1.csv"), Some("text/csv")));
        assert_eq!(download.size(), Some(size as u64));
        assert!(download.into_bytes().await.unwrap() == pattern(size));
    }

    let directory = tempfile::tempdir().unwrap();
    let (sent, received) = (directory.path().join("sent.json"), directory.path().join("received"));
    std::fs::write(&sent, "{ not JSON").unwrap();
    let upload = Upload::file(&sent).await.unwrap();
    let summary: String = client.upload("vault/put", json!({"label": "é"}), "file", upload).await.unwrap();
    assert_eq!(summary, r#"é Some("sent.json") Some("application/json") Some(10)"#);
    client.call::<Download>("vault/get", ()).await.unwrap().save(&received).await.unwrap();
    assert_eq!(std::fs::read_to_string(received).unwrap(), "{ not JSON");
}

pub(super) async fn a_stream_of_unknown_length_goes_both_ways(scene: Scene) {
    let bytes = pattern(600_000);
    let lines: Vec<Result<_>> = bytes.chunks(100).map(|line| Ok(line.to_vec())).collect();
    let download = scene.typed.echo(Upload::stream(stream::iter(lines))).await.unwrap();
    assert_eq!(download.size(), None);
    assert!(download.into_bytes().await.unwrap() == bytes);
}

pub(super) async fn a_body_may_be_bytes_or_absent(scene: Scene) {
    assert_eq!(scene.typed.raw(pattern(100_000)).await.unwrap(), 100_000);
    for (file, answer) in [(Some(Upload::bytes("")), ""), (None, "none")] {
        assert_eq!(scene.typed.maybe(file).await.unwrap().into_bytes().await.unwrap(), answer);
    }
}

pub(super) async fn progress_is_reported_up_to_the_size(scene: Scene) {
    let (report, reports) = mpsc::channel();
    let report = move |bytes| report.send(bytes).unwrap();
    let check = || {
        let steps: Vec<u64> = reports.try_iter().collect();
        assert!(steps.len() > 2 && steps.is_sorted() && steps.last() == Some(&600_000), "{steps:?}");
    };
    scene.typed.put("", Upload::bytes(pattern(600_000)).on_progress(report.clone())).await.unwrap();
    check();
    count(scene.typed.get().await.unwrap().on_progress(report)).await.unwrap();
    check();
}

pub(super) async fn the_sixth_upload_is_refused_and_its_sender_stopped(scene: Scene) {
    for _ in 0..5 {
        assert_eq!(scene.typed.limited(Upload::bytes("abc")).await.unwrap(), 3);
    }
    let sent = Meter::default();
    let upload = Upload::stream(sent.zeros(MANY)).with_size((MANY * PIECE) as u64);
    let refusal = scene.typed.limited(upload).await.unwrap_err();
    assert_eq!((refusal.code(), refusal.rate_limited().unwrap().limit), (429, Some(5)));
    scene.ping().await;
    // Over HTTP, what the sockets hold has left the sender.
    assert!(sent.bytes() <= if scene.has_streams() { 2 * PIECE as u64 } else { 32 << 20 }, "{}", sent.bytes());
}

pub(super) async fn an_upload_past_its_maximum_is_refused(scene: Scene) {
    let sent = Meter::default();
    for upload in [Upload::stream(sent.zeros(MANY)).with_size((MANY * PIECE) as u64), Upload::stream(sent.zeros(MANY))]
    {
        assert_eq!(scene.typed.small(upload).await.unwrap_err().code(), 413);
    }
    assert!(sent.bytes() < 64 << 20);
    assert_eq!(scene.typed.small(Upload::bytes(pattern(100 << 10))).await.unwrap(), 100 << 10);
}

pub(super) async fn an_upload_that_breaks_off_is_never_whole(scene: Scene) {
    for (end, size, code) in [(Some(Err(Error::new(409, "It has changed"))), None, 409), (None, Some(1 << 20), 400)] {
        let journal = scene.vault.journal.clone();
        let end = stream::once(async move { journal.take(1).await }).flat_map(move |_| stream::iter(end.clone()));
        let upload = size.into_iter().fold(Upload::stream(Meter::default().zeros(2).chain(end)), Upload::with_size);
        assert_eq!(scene.typed.put("", upload).await.unwrap_err().code(), code);
        assert_eq!(scene.vault.journal.take(1).await, ["failed"]);
    }
    assert_eq!(scene.typed.get().await.unwrap().size(), Some(0));
}

pub(super) async fn a_download_that_fails_is_never_whole(scene: Scene) {
    for after in [0, 5] {
        let error = async { count(scene.typed.broken(after).await?).await }.await.unwrap_err();
        assert!(!scene.has_streams() || (error.code(), error.message()) == (409, "It has changed"), "{error}");
    }
    scene.ping().await;
}

pub(super) async fn a_dropped_upload_fails_its_handler(scene: Scene) {
    let upload = Upload::stream(Meter::default().zeros(2).chain(stream::pending()));
    tokio::select! {
        outcome = scene.typed.put("", upload) => panic!("{outcome:?}"),
        _started = scene.vault.journal.take(1) => {}
    }
    assert_eq!(scene.vault.journal.take(1).await, ["failed"]);
    scene.ping().await;
}

pub(super) async fn a_dropped_download_stops_its_source(scene: Scene) {
    scene.typed.zeros(MANY).await.unwrap().try_next().await.unwrap();
    assert_eq!(scene.vault.journal.take(1).await, ["dropped"]);
    assert!(scene.vault.produced.bytes() < 32 << 20);
    scene.ping().await;
}

pub(super) async fn a_result_of_the_other_kind_is_an_error(scene: Scene) {
    let error = scene.client.call::<Download>("vault/ping", ()).await.unwrap_err();
    assert_eq!(error.reason(), Some("unexpected_value"));
    let error = scene.client.upload::<u64>("vault/echo", (), "file", Upload::bytes("a")).await.unwrap_err();
    assert_eq!(error.reason(), Some("unexpected_value"));
    let error = scene.client.call::<String>("vault/zeros", json!({ "pieces": MANY })).await.unwrap_err();
    assert_eq!(error.reason(), Some(if scene.has_streams() { "unexpected_value" } else { "needs_download" }));
    assert_eq!(scene.vault.journal.take(1).await, ["dropped"]);
    assert_eq!(scene.client.call::<Download>("vault/nothing", ()).await.unwrap_err().code(), 404);
}

pub(super) async fn a_slow_handler_slows_only_its_own_upload(scene: Scene) {
    let sent = Meter::default();
    let beside = async {
        scene.vault.journal.take(1).await;
        assert_eq!(scene.typed.limited(Upload::bytes(pattern(600_000))).await.unwrap(), 600_000);
        scene.ping().await;
        assert!(sent.bytes() <= 8 * PIECE as u64, "{}", sent.bytes());
        scene.vault.gate.open(1);
    };
    let (size, ()) = tokio::join!(scene.typed.slow(Upload::stream(sent.zeros(16))), beside);
    assert_eq!(size.unwrap(), 16 * PIECE as u64);
}

pub(super) async fn a_slow_reader_slows_only_its_own_download(scene: Scene) {
    let mut slow = scene.typed.zeros(16).await.unwrap();
    let first = slow.try_next().await.unwrap().unwrap();
    let echoed = scene.typed.echo(Upload::bytes(pattern(600_000))).await.unwrap();
    assert_eq!(count(echoed).await.unwrap(), 600_000);
    scene.ping().await;
    assert!(scene.vault.produced.bytes() <= 8 * PIECE as u64, "{}", scene.vault.produced.bytes());
    assert_eq!(first.len() as u64 + count(slow).await.unwrap(), 16 * PIECE as u64);
}

pub(super) async fn a_lost_connection_fails_both_ends(scene: Scene) {
    let download = scene.typed.zeros(MANY).await.unwrap();
    let upload = scene.typed.put("", Upload::stream(Meter::default().zeros(1).chain(stream::pending())));
    let close = async {
        scene.vault.journal.take(1).await;
        scene.client.close().await;
    };
    assert_eq!(tokio::join!(upload, close).0.unwrap_err().code(), 503);
    assert_eq!(count(download).await.unwrap_err().code(), 503);
    let mut ends = scene.vault.journal.take(2).await;
    ends.sort();
    assert_eq!(ends, ["dropped", "failed"]);
}

pub(super) async fn a_shutdown_lets_a_download_finish(scene: Scene) {
    let download = scene.typed.zeros(12).await.unwrap();
    let (_, size) = tokio::join!(scene.stage.router.shutdown(Duration::from_secs(20)), count(download));
    assert_eq!(size.unwrap(), 12 * PIECE as u64);
}

#[tokio::test]
async fn many_transfers_share_a_connection_without_flooding_it() {
    let scene = Scene::start(Transport::Port).await;
    let echo = async |size| scene.typed.echo(Upload::bytes(pattern(size))).await?.into_bytes().await;
    // The router's clock stands still, so a connection that was slowed would never go on.
    let sizes = || (0..6000).map(|turn| if turn % 100 == 0 { 300_000 } else { turn % 100 });
    let echoes: Vec<_> = soon(stream::iter(sizes()).map(echo).buffered(100).try_collect()).await.unwrap();
    assert!(echoes.into_iter().eq(sizes().map(pattern)));
}

#[tokio::test]
async fn more_uploads_than_a_connection_takes_wait_for_their_turn() {
    let scene = Scene::start(Transport::Port).await;
    let uploads = (0..300).map(|_| scene.typed.put("", Upload::bytes(pattern(PIECE + 1))));
    let outcomes = soon(futures_util::future::join_all(uploads)).await;
    assert_eq!(outcomes.iter().flatten().count(), 300, "{:?}", outcomes.iter().find(|it| it.is_err()));
}

#[tokio::test]
async fn an_upload_outlasts_the_timeout_of_a_call_until_it_stands_still() {
    let (scene, clock) = (Scene::start(Transport::Port).await, Clock::manual());
    let client = scene.stage.builder(Transport::Port).clock(clock.clone());
    let typed = VaultClient::new(&client.heartbeat(Duration::MAX, Duration::MAX).connect().await.unwrap());
    for (wait, outcome) in [(59, Ok(16 * PIECE as u64)), (60, Err(408))] {
        let waiting = async {
            scene.vault.journal.take(1).await;
            support::peer::settle().await;
            clock.advance(Duration::from_secs(wait));
            support::peer::settle().await;
            scene.vault.gate.open(1);
        };
        let (size, ()) = tokio::join!(soon(typed.slow(Upload::stream(Meter::default().zeros(16)))), waiting);
        assert_eq!(size.map_err(|error| error.code()), outcome);
    }
}

#[tokio::test]
async fn on_connect_can_upload() {
    let router = Router::builder().unit(Vault::default()).build().unwrap();
    let client = Client::builder().dial(dial::Port::new(&router, Caller::named("ada")));
    let client =
        client.on_connect(async |client| VaultClient::new(&client).put("", Upload::bytes("hi")).await.map(drop));
    let download = VaultClient::new(&soon(client.connect()).await.unwrap()).get().await.unwrap();
    assert_eq!(download.into_bytes().await.unwrap(), "hi");
}

#[unit(client, access = "public", three_part_args)]
trait Labels {
    #[procedure(http = "POST /labels/{label}/add")]
    async fn add(&self, label: String, #[body] file: Upload) -> Result<Download>;
}

struct Labeller;

#[unit]
impl Labels for Labeller {
    #[procedure]
    async fn add(&self, label: String, file: Upload) -> Result<Download> {
        Ok(Download::stream(file).with_name(label))
    }
}

#[tokio::test]
async fn a_contract_with_three_part_arguments_carries_files() {
    let router = Router::builder().unit(Labeller).build().unwrap();
    let server = support::serve(&router).await;
    let over_http = Client::connect(&server.url("http")).await.unwrap();
    for client in [testing::connect(&router, Caller::named("ada")).await.unwrap(), over_http] {
        let download = LabelsClient::new(&client).add("red", Upload::bytes("ab")).await.unwrap();
        assert_eq!(download.name(), Some("red"));
        assert_eq!(download.into_bytes().await.unwrap(), "ab");
    }
}
