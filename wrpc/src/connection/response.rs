//! What the answer to a request or a handshake carries besides its body.

use std::{fmt, sync::Arc, time::Duration};

use http::{HeaderMap, StatusCode};
use smallvec::SmallVec;

/// What handlers, hooks and limits have said about an answer.
#[derive(Default)]
pub(crate) struct ResponseHead {
    pub(crate) status: Option<StatusCode>,
    pub(crate) headers: HeaderMap,
    pub(crate) token: Option<TokenChange>,
    /// Whether a subscription's handler has returned its stream.
    #[cfg(feature = "http")]
    pub(crate) has_stream: bool,
    /// The tightest reading of each rate limit that the request's calls have met.
    pub(crate) limits: SmallVec<[LimitReading; 2]>,
}

/// What one rate limit said about a call. Times are in seconds.
pub(crate) struct LimitReading {
    pub(crate) policy: Arc<str>,
    pub(crate) is_in_bytes: bool,
    pub(crate) refused: bool,
    pub(crate) limit: u64,
    pub(crate) remaining: u64,
    pub(crate) reset: u64,
    pub(crate) window: u64,
}

/// What a sign-in or sign-out asks of the caller's cookie.
pub enum TokenChange {
    /// Keep this token.
    Set {
        /// The new session's token.
        token: String,
        /// How long the session lasts.
        lifetime: Duration,
    },
    /// Forget the token.
    Clear,
}

impl fmt::Debug for TokenChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if matches!(self, Self::Clear) { "Clear" } else { "Set { .. }" })
    }
}
