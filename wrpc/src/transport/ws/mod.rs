//! WebSockets. The server and the client share the [`Wire`], and each has its own handshake and policy above it.

mod buffer;
mod decoder;
#[cfg(feature = "ws")]
mod handshake;
#[cfg(feature = "ws")]
mod socket;
mod wire;

#[cfg(feature = "ws")]
pub(super) use self::handshake::{is_handshake, open};
pub(crate) use self::{
    decoder::{Message, Violation},
    wire::{ReadError, Wire},
};

/// The subprotocol offer with which a client asks for large packets in parts.
pub(crate) const PARTS_OFFER: &str = "wrpc.parts";
/// Begins a binary message that is a part, and is not the last.
pub(crate) const PART: &[u8] = &[0, 0x80];
/// Begins the last part of a binary message. That of a text message is text.
pub(crate) const LAST_PART: &[u8] = &[0, 0x81];
