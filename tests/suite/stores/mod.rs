//! The limiter's stores, through the `Store` trait.

mod custom;
mod differential;
mod keys;
mod leases;
mod memory;
mod outages;
mod promise;
mod redis;
mod released;
mod released_store;

use std::{net::Ipv4Addr, time::Duration};

use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use wrpc::limit::{Algorithm, Charge, Keyspace, Part, Rule, Store};

const ALGORITHMS: [Algorithm; 3] = [Algorithm::Sliding, Algorithm::Fixed, Algorithm::TokenBucket];
const MINUTE: Duration = Duration::from_secs(60);
const START: Duration = Duration::ZERO;

/// A charge of 1 to the address with this number.
fn charge(policy: &str, caller: u32, rule: Rule) -> Charge {
    Charge::new(Keyspace::new(policy).key(&[Part::Address(Ipv4Addr::from_bits(caller).into())]), rule)
}

/// How many of `calls` concurrent calls pass.
async fn admitted(store: &impl Store, charge: Charge, calls: usize) -> usize {
    let answers = futures_util::future::join_all((0..calls).map(|_| store.charge(&[charge], START))).await;
    answers.into_iter().filter(|answer| answer.as_ref().unwrap()[0].is_allowed()).count()
}

fn seeded(cases: u32) -> TestRunner {
    let config = Config { cases, failure_persistence: None, max_shrink_iters: 400, ..Config::default() };
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
}
