//! What a rate limit counts with: rules, algorithms and stores. It knows keys only as bytes.

mod algorithm;
mod breaker;
pub(super) mod calendar;
pub mod conformance;
mod failover;
mod key;
mod leases;
mod memory;
mod records;
#[cfg(feature = "redis")]
mod redis;
mod refusals;
mod rule;
mod store;
mod undercount;

pub(super) use breaker::with_deadline;
pub(super) use failover::{Guarded, guarded};
pub use key::{Key, Keyspace, Part};
pub use leases::Claim;
pub(crate) use leases::{Lease, Leases};
pub use memory::MemoryStore;
pub use records::Records;
pub(super) use records::{MemoryRecords, RECORDS_DEADLINE};
#[cfg(feature = "redis")]
pub use redis::{RedisStore, RedisStoreBuilder};
pub(super) use rule::MAX_LIMIT;
pub use rule::{Algorithm, OnStoreError, Penalty, Rule};
pub use store::{Charge, Feature, Outcome, Receipt, Store, StoreError, Verdict, Verdict64, Verdicts, Verdicts64};
