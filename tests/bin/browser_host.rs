//! The server that the browser tests talk to, on all five transports. It prints its port, and shuts down when its
//! standard input closes.
//!
//! Its arguments are `port=N`, `tls=on`, `origin=URL` or `origin=*`, `connects=N` a minute, `bytes=N` a message,
//! `webtransport=URL` to announce, and `peers=ID,ID` for WebRTC hosts of another router in the room `devices`.
//! With `link=slow` it is reached at 50 KB/s, and pings its WebSockets every 5 seconds. With `files=DIRECTORY`
//! it has the unit `files`.

mod browser_files;
#[path = "../suite/support/throttle.rs"]
mod throttle;

use std::{
    collections::HashMap,
    io,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    task::Poll,
    time::Duration,
};

use axum::{response::Html, routing::get};
use futures_util::{Stream, StreamExt, stream};
use serde_json::{Value, json};
use tokio::{net::TcpListener, time::sleep};
use wrpc::{
    Bounds, Caller, Client, Context, Error, EventLog, Identity, PresenceEvent, Result, ResultExt, Router, Server,
    Tracked, WebTransport,
    client::dial,
    limit::Policy,
    transport::webrtc::{PeerHost, Signaling},
    unit,
};

struct Lab {
    cancelled: AtomicUsize,
    notes: AtomicUsize,
    log: EventLog<String>,
}

impl Default for Lab {
    fn default() -> Self {
        Self { cancelled: 0.into(), notes: 0.into(), log: EventLog::new(10) }
    }
}

#[unit(access = "public", emits(counted = u64, noted = String, moved(lossy) = String, confirm(answer = bool) = String))]
impl Lab {
    #[procedure]
    fn echo(&self, value: Value) -> Value {
        value
    }

    /// Counts as a note, and then fails with this code or succeeds with this status.
    #[procedure]
    fn answer_with(&self, cx: &Context, status: u16, fails: bool) -> Result<usize> {
        let runs = self.notes.fetch_add(1, Relaxed) + 1;
        cx.set_status(status.try_into().or_internal()?);
        if fails { Err(Error::new(status, "As asked")) } else { Ok(runs) }
    }

    #[procedure]
    fn fill(&self, bytes: usize) -> String {
        "x".repeat(bytes)
    }

    #[procedure]
    fn measure(&self, text: String) -> usize {
        text.len()
    }

    /// Returns `text` so many times over, and may first send the same as an event.
    #[procedure]
    fn repeat(&self, cx: &Context, text: String, times: usize, emits: Option<bool>) -> Result<String> {
        if emits == Some(true) {
            cx.connection().emit(Self::NOTED, text.repeat(times))?;
        }
        Ok(text.repeat(times))
    }

    #[subscription]
    fn fills(&self, sizes: Vec<usize>) -> impl Stream<Item = String> {
        stream::iter(sizes).map(|bytes| "x".repeat(bytes)).chain(stream::pending())
    }

    #[procedure]
    fn successor(&self, of: u64) -> u64 {
        of + 1
    }

    #[procedure]
    fn extremes(&self) -> (u64, i128, f64, f32) {
        (u64::MAX, i128::MIN, 2_f64.powi(53), 1e18)
    }

    /// Gives a small integer and a large one, each as an event too.
    #[subscription]
    fn growing(&self, cx: &Context) -> impl Stream<Item = Result<u64>> {
        stream::iter([1, u64::MAX]).map(|number| cx.connection().emit(Self::COUNTED, number).map(|_| number))
    }

    #[procedure]
    fn caller(&self, cx: &Context) -> Value {
        let header = cx.caller().headers().get("x-app").and_then(|value| value.to_str().ok());
        let user = cx.session().map(|session| session.user().to_owned());
        json!({ "transport": cx.caller().transport(), "user": user, "header": header, "meta": cx.meta("tab") })
    }

    #[procedure]
    async fn login(&self, cx: &Context, user: String) -> Result<String> {
        cx.sign_in(Identity::new(user)).await
    }

    #[procedure]
    async fn logout(&self, cx: &Context) -> Result<()> {
        cx.sign_out().await
    }

    #[procedure(rate_limit(limit = 2, window = "1h", name = "scarce"), http = "POST /scarce")]
    fn scarce(&self) {}

    #[procedure(http = "GET /visitor")]
    fn visitor(&self, cx: &Context) -> Option<String> {
        cx.session().map(|session| session.user().to_owned())
    }

    #[procedure(http = "GET /callback", cross_site_session)]
    fn redirected(&self, cx: &Context) -> Option<String> {
        self.visitor(cx)
    }

    /// Signs in as `code`, and tells who the visitor was.
    #[procedure(http = "POST /callback", cross_site_form)]
    async fn posted(&self, cx: &Context, code: String) -> Result<Option<String>> {
        let visitor = self.visitor(cx);
        cx.sign_in(Identity::new(code)).await.map(|_| visitor)
    }

    /// Counts as a note. It is interrupted after one value, and ends after another once it has resumed.
    #[subscription(http = "GET /letters")]
    fn letters(&self, cx: &Context) -> impl Stream<Item = Tracked<String>> {
        self.notes.fetch_add(1, Relaxed);
        let text = cx.last_event_id().map_or("first".into(), |id| format!("after {id}"));
        stream::iter([Tracked::new("é 1", text)]).chain(stream::poll_fn(|_| match cx.last_event_id() {
            Some(_) => Poll::Ready(None),
            None => {
                cx.connection().close("Come back");
                Poll::Pending
            }
        }))
    }

    #[subscription(http = "POST /chat", max_open = 1)]
    fn chat(&self, prompt: String) -> impl Stream<Item = String> {
        stream::iter([prompt]).chain(stream::pending())
    }

    #[procedure(rate_limit(limit = 1, window = "300ms"))]
    fn brief(&self) {}

    #[procedure]
    async fn hang(&self, cx: &Context) {
        cx.cancelled().await;
        self.cancelled.fetch_add(1, Relaxed);
    }

    #[procedure]
    fn counts(&self, cx: &Context) -> Value {
        let (cancelled, notes) = (self.cancelled.load(Relaxed), self.notes.load(Relaxed));
        json!({ "cancelled": cancelled, "notes": notes, "connections": cx.router().connections().len() })
    }

    #[procedure]
    async fn ask(&self, cx: &Context, question: String) -> Result<bool> {
        cx.connection().ask(Self::CONFIRM, question).await
    }

    #[procedure]
    fn kick(&self, cx: &Context) {
        cx.connection().close("Go away");
    }

    #[event]
    fn note(&self, cx: &Context, text: String) -> Result<()> {
        self.notes.fetch_add(1, Relaxed);
        cx.connection().emit(Self::NOTED, text).map(drop)
    }

    #[event]
    fn point(&self, cx: &Context, text: String) -> Result<()> {
        cx.connection().emit(Self::MOVED, text).map(drop)
    }

    /// Its ids are its values, so it resumes across restarts.
    #[subscription(max_open = 1)]
    fn count(&self, cx: &Context, to: u64, pause: Option<u64>) -> impl Stream<Item = Tracked<u64>> {
        let last = cx.last_event_id().and_then(|id| id.parse().ok()).unwrap_or(0);
        stream::iter(last + 1..=to).then(move |number| async move {
            if let Some(pause) = pause {
                sleep(Duration::from_millis(pause)).await;
            }
            Tracked::new(number, number)
        })
    }

    #[procedure]
    fn publish(&self, text: String) {
        self.log.push(text);
    }

    #[subscription]
    fn published(&self, cx: &Context) -> Result<impl Stream<Item = Result<Tracked<String>>>> {
        self.log.follow(cx)
    }

    #[subscription]
    fn untracked(&self, to: u64) -> impl Stream<Item = Result<u64>> {
        stream::iter(1..=to).map(Ok).chain(stream::iter([Err(Error::new(410, "No more"))]))
    }

    #[subscription]
    fn connection(&self, cx: &Context) -> impl Stream<Item = String> {
        stream::iter([cx.connection().id().to_string()]).chain(stream::pending())
    }

    #[procedure]
    fn track(&self, cx: &Context, room: &str, name: &str) -> Result<()> {
        cx.track(room, name)
    }

    #[subscription]
    fn presence(&self, cx: &Context, room: String) -> impl Stream<Item = PresenceEvent<String>> {
        cx.rooms().watch_presence(&room)
    }

    #[subscription(rate_limit(limit = 1, window = "1s"))]
    fn rare(&self, cx: &Context) -> impl Stream<Item = Option<String>> {
        stream::iter([cx.session().map(|session| session.user().to_owned())]).chain(stream::pending())
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<_> = std::env::args().collect();
    let args: HashMap<_, _> = args.iter().filter_map(|arg| arg.split_once('=')).collect();

    let mut router = Router::builder().unit(Lab::default()).unit(Signaling::any_room().public());
    if let Some(directory) = args.get("files") {
        router = router.unit(browser_files::Files::new(directory));
    }
    if let Some(most) = args.get("connects") {
        router = router.connect_limit(Policy::new(most.parse()?, Duration::from_secs(60)));
    }
    if let Some(most) = args.get("bytes") {
        let mut bounds = Bounds::default();
        bounds.message_bytes = most.parse()?;
        router = router.bounds(bounds);
    }
    let router = router.build()?;
    let (mut host, is_slow) = (PeerHost::bind("127.0.0.1:0")?, args.get("link") == Some(&"slow"));
    if let Some(address) = host.local_addr().filter(|_| is_slow) {
        throttle::udp(address).await?;
        host = host.public_address(throttle::ADDRESS);
    }
    host.serve(&router)?;
    let elsewhere = Router::builder().unit(Lab::default()).build()?;
    for id in args.get("peers").iter().flat_map(|ids| ids.split(',')) {
        let caller = Caller::named(id).with_identity(Identity::new(id));
        let signaling = Client::builder().dial(dial::Port::new(&router, caller)).connect().await?;
        PeerHost::bind("127.0.0.1:0")?.join(&elsewhere, signaling, "devices", id).await?;
    }
    let mut webtransport = WebTransport::bind("127.0.0.1:0").await?;
    if let Some(url) = args.get("webtransport") {
        webtransport = webtransport.url(url);
    }
    if is_slow {
        let proxy = throttle::udp(webtransport.local_addr()).await?;
        webtransport = webtransport.url(&format!("https://{proxy}/api"));
    }

    let page = wrpc::browser::routes().route("/", get(Html("<!doctype html><title>Lab</title>")));
    let input = tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink()));
    let server = Server::new(router).routes(page).webtransport(webtransport).shutdown_on(async { drop(input.await) });
    let server = match args.get("origin") {
        Some(&"*") => server.allow_any_origin(),
        Some(origin) => server.allow_origin(origin.parse()?),
        None => server,
    };

    let server = if args.contains_key("tls") {
        let own = rcgen::generate_simple_self_signed(["localhost".into()])?;
        server.tls(wrpc::Tls::from_pem(own.cert.pem(), own.signing_key.serialize_pem())?)
    } else {
        server
    };

    let listener = TcpListener::bind(format!("127.0.0.1:{}", args.get("port").unwrap_or(&"0"))).await?;
    let (server, address) = match listener.local_addr()? {
        address if is_slow => (server.ping_interval(Duration::from_secs(5)), throttle::tcp(address).await?),
        address => (server, address),
    };
    println!("Listening on http://{address}");
    Ok(server.serve(listener).await?)
}
