//! What is compared with what.

use futures_util::{FutureExt, future::LocalBoxFuture};
use wrpc::Router;
use wrpc_bench::Bench;

use crate::{
    Result,
    host::{
        Host,
        Transport::{Port, Sse, WebRtc, WebSocket, WebTransport},
    },
    load::Side,
    script::{self, Script},
    units::{METHODS, Many},
};

const ECHO: &str = "bench/echo";
const CONNECTIONS: usize = 4;
/// How many small calls a connection has in flight.
const WINDOW: usize = 64;

type Setup = LocalBoxFuture<'static, Result<Side>>;

pub(crate) struct Case {
    pub(crate) name: String,
    pub(crate) beside: &'static str,
    /// The case and its reference. Nothing starts until they are awaited.
    pub(crate) sides: [Setup; 2],
}

pub(crate) fn all() -> Result<Vec<Case>> {
    let small = script::items(1)?;
    Ok([transports(&small)?, features(&small)?, payloads()?, sizes(&small)].into_iter().flatten().collect())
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
        beside_plain("three limits", one_worker(echo("echoes/limits"))),
        beside_plain("batches of 64", one_worker(echo(ECHO).batched())),
        beside_plain("a handler that waits 1 ms", one_worker(echo("echoes/wait"))),
        case("two workers, one key", "one worker", [two_workers(echo(ECHO)), one_worker(echo(ECHO))]),
        case("two workers, one key", "a key each", [two_workers(echo(ECHO)), two_workers(echo("echoes/apart"))]),
    ])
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
    let sides = [("echoes/text", whole), (ECHO, long)];
    let sides = sides.map(|(method, args)| few(Host::wrpc(WebSocket), Script::echo(method, &args, 2)));
    cases.push(case("a string of 64 KiB as `args`", "the same in an object", sides));
    Ok(cases)
}

/// Connections are ports here, as 11,000 sockets with both their ends are more open files than most systems allow.
fn sizes(small: &str) -> Vec<Case> {
    let connections = |count| calls(Host::wrpc(Port), vec![Script::echo(ECHO, small, 1); count]);
    let room = |size| {
        let payload = small.to_owned();
        async move { Side::room(Host::wrpc(Port).await?, size, payload).await }.boxed_local()
    };
    vec![
        case("1,000 procedures", "10", [procedures::<1000>(small), procedures::<10>(small)]),
        case("10,000 connections", "1,000", [10_000, 1000].map(connections)),
        case("10,000 room members", "1,000", [10_000, 1000].map(room)),
    ]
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
