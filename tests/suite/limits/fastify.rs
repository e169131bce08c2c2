//! With fixed windows, our answers are those of the real `@fastify/rate-limit`.

use std::{net::SocketAddr, process::Stdio, time::Duration};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};
use wrpc::{
    Clock,
    limit::{Header, HeaderStyle, Headers, Limiter, Penalty, Policy, RateLimitLayer},
};

use super::{layer::App, limit_headers};
use crate::support::{
    LOCALHOST,
    http::{Reply, Request},
    soon,
};

/// A server process that prints its port, and ends when this is dropped.
pub(super) struct Process {
    pub(super) address: SocketAddr,
    child: Child,
}

impl Process {
    pub(super) async fn start(command: &mut Command) -> Self {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn();
        let mut child = child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let port = soon(BufReader::new(child.stdout.take().unwrap()).lines().next_line()).await.unwrap();
        let port = port.unwrap_or_else(|| panic!("{command:?} ended; `tests/run` installs what it needs"));
        Self { address: (LOCALHOST, port.parse().unwrap()).into(), child }
    }

    /// Ends it as `kill -9` does.
    pub(super) async fn kill(mut self) {
        self.child.kill().await.unwrap();
    }
}

/// The same limit in both frameworks, on clocks that move together.
struct Pair {
    fastify: Process,
    ours: App,
    clock: Clock,
}

/// The status, the limit's headers, the content type and the body.
type Seen = (u16, Vec<String>, Option<String>, String);

impl Pair {
    async fn new(options: Value, policy: Policy, headers: Headers) -> Self {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/fastify/server.js");
        let fastify = Process::start(Command::new("node").arg(script).arg(options.to_string())).await;
        let clock = Clock::manual();
        let limiter = Limiter::builder().clock(clock.clone()).headers(headers).build().unwrap();
        let ours = App::limited_by(RateLimitLayer::with_limiter(&limiter, policy.fixed().name("page")).unwrap()).await;
        Self { fastify, ours, clock }
    }

    /// Lets this many milliseconds pass, and calls both: fastify's answer, then ours.
    async fn call_after(&self, pause: u64) -> (Seen, Seen) {
        self.clock.advance(Duration::from_millis(pause));
        assert_eq!(Request::new(self.fastify.address, "POST", &format!("/advance/{pause}")).await.status, 200);
        let seen = |reply: Reply| {
            let body = String::from_utf8_lossy(&reply.body).into_owned();
            (reply.status, limit_headers(&reply), reply.header("content-type").map(str::to_owned), body)
        };
        (seen(Request::new(self.fastify.address, "GET", "/").await), seen(self.ours.get("/").await))
    }

    /// Checks that the answers are equal after each pause, and gives their statuses.
    async fn agree(&self, pauses: impl IntoIterator<Item = u64>) -> Vec<u16> {
        let mut statuses = Vec::new();
        for pause in pauses {
            let (theirs, ours) = self.call_after(pause).await;
            assert_eq!(ours, theirs, "after {statuses:?} and a pause of {pause} ms");
            statuses.push(ours.0);
        }
        statuses
    }
}

fn policy(limit: u64, millis: u64) -> Policy {
    Policy::new(limit, Duration::from_millis(millis))
}

/// A fixed, irregular sequence: mostly short pauses, some of them none, and now and then a whole window.
fn pauses(window: u64) -> impl Iterator<Item = u64> {
    (1..=120_u64)
        .map(move |step| if step % 17 == 0 { window } else { step * step * 7919 % 1009 * window / 4000 * (step % 3) })
}

#[tokio::test]
async fn plain_limits() {
    let pair = Pair::new(json!({"max": 3, "timeWindow": 10_000}), policy(3, 10_000), Headers::default()).await;
    assert_eq!(pair.agree([0, 1, 999, 0, 8_999, 1]).await, [200, 200, 200, 429, 429, 200]);
    pair.agree(pauses(10_000)).await;
}

#[tokio::test]
async fn the_wording_of_every_length_of_wait() {
    let waits: [u64; 16] = [
        63_115_200, 47_336_400, 31_557_600, 31_557_599, 129_600, 129_599, 86_400, 86_399, 5_400, 3_600, 3_599, 90, 89,
        60, 59, 1,
    ];
    let window = waits[0] * 1000;
    let pair = Pair::new(json!({"max": 1, "timeWindow": window}), policy(1, window), Headers::default()).await;
    assert_eq!(pair.agree([0, 0]).await, [200, 429]);
    assert_eq!(pair.agree(waits.windows(2).map(|pair| (pair[0] - pair[1]) * 1000)).await, [429; 15]);
}

#[tokio::test]
async fn bans() {
    for (ban, expected) in [(2, [200, 200, 429, 429, 403, 403, 200]), (0, [200, 200, 403, 403, 403, 403, 200])] {
        let options = json!({"max": 2, "timeWindow": 60_000, "ban": ban});
        let pair = Pair::new(options, policy(2, 60_000).ban(ban), Headers::default()).await;
        assert_eq!(pair.agree([0, 0, 1_000, 0, 20_500, 38_499, 1]).await, expected);
        pair.agree(pauses(60_000)).await;
    }
}

#[tokio::test]
async fn restart_is_continue_exceeding() {
    let options = json!({"max": 1, "timeWindow": 5_000, "continueExceeding": true});
    let pair = Pair::new(options, policy(1, 5_000).penalty(Penalty::Restart), Headers::default()).await;
    assert_eq!(pair.agree([0, 0, 3_000, 3_000, 5_000]).await, [200, 429, 429, 429, 200]);
    pair.agree(pauses(5_000)).await;
}

#[tokio::test]
async fn restart_with_a_ban() {
    let options = json!({"max": 2, "timeWindow": 5_000, "continueExceeding": true, "ban": 1});
    let pair = Pair::new(options, policy(2, 5_000).penalty(Penalty::Restart).ban(1), Headers::default()).await;
    assert_eq!(pair.agree([0, 0, 1_000, 4_000, 4_000, 5_000]).await, [200, 200, 429, 403, 403, 200]);
    pair.agree(pauses(5_000)).await;
}

#[tokio::test]
async fn backoff_reports_the_same_waits_and_ours_enforces_them() {
    let options = json!({"max": 1, "timeWindow": 1_000, "exponentialBackoff": true});
    let pair = Pair::new(options, policy(1, 1_000).penalty(Penalty::Backoff), Headers::default()).await;
    assert_eq!(pair.agree([0, 0, 500, 0, 999, 0, 32_000, 0]).await, [200, 429, 429, 429, 429, 429, 200, 429]);

    // Both say to wait for 2 seconds. After one, fastify's memory store lets the caller in.
    assert_eq!(pair.agree([0]).await, [429]);
    let (theirs, ours) = pair.call_after(1_000).await;
    assert_eq!((theirs.0, ours.0), (200, 429));
}

#[tokio::test]
async fn draft_headers_and_switches() {
    let options = json!({
        "max": 1,
        "timeWindow": 60_000,
        "enableDraftSpec": true,
        "addHeadersOnExceeding": {"ratelimit-reset": false},
        "addHeaders": {"ratelimit-limit": false, "retry-after": false},
    });
    let headers = Headers::new(HeaderStyle::Draft)
        .when_allowed([Header::Limit, Header::Remaining])
        .when_refused([Header::Remaining, Header::Reset]);
    assert_eq!(Pair::new(options, policy(1, 60_000), headers).await.agree([0, 45_000]).await, [200, 429]);
}
