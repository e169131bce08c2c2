//! The recent evictions of each node, which any node that has them can send again.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use super::MAX_NODES;
use crate::rooms::{
    eviction::{Eviction, MAX_REMEMBERED},
    message::NodeId,
};

/// How long an eviction can be sent again. A node that lacks one has given up long before.
const RETENTION: Duration = Duration::from_secs(60);

/// The logs by origin. Past [`MAX_NODES`], that of the node that has not been mentioned for longest is forgotten.
#[derive(Default)]
pub(super) struct Logs(HashMap<NodeId, Log>);

/// One node's evictions, which it numbers from 0.
#[derive(Default)]
pub(super) struct Log {
    /// All before this number are carried out here, or given up.
    done: u64,
    /// All before this number are known to exist.
    known: u64,
    /// Each with the time at which it was made.
    kept: BTreeMap<u64, (Duration, Arc<Eviction>)>,
    /// Whether a heartbeat has told where this node's part in the log begins.
    has_start: bool,
    /// Whether the missing ones have been asked for since the last tick.
    has_asked: bool,
    mentioned: Duration,
}

impl Logs {
    pub(super) fn of(&mut self, origin: NodeId, now: Duration) -> &mut Log {
        if self.0.len() >= MAX_NODES
            && !self.0.contains_key(&origin)
            && let Some((&oldest, _)) = self.0.iter().min_by_key(|(_, log)| log.mentioned)
        {
            self.0.remove(&oldest);
        }
        let log = self.0.entry(origin).or_default();
        log.mentioned = now;
        log
    }

    /// What a heartbeat says. It always has the sender's `own` log, so that a loss shows however late it is noticed.
    pub(super) fn offers(&mut self, own: NodeId, now: Duration) -> Vec<(NodeId, Range<u64>)> {
        self.of(own, now);
        let offer = |log: &Log| log.kept.keys().next().map_or(log.done, |first| log.done.min(*first))..log.done;
        let offered = self.0.iter().filter(|(origin, log)| **origin == own || !log.kept.is_empty());
        offered.map(|(origin, log)| (*origin, offer(log))).collect()
    }

    pub(super) fn tick(&mut self, now: Duration) {
        for log in self.0.values_mut() {
            log.has_asked = false;
            log.kept.retain(|_, (made, _)| now.saturating_sub(*made) < RETENTION);
        }
    }

    pub(super) fn are_complete(&self) -> bool {
        self.0.values().all(|log| log.done >= log.known)
    }

    pub(super) fn give_up(&mut self) {
        self.0.values_mut().for_each(|log| log.skip_to(log.known));
    }
}

impl Log {
    pub(super) fn next_number(&self) -> u64 {
        self.known
    }

    /// Keeps an eviction, and returns whether it is new.
    pub(super) fn insert(&mut self, number: u64, made: Duration, eviction: &Arc<Eviction>) -> bool {
        if number < self.done || self.kept.contains_key(&number) {
            return false;
        }
        self.kept.insert(number, (made, Arc::clone(eviction)));
        self.known = self.known.max(number.saturating_add(1));
        self.skip_to(self.done);
        if self.kept.len() > MAX_REMEMBERED {
            self.kept.pop_first();
        }
        true
    }

    /// Takes note of another node's offer, and returns the number from which to ask it, if it has what is missing.
    pub(super) fn consider(&mut self, offer: &Range<u64>) -> Option<u64> {
        // What had been forgotten when this node first heard of the origin was before its time.
        if !std::mem::replace(&mut self.has_start, true) {
            self.skip_to(offer.start);
        }
        self.known = self.known.max(offer.end);
        let asks = offer.contains(&self.done) && !self.has_asked;
        self.has_asked |= asks;
        asks.then_some(self.done)
    }

    pub(super) fn since(&self, number: u64) -> impl Iterator<Item = (u64, Duration, &Eviction)> {
        self.kept.range(number..).map(|(number, (made, eviction))| (*number, *made, &**eviction))
    }

    fn skip_to(&mut self, number: u64) {
        self.done = self.done.max(number);
        while self.done < u64::MAX && self.kept.contains_key(&self.done) {
            self.done += 1;
        }
    }
}
