//! The two forms of a packet that holds [blobs](super::Blob).
//!
//! Within the process, and for a peer of revision 1, it is text like any other. Each blob is base64, and a last key
//! lists where they are:
//!
//! ```text
//! {"type":"callback","id":1,"result":{"icon":"aGk="},"blobs":[["result","icon"]]}
//! ```
//!
//! For a peer of revision 2 it is [made binary](to_binary) as it is written:
//!
//! ```text
//! 00 01, the JSON's length as a big-endian u32, the JSON, the blobs' bytes
//! [{"type":"callback","id":1,"result":{"icon":null}},[[["result","icon"],2]]]
//! ```

#[cfg(any(test, fuzzing))]
pub(crate) mod checks;
mod paths;

use std::{borrow::Cow, fmt::Display};

use base64::Engine;
use bytes::{Buf, BufMut};
use serde_json::value::RawValue;

use self::paths::{Path, Step, children, span};
use super::{
    Error, Packet, Result,
    blob::{BASE64, MARK},
};

/// The first bytes of a message with attachments.
const PREFIX: [u8; 2] = [0, 1];
const INDEX_KEY: &str = r#","blobs":"#;
/// How every packet with an index ends.
const INDEX_END: &[u8] = b"]]}";

/// Takes the marks out of a packet that was written with [marked](super::blob::marking) blobs, and adds their index.
#[cold]
pub(super) fn index(packet: &[u8]) -> Vec<u8> {
    // The lossy conversion is many times slower, even where it changes nothing.
    let packet = simdutf8::basic::from_utf8(packet).map_or_else(|_| String::from_utf8_lossy(packet), Cow::Borrowed);
    let paths = paths::of_strings_with_prefix(&packet, &MARK);
    let mut text = packet.replace(&**MARK, "").into_bytes();
    if !paths.is_empty() {
        text.pop();
        text.extend_from_slice(INDEX_KEY.as_bytes());
        serde_json::to_writer(&mut text, &paths).expect("a path holds strings and numbers");
        text.push(b'}');
    }
    text
}

/// Splits a packet that this crate wrote into its fields, without the closing brace, and its index of blobs.
pub(crate) fn split_index(packet: &[u8]) -> Option<(&str, &str)> {
    let packet = simdutf8::basic::from_utf8(packet.ends_with(INDEX_END).then_some(packet)?).ok()?;
    let mut last = None;
    children(packet, |_, value| last = Some(value));
    Some((packet[..span(packet, last?).start].strip_suffix(INDEX_KEY)?, last?))
}

/// Whether this packet or batch may have blobs. It is quick to ask, and never wrong in saying no.
#[inline]
fn may_have_blobs(message: &[u8]) -> bool {
    message.ends_with(INDEX_END) || message.starts_with(b"[")
}

pub(crate) fn is_binary(message: &[u8]) -> bool {
    message.starts_with(&PREFIX)
}

/// The start of the packet in a binary message, which may be cut short.
pub(crate) fn packet_in(message: &[u8]) -> Option<&[u8]> {
    message.strip_prefix(&PREFIX)?.get(size_of::<u32>()..)?.trim_ascii_start().strip_prefix(b"[")
}

impl Packet {
    /// The packet for a peer of revision 2.
    #[inline]
    pub(crate) fn with_attachments(self) -> Self {
        let binary = (!self.is_binary()).then(|| to_binary(self.as_bytes())).flatten();
        binary.map(|binary| Self::binary(binary).with_lossy(self.is_lossy())).unwrap_or(self)
    }
}

/// The binary form of a packet or batch that this crate wrote, if it has blobs.
#[inline]
pub(crate) fn to_binary(message: &[u8]) -> Option<Vec<u8>> {
    may_have_blobs(message).then(|| attach_blobs(message))?
}

fn attach_blobs(message: &[u8]) -> Option<Vec<u8>> {
    let is_batch = message.starts_with(b"[");
    let mut packets = Vec::new();
    match is_batch {
        true => children(simdutf8::basic::from_utf8(message).ok()?, |_, packet| packets.push(packet.as_bytes())),
        false => packets.push(message),
    }
    let indexed: Vec<_> = packets.iter().map(|packet| split_index(packet)).collect();
    indexed.iter().find(|it| it.is_some())?;

    let (mut texts, mut index, mut bytes) = (Vec::new(), Vec::new(), Vec::new());
    for (position, (packet, indexed)) in packets.into_iter().zip(indexed).enumerate() {
        let Some((fields, paths)) = indexed else {
            texts.push(Cow::Borrowed(packet));
            continue;
        };
        let (packet, paths) = (str::from_utf8(packet).ok()?, serde_json::from_str::<Vec<Path<'_>>>(paths).ok()?);
        let (mut text, mut copied) = (String::new(), 0);
        for (blob, mut path) in paths::locate(packet, &paths).into_iter().zip(paths.iter().cloned()) {
            let (blob, at, before) = (blob?, span(packet, blob?), bytes.len());
            BASE64.decode_vec(blob.strip_prefix('"')?.strip_suffix('"')?, &mut bytes).ok()?;
            text.extend([fields.get(copied..at.start)?, "null"]);
            copied = at.end;
            path.splice(..0, is_batch.then_some(Step::Position(position)));
            index.push((path, bytes.len() - before));
        }
        text.extend([fields.get(copied..)?, "}"]);
        texts.push(text.into_bytes().into());
    }
    let (open, close): (&[u8], &[u8]) = if is_batch { (b"[[", b"],") } else { (b"[", b",") };
    let json = [open, &texts.join(&b','), close, &serde_json::to_vec(&index).ok()?, b"]"].concat();
    let mut binary = Vec::with_capacity(PREFIX.len() + size_of::<u32>() + json.len() + bytes.len());
    binary.put_slice(&PREFIX);
    binary.put_u32(json.len().try_into().ok()?);
    binary.put_slice(&json);
    binary.put_slice(&bytes);
    Some(binary)
}

/// The text of the packet or batch in a peer's binary message, with base64 in the place of each attachment.
pub(crate) fn to_text(message: &[u8]) -> Result<Vec<u8>> {
    let mut rest = message.strip_prefix(&PREFIX).ok_or_else(|| broken("they must begin with the bytes 0 and 1"))?;
    let json = rest.try_get_u32().ok().and_then(|length| rest.split_off(..length as usize));
    let json = json.ok_or_else(|| broken("the message ends before its JSON does"))?;
    let (packet, index) = serde_json::from_slice::<(&RawValue, Vec<(Path<'_>, usize)>)>(json).map_err(|error| {
        broken(format_args!("the JSON is no pair of a packet and an index: {:.200}", error.to_string()))
    })?;
    let (packet, (paths, lengths)): (_, (Vec<_>, Vec<_>)) = (packet.get(), index.into_iter().unzip());
    if !paths.iter().all(|path| paths::is_allowed(path)) {
        return Err(broken(format_args!("a path has 1 to {} steps, and none is `__proto__`", paths::MAX_STEPS)));
    }
    let mut blobs = Vec::with_capacity(paths.len());
    for (place, length) in paths::locate(packet, &paths).into_iter().zip(lengths) {
        let place = place.filter(|place| *place == "null");
        let place = place.ok_or_else(|| broken("each path must lead to a `null` of its own"))?;
        blobs.push((span(packet, place), rest.split_off(..length).ok_or_else(|| broken("bytes are missing"))?));
    }
    if !rest.is_empty() {
        return Err(broken("bytes are left over"));
    }
    blobs.sort_unstable_by_key(|(at, _)| at.start);
    let (mut text, mut copied) = (String::with_capacity(message.len() / 3 * 4), 0);
    for (at, blob) in blobs {
        text.extend([&packet[copied..at.start], "\""]);
        BASE64.encode_string(blob, &mut text);
        text.push('"');
        copied = at.end;
    }
    Ok((text + &packet[copied..]).into_bytes())
}

fn broken(cause: impl Display) -> Error {
    Error::refusal(400, "invalid_attachments", format!("Invalid attachments: {cause}"))
}
