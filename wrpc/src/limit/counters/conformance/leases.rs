//! The leases of concurrency limits, for a store that supports them.

use std::time::Duration;

use super::Subject;
use crate::limit::counters::{Claim, Rule};

pub(super) async fn check(it: &mut Subject<'_>) {
    let [one, two, three] = it.nodes("nodes share the limit", 3);
    it.expect_room(Claim { wanted: 2, ..one }, 3).await;
    it.expect_room(Claim { wanted: 2, ..two }, 1).await;
    it.expect_room(Claim { wanted: 1, ..three }, 0).await;
    it.expect_room(Claim { held: 1, ..one }, 2).await;
    it.expect_room(three, 1).await;
    it.expect_room(one, 2).await;
    it.expect_room(two, 3).await;

    let [one, two, _] = it.nodes("a claim that is repeated counts once", 3);
    it.expect_room(Claim { wanted: 1, ..one }, 3).await;
    it.expect_room(Claim { wanted: 1, ..one }, 3).await;
    it.expect_room(two, 2).await;

    let [one, two, three] = it.nodes("leases that are held count even beyond the limit", 2);
    it.expect_room(Claim { wanted: 2, ..one }, 2).await;
    it.expect_room(Claim { held: 2, wanted: 1, ..two }, 0).await;
    it.expect_room(Claim { limit: 9, ..three }, 5).await;

    let [one, two, _] = it.nodes("each key has leases of its own, apart from its counter", 1);
    let (own, other) = (one.neighbour(), it.other("policy", "another", one.neighbour().rule));
    it.expect_room(Claim { wanted: 1, ..one }, 1).await;
    it.expect_room(Claim { key: other.key, ..two }, 1).await;
    it.equal("whether a charge passes", it.charge(own).await.is_allowed(), true);
    it.reset(own).await;
    it.expect_room(two, 0).await;
}

pub(super) async fn check_timing(it: &mut Subject<'_>) {
    let (lifetime, place_lifetime) = (Claim::LIFETIME.as_millis() as u64, Claim::PLACE_LIFETIME.as_millis() as u64);
    let waiting = |claim, millis| Claim { wanted: 1, waited: Some(Duration::from_millis(millis)), ..claim };

    let [one, two, three] = it.nodes("leases run out unless they are renewed", 3);
    it.expect_room(Claim { wanted: 1, ..one }, 3).await;
    it.expect_room(Claim { wanted: 2, ..two }, 2).await;
    it.at(lifetime - 1).expect_room(Claim { held: 1, ..one }, 1).await;
    it.at(lifetime).expect_room(three, 2).await;
    it.at(2 * lifetime - 1).expect_room(three, 3).await;

    let [one, two, three] = it.nodes("the node that has waited longest goes first", 1);
    it.expect_room(Claim { wanted: 1, ..one }, 1).await;
    it.at(100).expect_room(waiting(three, 10), 0).await;
    it.at(110).expect_room(waiting(two, 50), 0).await;
    it.at(120).expect_room(Claim { wanted: 1, ..one }, 0).await;
    it.at(130).expect_room(waiting(three, 40), 0).await;
    it.at(140).expect_room(waiting(two, 80), 1).await;
    it.at(150).expect_room(two, 0).await;
    it.at(160).expect_room(waiting(three, 70), 1).await;

    let [one, two, _] = it.nodes("a node that stops asking loses its place", 1);
    it.expect_room(Claim { wanted: 1, ..one }, 1).await;
    it.expect_room(waiting(two, 0), 0).await;
    it.at(place_lifetime - 1).expect_room(one, 0).await;
    it.at(place_lifetime).expect_room(one, 1).await;
}

impl Subject<'_> {
    /// Starts a case, and gives the empty claims of three nodes on a fresh key.
    fn nodes(&mut self, case: &str, limit: u64) -> [Claim; 3] {
        let key = self.begin(case, Rule::new(1, Claim::LIFETIME)).key;
        [1, 2, u64::MAX].map(|node| Claim::new(key, node, limit))
    }

    async fn expect_room(&self, claim: Claim, room: u64) {
        let found = self.answered(self.store.lease(&claim, self.now).await);
        self.equal(&format!("the room for {claim:?}"), found, room);
    }
}
