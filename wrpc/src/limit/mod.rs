//! Rate limits.

mod algorithm;
mod failover;
mod key;
mod memory;
mod refusals;
mod rule;
mod store;

#[allow(unused_imports)]
pub(crate) use failover::guarded;
pub use key::{Key, Keyspace, Part};
pub use memory::MemoryStore;
pub use rule::{Algorithm, OnStoreError, Penalty, Rule};
pub use store::{Charge, Outcome, Receipt, Store, StoreError, Verdict, Verdicts};
