//! The lines in which calls wait for a bucket, so that they pass in order and only the first of them asks the store.

use std::{
    collections::{BTreeMap, hash_map::Entry},
    future::poll_fn,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    task::{Poll, Waker},
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::{Algorithm, Key, Rule};

/// A bucket has a line only while a call is in it.
#[derive(Default)]
pub(crate) struct Lines {
    last_number: AtomicU64,
    lines: Mutex<HashMap<Key, Line>>,
}

#[derive(Default)]
struct Line {
    /// By their numbers, which are in the order of arrival.
    calls: BTreeMap<u64, Call>,
    /// The sum of their costs.
    cost: u128,
    /// When the bucket last said that the first call could pass.
    due: Duration,
    /// What the bucket last had left, less the costs of the calls that have been sent to it since.
    room: u64,
}

struct Call {
    cost: u64,
    waker: Option<Waker>,
}

/// A call's place in a line, which it gives up when this is dropped.
pub(crate) struct Place<'a> {
    lines: &'a Lines,
    bucket: Key,
    number: u64,
}

impl Lines {
    /// Numbers a call as it arrives. It can keep that number from one line to the next.
    pub(crate) fn next_number(&self) -> u64 {
        self.last_number.fetch_add(1, Relaxed)
    }

    pub(crate) fn join(&self, bucket: Key, number: u64, cost: u64) -> Place<'_> {
        let mut lines = self.lines.lock();
        let line = lines.entry(bucket).or_default();
        line.calls.insert(number, Call { cost, waker: None });
        line.cost += u128::from(cost);
        Place { lines: self, bucket, number }
    }

    /// Whether a call that arrived before this one waits for `bucket`.
    pub(super) fn has_earlier(&self, bucket: Key, number: u64) -> bool {
        self.lines.lock().get(&bucket).is_some_and(|line| line.has_earlier(number))
    }
}

impl Line {
    fn has_earlier(&self, number: u64) -> bool {
        self.calls.first_key_value().is_some_and(|(first, _)| *first < number)
    }
}

impl Place<'_> {
    pub(crate) fn bucket(&self) -> Key {
        self.bucket
    }

    /// Waits until the calls ahead have left.
    pub(crate) fn turn(&self) -> impl Future<Output = ()> {
        poll_fn(|task| {
            let mut line = self.line();
            if !line.has_earlier(self.number) {
                return Poll::Ready(());
            }
            line.calls.entry(self.number).and_modify(|call| call.waker = Some(task.waker().clone()));
            Poll::Pending
        })
    }

    /// If this is the first call, records that it is `due` then. Otherwise returns the earliest time at which `rule`
    /// could let it pass behind the others.
    pub(super) fn due_behind_others(&self, due: Duration, rule: &Rule) -> Option<Duration> {
        let mut line = self.line();
        if !line.has_earlier(self.number) {
            (line.due, line.room) = (due, 0);
            return None;
        }
        // A call joins at the end or, if it has been in line before, near the front.
        let cost = match line.calls.last_key_value() {
            Some((last, _)) if *last == self.number => line.cost,
            _ => line.calls.range(..=self.number).map(|(_, call)| u128::from(call.cost)).sum(),
        };
        let (limit, window) = (u128::from(rule.limit_u64().max(1)), rule.window().as_micros());
        let micros = match rule.algorithm() {
            Algorithm::TokenBucket => {
                let first = line.calls.values().next().map_or(0, |first| first.cost);
                (cost - u128::from(first)).saturating_mul(window) / limit
            }
            Algorithm::Sliding | Algorithm::Fixed => (cost.saturating_sub(1) / limit).saturating_mul(window),
        };
        Some(line.due.saturating_add(Duration::from_micros(micros.try_into().unwrap_or(u64::MAX))).max(due))
    }

    pub(super) fn set_room(&self, room: u64) {
        self.line().room = room;
    }

    /// Takes `cost` out of the room that the bucket is known to have, if there is enough.
    pub(super) fn take_room(&self, cost: u64) -> bool {
        let mut line = self.line();
        line.room.checked_sub(cost).map(|room| line.room = room).is_some()
    }

    fn line(&self) -> MappedMutexGuard<'_, Line> {
        MutexGuard::map(self.lines.lines.lock(), |lines| lines.get_mut(&self.bucket).expect("it holds this place"))
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut lines = self.lines.lines.lock();
        let Entry::Occupied(mut entry) = lines.entry(self.bucket) else { return };
        let line = entry.get_mut();
        line.cost -= line.calls.remove(&self.number).map_or(0, |call| call.cost.into());
        let Some(first) = line.calls.values_mut().next() else { return drop(entry.remove()) };
        let waker = first.waker.take();
        drop(lines);
        waker.into_iter().for_each(Waker::wake);
    }
}
