//! Turns packets into bytes and back. Nothing else knows how a connection's packets are encoded.

mod requests;
mod streams;
mod writer;

use std::borrow::Borrow;

pub(crate) use requests::{Extras, Subscribe};
use serde::Serialize;
use writer::{Writer, key};

use super::{
    Capabilities, Envelope, Error, Id, MESSAGE_BYTES, Message, Packet, Request, Result, expanded_size, is_packed,
    packed::{Head, Kind},
};

/// The encodings that the other end of a connection reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Codec {
    #[default]
    Json,
    /// A packet that has a payload may be [binary](super::packed). Any packet may still be JSON, and all others are.
    Packed,
}

impl Codec {
    /// Every codec, at the index of its discriminant.
    pub(crate) const ALL: [Self; 2] = [Self::Json, Self::Packed];

    #[inline]
    pub(crate) fn of(agreed: Capabilities) -> Self {
        if agreed.contains(Capabilities::PACKED) { Self::Packed } else { Self::Json }
    }

    /// Splits a message into packets, whose payloads stay encoded.
    #[inline(always)]
    pub(crate) fn parse(self, message: &[u8]) -> Result<Message<'_>> {
        match (self, is_packed(message)) {
            (_, false) => Message::from_json(message),
            (Self::Packed, true) => Envelope::from_packed(message).map(Message::Single),
            (Self::Json, true) => Err(Error::invalid_packet("binary packets were not agreed on")),
        }
    }

    /// Labels bytes that a codec has written as text or binary.
    #[inline]
    pub(crate) fn packet(self, bytes: impl Into<bytes::Bytes>) -> Packet {
        let bytes = bytes.into();
        if bytes.starts_with(&[0]) { Packet::binary(bytes) } else { Packet::new(bytes) }
    }

    /// Gives a packet that any codec has written a form that this one reads.
    #[inline]
    pub(crate) fn adopt(self, packet: Packet) -> Result<Packet> {
        if self == Self::Packed || !is_packed(packet.as_bytes()) {
            return Ok(packet);
        }
        Ok(self.packet(Writer::unpack(packet.as_bytes())?).with_lossy(packet.is_lossy()))
    }

    /// Joins packets of JSON text into one message.
    pub(crate) fn batch(packets: &[impl Borrow<[u8]>]) -> Vec<u8> {
        [b"[", &packets.join(&b',')[..], b"]"].concat()
    }

    /// A value with no packet around it, which is always JSON.
    pub(crate) fn value(value: &(impl Serialize + ?Sized)) -> Result<Vec<u8>> {
        Writer::value(value)
    }

    /// The error object alone.
    pub(crate) fn error(self, error: &Error) -> Vec<u8> {
        Self::value(error).expect("an error holds only strings, numbers and JSON")
    }

    #[inline]
    pub(crate) fn callback(self, id: &Id, result: &(impl Serialize + ?Sized)) -> Result<Vec<u8>> {
        match self {
            Self::Json => Ok(Writer::new("callback").id(id).field(key!("result"), result)?.finish()),
            Self::Packed => pack(Head::new(Kind::Callback, id.as_bytes(), ""), result),
        }
    }

    /// A callback whose result is JSON text already, with the index of its blobs if it has any.
    pub(crate) fn encoded_callback(self, id: &Id, result: &[u8], blobs: Option<&str>) -> Vec<u8> {
        let writer = Writer::new("callback").id(id).encoded(key!("result"), result);
        blobs.into_iter().fold(writer, |writer, blobs| writer.encoded(key!("blobs"), blobs.as_bytes())).finish()
    }

    /// The result and the index of its blobs, in JSON that [`callback`](Self::callback) has written for this id.
    pub(crate) fn split_callback<'a>(id: &Id, packet: &'a [u8]) -> (&'a [u8], Option<&'a str>) {
        let (fields, blobs) = super::attachments::split_index(packet).unzip();
        let end = fields.map_or(packet.len() - 1, str::len);
        (&packet[r#"{"type":"callback","id":,"result":"#.len() + id.as_bytes().len()..end], blobs)
    }

    /// A callback without a result.
    pub(crate) fn empty_callback(self, id: &Id, error: Option<&Error>) -> Vec<u8> {
        Writer::new("callback").id(id).error(error).finish()
    }

    pub(crate) fn data(self, id: &Id, data: &(impl Serialize + ?Sized), event_id: Option<&str>) -> Result<Vec<u8>> {
        if self == Self::Packed {
            let fields = event_id.map(|id| Writer::fields().field(key!("eventId"), id).map(Writer::finish_fields));
            let fields = &fields.transpose()?.unwrap_or_default()[..];
            return pack(Head { fields, ..Head::new(Kind::Data, id.as_bytes(), "") }, data);
        }
        Ok(Writer::new("data").id(id).field(key!("data"), data)?.optional(key!("eventId"), event_id)?.finish())
    }

    pub(crate) fn position(self, id: &Id, event_id: &str) -> Result<Vec<u8>> {
        Ok(Writer::new("position").id(id).field(key!("eventId"), event_id)?.finish())
    }

    pub(crate) fn end(self, id: &Id, error: Option<&Error>) -> Vec<u8> {
        Writer::new("end").id(id).error(error).finish()
    }

    /// An event, or with an id, an ask.
    pub(crate) fn event(self, name: &str, data: &(impl Serialize + ?Sized), id: Option<&Id>) -> Result<Vec<u8>> {
        if self == Self::Packed {
            return pack(Head::new(Kind::Event, id.map_or(b"", Id::as_bytes), name), data);
        }
        let writer = id.into_iter().fold(Writer::new("event"), Writer::id);
        Ok(writer.field(key!("name"), name)?.field(key!("data"), data)?.finish())
    }

    /// The server's packet that begins with `prefix`, with `error` in place of its payload, if the prefix tells whom
    /// the packet is for.
    #[cfg(any(feature = "client", feature = "webrtc"))]
    pub(crate) fn replace_payload(self, prefix: &[u8], error: &Error) -> Option<Vec<u8>> {
        use super::PacketType;

        let packet = Envelope::parse_prefix(prefix);
        let id = packet.id().ok();
        let writer = match packet.kind().ok()? {
            PacketType::Callback => Writer::new("callback").id(&id?),
            PacketType::Data => Writer::new("data").id(&id?),
            PacketType::End => Writer::new("end").id(&id?),
            PacketType::Event => {
                let writer = id.iter().fold(Writer::new("event"), Writer::id);
                writer.field(key!("name"), &packet.name().ok()?).ok()?
            }
            _ => return None,
        };
        Some(writer.error(Some(error)).finish())
    }

    pub(crate) fn ping(self) -> Vec<u8> {
        Writer::new("ping").finish()
    }

    pub(crate) fn pong(self) -> Vec<u8> {
        Writer::new("pong").finish()
    }

    /// The packet that refuses each request, or one with the id `""` if there are none.
    pub(crate) fn refusals(self, requests: &[Request], error: &Error) -> impl Iterator<Item = Vec<u8>> {
        let refuse = move |request: &Request| match request {
            Request::Call(id) => self.empty_callback(id, Some(error)),
            Request::Subscribe(id) => self.end(id, Some(error)),
        };
        requests.iter().map(refuse).chain(requests.is_empty().then(|| self.empty_callback(&Id::none(), Some(error))))
    }
}

/// Encodes a binary packet. An `f64` takes nine bytes in it and as few as four in JSON, so one that is too large by
/// default becomes JSON if it then fits.
#[inline]
fn pack(head: Head<&[u8]>, payload: &(impl Serialize + ?Sized)) -> Result<Vec<u8>> {
    let packet = head.with(payload)?;
    let may_fit_as_json = (MESSAGE_BYTES + 1..=MESSAGE_BYTES / 4 * 9).contains(&expanded_size(&packet));
    let json = may_fit_as_json.then(|| Writer::unpack(&packet).ok()).flatten();
    Ok(json.filter(|json| json.len() <= MESSAGE_BYTES).unwrap_or(packet))
}
