//! Several nodes as one: the backplane that carries events, and the endings of sessions, between them.
//!
//! | Backplane | Feature |
//! |-|-|
//! | [`MemoryBackplane`] | |
//! | `RedisBackplane` | `redis` |
//! | `NatsBackplane` | `nats` |
//!
//! [`RouterBuilder::backplane`](crate::RouterBuilder::backplane) sets one.

#[cfg(feature = "redis")]
pub use crate::backplane::RedisBackplane;
pub use crate::backplane::{Backplane, MemoryBackplane};
#[cfg(feature = "nats")]
pub use crate::transport::broker::backplane::NatsBackplane;
