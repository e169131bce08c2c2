//! The nodes' claims, in memory. `../redis/leases.lua` is its twin.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;

use super::Claim;
use crate::limit::counters::Key;

#[derive(Default)]
pub(in crate::limit::counters) struct Claims(Mutex<HashMap<Key, Vec<Share>>>);

/// What is kept of a node's latest claim.
struct Share {
    node: u64,
    held: u64,
    claimed_at: Duration,
    waiting_since: Option<Duration>,
}

impl Claims {
    /// [`Store::lease`](crate::limit::Store::lease), which here neither waits nor fails.
    pub(in crate::limit::counters) fn record(&self, claim: &Claim, now: Duration) -> u64 {
        let is_within = |share: &Share, lifetime| now.saturating_sub(share.claimed_at) < lifetime;
        let mut keys = self.0.lock();
        // Sweeping only a full table takes constant time for each new key.
        if keys.len() == keys.capacity() {
            keys.retain(|_, shares| shares.iter().any(|share| is_within(share, Claim::LIFETIME)));
            let live = keys.len();
            keys.reserve(live);
        }
        let mut shares = keys.remove(&claim.key).unwrap_or_default();
        shares.retain(|share| share.node != claim.node && is_within(share, Claim::LIFETIME));

        let since = claim.waited.map(|waited| now.saturating_sub(waited));
        let is_ahead = |share: &Share| {
            let is_earlier = share.waiting_since.is_some_and(|theirs| since.is_none_or(|ours| theirs < ours));
            is_earlier && is_within(share, Claim::PLACE_LIFETIME)
        };
        let room = shares.iter().fold(claim.limit, |room, it| room.saturating_sub(it.held + u64::from(is_ahead(it))));

        let granted = claim.granted(room);
        let (held, waiting_since) = (claim.held + granted, since.filter(|_| granted < claim.wanted));
        if held > 0 || waiting_since.is_some() {
            shares.push(Share { node: claim.node, held, claimed_at: now, waiting_since });
        }
        if !shares.is_empty() {
            keys.insert(claim.key, shares);
        }
        room
    }
}
