//! What travels on a backplane. Numbers are big-endian.
//!
//! ```text
//! batch = version: u8 (1), sender: u64, number of its first entry: u64, entry*
//! entry = topic: u8, head's length: u32, body's length: u32, head (JSON), body
//! ```
//!
//! A sender numbers its entries from 0. A batch without entries is a heartbeat, and has the number of the next.

use bytes::{Buf, BufMut, Bytes};

const VERSION: u8 = 1;
const ENTRY_HEADER_BYTES: usize = 9;

/// What an entry is about.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Topic {
    Event = 0,
    Ending = 1,
    /// Presence and evictions. Version 0.1.0 skips it.
    Rooms = 2,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Entry<'a> {
    pub(super) topic: u8,
    pub(super) head: &'a [u8],
    pub(super) body: &'a [u8],
}

impl Entry<'_> {
    pub(super) fn size(&self) -> usize {
        ENTRY_HEADER_BYTES + self.head.len() + self.body.len()
    }
}

/// A batch that is being written.
pub(super) struct BatchWriter {
    bytes: Vec<u8>,
    pub(super) numbers: std::ops::Range<u64>,
}

impl BatchWriter {
    pub(super) fn new(sender: u64, first: u64) -> Self {
        let bytes = [&[VERSION][..], &sender.to_be_bytes(), &first.to_be_bytes()].concat();
        Self { bytes, numbers: first..first }
    }

    /// The entry must be smaller than 4 GiB.
    pub(super) fn push(&mut self, entry: Entry<'_>) {
        self.bytes.reserve(entry.size());
        self.bytes.put_u8(entry.topic);
        self.bytes.put_u32(entry.head.len() as u32);
        self.bytes.put_u32(entry.body.len() as u32);
        self.bytes.put_slice(entry.head);
        self.bytes.put_slice(entry.body);
        self.numbers.end += 1;
    }

    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn finish(self) -> Bytes {
        self.bytes.into()
    }
}

/// A batch that has arrived.
#[derive(Debug, PartialEq)]
pub(super) struct Batch<'a> {
    pub(super) sender: u64,
    pub(super) first: u64,
    pub(super) entries: Vec<Entry<'a>>,
}

impl<'a> Batch<'a> {
    /// Returns `None` for another version, or for bytes that are not a batch.
    pub(super) fn read(bytes: &'a [u8]) -> Option<Self> {
        let mut rest = bytes.strip_prefix(&[VERSION])?;
        let (sender, first) = (rest.try_get_u64().ok()?, rest.try_get_u64().ok()?);
        let mut entries = Vec::new();
        while let Ok(topic) = rest.try_get_u8() {
            let (head, body) = (rest.try_get_u32().ok()? as usize, rest.try_get_u32().ok()? as usize);
            entries.push(Entry { topic, head: rest.split_off(..head)?, body: rest.split_off(..body)? });
        }
        Some(Self { sender, first, entries })
    }

    /// The number of the entry that follows it.
    pub(super) fn end(&self) -> u64 {
        self.first.saturating_add(self.entries.len() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_read_whole_or_not_at_all() {
        let entry = Entry { topic: 1, head: b"{}", body: b"body" };
        let mut writer = BatchWriter::new(7, 3);
        let heartbeat = writer.size();
        writer.push(entry);
        let bytes = writer.finish();
        assert_eq!(Batch::read(&bytes), Some(Batch { sender: 7, first: 3, entries: vec![entry] }));
        for length in (0..bytes.len()).filter(|length| *length != heartbeat) {
            assert_eq!(Batch::read(&bytes[..length]), None, "{length}");
        }
    }
}
