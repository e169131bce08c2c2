//! The binary form of the packets that have a payload.
//!
//! After [`PREFIX`] come four bytes with the size of the keys that the payload's records leave out, and then five
//! MessagePack values: the type's number, the id as JSON text, the method or the event's name, any other fields as the
//! text of a JSON object, and the payload. An empty string stands for what a packet does not have.

use serde::Serialize;

use super::{
    Error, Result,
    msgpack::{self, Packed, split_text},
};

/// A framed message, of a kind far from those that the protocol's revisions number.
pub(super) const PREFIX: [u8; 2] = [0, 0x10];

/// The types of packet that have a binary form, with their numbers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Call = 1,
    Callback = 2,
    Event = 3,
    Data = 4,
}

/// All of a packet but its payload.
#[derive(Clone, Copy)]
pub(super) struct Head<T> {
    pub(super) kind: Kind,
    pub(super) id: T,
    pub(super) name: T,
    pub(super) fields: T,
}

impl Kind {
    #[inline]
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Call => "call",
            Self::Callback => "callback",
            Self::Event => "event",
            Self::Data => "data",
        }
    }
}

impl<'a> Head<&'a [u8]> {
    #[inline]
    pub(super) fn new(kind: Kind, id: &'a [u8], name: &'a str) -> Self {
        Self { kind, id, name: name.as_bytes(), fields: b"" }
    }

    /// Encodes the packet with this payload.
    #[inline]
    pub(super) fn with(self, payload: &(impl Serialize + ?Sized)) -> Result<Vec<u8>> {
        let (mut packet, omitted) = msgpack::encode(|output| self.write(output), payload).map_err(Error::internal)?;
        packet[PREFIX.len()..][..4].copy_from_slice(&omitted.to_be_bytes());
        Ok(packet)
    }

    #[inline(always)]
    fn write(&self, output: &mut msgpack::Output) {
        output.raw(&[PREFIX[0], PREFIX[1], 0, 0, 0, 0, self.kind as u8]);
        output.text(self.id);
        output.text(self.name);
        output.text(self.fields);
    }
}

impl<'a> Head<&'a str> {
    /// Splits a packet, whose payload may be cut short or malformed.
    #[inline]
    pub(super) fn read(packet: &'a [u8]) -> Result<(Self, Packed<'a>)> {
        let (omitted, rest) = split_omitted(packet).ok_or_else(|| Error::malformed_binary("it is cut short"))?;
        let (kind, rest) = match rest {
            [1, rest @ ..] => (Kind::Call, rest),
            [2, rest @ ..] => (Kind::Callback, rest),
            [3, rest @ ..] => (Kind::Event, rest),
            [4, rest @ ..] => (Kind::Data, rest),
            _ => return Err(Error::malformed_binary("its type is unknown")),
        };
        let (id, rest) = split_text(rest).map_err(Error::malformed_binary)?;
        let (name, rest) = split_text(rest).map_err(Error::malformed_binary)?;
        let (fields, value) = split_text(rest).map_err(Error::malformed_binary)?;
        Ok((Self { kind, id, name, fields }, Packed { value, omitted }))
    }
}

/// Whether a message is a packet in this form.
#[inline]
pub(crate) fn is_packed(message: &[u8]) -> bool {
    message.starts_with(&PREFIX)
}

/// What any message counts as against a size limit: its length, and the keys that its records leave out.
#[inline]
pub(crate) fn expanded_size(message: &[u8]) -> usize {
    message.len().saturating_add(split_omitted(message).map_or(0, |(omitted, _)| omitted as usize))
}

#[inline]
fn split_omitted(packet: &[u8]) -> Option<(u32, &[u8])> {
    let (omitted, rest) = packet.strip_prefix(&PREFIX)?.split_first_chunk()?;
    Some((u32::from_be_bytes(*omitted), rest))
}
