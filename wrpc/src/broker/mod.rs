//! Message brokers: a router as a service on one, the queues that feed its consumers, and its event logs.
//!
//! | | Service ([`Bus`]) | [`Queues`] and [event logs](crate::DurableLog) | Feature |
//! |-|-|-|-|
//! | [`MemoryBroker`] | yes | yes, until the process ends | |
//! | `NatsBroker` | core NATS | JetStream | `nats` |
//! | `RedisBroker` | | Redis Streams | `redis` |

mod bus;
mod dead_letters;
#[cfg(feature = "http")]
pub(crate) mod headers;
pub(crate) mod logs;
pub(crate) mod memory;
mod message;
#[cfg(feature = "nats")]
pub(crate) mod nats;
mod publisher;
mod queues;
#[cfg(feature = "redis")]
mod redis;

pub use bus::{Bus, Listener};
pub(crate) use dead_letters::{DEAD_ATTEMPTS, DEAD_REASON};
pub use dead_letters::{DeadLetter, Queue};
#[doc(hidden)]
pub use logs::LogStore;
pub use memory::MemoryBroker;
pub use message::Message;
#[cfg(feature = "nats")]
pub use nats::NatsBroker;
pub use publisher::Publisher;
pub(crate) use publisher::{CHOOSE_A_BROKER, encode, mistake_in_queue_name};
pub use queues::{Delivery, Queues, Settlement, Source};
pub(crate) use queues::{FORMAT, LEASE};

#[cfg(feature = "redis")]
pub use self::redis::RedisBroker;
use crate::Error;
#[cfg(feature = "http")]
pub use crate::transport::binding::{Binding, Serving};

/// The 503 of a broker that cannot do what it is asked. Callers are not told the cause.
pub(crate) fn unavailable(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::new(503, "The broker is unavailable").with_reason("broker_unavailable").with_cause(cause)
}

/// Reads a number in the id of a stored message. The id may have come from a peer.
fn parse_id(number: &str) -> crate::Result<u64> {
    number.parse().map_err(|_| Error::new(400, "That is not the id of a message"))
}

/// Returns `prefix` with a random suffix, as a name that nobody else has or can guess.
#[cfg(feature = "http")]
pub(crate) fn unique(prefix: &str) -> crate::Result<String> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).map_err(|error| unavailable(error.to_string()))?;
    Ok(format!("{prefix}{:032x}", u128::from_le_bytes(random)))
}

/// Whether `address` is one that the binding or a dialer made with [`unique`], so that it has a single listener.
#[cfg(feature = "nats")]
fn is_unique(address: &str) -> bool {
    address.starts_with("wrpc-inbox-") || address.starts_with("wrpc-reply-")
}
