use std::time::Duration;

use wrpc::limit::{Algorithm, MemoryStore, Outcome, Penalty, Rule, Store, conformance};

use super::{ALGORITHMS, MINUTE, START, charge};

const ONE: Rule = Rule::new(1, MINUTE);

fn passes(store: &MemoryStore, policy: &str, caller: u32, now: Duration) -> bool {
    store.charge_one(&charge(policy, caller, ONE), now).is_allowed()
}

fn flood(store: &MemoryStore, callers: std::ops::Range<u32>, now: Duration) -> usize {
    callers.filter(|&caller| passes(store, "flooded", caller, now)).count()
}

#[tokio::test]
async fn conforms() {
    conformance::check(&MemoryStore::new()).await;
    conformance::check_timing(&MemoryStore::new()).await;
}

#[test]
fn a_full_store_forgives_nobody() {
    let store = MemoryStore::with_capacity(2);
    assert_eq!([1, 1, 2, 3, 1].map(|caller| passes(&store, "p", caller, START)), [true, false, true, true, false]);
    assert_eq!(store.len(), 2);
}

#[test]
fn a_key_takes_what_it_used_from_overflow_to_a_freed_place() {
    for algorithm in ALGORITHMS {
        let store = MemoryStore::with_capacity(1);
        let rule = Rule::new(2, MINUTE * 60).with_algorithm(algorithm);
        let mover = charge("p", 2, rule);
        assert!(passes(&store, "brief", 1, START));
        assert!(store.charge_one(&mover, START).is_allowed());
        assert_eq!([(); 2].map(|()| store.charge_one(&mover, MINUTE).is_allowed()), [true, false]);

        // It did move: the place is its own, so a reset reaches it.
        store.reset(&mover, MINUTE).try_now().unwrap().unwrap();
        assert!(store.charge_one(&mover, MINUTE).is_allowed());
    }
}

#[test]
fn a_flood_on_one_policy_leaves_room_for_others() {
    let store = MemoryStore::with_capacity(20_000);
    assert!(flood(&store, 0..60_000, START) < 21_000);
    assert!(store.len() <= 20_000);
    assert!((0..500).all(|caller| passes(&store, "quiet", caller, START)));
    assert_eq!(flood(&store, 0..60_000, MINUTE / 2), 0);
}

#[test]
fn sharing_an_overflow_bucket_gets_nobody_banned() {
    let store = MemoryStore::with_capacity(0);
    let rule = ONE.with_ban(0).with_ban_for(MINUTE * 60).with_penalty(Penalty::Backoff);
    assert!((0..1000).all(|caller| store.charge_one(&charge("p", caller, rule), START).outcome != Outcome::Banned));
    assert!(store.charge_one(&charge("p", 999, rule), MINUTE).is_allowed());
}

#[test]
fn a_fast_plan_does_not_refill_an_overflow_bucket_for_a_slow_one() {
    let store = MemoryStore::with_capacity(0);
    let slow = ONE.with_algorithm(Algorithm::TokenBucket);
    assert!(store.charge_one(&charge("p", 0, slow), START).is_allowed());
    for caller in 1..2000 {
        store.charge_one(&charge("p", caller, slow.with_limit(1_000_000)), START);
    }
    assert!(!store.charge_one(&charge("p", 0, slow), MINUTE / 2).is_allowed());
}

#[test]
fn a_key_gains_no_fixed_window_from_those_that_share_its_overflow_bucket() {
    let rule = Rule::new(1000, MINUTE).with_algorithm(Algorithm::Fixed);
    for loses_its_place in [false, true] {
        let store = MemoryStore::with_capacity(1);
        let passed = |callers: Vec<u32>, second| {
            let now = START + Duration::from_secs(second);
            callers.into_iter().filter(|&caller| store.charge_one(&charge("p", caller, rule), now).is_allowed()).count()
        };
        assert_eq!(passed(vec![0], 0) + passed((1..2000).collect(), 10), 2000);
        let before = passed(vec![0; 1000], 59);
        if loses_its_place {
            assert_eq!(passed(vec![1], 60), 1);
        }
        let total = before + passed(vec![0; 1000], 61) + passed(vec![0; 1000], 71);
        assert!((1900..2000).contains(&total), "{total}");
    }
}

#[test]
fn a_key_that_leaves_an_overflow_bucket_begins_its_fixed_window_with_what_is_in_it() {
    let mover = charge("p", 2, Rule::new(10, MINUTE).with_algorithm(Algorithm::Fixed));
    for (is_refunded, expected) in [(false, [2, 0, 10]), (true, [3, 0, 10])] {
        let store = MemoryStore::with_capacity(1);
        let at = |second| START + Duration::from_secs(second);
        let passed = |calls, second| (0..calls).filter(|_| store.charge_one(&mover, at(second)).is_allowed()).count();
        assert!(passes(&store, "brief", 1, at(0)));
        assert_eq!(passed(7, 10), 7);

        let receipt = store.charge_one(&mover, at(60)).receipt.unwrap();
        if is_refunded {
            store.refund(&mover, receipt, at(60)).try_now().unwrap().unwrap();
        }
        assert_eq!([60, 70, 120].map(|second| passed(20, second)), expected);
    }
}

#[test]
fn a_fixed_window_s_refund_reaches_an_overflow_bucket_that_others_have_used_since() {
    let (store, rule) = (MemoryStore::with_capacity(0), Rule::new(1000, MINUTE).with_algorithm(Algorithm::Fixed));
    let (large, later) = (charge("p", 0, rule).with_cost(600), START + MINUTE / 2);
    let receipt = store.charge_one(&large, START).receipt.unwrap();
    assert!((1..2000).all(|caller| store.charge_one(&charge("p", caller, rule), later).is_allowed()));
    store.refund(&large, receipt, later).try_now().unwrap().unwrap();
    assert!(store.charge_one(&large, later).is_allowed());
}

#[test]
fn expired_keys_are_reclaimed_a_shard_at_a_time() {
    let store = MemoryStore::new();
    flood(&store, 0..20_000, START);
    passes(&store, "other", 0, MINUTE);
    assert!((19_000..20_000).contains(&store.len()));
    for _ in 0..100 {
        passes(&store, "other", 0, MINUTE);
    }
    assert_eq!(store.len(), 1);
}

#[test]
fn a_full_store_has_room_again_when_its_keys_expire() {
    let store = MemoryStore::with_capacity(5_000);
    flood(&store, 0..20_000, START);
    assert_eq!(flood(&store, 20_000..24_000, MINUTE), 4_000);
}

#[test]
fn a_ban_outlives_its_counter() {
    let store = MemoryStore::with_capacity(10);
    let banned = charge("p", 0, ONE.with_ban(0).with_ban_for(MINUTE * 60));
    assert_eq!([(); 2].map(|()| store.charge_one(&banned, START).outcome), [Outcome::Allowed, Outcome::Banned]);
    flood(&store, 0..100, MINUTE * 2);
    assert_eq!(store.charge_one(&banned, MINUTE * 3).outcome, Outcome::Banned);
}

#[test]
fn threads_admit_exactly_the_limit_between_them() {
    let store = MemoryStore::new();
    let (tight, loose) = (charge("a", 0, ONE.with_limit(3_000)), charge("b", 1, ONE.with_limit(5_000)));
    let admitted: usize = std::thread::scope(|scope| {
        let threads = [[tight, loose], [loose, tight], [tight, loose], [loose, tight]].map(|charges| {
            let store = &store;
            let passes = move |_: &u32| store.charge(&charges, START).try_now().unwrap().unwrap()[0].receipt.is_some();
            scope.spawn(move || (0..2_000).filter(passes).count())
        });
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!(admitted, 3_000);
    assert_eq!(store.charge_one(&loose, START).remaining, 1_999);
}

#[test]
fn rules_that_were_never_validated_are_safe() {
    let store = MemoryStore::new();
    for algorithm in ALGORITHMS {
        let rule = ONE.with_algorithm(algorithm).with_penalty(Penalty::Backoff).with_ban(1).with_ban_for(Duration::MAX);
        assert!(!store.charge_one(&charge("zero", 0, rule.with_limit(0).with_burst(5)), START).is_allowed());
        for (caller, window) in [Duration::ZERO, Duration::MAX].into_iter().enumerate() {
            let huge = charge("huge", caller as u32, rule.with_limit(u32::MAX).with_window(window)).with_cost(u32::MAX);
            assert_eq!((0..50).filter(|_| store.charge_one(&huge, START).is_allowed()).count(), 1);
        }
    }
}
