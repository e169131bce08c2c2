//! Small tables of text that nodes share beside their counters.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::StoreError;
use crate::Eager;

/// How long a store has to read or write records.
pub(in crate::limit) const RECORDS_DEADLINE: Duration = Duration::from_secs(2);

/// The part of a [`Store`](super::Store) that keeps changes made at run time, and what the console shows of each node.
///
/// It holds a few tables of named records, which are opaque text. Each table has a revision, which is 0 while it has
/// never been written, and grows with every write. Every node reads one table twice a second, and as a rule finds
/// nothing new. [`conformance::check`](super::conformance::check) tests an implementation.
pub trait Records: Send + Sync {
    /// Adds or replaces the record `name`, at the table's next revision. It is dropped after `keep_for`, if given.
    fn put<'a>(
        &'a self,
        table: &'a str,
        name: &'a str,
        record: &'a str,
        keep_for: Option<Duration>,
    ) -> Eager<'a, Result<(), StoreError>>;

    /// Atomically reads the table's revision, and the records that were put after the revision `after`, oldest first.
    fn read<'a>(&'a self, table: &'a str, after: u64) -> Eager<'a, Result<(u64, Vec<String>), StoreError>>;
}

/// The records of a limiter that counts in memory.
#[derive(Default)]
pub(in crate::limit) struct MemoryRecords(Mutex<HashMap<String, Table>>);

#[derive(Default)]
struct Table {
    revision: u64,
    revisions: HashMap<String, u64>,
    /// Each record and its end, by revision.
    records: BTreeMap<u64, (String, Option<Instant>)>,
}

impl Records for MemoryRecords {
    fn put<'a>(
        &'a self,
        table: &'a str,
        name: &'a str,
        record: &'a str,
        keep_for: Option<Duration>,
    ) -> Eager<'a, Result<(), StoreError>> {
        let mut tables = self.0.lock();
        let table = tables.entry(table.to_owned()).or_default();
        table.revision += 1;
        if let Some(replaced) = table.revisions.insert(name.to_owned(), table.revision) {
            table.records.remove(&replaced);
        }
        let end = keep_for.and_then(|keep_for| Instant::now().checked_add(keep_for));
        table.records.insert(table.revision, (record.to_owned(), end));
        Eager::now(Ok(()))
    }

    fn read<'a>(&'a self, table: &'a str, after: u64) -> Eager<'a, Result<(u64, Vec<String>), StoreError>> {
        let (mut tables, now) = (self.0.lock(), Instant::now());
        let Table { revision, revisions, records } = tables.entry(table.to_owned()).or_default();
        let is_kept = |end: &Option<Instant>| end.is_none_or(|end| now < end);
        // Reading a whole table takes linear time anyway.
        if after == 0 {
            records.retain(|_, (_, end)| is_kept(end));
            revisions.retain(|_, revision| records.contains_key(revision));
        }
        let newer = records.range(after.saturating_add(1)..).filter(|(_, (_, end))| is_kept(end));
        Eager::now(Ok((*revision, newer.map(|(_, (record, _))| record.clone()).collect())))
    }
}

#[cfg(test)]
#[tokio::test]
async fn memory_conforms() {
    super::conformance::records::check(&MemoryRecords::default()).await;
}
