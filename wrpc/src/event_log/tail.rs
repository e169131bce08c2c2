//! Reads each followed log from the broker once, for all of its followers on this node.
//!
//! One subscription tells the node which logs have changed. A task for each followed log then reads its new entries into
//! a cache, from which every follower takes them at its own pace.

use std::{
    collections::HashMap,
    mem,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::{
    sync::{Mutex as AsyncMutex, Notify, Semaphore, oneshot, watch},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    cache::{Cache, Link},
    cannot_resume,
};
use crate::{
    Clock, Error, Result,
    broker::{
        Publisher,
        logs::{BATCH_ENTRIES, Entry, Log, Logs, Position},
        memory::logs::MemoryLogs,
        unavailable,
    },
    cluster::Backplane,
    util::{LogThrottle, Task, unix_time},
};

/// How often a followed log is read without an announcement, since one may have been lost.
const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// How long to wait after the broker has failed.
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// How many logs a router reads at once. Thousands of reads would time out behind each other, and then be tried again.
const MAX_READS: usize = 64;
/// How long a new follower waits for its turn to read, and for the answer.
const JOIN_TIMEOUT: Duration = Duration::from_secs(10);

/// The logs that one router follows.
pub(crate) struct Tails {
    /// A router whose broker or backplane is the user's own may have none.
    logs: Option<Arc<dyn Logs>>,
    clock: Clock,
    by_name: Mutex<HashMap<String, Arc<Tail>>>,
    reads: Arc<Semaphore>,
    listener: OnceLock<Task>,
    failures: LogThrottle,
}

/// One followed log.
pub(super) struct Tail {
    log: Log,
    logs: Arc<dyn Logs>,
    reads: Arc<Semaphore>,
    state: watch::Sender<State>,
    /// Is notified when the log may have changed.
    changed: Notify,
    /// New followers, who wait for the next read of the log's end.
    joining: Mutex<Vec<oneshot::Sender<Result<Arc<Entry>>>>>,
    /// Is held while entries that the cache lacks are read, so that followers who lack the same ones read them once.
    catching_up: AsyncMutex<()>,
}

/// The cache never has an entry that is newer than `end`, so a follower that is elsewhere is behind.
#[derive(Default)]
struct State {
    end: Position,
    /// The [count](Entry::count) of the entry at the end.
    count: u64,
    cache: Cache,
}

impl Tails {
    pub(crate) fn new(publisher: &Publisher, backplane: Option<&dyn Backplane>, clock: &Clock) -> Arc<Self> {
        let queues = publisher.queues();
        // A broker in memory comes last, since each node may have its own.
        let store = (queues.filter(|queues| queues.in_memory().is_none()).and_then(|queues| queues.logs()))
            .or_else(|| backplane?.logs())
            .or_else(|| queues?.logs());
        let logs = match store {
            None if queues.is_none() && backplane.is_none() => Some(Arc::new(MemoryLogs::default()) as _),
            store => store.map(|store| store.0),
        };
        let (by_name, listener) = Default::default();
        let reads = Arc::new(Semaphore::new(MAX_READS));
        Arc::new(Self { logs, clock: clock.clone(), by_name, reads, listener, failures: LogThrottle::single() })
    }

    pub(super) fn logs(&self) -> Result<&Arc<dyn Logs>> {
        self.logs.as_ref().ok_or_else(|| {
            Error::internal(
                "neither this router's broker nor its backplane keeps event logs: use Redis or NATS for one",
            )
        })
    }

    /// The time since the Unix epoch.
    pub(super) fn now(&self) -> Duration {
        unix_time(self.clock.wall())
    }

    pub(super) fn open(self: &Arc<Self>, log: &Log) -> Result<Arc<Tail>> {
        let logs = self.logs()?;
        self.listener.get_or_init(|| Task::spawn(listen(Arc::downgrade(self), Arc::clone(logs))));
        let mut by_name = self.by_name.lock();
        let tail = by_name.entry(log.name()).or_insert_with(|| {
            let (log, logs, reads) = (log.clone(), Arc::clone(logs), Arc::clone(&self.reads));
            let (state, changed, joining, catching_up) = Default::default();
            let tail = Arc::new(Tail { log, logs, reads, state, changed, joining, catching_up });
            tokio::spawn(Arc::clone(self).keep_current(Arc::clone(&tail)));
            tail
        });
        Ok(Arc::clone(tail))
    }

    /// Reads the end of a log whenever it may have moved, until the log has no follower.
    async fn keep_current(self: Arc<Self>, tail: Arc<Tail>) {
        let interval = POLL_INTERVAL.min(tail.log.max_age / 4);
        let (mut pause, mut next_generation) = (interval, self.clock.now() + interval);
        loop {
            self.clock.timeout(pause, tail.changed.notified()).await;
            if self.close_if_unused(&tail) {
                return;
            }
            if self.clock.now() >= next_generation {
                next_generation = self.clock.now() + interval;
                tail.with_cache(Cache::age);
            }
            let _permit = self.reads.acquire().await;
            let joining = mem::take(&mut *tail.joining.lock());
            let last = tail.advance(self.now()).await.inspect_err(|error| self.report(error));
            pause = if last.is_ok() { interval } else { RETRY_DELAY.min(interval) };
            for follower in joining {
                // A follower may have left meanwhile.
                drop(follower.send(last.clone()));
            }
        }
    }

    fn close_if_unused(&self, tail: &Arc<Tail>) -> bool {
        let mut by_name = self.by_name.lock();
        // The map and the task hold one reference each, and followers get theirs under this lock.
        Arc::strong_count(tail) == 2 && by_name.remove(&tail.log.name()).is_some()
    }

    /// Wakes the task of the log with this name, or of every log.
    fn wake(&self, name: Option<&str>) {
        let by_name = self.by_name.lock();
        match name {
            Some(name) => by_name.get(name).into_iter().for_each(|tail| tail.changed.notify_one()),
            None => by_name.values().for_each(|tail| tail.changed.notify_one()),
        }
    }

    fn report(&self, error: &Error) {
        if let Some(unlogged) = self.failures.admit_now() {
            tracing::warn!(?error, unlogged, "the broker of the event logs fails; their followers wait");
        }
    }
}

/// Passes the broker's announcements on to the logs that they are about.
async fn listen(tails: Weak<Tails>, logs: Arc<dyn Logs>) {
    loop {
        match logs.changes().await {
            Ok(changes) => {
                // Any log may have changed while there was no subscription.
                let mut changes = futures_util::stream::iter([None]).chain(changes);
                while let Some((name, tails)) = changes.next().await.zip(tails.upgrade()) {
                    tails.wake(name.as_deref());
                }
            }
            Err(error) => tails.upgrade().into_iter().for_each(|tails| tails.report(&error)),
        }
        sleep(RETRY_DELAY).await;
    }
}

impl Tail {
    /// Returns the log's last entry, from a read that begins after this call.
    pub(super) async fn refresh(&self) -> Result<Arc<Entry>> {
        let (sender, last) = oneshot::channel();
        self.joining.lock().push(sender);
        self.changed.notify_one();
        timeout(JOIN_TIMEOUT, last).await.map_err(unavailable)?.map_err(Error::internal)?
    }

    /// Waits for the first value after `position`, also through an outage of the broker.
    pub(super) async fn next_value(self: &Arc<Self>, mut position: Position) -> Result<Arc<Entry>> {
        loop {
            // The sender is a field of `self`, so the wait cannot fail.
            drop(self.state.subscribe().wait_for(|state| state.end != position).await);
            match self.entry_after(position).await {
                Ok(Some(entry)) if entry.is_value() => return Ok(entry),
                Ok(Some(marker)) => position = marker.position,
                Ok(None) => return Err(cannot_resume()),
                Err(error) if error.code() == 503 => sleep(RETRY_DELAY).await,
                Err(error) => return Err(error),
            }
        }
    }

    /// Returns the successor of a position that is not the end, or `None` if the broker does not have it.
    pub(super) async fn entry_after(self: &Arc<Self>, position: Position) -> Result<Option<Arc<Entry>>> {
        self.find(Link::After(position), BATCH_ENTRIES).await
    }

    /// Returns the entry at `position`. If that takes a read, it is of `count` entries up to this one.
    pub(super) async fn entry_at(self: &Arc<Self>, position: Position, count: usize) -> Result<Option<Arc<Entry>>> {
        if position.sequence == 0 {
            return Ok(None);
        }
        self.find(Link::At(position), count.min(BATCH_ENTRIES)).await
    }

    async fn find(self: &Arc<Self>, link: Link, count: usize) -> Result<Option<Arc<Entry>>> {
        if let Some(entry) = self.cached(link) {
            return Ok(Some(entry));
        }
        // A follower whose connection is behind is not polled, so it must not hold the lock itself.
        let tail = Arc::clone(self);
        let read = tokio::spawn(async move {
            let _turn = tail.catching_up.lock().await;
            if let Some(entry) = tail.cached(link) {
                return Ok(Some(entry));
            }
            let _permit = tail.reads.acquire().await;
            let end = tail.state.borrow().end;
            let batch = match link {
                Link::After(position) => tail.read_between(position, end).await?,
                Link::At(position) => tail.logs.read_back(&tail.log, Some(position.sequence), count).await?,
            };
            let is_wanted = |entry: &&Entry| link == Link::At(entry.position) || link == Link::After(entry.previous);
            let wanted = batch.first().filter(is_wanted).cloned().map(Arc::new);
            if wanted.is_some() {
                tail.with_cache(|cache| cache.insert(batch));
            }
            Ok(wanted)
        });
        AbortOnDropHandle::new(read).await.map_err(Error::internal)?
    }

    /// Reads the log's last entry and a batch of those before it that are new, and wakes the followers.
    async fn advance(&self, now: Duration) -> Result<Arc<Entry>> {
        let last = self.last_entry(now).await?;
        let (end, count) = {
            let state = self.state.borrow();
            (state.end, state.count)
        };
        let has_moved = last.position != end;
        let is_next = !has_moved || last.previous == end || end == Position::default();
        let between = match last.count.saturating_sub(count).saturating_sub(1) as usize {
            _ if is_next => Vec::new(),
            // Backwards each entry names the next to read, which spares JetStream a search among all the feed's logs.
            missed @ 1..=BATCH_ENTRIES => {
                self.logs.read_back(&self.log, Some(last.previous.sequence), missed).await?.into_iter().rev().collect()
            }
            _ => self.read_between(end, last.previous).await?,
        };
        self.state.send_if_modified(|state| {
            // The broker may have lost entries, and those are not to be served from here either.
            if !is_next && between.first().is_none_or(|first| first.previous != end) {
                state.cache = Cache::default();
            }
            state.cache.insert(between.into_iter().chain([last.clone()]));
            (state.end, state.count) = (last.position, last.count);
            has_moved
        });
        Ok(Arc::new(last))
    }

    /// Reads the last entry. A log that is empty or would soon expire gets a marker, so that its followers have a position.
    async fn last_entry(&self, now: Duration) -> Result<Entry> {
        match self.logs.read_back(&self.log, None, 1).await?.pop() {
            Some(last) if now < last.pushed_at + self.log.max_age / 2 => Ok(last),
            last => {
                self.logs.append(&self.log, Entry::new(Bytes::new(), now)?).await.or_else(|error| last.ok_or(error))
            }
        }
    }

    /// Reads the first batch of the entries after `start`, up to and with `end`.
    async fn read_between(&self, start: Position, end: Position) -> Result<Vec<Entry>> {
        if start.sequence >= end.sequence {
            return Ok(Vec::new());
        }
        self.logs.read(&self.log, start.sequence + 1, end.sequence).await
    }

    fn cached(&self, link: Link) -> Option<Arc<Entry>> {
        self.state.borrow().cache.get(link)
    }

    /// Changes the cache without waking the followers that wait at the end.
    fn with_cache(&self, change: impl FnOnce(&mut Cache)) {
        self.state.send_if_modified(|state| {
            change(&mut state.cache);
            false
        });
    }
}
