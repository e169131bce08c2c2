//! Memory and Redis decide alike, to the microsecond.

use std::{cell::Cell, time::Duration};

use proptest::{collection::vec, option, prelude::*, sample::select};
use tokio::runtime::Runtime;
use wrpc::limit::{Algorithm, Charge, MemoryStore, Outcome, Penalty, Receipt, Rule, Store, Verdict64};

use super::{ALGORITHMS, charge, seeded};
use crate::support::redis::Redis;

const POLICIES: usize = 3;
const LARGE: u64 = 1_000_000_000_000_000;

/// What can be compared of a verdict.
type Answer = (Outcome, u64, u64, Duration, bool);

#[derive(Clone, Debug)]
struct Ask {
    policy: usize,
    caller: u32,
    cost: u64,
    shadow: bool,
    /// Another limit and window for this call.
    plan: Option<(u64, Duration)>,
}

#[derive(Clone, Debug)]
enum Operation {
    Charge(Vec<Ask>),
    Peek(Ask),
    /// Of the charge that was taken this many before the latest.
    Refund(usize),
    /// Of such a charge, at this percentage of its cost.
    Settle(usize, u64),
    Reset(Ask),
}

fn limits() -> impl Strategy<Value = u64> {
    prop_oneof![8 => 1..5_u64, 6 => 5..60_u64, 2 => 1..=u64::from(u32::MAX), 3 => 1..=4 * LARGE]
}

fn windows() -> impl Strategy<Value = Duration> {
    prop_oneof![3 => Just(1_000_000), 3 => 100_000..5_000_000_u64, 1 => 1_000..300_000_000_000_000_u64]
        .prop_map(Duration::from_micros)
}

fn rules() -> impl Strategy<Value = Rule> {
    let penalty = select(&[Penalty::None, Penalty::None, Penalty::None, Penalty::Restart, Penalty::Backoff][..]);
    let ban = option::weighted(0.3, (0..4_u32, option::of(windows())));
    (limits(), windows(), select(&ALGORITHMS[..]), option::of(limits()), penalty, ban).prop_map(
        |(limit, window, algorithm, burst, penalty, ban)| {
            let rule = Rule::new(0, window).with_limit_u64(limit).with_algorithm(algorithm).with_penalty(penalty);
            let burst = burst.filter(|_| algorithm == Algorithm::TokenBucket);
            let rule = burst.map_or(rule, |burst| rule.with_burst_u64(burst));
            let rule = ban.map_or(rule, |(after, _)| rule.with_ban(after));
            ban.and_then(|(_, length)| length).map_or(rule, |length| rule.with_ban_for(length))
        },
    )
}

/// Mostly a few plans, so that a key often returns to a quota that it had before.
fn plans() -> impl Strategy<Value = (u64, Duration)> {
    let usual = [(3, 200), (8, 1_000), (20, 1_000), (40, 5_000)];
    let usual = usual.map(|(limit, millis)| (limit, Duration::from_millis(millis)));
    prop_oneof![2 => select(usual.to_vec()), 1 => (limits(), windows())]
}

fn asks(callers: u32) -> impl Strategy<Value = Ask> {
    let cost = prop_oneof![20 => Just(1), 5 => 0..6_u64, 1 => 0..1_000_000_000_u64, 1 => 0..LARGE];
    (0..POLICIES, 0..callers, cost, prop::bool::weighted(0.1), option::weighted(0.3, plans()))
        .prop_map(|(policy, caller, cost, shadow, plan)| Ask { policy, caller, cost, shadow, plan })
}

/// Each with the microseconds that pass before it.
fn operations(callers: u32) -> impl Strategy<Value = Vec<(u64, Operation)>> {
    let gap = prop_oneof![8 => Just(0), 16 => 0..120_000_u64, 2 => Just(250_000), 1 => 0..3_000_000_u64];
    let operation = prop_oneof![
        30 => vec(asks(callers), 1..4).prop_map(Operation::Charge),
        4 => asks(callers).prop_map(Operation::Peek),
        5 => (0..8_usize).prop_map(Operation::Refund),
        8 => (0..8_usize, 0..400_u64).prop_map(|(back, percent)| Operation::Settle(back, percent)),
        1 => asks(callers).prop_map(Operation::Reset),
    ];
    vec((gap, operation), 1..150)
}

async fn answers(store: &impl Store, run: u32, rules: &[Rule], operations: &[(u64, Operation)]) -> Vec<Vec<Answer>> {
    let charge = |ask: &Ask| {
        let rule = rules[ask.policy];
        let rule = ask.plan.map_or(rule, |(limit, window)| rule.with_limit_u64(limit).with_window(window));
        charge(&format!("{run}/{}", ask.policy), ask.caller, rule).with_cost_u64(ask.cost).with_shadow(ask.shadow)
    };
    let answer = |each: &Verdict64| (each.outcome, each.limit, each.remaining, each.wait, each.receipt.is_some());

    // As far from zero as Redis's own clock, where a double has few bits to spare.
    let mut now = Duration::from_secs(1_800_000_000);
    let mut taken: Vec<(Charge, Receipt)> = Vec::new();
    let mut answers = Vec::new();
    for (gap, operation) in operations {
        now += Duration::from_micros(*gap);
        let mut said = Vec::new();
        match operation {
            Operation::Charge(asks) => {
                let charges: Vec<Charge> = asks.iter().map(charge).collect();
                for (&charge, verdict) in charges.iter().zip(store.charge_u64(&charges, now).await.unwrap()) {
                    said.push(answer(&verdict));
                    taken.extend(verdict.receipt.map(|receipt| (charge, receipt)));
                }
            }
            Operation::Peek(ask) => said.push(answer(&store.peek_u64(&charge(ask), now).await.unwrap())),
            Operation::Refund(back) => {
                if let Some(index) = taken.len().checked_sub(back + 1) {
                    let (charge, receipt) = taken.remove(index);
                    store.refund(&charge, receipt, now).await.unwrap();
                }
            }
            Operation::Settle(back, percent) => {
                if let Some(index) = taken.len().checked_sub(back + 1) {
                    let (charge, receipt) = taken.remove(index);
                    let cost = charge.cost_u64() * percent / 100;
                    said.push(answer(&store.settle(&charge, Some(receipt), cost, now).await.unwrap()));
                }
            }
            Operation::Reset(ask) => store.reset(&charge(ask), now).await.unwrap(),
        }
        answers.push(said);
    }
    answers
}

fn compare(start: impl Future<Output = Redis>, callers: u32, cases: u32) {
    let runtime = Runtime::new().unwrap();
    let redis = runtime.block_on(start);
    let runs = Cell::new(0);
    let result = seeded(cases).run(&(vec(rules(), POLICIES), operations(callers)), |(rules, operations)| {
        let run = runs.replace(runs.get() + 1);
        // Its fallback has a time of its own, and each run starts the clock anew.
        let fresh = runtime.block_on(redis.store());
        let in_memory = runtime.block_on(answers(&MemoryStore::new(), run, &rules, &operations));
        let in_redis = runtime.block_on(answers(&fresh, run, &rules, &operations));
        prop_assert!(fresh.failures() == 0, "the fallback answered");
        for (index, (memory, redis)) in in_memory.iter().zip(&in_redis).enumerate() {
            prop_assert_eq!(memory, redis, "operation {}", index);
        }
        Ok(())
    });
    result.unwrap();
}

#[test]
fn one_server() {
    compare(Redis::start(), 2, 150);
}

/// With one caller, whose keys share a slot. Across slots, giving back leaves traces that an atomic refusal does not.
#[test]
fn a_cluster() {
    compare(Redis::cluster(), 1, 30);
}
