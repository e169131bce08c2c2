//! Counters that the first release wrote keep counting, also while one of its nodes shares the Redis.
//!
//! `released.lua` is that release's script, unchanged.

use std::time::Duration;

use wrpc::limit::{Algorithm, Charge, Outcome, RedisStore, Rule, Store};

use super::{ALGORITHMS, MINUTE, charge};
use crate::support::redis::Redis;

const DAY: Duration = Duration::from_secs(86_400);
const CHARGE: f64 = 1.0;
const RESET: f64 = 5.0;

/// A node of the first release and one of this, on one Redis and one clock.
struct Nodes {
    redis: Redis,
    store: RedisStore,
    now: Duration,
}

impl Nodes {
    async fn start() -> Self {
        let redis = Redis::start().await;
        Self { store: redis.store().await, redis, now: Duration::from_secs(1_800_000_000) }
    }

    /// Runs the released script with the arguments that its release gives it.
    async fn old(&self, action: f64, Charge { key, rule, cost, .. }: Charge) -> Outcome {
        let pack = |numbers: &[f64]| numbers.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<_>>();
        let algorithm = rule.algorithm() as u8;
        let now = self.now.as_micros() as f64;
        let step = [action, 1.0, now, 0.0, 0.0];
        let counted = [1, cost, 0, algorithm.into(), rule.limit(), rule.capacity()].map(f64::from);
        let timed = [
            rule.window().as_micros() as f64,
            rule.ban().map_or(-1.0, f64::from),
            rule.ban_for().unwrap_or_default().as_micros() as f64,
            f64::from(rule.penalty() as u8),
        ];
        let client = redis::Client::open(self.redis.url()).unwrap();
        let answer: Vec<u8> = redis::cmd("EVAL")
            .arg(include_str!("released.lua"))
            .arg(1)
            .arg(format!("wrpc:limit:v1:{key}:{}", ["sliding", "fixed", "bucket"][usize::from(algorithm)]))
            .arg(pack(&[f64::MAX, now, 1.0]))
            .arg(pack(&[&step[..], &counted, &timed].concat()))
            .query(&mut client.get_connection().unwrap())
            .unwrap();
        [Outcome::Allowed, Outcome::Refused, Outcome::Banned][f64::from_le_bytes(answer.as_chunks().0[1]) as usize]
    }

    async fn current(&self, charge: Charge) -> Outcome {
        let outcome = self.store.charge(&[charge], self.now).await.unwrap()[0].outcome;
        assert_eq!(self.store.failures(), 0, "memory stood in for Redis");
        outcome
    }

    /// How many of `calls` pass when the two nodes take turns.
    async fn admitted_in_turns(&self, charge: Charge, calls: usize) -> usize {
        let mut admitted = 0;
        for call in 0..calls {
            let outcome = if call % 2 == 0 { self.old(CHARGE, charge).await } else { self.current(charge).await };
            admitted += usize::from(outcome == Outcome::Allowed);
        }
        admitted
    }
}

fn quota(algorithm: Algorithm, limit: u32, window: Duration) -> Charge {
    charge("p", 0, Rule::new(limit, window).with_algorithm(algorithm))
}

#[tokio::test]
async fn both_releases_share_one_limit_in_one_key() {
    let mut nodes = Nodes::start().await;
    for algorithm in ALGORITHMS {
        for _ in 0..2 {
            assert_eq!(nodes.admitted_in_turns(quota(algorithm, 9, MINUTE), 14).await, 9, "{algorithm:?}");
            nodes.now += MINUTE;
        }
    }
    assert_eq!(nodes.redis.query::<usize>("DBSIZE").await, ALGORITHMS.len());
}

#[tokio::test]
async fn a_released_counter_holds_a_new_quota_for_one_of_its_windows_and_stays_used() {
    let mut nodes = Nodes::start().await;
    for algorithm in ALGORITHMS {
        let (daily, faster, start) = (quota(algorithm, 100, DAY), quota(algorithm, 60, MINUTE), nodes.now);
        assert_eq!(nodes.old(CHARGE, daily.with_cost(100)).await, Outcome::Allowed);
        nodes.now += MINUTE / 2;
        assert_eq!(nodes.current(faster.with_cost(60)).await, Outcome::Refused, "{algorithm:?}");
        nodes.now += MINUTE;
        assert_eq!(nodes.current(faster.with_cost(60)).await, Outcome::Allowed, "{algorithm:?}");
        nodes.now += MINUTE * 2;
        assert_eq!(nodes.old(CHARGE, daily).await, Outcome::Refused, "{algorithm:?}");
        assert_eq!(nodes.current(daily).await, Outcome::Refused, "{algorithm:?}");
        nodes.now = start + DAY + MINUTE * 2;
        assert_eq!(nodes.current(daily.with_cost(100)).await, Outcome::Allowed, "{algorithm:?}");
    }
}

#[tokio::test]
async fn a_released_nodes_charges_and_resets_reach_every_quota() {
    let mut nodes = Nodes::start().await;
    for algorithm in ALGORITHMS {
        let (daily, faster) = (quota(algorithm, 100, DAY), quota(algorithm, 10, MINUTE));
        assert_eq!(nodes.current(daily).await, Outcome::Allowed);
        nodes.now += MINUTE * 2;
        assert_eq!(nodes.current(faster).await, Outcome::Allowed);
        assert_eq!(nodes.admitted_in_turns(faster, 14).await, 9, "{algorithm:?}");

        nodes.now += Duration::from_secs(1);
        nodes.old(RESET, faster).await;
        assert_eq!(nodes.current(faster.with_cost(10)).await, Outcome::Allowed, "{algorithm:?}");
    }
}

#[tokio::test]
async fn both_releases_count_toward_one_ban_and_can_lift_it() {
    let mut nodes = Nodes::start().await;
    for algorithm in ALGORITHMS {
        let strict = charge("p", 0, quota(algorithm, 1, MINUTE).rule.with_ban(3).with_ban_for(DAY));
        assert_eq!(nodes.admitted_in_turns(strict, 4).await, 1);
        assert_eq!(nodes.current(strict).await, Outcome::Banned, "{algorithm:?}");
        nodes.now += MINUTE * 60;
        assert_eq!([nodes.old(CHARGE, strict).await, nodes.current(strict).await], [Outcome::Banned; 2]);
        nodes.old(RESET, strict).await;
        assert_eq!(nodes.current(strict).await, Outcome::Allowed, "{algorithm:?}");
    }
}

#[tokio::test]
async fn a_released_node_sees_what_was_settled_and_honours_a_debt() {
    let mut nodes = Nodes::start().await;
    for algorithm in ALGORITHMS {
        let tokens = quota(algorithm, 1000, MINUTE);
        let settle = async |nodes: &Nodes, reserved: u32, cost: u64| {
            let charge = tokens.with_cost(reserved);
            let receipt = nodes.store.charge(&[charge], nodes.now).await.unwrap().remove(0).receipt;
            assert_eq!(nodes.old(CHARGE, tokens.with_cost(100)).await, Outcome::Allowed);
            nodes.store.settle(&charge, receipt, cost, nodes.now).await.unwrap().remaining
        };
        assert_eq!(settle(&nodes, 900, 50).await, 850, "{algorithm:?}");
        assert_eq!(nodes.old(CHARGE, tokens.with_cost(851)).await, Outcome::Refused, "{algorithm:?}");
        assert_eq!(nodes.old(CHARGE, tokens.with_cost(650)).await, Outcome::Allowed, "{algorithm:?}");
        assert_eq!(settle(&nodes, 100, 1100).await, 0, "{algorithm:?}");

        nodes.now += MINUTE - Duration::from_secs(1);
        assert_eq!([nodes.old(CHARGE, tokens).await, nodes.current(tokens).await], [Outcome::Refused; 2]);
        nodes.now += MINUTE * 2;
        assert_eq!(nodes.admitted_in_turns(tokens.with_cost(100), 14).await, 10, "{algorithm:?}");
    }
}
