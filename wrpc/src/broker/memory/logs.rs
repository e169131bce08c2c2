//! Event logs in the memory of this process.

use std::{
    collections::{HashMap, VecDeque},
    future::ready,
    time::Duration,
};

use futures_util::{
    StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use tokio::sync::broadcast;

use crate::{
    Result,
    broker::{
        logs::{BATCH_ENTRIES, Entry, Log, Logs},
        unavailable,
    },
    util::HeapSize,
};

/// How much all logs together may hold.
const MAX_BYTES: usize = 256 << 20;
/// About what a log takes beside its name and entries.
const LOG_OVERHEAD: usize = 512;
/// How often the logs that nobody writes to are trimmed.
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct MemoryLogs {
    state: Mutex<State>,
    changes: broadcast::Sender<String>,
}

#[derive(Default)]
struct State {
    by_name: HashMap<String, Stored>,
    bytes: usize,
    next_sweep: Duration,
}

#[derive(Default)]
struct Stored {
    entries: VecDeque<Entry>,
    max_age: Duration,
}

impl Default for MemoryLogs {
    fn default() -> Self {
        Self { state: Mutex::default(), changes: broadcast::Sender::new(256) }
    }
}

impl MemoryLogs {
    /// Lets `select` choose from the entries of `log` whose sequence numbers are at most `last`.
    fn select(&self, log: &Log, last: u64, select: impl FnOnce(&VecDeque<Entry>, usize) -> Vec<Entry>) -> Vec<Entry> {
        let state = self.state.lock();
        let Some(Stored { entries, .. }) = state.by_name.get(&log.name()) else { return Vec::new() };
        select(entries, entries.partition_point(|entry| entry.position.sequence <= last))
    }
}

impl State {
    fn append(&mut self, log: &Log, entry: Entry) -> Result<Entry> {
        let (name, now) = (log.name(), entry.pushed_at);
        let entries = self.by_name.get(&name).map(|stored| &stored.entries);
        let last = entries.and_then(VecDeque::back);
        let mut entry = entry.after(last);
        entry.position.sequence = entry.previous.sequence + 1;
        let oldest = entries.filter(|entries| entries.len() as u64 >= log.max_entries()).and_then(VecDeque::front);
        let displaced = oldest.map_or(0, Entry::weight);
        if now >= self.next_sweep {
            self.sweep(now);
        }
        let added = entry.weight() + if self.by_name.contains_key(&name) { 0 } else { LOG_OVERHEAD + name.len() };
        if self.bytes + added > MAX_BYTES + displaced {
            return Err(unavailable(format!("the event logs in memory hold their {MAX_BYTES} bytes")));
        }
        let stored = self.by_name.entry(name).or_default();
        stored.max_age = log.max_age;
        stored.entries.push_back(entry.clone());
        self.bytes = self.bytes + added - stored.trim(log.max_entries(), now);
        Ok(entry)
    }

    fn sweep(&mut self, now: Duration) {
        self.next_sweep = now + SWEEP_INTERVAL;
        self.by_name.retain(|name, stored| {
            self.bytes -= stored.trim(u64::MAX, now);
            if stored.entries.is_empty() {
                self.bytes -= LOG_OVERHEAD + name.len();
            }
            !stored.entries.is_empty()
        });
    }
}

impl Stored {
    /// Drops the entries that are too many or too old, and returns their weight.
    fn trim(&mut self, max_entries: u64, now: Duration) -> usize {
        let expired = self.entries.iter().take_while(|entry| entry.pushed_at + self.max_age < now).count();
        let excess = (self.entries.len() as u64).saturating_sub(max_entries) as usize;
        self.entries.drain(..expired.max(excess)).map(|entry| entry.weight()).sum()
    }
}

impl Logs for MemoryLogs {
    fn append<'a>(&'a self, log: &'a Log, entry: Entry) -> BoxFuture<'a, Result<Entry>> {
        Box::pin(async move {
            let entry = self.state.lock().append(log, entry)?;
            // This fails only if nobody follows any log.
            drop(self.changes.send(log.name()));
            Ok(entry)
        })
    }

    fn read<'a>(&'a self, log: &'a Log, first: u64, last: u64) -> BoxFuture<'a, Result<Vec<Entry>>> {
        Box::pin(ready(Ok(self.select(log, last, |entries, end| {
            let start = entries.partition_point(|entry| entry.position.sequence < first).min(end);
            entries.range(start..end).take(BATCH_ENTRIES).cloned().collect()
        }))))
    }

    fn read_back<'a>(&'a self, log: &'a Log, last: Option<u64>, count: usize) -> BoxFuture<'a, Result<Vec<Entry>>> {
        Box::pin(ready(Ok(self.select(log, last.unwrap_or(u64::MAX), |entries, end| {
            entries.range(..end).rev().take(count).cloned().collect()
        }))))
    }

    fn changes(&self) -> BoxFuture<'_, Result<BoxStream<'static, Option<String>>>> {
        let changes = stream::unfold(self.changes.subscribe(), |mut changes| async move {
            let change = changes.recv().await;
            (change != Err(broadcast::error::RecvError::Closed)).then(|| (change.ok(), changes))
        });
        Box::pin(ready(Ok(changes.boxed())))
    }
}
