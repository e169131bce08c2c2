//! Tracks whether a remote store may count less than this node has admitted.
//!
//! It does after an outage, since it never saw the calls that passed meanwhile and may have lost earlier ones. Until
//! those calls have expired, a charge has to pass the node's own count as well. At other times it does not, so that a
//! reset on one node takes effect on all.

use std::{
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use super::{Algorithm, Charge, MemoryStore, Rule, rule::micros};

const NEVER: u64 = 0;

#[derive(Default)]
pub(super) struct Undercount {
    /// A microsecond after the last time that the store missed a charge or may have lost one, or [`NEVER`].
    last_miss: AtomicU64,
    /// The store's count of failures and disruptions when it was last looked at.
    seen_incidents: AtomicU64,
    /// What a token bucket has missed expires only once the bucket is full. So a key that keeps calling stays in here.
    busy_buckets: MemoryStore,
}

impl Undercount {
    pub(super) fn record_miss(&self, now: Duration) {
        self.last_miss.fetch_max(micros(now).saturating_add(1), SeqCst);
    }

    pub(super) fn observe_incidents(&self, incidents: u64, now: Duration) {
        if self.seen_incidents.load(SeqCst) < incidents {
            self.record_miss(now);
            self.seen_incidents.fetch_max(incidents, SeqCst);
        }
    }

    pub(super) fn affects(&self, charge: &Charge, now: Duration) -> bool {
        let last_miss = self.last_miss.load(SeqCst);
        let is_busy =
            || bucket_marker(charge).is_some_and(|marker| !self.busy_buckets.peek_one(&marker, now).is_allowed());
        last_miss != NEVER && (micros(now) < last_miss.saturating_add(lifetime(&charge.rule)) || is_busy())
    }

    /// Records that a charge which this [affects](Self::affects) has been taken.
    pub(super) fn record_charge(&self, charge: &Charge, now: Duration) {
        if let Some(marker) = bucket_marker(charge) {
            self.busy_buckets.forget(&marker);
            self.busy_buckets.record(&marker, now);
        }
    }
}

/// How many microseconds it takes at most until all that a key has used is back.
fn lifetime(rule: &Rule) -> u64 {
    let lifetime = (u128::from(rule.span()) * u128::from(rule.capacity_u64())).div_ceil(rule.limit_u64().max(1).into());
    lifetime.try_into().unwrap_or(u64::MAX)
}

/// A charge that uses up its key for as long as the bucket of `charge` takes to fill.
fn bucket_marker(charge: &Charge) -> Option<Charge> {
    let marker = || Charge::new(charge.key, Rule::new(1, Duration::from_micros(lifetime(&charge.rule))));
    (charge.rule.algorithm() == Algorithm::TokenBucket).then(marker)
}
