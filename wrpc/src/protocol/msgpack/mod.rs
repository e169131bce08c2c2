//! MessagePack with the record extension of msgpackr, which writes a struct's keys once in a value.
//!
//! Here it is another spelling of JSON: each value stands for exactly the text that serde_json would have written.
//! What MessagePack has no form for, such as a `RawValue` or an integer of more than 64 bits, is embedded as that text.
//! Decoding is a shortcut that gives the value which the text would, or nothing. So errors come from serde_json alone.

#[cfg(any(test, fuzzing))]
pub(crate) mod checks;
mod de;
mod floats;
mod json;
mod key;
mod marker;
mod output;
mod reader;
mod ser;
mod shapes;
#[cfg(test)]
mod tests;

use std::{any::type_name, cell::Cell};

use serde::{Serialize, de::DeserializeSeed};
use serde_json::Result;

use self::{
    de::Deserializer,
    reader::{Reader, invalid},
    ser::Serializer,
};
pub(crate) use self::{output::Output, reader::split_text};
use super::{MAX_KEPT_BUFFER, blob::NAME as BLOB, json_writer::SERDE_JSON_PREFIX};

thread_local! {
    static SERIALIZER: Cell<Option<Box<Serializer>>> = const { Cell::new(None) };
}

/// An encoded value, which may yet prove malformed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Packed<'a> {
    pub(crate) value: &'a [u8],
    /// The bytes of the keys that its records leave out, as the sender declares them. Reading fails past that.
    pub(crate) omitted: u32,
}

impl<'a> Packed<'a> {
    /// The size that the value would have with all of its keys in it.
    #[inline]
    pub(crate) fn size(self) -> usize {
        self.value.len().saturating_add(self.omitted as usize)
    }

    /// Whether JSON has `null` for it.
    #[inline]
    pub(crate) fn is_nil(self) -> bool {
        let mut reader = Reader::new(self.value, 0);
        reader.nil() && reader.rest().is_empty()
    }

    /// The value, if it can be had without its [JSON text](Self::write_json).
    #[inline]
    pub(crate) fn decode<S: DeserializeSeed<'a>>(self, seed: S) -> Option<S::Value> {
        let mut deserializer = Deserializer::new(self.value, self.omitted as usize);
        seed.deserialize(&mut deserializer).ok().filter(|_| deserializer.has_succeeded())
    }

    /// Appends the JSON text that the value stands for.
    pub(crate) fn write_json(self, json: &mut Vec<u8>) -> Result<()> {
        json::write(Reader::new(self.value, self.omitted as usize), json)
    }
}

/// Whether `D` is what [`Packed::decode`] gives to its seed. This is known at compile time.
#[inline(always)]
pub(crate) fn is_deserializer<D>() -> bool {
    type_name::<D>() == type_name::<&mut Deserializer<'_>>()
}

/// Writes whatever `head` does, and then the value. Also returns the bytes of the keys that its records leave out.
#[inline]
pub(crate) fn encode(head: impl FnOnce(&mut Output), value: &(impl Serialize + ?Sized)) -> Result<(Vec<u8>, u32)> {
    let mut serializer = SERIALIZER.take().unwrap_or_default();
    serializer.shapes.reset();
    head(&mut serializer.output);
    value.serialize(&mut *serializer)?;
    finish(serializer)
}

fn finish(mut serializer: Box<Serializer>) -> Result<(Vec<u8>, u32)> {
    let (bytes, omitted) = (serializer.output.take(MAX_KEPT_BUFFER), serializer.shapes.omitted());
    SERIALIZER.replace(Some(serializer));
    // This also catches any length that did not fit its 32 bits.
    u32::try_from(bytes.len() + omitted).map_err(|_| invalid("a value is larger than 4 GiB"))?;
    Ok((bytes, omitted as u32))
}
