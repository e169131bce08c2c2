//! Rate limits: policies, the stores that count for them, and the ways to apply them.
//!
//! Every router has a limiter, so `rate_limit(..)` on a member needs no set-up and nothing from here. This module is
//! for limits that are shared, configured, checked from code or put on routes of your own.
//!
//! ```
//! use wrpc::{Caller, Router, limit::Policy, policy, testing, unit};
//!
//! const MAIL: Policy = policy!(name = "mail", limit = 1, window = "1h");
//!
//! struct Account;
//!
//! #[unit]
//! impl Account {
//!     #[procedure(access = "public", rate_limit(policy = MAIL))]
//!     fn remind(&self) {}
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let router = Router::builder().unit(Account).build()?;
//! let client = testing::connect(&router, Caller::named("ada")).await?;
//! client.call::<()>("account/remind", ()).await?;
//!
//! // Code that names the policy reaches the same bucket.
//! let mail = router.limiter().limit(MAIL)?;
//! assert!(!mail.peek(Caller::named("ada")).await?.is_allowed());
//! mail.reset(Caller::named("ada")).await?;
//! client.call::<()>("account/remind", ()).await?;
//! # Ok(()) }
//! ```
//!
//! | To | See |
//! |-|-|
//! | declare a limit | [`policy!`](crate::policy), [`Policy`], [`KeyBy`], [`Quota`] |
//! | cap the calls that are open at once, or make calls wait | [`Policy::concurrency`], [`Policy::wait`] |
//! | limit a whole router | [`RouterBuilder::default_limit`](crate::RouterBuilder::default_limit) and the methods beside it |
//! | set an allow list, headers, callbacks or numbers from configuration | [`LimiterBuilder`], [`Headers`], [`Override`] |
//! | charge what is known only afterwards | [`Context::set_cost`](crate::Context::set_cost), [`Limit::settle`], [`Policy::cost_bytes`] |
//! | reset on a date | [`Policy::calendar`], [`Quota::between`] |
//! | check, refund or reset from code | [`Limiter`], [`Limit`], [`Subject`], [`Refusal`] |
//! | override, ban or exempt at run time | [`Limit::ban`] and the methods beside it, or `RouterBuilder::console` |
//! | limit an axum application's own routes | `RateLimitLayer`, with the feature `http` |
//! | choose where counters are kept | [`MemoryStore`], or `RedisStore` with the feature `redis` |
//! | write a store | [`Store`], [`Feature`], [`Records`], [`conformance`] |

mod activity;
mod args;
mod builder;
mod bytes;
mod changes;
mod charging;
mod concurrency;
mod costs;
pub(crate) mod counters;
mod decision;
mod handle;
mod headers;
mod identity;
mod keys;
mod ledger;
mod limiter;
mod line;
mod lookups;
mod mistakes;
mod operator;
mod plan;
mod policy;
mod recent;
mod registry;
mod resolve;
mod router_limits;
mod search;
mod stores;
mod waiting;

#[doc(hidden)]
pub use args::ArgValues;
pub use args::KeyValue;
pub use builder::LimiterBuilder;
#[cfg(feature = "http")]
pub(crate) use costs::Tail;
pub(crate) use costs::set_cost;
pub use counters::{
    Algorithm, Charge, Claim, Feature, Key, Keyspace, MemoryStore, OnStoreError, Outcome, Part, Penalty, Receipt,
    Records, Rule, Store, StoreError, Verdict, Verdict64, Verdicts, Verdicts64, conformance,
};
pub(crate) use counters::{Lease, Leases};
#[cfg(feature = "redis")]
pub use counters::{RedisStore, RedisStoreBuilder};
pub use decision::Decision;
pub use handle::{Limit, Subject};
pub use headers::{Header, HeaderStyle, Headers};
pub(crate) use identity::Counted;
pub(crate) use ledger::{Ledger, Throttle};
pub use limiter::Limiter;
pub(crate) use line::{Lines, Place};
pub(crate) use operator::{Action, CONSOLE_POLICY};
pub(crate) use plan::{AfterLimits, Plan, Stage};
pub use policy::{Count, KeyBy, Policy, Quota};
pub use recent::Refusal;
pub use registry::Override;
pub use resolve::{Resolver, Resolves, resolve};
pub(crate) use router_limits::{MemberLimits, RouterLimits};

#[cfg(feature = "http")]
pub use crate::middleware::{RateLimit, RateLimitLayer};

/// Another name for [`BuildError`](crate::BuildError).
pub type SetupError = crate::BuildError;
