//! Small tools that know nothing of RPC.

pub(crate) mod build_error;
mod byte_queue;
pub(crate) mod clock;
#[cfg(any(feature = "nats", feature = "redis", feature = "tls"))]
pub(crate) mod crypto;
pub(crate) mod eager;
pub(crate) mod log_throttle;
pub(crate) mod network;
mod task;
mod timer;
mod wake_filter;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
pub(crate) use byte_queue::{ByteQueue, HeapSize};
pub(crate) use clock::unix_time;
pub(crate) use log_throttle::LogThrottle;
pub(crate) use task::Task;
pub(crate) use timer::{ProgressDeadline, Timer};
pub(crate) use wake_filter::poll_on_wake;

/// A secret of 256 bits in base64, which is strong enough to hold a session by.
pub(crate) fn random_token() -> Result<String, String> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(|error| error.to_string())?;
    Ok(URL_SAFE_NO_PAD.encode(secret))
}
