//! Rate limits.

mod algorithm;
pub mod conformance;
mod failover;
mod key;
mod memory;
#[cfg(feature = "redis")]
mod redis;
mod refusals;
mod rule;
mod store;

pub(crate) use failover::guarded;
pub use key::{Key, Keyspace, Part};
pub use memory::MemoryStore;
#[cfg(feature = "redis")]
pub use redis::{RedisStore, RedisStoreBuilder};
pub use rule::{Algorithm, OnStoreError, Penalty, Rule};
pub use store::{Charge, Outcome, Receipt, Store, StoreError, Verdict, Verdicts};

// Policies read a call's context, so they live in `dispatch`. Users find them here, beside the stores.
pub use crate::dispatch::limits::{
    ArgValues, Count, Decision, Header, HeaderStyle, Headers, KeyBy, KeyValue, Limit, Limiter, LimiterBuilder,
    Override, Policy, Quota, Refusal, Resolver, Resolves, SetupError, Subject, resolve,
};
#[cfg(feature = "http")]
pub use crate::transport::http::layer::{RateLimit, RateLimitLayer};
