//! Writes changes to the store, and keeps this node's copy up to date.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    runtime::Handle,
    sync::{Mutex, OnceCell},
    time::{Instant, sleep, timeout},
};

use super::{Change, Entry, unix_millis};
use crate::{
    Error, Result,
    limit::{
        Records, StoreError,
        counters::{MemoryRecords, RECORDS_DEADLINE, with_deadline},
        limiter::LimiterCore,
        stores::Stores,
    },
    util::{LogThrottle, Task},
};

const TABLE: &str = "changes";
const MAX_CHANGES: usize = 10_000;

/// Short enough for a change to reach every node within a second.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long calls wait for the first read after a start.
const FIRST_READ_WAIT: Duration = Duration::from_millis(500);
/// A copy that is this old is replaced at the next change, which also mends it if the store has lost writes.
const RELOAD_INTERVAL: Duration = Duration::from_secs(30);
/// How long the store keeps a change that has ended. A node that misses it has a copy that is due to be replaced.
const KEEP_ENDED: Duration = RELOAD_INTERVAL.saturating_mul(2);

/// How far this node has followed the store.
pub(in crate::limit) struct Replica {
    pub(in crate::limit) core: Weak<LimiterCore>,
    /// Tells this node from the others that share the store.
    pub(in crate::limit) node: String,
    /// Stands in for the store's records where the limiter counts in memory.
    memory: MemoryRecords,
    /// Set after the first read, with the task that goes on reading if the store is shared.
    poller: OnceCell<Option<Task>>,
    cursor: Mutex<Cursor>,
}

#[derive(Default)]
struct Cursor {
    revision: u64,
    loaded_at: Option<Instant>,
}

/// Every record is JSON that names its format: `{"v1": …}`.
#[derive(Serialize, Deserialize)]
enum Versioned<T> {
    #[serde(rename = "v1")]
    V1(T),
}

impl Replica {
    pub(in crate::limit) fn new(core: Weak<LimiterCore>, stores: &Stores) -> Self {
        let is_polled = stores.pick(false).records().is_some();
        Self {
            core,
            node: format!("{:012x}", getrandom::u64().unwrap_or_default() >> 16),
            memory: MemoryRecords::default(),
            poller: OnceCell::new_with((!is_polled).then_some(None)),
            cursor: Mutex::default(),
        }
    }

    /// Whether calls have to wait for [`LimiterCore::changes_loaded`], lest a restart let a banned caller in.
    #[inline]
    pub(in crate::limit) fn is_loading(&self) -> bool {
        !self.poller.initialized()
    }
}

impl LimiterCore {
    /// Starts to follow a shared store. Outside a runtime, that is left to the first call.
    pub(in crate::limit) fn follow_changes(self: &Arc<Self>) {
        if self.replica.is_loading()
            && let Ok(runtime) = Handle::try_current()
        {
            let core = Arc::clone(self);
            runtime.spawn(async move { core.changes_loaded().await });
        }
    }

    /// Waits until the store has been read once, or has failed to answer.
    pub(in crate::limit) async fn changes_loaded(&self) {
        let start = async || {
            drop(timeout(FIRST_READ_WAIT, self.refresh()).await);
            Some(Task::spawn(poll(self.replica.core.clone())))
        };
        if self.replica.is_loading() {
            Box::pin(self.replica.poller.get_or_init(start)).await;
        }
    }

    /// Stores `change`. It holds on this node when this returns.
    pub(in crate::limit) async fn write(&self, change: &Change) -> Result<()> {
        self.records().map_err(Error::internal)?;
        // Writes take turns, and must not pile up behind a store that hangs.
        let turn = async { Ok(self.replica.cursor.lock().await) };
        let mut cursor = with_deadline(RECORDS_DEADLINE * 2, turn).await.map_err(failed)?;
        self.catch_up(&mut cursor).await.map_err(failed)?;
        let now = unix_millis(self.clock.wall());
        if !self.changes.has_room_for(change, MAX_CHANGES, now) {
            let message = format!("There are {MAX_CHANGES} overrides, bans and exemptions already: lift one first");
            return Err(Error::refusal(409, "too_many_changes", message));
        }
        let keep_for = change.until.map(|until| Duration::from_millis(until.saturating_sub(now)) + KEEP_ENDED);
        self.put(TABLE, &change.target().to_string(), &Entry::Change(change.clone()), keep_for)
            .await
            .map_err(failed)?;
        self.changes.update(vec![change.clone()], false, now);
        Ok(())
    }

    /// Sends `entry` to the other nodes, if the store can. It only hastens what they do, so a failure is no error.
    pub(in crate::limit) async fn announce(&self, name: &str, entry: &Entry, keep_for: Duration) {
        if self.stores.is_shared() && self.stores.is_available() {
            drop(self.put(TABLE, name, entry, Some(keep_for)).await);
        }
    }

    pub(in crate::limit) async fn put(
        &self,
        table: &str,
        name: &str,
        record: &(impl Serialize + Sync),
        keep_for: Option<Duration>,
    ) -> Result<(), StoreError> {
        let record = serde_json::to_string(&Versioned::V1(record)).map_err(StoreError::new)?;
        with_deadline(RECORDS_DEADLINE, self.records()?.put(table, name, &record, keep_for)).await
    }

    /// The table's revision, and the records after `after`. Those in a later release's format are left out.
    pub(in crate::limit) async fn read<T: DeserializeOwned>(
        &self,
        table: &str,
        after: u64,
    ) -> Result<(u64, Vec<T>), StoreError> {
        static LOG: LogThrottle = LogThrottle::new();
        let (revision, records) = with_deadline(RECORDS_DEADLINE, self.records()?.read(table, after)).await?;
        let parse = |record: &String| match serde_json::from_str(record) {
            Ok(Versioned::V1(record)) => Some(record),
            Err(error) => {
                if let Some(unlogged) = LOG.admit_now() {
                    tracing::warn!(%error, table, unlogged, "the rate limit store has a record in an unknown format");
                }
                None
            }
        };
        Ok((revision, records.iter().filter_map(parse).collect()))
    }

    pub(in crate::limit) fn records(&self) -> Result<&dyn Records, StoreError> {
        if !self.stores.is_shared() {
            return Ok(&self.replica.memory);
        }
        let lack = || StoreError::new("it cannot keep changes made at run time, for which it needs `Store::records`");
        self.stores.pick(false).records().ok_or_else(lack)
    }

    async fn refresh(&self) -> Result<(), StoreError> {
        self.catch_up(&mut *self.replica.cursor.lock().await).await
    }

    async fn catch_up(&self, cursor: &mut Cursor) -> Result<(), StoreError> {
        let (mut revision, entries) = self.read(TABLE, cursor.revision).await?;
        if revision == cursor.revision {
            return Ok(());
        }
        let mut changes = Vec::new();
        for entry in entries {
            match entry {
                Entry::Change(change) => changes.push(change),
                Entry::Reset { node, policy, caller, period, is_whole } if node != self.replica.node => {
                    self.forget(&policy, caller, period, is_whole);
                }
                Entry::Reset { .. } => {}
                Entry::Watch => self.report_activity(),
            }
        }
        let is_stale = revision < cursor.revision || cursor.loaded_at.is_none_or(|at| at.elapsed() > RELOAD_INTERVAL);
        if is_stale && cursor.revision > 0 {
            let (latest, entries) = self.read(TABLE, 0).await?;
            let change = |entry| if let Entry::Change(change) = entry { Some(change) } else { None };
            // Whatever came between the two reads is read again, for the sake of its resets.
            (revision, changes) = (revision.min(latest), entries.into_iter().filter_map(change).collect());
        }
        self.changes.update(changes, is_stale, unix_millis(self.clock.wall()));
        *cursor = Cursor { revision, loaded_at: if is_stale { Some(Instant::now()) } else { cursor.loaded_at } };
        Ok(())
    }
}

/// Goes by real time, since it is the other nodes that it keeps up with.
async fn poll(core: Weak<LimiterCore>) {
    let mut was_failing = false;
    loop {
        sleep(POLL_INTERVAL).await;
        let Some(core) = core.upgrade() else { return };
        let failure = core.refresh().await.err();
        if let Some(error) = failure.as_ref().filter(|_| !was_failing) {
            tracing::warn!(%error, "overrides, bans and exemptions stay as they are until they can be read again");
        }
        was_failing = failure.is_some();
    }
}

fn failed(cause: StoreError) -> Error {
    Error::refusal(503, "limit_store_unavailable", "The change could not be stored").with_cause(cause)
}
