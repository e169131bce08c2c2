//! The limiter as callers meet it, over real sockets. The stores have a suite of their own.

mod addresses;
mod answers;
mod bytes;
mod calendar;
mod changes;
mod concurrency;
mod console;
mod consumers;
mod costs;
mod credentials;
mod failures;
mod fastify;
mod from_code;
mod keys;
mod layer;
mod leasing_nodes;
mod nodes;
mod options;
mod outages;
mod refunds;
mod setup;
mod stacking;
mod transports;
mod waiting;
mod windows;

use std::{ops::Deref, time::Duration};

use serde_json::{Value, json};
use wrpc::{Clock, Identity, Router, RouterBuilder, Server, limit::Policy, unit};

use crate::support::{
    Served,
    http::{Reply, Request},
    redis::Redis,
    start,
};

const MINUTE: Duration = Duration::from_secs(60);

const fn per_minute(limit: u64) -> Policy {
    Policy::new(limit, MINUTE)
}

/// Members with no limits of their own.
struct Plain;

#[unit(access = "public")]
impl Plain {
    #[procedure]
    fn a(&self) {}

    #[procedure]
    fn b(&self) {}

    #[procedure(access = "session")]
    fn private(&self) {}
}

/// A server with a hand-moved clock. It trusts 127.0.0.1 as a proxy, so a test can call from any address.
struct Rig {
    clock: Clock,
    origin: Duration,
    router: Router,
    served: Served,
}

impl Rig {
    async fn new(builder: RouterBuilder) -> Self {
        Self::hosting(builder, |server, _| server).await
    }

    async fn hosting(builder: RouterBuilder, configure: impl FnOnce(Server, &Router) -> Server) -> Self {
        let clock = Clock::manual();
        let router = builder.unit(Plain).clock(clock.clone()).build().unwrap();
        let server = Server::new(router.clone()).trust_proxy("127.0.0.1/32".parse().unwrap());
        Self { served: start(configure(server, &router)).await, origin: clock.now(), clock, router }
    }

    /// Moves the clock to this many seconds after the start.
    fn at(&self, seconds: f64) -> &Self {
        let time = self.origin + Duration::from_millis((seconds * 1000.0).round() as u64);
        self.clock.advance(time - self.clock.now());
        self
    }

    /// A call with no arguments.
    fn hit(&self, method: &str) -> Request {
        self.call(method, json!({}))
    }

    /// The statuses of as many calls, one after another.
    async fn statuses(&self, method: &str, calls: usize) -> Vec<u16> {
        statuses((0..calls).map(|_| self.hit(method))).await
    }

    /// The token of a new session.
    async fn token(&self, identity: Identity) -> String {
        self.router.sessions().start(identity).await.unwrap().0
    }
}

impl Deref for Rig {
    type Target = Served;

    fn deref(&self) -> &Served {
        &self.served
    }
}

/// Runs `test` with a builder that counts in memory, and again with one that counts in Redis.
async fn on_every_store(test: impl AsyncFn(RouterBuilder)) {
    test(Router::builder()).await;
    let redis = Redis::start().await;
    let store = redis.store().await;
    test(Router::builder().limit_store(store.clone())).await;
    assert_eq!(store.failures(), 0, "memory stood in for Redis");
}

trait Sender {
    /// Sent through the trusted proxy, for this client.
    fn client(self, address: &str) -> Self;
    fn bearer(self, token: &str) -> Self;
}

impl Sender for Request {
    fn client(self, address: &str) -> Self {
        self.header("x-forwarded-for", address)
    }

    fn bearer(self, token: &str) -> Self {
        self.header("authorization", format!("Bearer {token}"))
    }
}

async fn statuses(requests: impl IntoIterator<Item = Request>) -> Vec<u16> {
    let mut statuses = Vec::new();
    for request in requests {
        statuses.push(request.await.status);
    }
    statuses
}

/// The status, and `retry-after`.
fn verdict(reply: Reply) -> (u16, Option<u64>) {
    (reply.status, reply.header("retry-after").map(|seconds| seconds.parse().unwrap()))
}

/// The rate limit headers, sorted, as `name: value`.
fn limit_headers(reply: &Reply) -> Vec<String> {
    let headers =
        reply.headers.iter().filter(|(name, _)| name.as_str().contains("ratelimit") || *name == "retry-after");
    let mut headers: Vec<_> = headers.map(|(name, value)| format!("{name}: {}", value.to_str().unwrap())).collect();
    headers.sort();
    headers
}

/// The code of a packet's error, or 200.
fn code(packet: &Value) -> u64 {
    packet["error"]["code"].as_u64().unwrap_or(200)
}

fn count(statuses: &[u16], status: u16) -> usize {
    statuses.iter().filter(|each| **each == status).count()
}
