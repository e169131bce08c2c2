//! Writes one packet as JSON, field by field.

use std::cell::Cell;

use serde::Serialize;

use crate::protocol::{
    Error, Id, MAX_KEPT_BUFFER, Result, attachments, blob, json_writer,
    packed::{Head, Kind},
};

thread_local! {
    static SCRATCH: Cell<Option<Box<Scratch>>> = const { Cell::new(None) };
}

/// The name of a field, encoded at compile time.
#[derive(Clone, Copy)]
pub(super) struct Key {
    pub(super) json: &'static str,
}

macro_rules! key {
    ($name:literal) => {
        $crate::protocol::codec::writer::Key { json: concat!(",\"", $name, "\":") }
    };
}
pub(super) use key;

/// Writes into the thread's own buffer, so that a packet of any size takes one allocation of just that size.
///
/// Each step passes it on by value, which is free for a single pointer.
pub(super) struct Writer(Box<Scratch>);

#[derive(Default)]
struct Scratch {
    bytes: Vec<u8>,
    has_blobs: bool,
}

impl Writer {
    /// Begins a packet of this type.
    #[inline(always)]
    pub(super) fn new(kind: &'static str) -> Self {
        Self::fields().raw(br#"{"type":""#).raw(kind.as_bytes()).raw(b"\"")
    }

    /// Begins the object of a binary packet's other fields, to which at least one must be added.
    #[inline]
    pub(super) fn fields() -> Self {
        Self(SCRATCH.take().unwrap_or_default())
    }

    pub(super) fn finish_fields(mut self) -> Vec<u8> {
        self.0.bytes[0] = b'{';
        self.finish()
    }

    /// Writes as JSON a binary packet that this process has made.
    #[cold]
    pub(super) fn unpack(packet: &[u8]) -> Result<Vec<u8>> {
        let (Head { kind, id, name, fields }, payload) = Head::read(packet)?;
        let writer = Self::new(kind.name());
        let writer = if id.is_empty() { writer } else { writer.encoded(key!("id"), id.as_bytes()) };
        let mut writer = match kind {
            Kind::Call => writer.field(key!("method"), name)?.encoded(key!("args"), b""),
            Kind::Callback => writer.encoded(key!("result"), b""),
            Kind::Event => writer.field(key!("name"), name)?.encoded(key!("data"), b""),
            Kind::Data => writer.encoded(key!("data"), b""),
        };
        let Scratch { bytes, has_blobs } = &mut *writer.0;
        blob::marking(has_blobs, || payload.write_json(bytes)).map_err(Error::internal)?;
        let fields = fields.strip_prefix('{').and_then(|fields| fields.strip_suffix('}'));
        Ok(fields.into_iter().fold(writer, |writer, fields| writer.raw(b",").raw(fields.as_bytes())).finish())
    }

    /// Encodes a value that is no packet.
    #[inline]
    pub(super) fn value(value: &(impl Serialize + ?Sized)) -> Result<Vec<u8>> {
        let mut writer = Self::fields();
        json_writer::write(&mut writer.0.bytes, value).map_err(Error::internal)?;
        Ok(writer.into_bytes())
    }

    #[inline]
    pub(super) fn id(self, id: &Id) -> Self {
        self.encoded(key!("id"), id.as_bytes())
    }

    #[inline]
    pub(super) fn field(self, key: Key, value: &(impl Serialize + ?Sized)) -> Result<Self> {
        let mut writer = self.raw(key.json.as_bytes());
        let Scratch { bytes, has_blobs } = &mut *writer.0;
        blob::marking(has_blobs, || json_writer::write(bytes, value)).map_err(Error::internal)?;
        Ok(writer)
    }

    #[inline]
    pub(super) fn optional(self, key: Key, value: Option<impl Serialize>) -> Result<Self> {
        value.into_iter().try_fold(self, |writer, value| writer.field(key, &value))
    }

    /// Adds a field whose value is JSON text already.
    #[inline]
    pub(super) fn encoded(self, key: Key, value: &[u8]) -> Self {
        self.raw(key.json.as_bytes()).raw(value)
    }

    pub(super) fn error(self, error: Option<&Error>) -> Self {
        self.optional(key!("error"), error).expect("an error holds only strings, numbers and JSON")
    }

    #[inline]
    pub(super) fn finish(mut self) -> Vec<u8> {
        let (has_blobs, packet) = (std::mem::take(&mut self.0.has_blobs), self.raw(b"}").into_bytes());
        if has_blobs { attachments::index(&packet) } else { packet }
    }

    #[inline(always)]
    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.bytes.extend_from_slice(bytes);
        self
    }

    #[inline]
    fn into_bytes(mut self) -> Vec<u8> {
        if self.0.bytes.capacity() > MAX_KEPT_BUFFER {
            self.0.bytes.shrink_to_fit();
            return self.0.bytes;
        }
        let bytes = self.0.bytes.clone();
        self.0.bytes.clear();
        SCRATCH.replace(Some(self.0));
        bytes
    }
}
