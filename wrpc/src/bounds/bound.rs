//! Each bound by name, and the one way in which a refusal or a loss is reported.

use crate::{Error, util::LogThrottle};

/// A bound, with what its caller and the operator are told when it is exceeded.
pub(crate) struct Bound {
    /// The setting that changes it, or a name if it is fixed.
    name: &'static str,
    message: &'static str,
    code: u16,
    reason: &'static str,
    log: LogThrottle,
}

impl Bound {
    /// A bound whose refusal, if it gives one, is a 503.
    const fn new(name: &'static str, message: &'static str) -> Self {
        Self { name, message, code: 503, reason: "overloaded", log: LogThrottle::single() }
    }

    const fn refusing(mut self, code: u16, reason: &'static str) -> Self {
        (self.code, self.reason) = (code, reason);
        self
    }

    /// Counts that something was refused, dropped or closed, and warns of it once in ten seconds.
    #[cold]
    pub(crate) fn report(&self) {
        metrics::counter!("wrpc_bounds_exceeded_total", "bound" => self.name).increment(1);
        if let Some(unlogged) = self.log.admit_now() {
            tracing::warn!(bound = self.name, unlogged, "a bound is exceeded: {}", self.message);
        }
    }

    /// Reports the bound, and returns a refusal that says when to try again.
    #[cold]
    pub(crate) fn refuse(&self) -> Error {
        self.report();
        Error::retry_later(self.code, self.reason, self.message)
    }
}

/// Reports and refuses a message of more than `max_bytes`. Trying again would not help.
#[cold]
pub(crate) fn too_large(max_bytes: usize) -> Error {
    MESSAGE_BYTES.report();
    Error::too_large(max_bytes)
}

/// Declares a [`Bound`] on each line, with the code and reason of its refusal if that is no plain 503.
macro_rules! bounds {
    ($($(#[$cfg:meta])? $bound:ident: $name:literal, $message:literal $(, $code:literal, $reason:literal)?;)*) => {$(
        $(#[$cfg])?
        pub(crate) static $bound: Bound = Bound::new($name, $message)$(.refusing($code, $reason))?;
    )*};
}

bounds! {
    MESSAGE_BYTES: "Bounds::message_bytes", "A message is too large";
    CALLS: "Bounds::calls", "The server has too many calls in flight";
    CALLS_PER_ADDRESS: "Bounds::calls_per_address", "Too many calls in flight from this address", 429, "too_many_calls";
    CALLS_PER_CONNECTION: "Bounds::calls_per_connection", "Too many calls in flight on this connection",
        429, "too_many_calls";
    BYTES: "Bounds::bytes", "The server has too many bytes in flight";
    BYTES_PER_ADDRESS: "Bounds::bytes_per_address", "Too many bytes in flight for this address", 429, "too_many_calls";
    BYTES_PER_CONNECTION: "Bounds::bytes_per_connection", "Too many bytes in flight on this connection",
        429, "too_many_calls";
    CONNECTIONS: "Bounds::connections", "The server has too many connections";
    CONNECTIONS_PER_ADDRESS: "Bounds::connections_per_address", "Too many connections from this address",
        429, "too_many_connections";
    SUBSCRIPTIONS: "Bounds::subscriptions_per_connection", "Too many subscriptions on this connection",
        429, "too_many_subscriptions";
    STREAMS: "open streams", "Too many streams are open on this connection", 429, "too_many_calls";
    UNREAD_STREAMS: "unread streams", "Too much of a connection's streams is unread, and one is refused";
    ROOMS: "Bounds::rooms_per_connection", "This connection is in too many rooms", 429, "too_many_rooms";
    TRACKS: "tracks", "Presence is at capacity";
    TRACKS_PER_ADDRESS: "tracks per address", "This address is tracked in too many rooms", 429, "too_many_rooms";
    PRESENCE_LIST: "presence list", "The room is full", 429, "room_full";
    UNREAD_BY_LISTENER: "unread by a listener", "A listener was too far behind, and has missed events", 503, "overflow";
    NODES: "nodes", "Too many nodes share the backplane, and the presence of one is ignored";
    WASTED: "Bounds::wasted_per_second", "A connection floods, and is closed";
    UNREAD_BYTES: "Bounds::unread_bytes", "A connection is too far behind with its events, and is closed";
    UNREAD_TIMEOUT: "Bounds::unread_timeout", "A connection reads too slowly, and is closed";
    LOSSY_EVENTS: "lossy events", "A connection is behind, and misses a lossy event";
    MAX_OPEN: "max_open", "Too many of these subscriptions are open", 429, "too_many_subscriptions";
    HELD: "held calls", "Too many calls are waiting for their limits";
    HELD_PER_ADDRESS: "held calls per address", "Too many calls from one address are waiting for their limits";
    QUEUE_SIZE: "queue(size)", "The queue is full", 503, "queue_full";
    SESSIONS: "RouterBuilder::max_sessions", "All sessions are in use";
    BODY_TIMEOUT: "Server::body_timeout", "A body or message arrives too slowly";
    #[cfg(feature = "http")]
    WRITE_TIMEOUT: "Server::write_timeout", "A peer reads too slowly, and is closed";
    #[cfg(feature = "http")]
    SOCKETS: "Server::max_sockets", "The server has too many connections";
    #[cfg(feature = "http")]
    SOCKETS_PER_ADDRESS: "Server::max_sockets_per_address", "Too many connections from this address",
        429, "too_many_connections";
    #[cfg(feature = "http")]
    BINDING_SESSIONS: "Binding::max_sessions", "The service has too many sessions";
    #[cfg(feature = "sse")]
    CHANNELS: "Server::max_channels", "The server has too many channels";
    #[cfg(feature = "sse")]
    CHANNELS_PER_ADDRESS: "Server::max_channels_per_address", "Too many channels from this address",
        429, "too_many_connections";
    #[cfg(feature = "sse")]
    REPLAY: "replay", "Channels keep a quarter of `Bounds::bytes` for replay, and one forgets its frames";
    #[cfg(feature = "sse")]
    CHANNEL_POSTS: "waiting posts", "Too many requests are waiting on this channel", 429, "too_many_calls";
    #[cfg(feature = "webtransport")]
    QUIC_HANDSHAKES: "WebTransport::max_handshakes", "Too many WebTransport handshakes are under way";
    #[cfg(feature = "webtransport")]
    QUIC_HANDSHAKES_PER_ADDRESS: "WebTransport::max_handshakes_per_address",
        "Too many WebTransport handshakes from this address", 429, "too_many_handshakes";
    #[cfg(feature = "webrtc")]
    WEBRTC_HANDSHAKES: "PeerHost::max_handshakes", "Too many WebRTC handshakes are under way";
    #[cfg(feature = "webrtc")]
    WEBRTC_HANDSHAKES_PER_ADDRESS: "PeerHost::max_handshakes", "Too many WebRTC handshakes from this address",
        429, "too_many_handshakes";
    #[cfg(feature = "webrtc")]
    SIGNALING_ROOMS: "signaling rooms", "Too many signaling rooms on this connection", 429, "too_many_rooms";
    #[cfg(feature = "webrtc")]
    SIGNALING_ROOM_SIZE: "Signaling::max_room_size", "The signaling room is full", 429, "room_full";
    #[cfg(feature = "webrtc")]
    SIGNALING_MEMBERS: "signaling members", "Signaling is at capacity";
}
