//! What is compared with what.

use std::convert::identity;

use futures_util::{
    FutureExt,
    future::{LocalBoxFuture, try_join_all},
};
use wrpc::{
    Blob, EventLog, Router, RouterBuilder,
    broker::MemoryBroker,
    cluster::{MemoryBackplane, RedisBackplane},
    session::RedisSessions,
};
use wrpc_bench::{Bench, Payload};

use crate::{
    Result,
    host::{
        Building, Host,
        Transport::{Http, Port, SecureWebSocket, Sse, WebRtc, WebSocket, WebTransport},
    },
    load::Side,
    profile,
    script::{self, Script},
    units::{Feeds, Jobs, METHODS, Many, VALUES},
};

const ECHO: &str = "bench/echo";
const CONNECTIONS: usize = 4;
/// How many small calls a connection has in flight.
const WINDOW: usize = 64;
/// As `WINDOW`, over HTTP, where each takes a socket.
const REQUESTS: usize = 8;

type Setup = LocalBoxFuture<'static, Result<Side>>;

pub(crate) struct Case {
    pub(crate) name: String,
    pub(crate) beside: &'static str,
    /// The case and its reference. Nothing starts until they are awaited.
    pub(crate) sides: [Setup; 2],
}

pub(crate) fn all(redis: Option<String>) -> Result<Vec<Case>> {
    let small = script::items(1)?;
    let groups = [
        transports(&small)?,
        features(&small)?,
        realtime(&small),
        payloads()?,
        profiles()?,
        sizes(&small),
        paid("small", &small, WINDOW, None),
        paid("16 KiB", &script::items(389)?, 4, None),
        redis.as_deref().map(|url| paid("on Redis", &small, WINDOW, Some(url))).unwrap_or_default(),
        cluster(&small, redis),
    ];
    Ok(groups.into_iter().flatten().collect())
}

fn transports(small: &str) -> Result<Vec<Case>> {
    let scripts =
        [("small", Script::echo(ECHO, small, WINDOW)), ("16 KiB", Script::echo(ECHO, &script::items(389)?, 4))];
    let mut cases = Vec::new();
    for (name, transport, library) in [
        ("port", Port, "tokio channels"),
        ("WebSocket", WebSocket, "tungstenite"),
        ("SSE", Sse, "hyper"),
        ("WebTransport", WebTransport, "wtransport"),
        ("WebRTC", WebRtc, "webrtc"),
    ] {
        for (size, script) in &scripts {
            let sides = [few(Host::wrpc(transport), script.clone()), few(Host::bare(transport), script.clone())];
            cases.push(case(&format!("{name}, {size}"), library, sides));
        }
    }
    for (size, script) in scripts {
        let plain = || few(Host::wrpc(WebSocket), script.clone());
        let (secure, spaced) = (few(Host::wrpc(SecureWebSocket), script.clone()), script.clone().spaced());
        cases.push(case(&format!("TLS, {size}"), "a plain WebSocket", [secure, plain()]));
        cases.push(case(&format!("spaces in JSON, {size}"), "none", [few(Host::wrpc(WebSocket), spaced), plain()]));
    }
    let requests = Script::echo(ECHO, small, REQUESTS);
    let sides = [Script::echo(ECHO, small, WINDOW).batched_both_ways(), requests];
    cases.push(case("HTTP batches of 64", "single requests", sides.map(|script| few(Host::wrpc(Http), script))));
    Ok(cases)
}

fn features(small: &str) -> Result<Vec<Case>> {
    let echo = |method| Script::echo(method, small, WINDOW);
    let one_worker = |script| few(Host::wrpc(WebSocket), script);
    let two_workers = |script| few(Host::serve(WebSocket, Router::builder(), 2), script);
    let beside_plain = |name, side| case(name, "a plain call", [side, one_worker(echo(ECHO))]);
    Ok(vec![
        beside_plain("other key order", one_worker(echo(ECHO).sorted()?)),
        beside_plain("a session", few(Host::signed_in(), echo("echoes/session"))),
        beside_plain("a hook", one_worker(echo("echoes/hook"))),
        beside_plain("an `around` hook", one_worker(echo("echoes/around"))),
        beside_plain("a guard", one_worker(echo("echoes/guard"))),
        beside_plain("three limits", one_worker(echo("echoes/limits"))),
        beside_plain("batches of 64", one_worker(echo(ECHO).batched())),
        beside_plain("a handler that waits 1 ms", one_worker(echo("echoes/wait"))),
        case("two workers, one key", "one worker", [two_workers(echo(ECHO)), one_worker(echo(ECHO))]),
        case("two workers, one key", "a key each", [two_workers(echo(ECHO)), two_workers(echo("echoes/apart"))]),
    ])
}

/// What a paid API or an application on several nodes adds to a call, in memory or on Redis.
fn paid(variant: &str, payload: &str, count: usize, redis: Option<&str>) -> Vec<Case> {
    let side = |method, bans, add: fn(RouterBuilder) -> RouterBuilder| {
        let (url, builder) = (redis.map(String::from), Router::builder());
        let router = async move {
            Ok(add(match url {
                Some(url) => builder.redis(&url, "wide").await?,
                None => builder.queues(MemoryBroker::new()),
            }))
        };
        few(Host::with_bans(router, bans), Script::echo(method, payload, count))
    };
    let with_jobs = |router: RouterBuilder| router.unit(Jobs::default());
    let sides = [
        ("a cost that is set afterwards", side("paid/cost", 0, identity)),
        ("a calendar quota", side("paid/calendar", 0, identity)),
        ("a concurrency limit too", side("paid/lease", 0, identity)),
        ("a limit with `wait`", side("paid/patient", 0, identity)),
        ("1,000 bans in force", side("paid/changed", 1000, identity)),
        ("a console", side(ECHO, 0, |router| router.console("operator"))),
        ("listening for an event", side("echoes/listen", 0, identity)),
        ("a push to a durable feed", side("paid/push", 0, identity)),
        ("a job, published and run", side("jobs/now", 0, with_jobs)),
        ("a delayed job", side("jobs/later", 0, with_jobs)),
    ];
    let beside_plain =
        |(name, own)| case(&format!("{name}, {variant}"), "a plain call", [own, side(ECHO, 0, identity)]);
    sides.map(beside_plain).into()
}

fn realtime(small: &str) -> Vec<Case> {
    let beside_plain = |name, script| {
        let sides = [script, Script::echo(ECHO, small, WINDOW)];
        case(name, "a plain call", sides.map(|script| few(Host::wrpc(WebSocket), script)))
    };
    let log = EventLog::new(VALUES);
    let ids = (0..=VALUES).map(|_| Some(log.push(Payload::with_items(1)))).collect();
    let feeds = [("feeds/replayed", ids), ("feeds/plain", vec![None; 1 + VALUES])].map(|(method, ids)| {
        let host = Host::serve(WebSocket, Router::builder().unit(Feeds(log.clone())), 1);
        few(host, Script::subscription(method, small, &ids))
    });
    vec![
        beside_plain("an event in and one out", Script::events("echoes/forth", "echoes/back", small, WINDOW)),
        beside_plain("an ask or the call that makes it", Script::asks("echoes/ask", small, WINDOW)),
        case("a value replayed from an `EventLog`", "one of a plain subscription", feeds),
    ]
}

fn profiles() -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for (size, json, count) in [("small", profile::json(2)?, WINDOW), ("16 KiB", profile::json(380)?, 4)] {
        let echo = |method| few(Host::wrpc(WebSocket), Script::echo(method, &json, count));
        let bare = few(Host::bare_profiles(), Script::echo("echoes/profile", &json, count));
        cases.push(case(
            &format!("another shape, {size}"),
            "tungstenite and serde_json",
            [echo("echoes/profile"), bare],
        ));
        cases.push(case(&format!("validation, {size}"), "none", ["echoes/validated", "echoes/profile"].map(echo)));
    }
    Ok(cases)
}

fn cluster(small: &str, redis: Option<String>) -> Vec<Case> {
    let mut cases = Vec::new();
    for size in [10, 1000] {
        let mut beside_local = |backplane, side| {
            let name = format!("{size} room members through {backplane}");
            cases.push(case(&name, "on one node", [side, room(small, size, vec![alone()])]));
        };
        beside_local("`MemoryBackplane`", room(small, size, two_nodes()));
        if let Some(url) = &redis {
            let node =
                async |url: String| Ok(Router::builder().backplane(RedisBackplane::connect(&url, "wide").await?));
            beside_local("Redis", room(small, size, vec![node(url.clone()), node(url.clone())]));
        }
    }
    if let Some(url) = redis {
        let stored = async move { Ok(Router::builder().session_store(RedisSessions::connect(&url, "wide").await?)) };
        let script = Script::echo("echoes/session", small, REQUESTS);
        let sides =
            [few(Host::with_stored_session(stored), script.clone()), few(Host::with_stored_session(alone()), script)];
        cases.push(case("sessions in Redis, over HTTP", "in memory", sides));
    }
    cases
}

async fn alone() -> Result<RouterBuilder> {
    Ok(Router::builder())
}

fn two_nodes() -> Vec<impl Building> {
    let memory = vec![MemoryBackplane::new(); 2].into_iter();
    memory.map(async |backplane| Ok(Router::builder().backplane(backplane))).collect()
}

fn room(small: &str, size: usize, nodes: Vec<impl Building>) -> Setup {
    let payload = small.to_owned();
    async move { Side::room(try_join_all(nodes.into_iter().map(Host::node)).await?, size, payload).await }.boxed_local()
}

fn payloads() -> Result<Vec<Case>> {
    let long = script::text("lorem ipsum ")?;
    let whole = serde_json::to_string(&"lorem ipsum ".repeat(long.len() / 12))?;
    let scripts = [
        ("a string of 64 KiB", Script::echo(ECHO, &long, 2)),
        ("a string of 64 KiB, escaped", Script::echo(ECHO, &script::text("say \"é\"\\\n\tnow ")?, 2)),
        ("1 MiB of objects", Script::echo(ECHO, &script::items(25_000)?, 1)),
    ];
    let beside_bare = |(name, script): (_, Script)| {
        let sides = [few(Host::wrpc(WebSocket), script.clone()), few(Host::bare(WebSocket), script)];
        case(name, "tungstenite and serde_json", sides)
    };
    let mut cases = Vec::from(scripts.map(beside_bare));
    let blob = serde_json::to_string(&Blob::from(vec![7; whole.len() * 3 / 4]))?;
    let echo = |method, args| few(Host::wrpc(WebSocket), Script::echo(method, args, 2));
    let text = || echo("echoes/text", &whole);
    cases.push(case("a string of 64 KiB as `args`", "the same in an object", [text(), echo(ECHO, &long)]));
    let indexed = Script::calls(["echoes/blob"; 2].into_iter(), &blob, &format!(r#"{blob},"blobs":[["result"]]"#));
    cases.push(case("a `Blob` as 64 KiB of base64", "a string", [few(Host::wrpc(WebSocket), indexed), text()]));
    Ok(cases)
}

/// Connections are ports here, as 11,000 sockets with both their ends are more open files than most systems allow.
fn sizes(small: &str) -> Vec<Case> {
    let connections = |count| calls(Host::wrpc(Port), vec![Script::echo(ECHO, small, 1); count]);
    vec![
        case("1,000 procedures", "10", [procedures::<1000>(small), procedures::<10>(small)]),
        case("10,000 connections", "1,000", [10_000, 1000].map(connections)),
        case("10,000 room members", "1,000", [10_000, 1000].map(|size| room(small, size, vec![alone()]))),
        case("presence: a join and leave among 10,000", "100", [10_000, 100].map(|size| presence(size, vec![alone()]))),
        case(
            "presence on two nodes: a join and leave among 10,000",
            "100",
            [10_000, 100].map(|size| presence(size, two_nodes())),
        ),
    ]
}

fn presence(size: usize, nodes: Vec<impl Building>) -> Setup {
    let visits = Script::calls(["hall/visit"; WINDOW].into_iter(), "{}", "true");
    async move { Side::presence(try_join_all(nodes.into_iter().map(Host::node)).await?, size, visits).await }
        .boxed_local()
}

/// Calls all of `N` procedures in turn.
fn procedures<const N: usize>(small: &str) -> Setup {
    let mut methods = METHODS[..N].iter().copied().cycle();
    let scripts =
        (0..METHODS.len().div_ceil(WINDOW)).map(|_| Script::calls(methods.by_ref().take(WINDOW), small, small));
    calls(Host::serve(WebSocket, Router::builder().unit(Many::<N>(Bench.into())), 1), scripts.collect())
}

fn case(name: &str, beside: &'static str, sides: [Setup; 2]) -> Case {
    Case { name: name.into(), beside, sides }
}

fn few(host: impl Future<Output = Result<Host>> + 'static, script: Script) -> Setup {
    calls(host, vec![script; CONNECTIONS])
}

fn calls(host: impl Future<Output = Result<Host>> + 'static, scripts: Vec<Script>) -> Setup {
    async { Side::calls(host.await?, scripts).await }.boxed_local()
}
