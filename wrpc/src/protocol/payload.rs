//! A packet's arguments, result or data, in either encoding and not yet decoded.

use std::{borrow::Cow, cell::Cell, marker::PhantomData, mem};

use serde::de::DeserializeOwned;

use super::{Error, Result, msgpack::Packed};

/// The most room of a payload that is used again, and so about the most that one holds beyond its size.
const MAX_SPARE_BYTES: usize = 512;

thread_local! {
    /// The emptied buffer of the last small payload that was dropped on this thread, so that the next need not allocate.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// A payload within its message. It may yet prove malformed.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Payload<'a> {
    Json(&'a str),
    Packed(Packed<'a>),
}

/// A payload that outlives its message.
#[derive(Debug)]
pub(crate) enum OwnedPayload {
    Json(String),
    Packed { value: Vec<u8>, omitted: u32 },
}

impl<'a> Payload<'a> {
    pub(crate) const NULL: Self = Self::Json("null");

    /// What it counts as against a bound, which includes the keys that its records leave out.
    #[inline]
    pub(crate) fn size(self) -> usize {
        match self {
            Self::Json(text) => text.len(),
            Self::Packed(packed) => packed.size(),
        }
    }

    #[inline]
    pub(crate) fn copied(self) -> OwnedPayload {
        match self {
            Self::Json(text) => {
                let empty = String::from_utf8(buffer(text.len())).expect("an empty buffer is UTF-8");
                OwnedPayload::Json(empty + text)
            }
            Self::Packed(Packed { value: bytes, omitted }) => {
                let mut value = buffer(bytes.len());
                value.extend_from_slice(bytes);
                OwnedPayload::Packed { value, omitted }
            }
        }
    }

    #[inline]
    pub(crate) fn decode<T: DeserializeOwned>(self) -> serde_json::Result<T> {
        if let Self::Packed(packed) = self
            && let Some(value) = packed.decode(PhantomData)
        {
            return Ok(value);
        }
        serde_json::from_str(&self.to_json().map_err(|error| serde::de::Error::custom(error.message()))?)
    }

    /// The JSON text that it is, or stands for.
    pub(crate) fn to_json(self) -> Result<Cow<'a, str>> {
        match self {
            Self::Json(text) => Ok(Cow::Borrowed(text)),
            Self::Packed(packed) => {
                let mut json = Vec::with_capacity(packed.value.len());
                packed.write_json(&mut json).map_err(Error::malformed_binary)?;
                String::from_utf8(json).map(Cow::Owned).map_err(Error::internal)
            }
        }
    }
}

impl OwnedPayload {
    #[inline]
    pub(crate) fn get(&self) -> Payload<'_> {
        match self {
            Self::Json(text) => Payload::Json(text),
            Self::Packed { value, omitted } => Payload::Packed(Packed { value, omitted: *omitted }),
        }
    }
}

impl Drop for OwnedPayload {
    #[inline]
    fn drop(&mut self) {
        let mut buffer = match self {
            Self::Json(text) => mem::take(text).into_bytes(),
            Self::Packed { value, .. } => mem::take(value),
        };
        if (1..=MAX_SPARE_BYTES).contains(&buffer.capacity()) {
            buffer.clear();
            // This fails only while the thread is ending.
            let _ = SPARE.try_with(|spare| spare.set(buffer));
        }
    }
}

/// An empty buffer with room for `size` bytes.
#[inline]
fn buffer(size: usize) -> Vec<u8> {
    let spare = (1..=MAX_SPARE_BYTES).contains(&size).then(|| SPARE.try_with(Cell::take).ok()).flatten();
    spare.filter(|spare| spare.capacity() >= size).unwrap_or_else(|| Vec::with_capacity(size))
}
