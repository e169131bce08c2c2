//! Memory and Redis grant the same leases.

use std::{cell::Cell, time::Duration};

use proptest::{collection::vec, option, prelude::*};
use tokio::runtime::Runtime;
use wrpc::limit::{Claim, Keyspace, MemoryStore, Part, Store};

use super::seeded;
use crate::support::redis::Redis;

/// Each with the microseconds that pass before it, and the number of its key.
fn claims() -> impl Strategy<Value = Vec<(u64, u8, Claim)>> {
    let gap = prop_oneof![8 => Just(0), 8 => 0..600_000_u64, 2 => Just(1_000_000), 1 => Just(12_500_000), 1 => 0..30_000_000_u64];
    let limit = prop_oneof![9 => 0..8_u64, 1 => Just(1_000_000_000_000_000)];
    let claim = (1..5_u64, limit, 0..3_u64, 0..4_u64, option::of(0..2_000_000_u64));
    let claim = claim.prop_map(|(node, limit, held, wanted, waited)| {
        let mut claim = Claim::new(Keyspace::new("").key(&[]), node, limit);
        (claim.held, claim.wanted, claim.waited) = (held, wanted, waited.map(Duration::from_micros));
        claim
    });
    vec((gap, 0..2_u8, claim), 1..80)
}

async fn rooms(store: &impl Store, run: u32, claims: &[(u64, u8, Claim)]) -> Vec<u64> {
    let (mut now, mut rooms) = (Duration::from_secs(1_800_000_000), Vec::new());
    for &(gap, key, mut claim) in claims {
        now += Duration::from_micros(gap);
        claim.key = Keyspace::new(&run.to_string()).key(&[Part::Bytes("caller", &[key])]);
        rooms.push(store.lease(&claim, now).await.unwrap());
    }
    rooms
}

fn compare(start: impl Future<Output = Redis>, cases: u32) {
    let runtime = Runtime::new().unwrap();
    let redis = runtime.block_on(start);
    let (store, runs) = (runtime.block_on(redis.store()), Cell::new(0));
    let result = seeded(cases).run(&claims(), |claims| {
        let run = runs.replace(runs.get() + 1);
        let in_memory = runtime.block_on(rooms(&MemoryStore::new(), run, &claims));
        prop_assert_eq!(in_memory, runtime.block_on(rooms(&store, run, &claims)));
        Ok(())
    });
    result.unwrap();
}

#[test]
fn one_server() {
    compare(Redis::start(), 100);
}

#[test]
fn a_cluster() {
    compare(Redis::cluster(), 20);
}
