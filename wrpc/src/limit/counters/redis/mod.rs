//! The store that nodes share.

mod job;
mod leases;
mod pipeline;
mod records;
mod script;

use std::{fmt, sync::Arc, time::Duration};

use self::{pipeline::Pipeline, script::Runner};
use super::{
    Charge, Claim, Feature, Keyspace, MemoryStore, Receipt, Records, Rule, Store, StoreError, Verdict64, Verdicts64,
    breaker::Breaker,
    failover::{DEADLINE, Failover, Guarded},
    store::narrow_methods,
};
use crate::{
    Eager,
    redis::{Connection, is_transient},
};

/// Counters in Redis, Valkey or Redis Cluster, shared by every node that connects. Clones share the connection.
///
/// Charges are atomic and go by Redis's clock. Concurrent calls share round trips, and a refused key is refused from
/// memory for up to a second. While Redis is down or hung, each rule's [`OnStoreError`](super::OnStoreError) applies;
/// the store reconnects by itself.
///
/// ```no_run
/// # async fn run() -> Result<(), wrpc::limit::StoreError> {
/// let store = wrpc::limit::RedisStore::connect("redis://127.0.0.1:6379").await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct RedisStore(Arc<Failover<Pipeline>>);

/// The settings of a [`RedisStore`].
///
/// ```no_run
/// # async fn run() -> Result<(), wrpc::limit::StoreError> {
/// use std::time::Duration;
///
/// let store = wrpc::limit::RedisStore::builder("rediss://:password@redis.internal:6380")
///     .namespace("shop")
///     .deadline(Duration::from_millis(100))
///     .connect()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct RedisStoreBuilder {
    url: String,
    deadline: Duration,
    root_certificates: Option<Vec<u8>>,
    namespace: String,
    fallback: Option<MemoryStore>,
    router_clock: bool,
}

impl RedisStore {
    /// Connects to a [Redis URL](crate::cluster#redis-urls).
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, StoreError> {
        Self::builder(url).connect().await
    }

    /// Returns a builder for a store at `url`.
    pub fn builder(url: impl AsRef<str>) -> RedisStoreBuilder {
        RedisStoreBuilder {
            url: url.as_ref().to_owned(),
            deadline: DEADLINE,
            root_certificates: None,
            namespace: "wrpc".to_owned(),
            fallback: None,
            router_clock: false,
        }
    }

    /// Whether all calls go to Redis: `false` from a failure until every shard that failed takes writes again.
    pub fn is_available(&self) -> bool {
        !self.0.breaker().is_any_open()
    }

    /// How many operations Redis has failed, or left unanswered at their deadline.
    pub fn failures(&self) -> u64 {
        self.0.breaker().failures()
    }

    pub(super) fn guarded(&self) -> Arc<dyn Guarded> {
        self.0.clone()
    }
}

impl RedisStoreBuilder {
    /// Sets what every key begins with; `wrpc` by default. Applications on one Redis each need their own.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = namespace.into();
        self
    }

    /// Sets how long a call waits for Redis; 500 ms by default.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// Trusts the authorities in this PEM file's contents instead of the system's.
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.root_certificates = Some(pem.into());
        self
    }

    /// Sets the store that keeps count of what this node admits, and that limits while Redis is down.
    pub fn fallback(mut self, store: MemoryStore) -> Self {
        self.fallback = Some(store);
        self
    }

    /// For tests: goes by the router's clock instead of Redis's, so that a [`Clock::manual`](crate::Clock::manual)
    /// moves it. Every router on the namespace has to share that clock.
    pub fn router_clock(mut self) -> Self {
        self.router_clock = true;
        self
    }

    /// Connects, and checks that Redis runs the limiter's script. The store lives on the current Tokio runtime.
    pub async fn connect(self) -> Result<RedisStore, StoreError> {
        let deadline = self.deadline;
        if deadline.is_zero() {
            return Err(StoreError::new("the deadline must be more than zero"));
        }
        if self.namespace.contains(['{', '}']) {
            return Err(StoreError::new("a namespace cannot hold `{` or `}`, by which Redis Cluster places keys"));
        }
        let connection =
            Connection::open(&self.url, self.root_certificates.as_deref()).await.map_err(StoreError::new)?;
        let start_error = connection.start_error();
        let runner = Runner::new(connection.with_timeout(deadline), &self.namespace, deadline, self.router_clock);
        let any_charge = Charge::new(Keyspace::new("probe").key(&[]), Rule::new(1, deadline));
        let probed = match start_error {
            Some(error) => Err(error),
            None => runner.probe(&any_charge).await,
        };
        let breaker = Breaker::new(Pipeline::start(runner, deadline), deadline);
        match probed {
            Ok(()) => {}
            Err(error) if is_transient(&error) => {
                breaker.record_failure(&StoreError::new(error), &[any_charge], Duration::ZERO);
            }
            Err(error) => return Err(StoreError::new(error)),
        }
        Ok(RedisStore(Arc::new(Failover::new(breaker, self.fallback.unwrap_or_default()))))
    }
}

impl Store for RedisStore {
    narrow_methods!();

    fn records(&self) -> Option<&dyn Records> {
        self.0.records()
    }

    fn supports(&self, _: Feature) -> bool {
        true
    }

    fn charge_u64(&self, charges: &[Charge], now: Duration) -> Eager<'_, Result<Verdicts64, StoreError>> {
        self.0.charge_u64(charges, now)
    }

    fn peek_u64(&self, charge: &Charge, now: Duration) -> Eager<'_, Result<Verdict64, StoreError>> {
        self.0.peek_u64(charge, now)
    }

    fn refund(&self, charge: &Charge, receipt: Receipt, now: Duration) -> Eager<'_, Result<(), StoreError>> {
        self.0.refund(charge, receipt, now)
    }

    fn settle(
        &self,
        charge: &Charge,
        receipt: Option<Receipt>,
        cost: u64,
        now: Duration,
    ) -> Eager<'_, Result<Verdict64, StoreError>> {
        self.0.settle(charge, receipt, cost, now)
    }

    fn lease(&self, claim: &Claim, now: Duration) -> Eager<'_, Result<u64, StoreError>> {
        self.0.lease(claim, now)
    }

    fn reset(&self, charge: &Charge, now: Duration) -> Eager<'_, Result<(), StoreError>> {
        self.0.reset(charge, now)
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore").field("is_available", &self.is_available()).finish_non_exhaustive()
    }
}

/// Leaves out the URL, which may hold a password.
impl fmt::Debug for RedisStoreBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStoreBuilder").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
