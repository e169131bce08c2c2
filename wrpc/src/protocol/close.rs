//! Why a connection ends.

use std::borrow::Cow;

/// Why a persistent connection ends.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Close {
    /// The peer closed it, or the wire broke.
    Gone,
    /// The server is shutting down.
    Shutdown,
    /// The peer broke the transport's framing.
    Protocol,
    /// The peer sent a message that is too large.
    TooLarge,
    /// The peer did not read what was sent to it.
    SlowReader,
    /// The peer stopped answering.
    Silent,
    /// The peer kept sending packets to no purpose, though it was slowed.
    Flood,
    /// There is no room for the peer's message, or the connection was idle and gave way to another.
    Overloaded,
    /// The node may have missed an eviction, so the peer has to join its rooms again.
    OutOfSync,
    /// The application closed it, for this reason.
    Application(Cow<'static, str>),
}

impl Close {
    /// The WebSocket close code, which other transports use too.
    pub fn code(&self) -> u16 {
        match self {
            Self::Gone => 1000,
            Self::Shutdown | Self::Silent => 1001,
            Self::Protocol => 1002,
            Self::SlowReader | Self::Flood | Self::Application(_) => 1008,
            Self::TooLarge => 1009,
            Self::Overloaded | Self::OutOfSync => 1013,
        }
    }

    /// A few words for the peer.
    pub fn reason(&self) -> &str {
        match self {
            Self::Gone => "closed",
            Self::Shutdown => "the server is shutting down",
            Self::Protocol => "protocol error",
            Self::TooLarge => "message too large",
            Self::SlowReader => "reading too slowly",
            Self::Silent => "no answer to a ping",
            Self::Flood => "too many refused or needless packets",
            Self::Overloaded => "the server has no room now",
            Self::OutOfSync => "connect again to confirm access to rooms",
            Self::Application(reason) => reason,
        }
    }
}
