//! What a broker must do to keep event logs.
//!
//! A log is a linked list: each entry has a random tag, and names the entry before it. A reader takes an entry only if
//! it names the reader's own position. So whatever a broker trims, loses or rolls back, no reader can skip a value, even
//! if the broker then hands out the same sequence numbers again.

use std::{fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{future::BoxFuture, stream::BoxStream};

use super::{Message, unavailable};
use crate::{Error, Result, util::HeapSize};

/// Holds the version of the format, and then an entry's tag, time, predecessor and count.
pub(super) const ENTRY_HEADER: &str = "x-wrpc-entry";
/// How many entries one read returns at most.
pub(crate) const BATCH_ENTRIES: usize = 256;
/// A read may stop once it has this many bytes.
pub(super) const BATCH_BYTES: usize = 1 << 20;
/// The room that a log has for [markers](Entry::is_value), beside its values.
const SPARE_ENTRIES: u64 = 8;

pub(crate) trait Logs: Send + Sync + 'static {
    /// Links `entry` to the last one and stores it, in one atomic step. Then it announces the change.
    fn append<'a>(&'a self, log: &'a Log, entry: Entry) -> BoxFuture<'a, Result<Entry>>;

    /// Reads the first batch of the entries whose sequence numbers are from `first` to `last`, oldest first.
    fn read<'a>(&'a self, log: &'a Log, first: u64, last: u64) -> BoxFuture<'a, Result<Vec<Entry>>>;

    /// Reads up to `count` entries, newest first, from the one with this sequence number or else from the end.
    fn read_back<'a>(&'a self, log: &'a Log, last: Option<u64>, count: usize) -> BoxFuture<'a, Result<Vec<Entry>>>;

    /// Gives the [name](Log::name) of each log that changes, or `None` if any may have. Some may be lost on the way.
    fn changes(&self) -> BoxFuture<'_, Result<BoxStream<'static, Option<String>>>>;
}

/// The event logs of one of wrpc's own brokers.
#[doc(hidden)]
pub struct LogStore(pub(crate) Arc<dyn Logs>);

impl fmt::Debug for LogStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LogStore").finish_non_exhaustive()
    }
}

/// One log of a feed, with the feed's retention.
#[derive(Clone, Debug)]
pub(crate) struct Log {
    pub(crate) feed: &'static str,
    pub(crate) key: String,
    pub(crate) max_values: u32,
    pub(crate) max_age: Duration,
}

impl Log {
    /// No two logs have one name, since a feed's has no slash.
    pub(crate) fn name(&self) -> String {
        format!("{}/{}", self.feed, self.key)
    }

    pub(super) fn max_entries(&self) -> u64 {
        u64::from(self.max_values) + SPARE_ENTRIES
    }
}

/// Identifies an entry. As text it is an event id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Position {
    /// The broker's number for the entry. It grows by any amount from one to the next, and is 0 before the first.
    pub(crate) sequence: u64,
    tag: u64,
}

impl Position {
    pub(crate) fn parse(id: &str) -> Option<Self> {
        let (tag, sequence) = id.split_once('-')?;
        Some(Self { sequence: sequence.parse().ok()?, tag: u64::from_str_radix(tag, 16).ok()? })
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{}", self.tag, self.sequence)
    }
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) position: Position,
    pub(crate) previous: Position,
    /// How many values the log has had, with this one.
    pub(crate) count: u64,
    /// When it was pushed, counted from the Unix epoch.
    pub(crate) pushed_at: Duration,
    pub(crate) body: Bytes,
}

impl Entry {
    /// An entry as it would be if it were the first of its log.
    pub(crate) fn new(body: Bytes, pushed_at: Duration) -> Result<Self> {
        let tag = getrandom::u64().map_err(|error| unavailable(error.to_string()))?;
        let position = Position { sequence: 0, tag };
        Ok(Self { position, previous: position, count: u64::from(!body.is_empty()), pushed_at, body })
    }

    /// An entry without a body is a marker, which gives an empty or idle log a position to follow it from.
    pub(crate) fn is_value(&self) -> bool {
        !self.body.is_empty()
    }

    /// Links a [new](Self::new) entry to the last of its log.
    pub(super) fn after(self, last: Option<&Self>) -> Self {
        let Some(last) = last else { return self };
        Self { previous: last.position, count: last.count.saturating_add(self.count), ..self }
    }

    #[cfg(any(feature = "nats", feature = "redis"))]
    pub(super) fn header(&self) -> String {
        format!("1 {:x} {} {} {}", self.position.tag, self.pushed_at.as_millis(), self.previous, self.count)
    }

    #[cfg(any(feature = "nats", feature = "redis"))]
    pub(super) fn decode(sequence: u64, message: &Message) -> Result<Self> {
        let decode = || {
            let words: Vec<_> = message.header(ENTRY_HEADER)?.split(' ').collect();
            let ["1", tag, pushed_at, previous, count] = words[..] else { return None };
            Some(Self {
                position: Position { sequence, tag: u64::from_str_radix(tag, 16).ok()? },
                previous: Position::parse(previous)?,
                count: count.parse().ok()?,
                pushed_at: Duration::from_millis(pushed_at.parse().ok()?),
                body: message.body.clone(),
            })
        };
        decode().ok_or_else(|| Error::internal("an event log has an entry in a format that this version cannot read"))
    }
}

impl HeapSize for Entry {
    fn heap_size(&self) -> usize {
        self.body.len()
    }
}
