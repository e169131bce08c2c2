//! The last packet of a connection, for wires whose own way of closing tells the peer nothing.

use serde_json::json;

use super::{Close, Packet};
use crate::{
    Error,
    protocol::{Codec, Id},
};

const REASON: &str = "closed";

/// The packet that says why the server closes. A peer that has left needs none.
pub(crate) fn packet(close: &Close) -> Option<Packet> {
    let status = match close {
        Close::Gone => return None,
        Close::Protocol => 400,
        Close::Application(_) => 403,
        Close::SlowReader | Close::Silent => 408,
        Close::TooLarge => 413,
        Close::Flood => 429,
        Close::Shutdown | Close::Overloaded | Close::OutOfSync => 503,
    };
    let error = Error::new(status, close.reason().to_owned()).with_details(json!({ "closeCode": close.code() }));
    Some(Packet::new(Codec::Json.empty_callback(&Id::none(), Some(&error.with_reason(REASON).expose()))))
}

/// Passes a message on, unless it is such a [`packet`], which becomes its error.
#[cfg(any(feature = "client", feature = "webrtc"))]
pub(crate) fn screen(message: bytes::Bytes) -> crate::Result<bytes::Bytes> {
    let error =
        message.strip_prefix(br#"{"type":"callback","id":"","error":"#).and_then(|rest| rest.strip_suffix(b"}"));
    match error.and_then(|error| serde_json::from_slice::<Error>(error).ok()) {
        Some(error) if error.reason() == Some(REASON) => Err(error),
        _ => Ok(message),
    }
}
