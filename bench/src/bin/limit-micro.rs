//! The limiter's stores by themselves: the memory store beside `governor`'s keyed limiter, or the Redis store's rate.
//!
//! `cargo run --release -p wrpc-bench --bin limit-micro [-- time | memory | redis URL]`

use std::{
    env,
    error::Error,
    hint::black_box,
    net::{IpAddr, Ipv4Addr},
    num::NonZeroU32,
    process::Command,
    time::{Duration, Instant},
};

use cpu_time::ThreadTime;
use futures_util::future::try_join_all;
use governor::{Quota, RateLimiter};
use wrpc::{
    Clock,
    limit::{Charge, Keyspace, MemoryStore, Part, RedisStore, Rule, Store, StoreError},
};

const MINUTE: Duration = Duration::from_secs(60);
const BATCH: u32 = 50_000;
const ROUNDS: u32 = 100;

/// One policy may fill 16/17 of a store, so this is what it takes for a million keys to get places of their own.
const ROOM_FOR_A_MILLION: usize = 1_120_000;

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => {
            time();
            memory()?;
        }
        ["time"] => time(),
        ["memory"] => memory()?,
        ["fill", capacity, keys, calls] => fill(capacity.parse()?, keys.parse()?, calls.parse()?),
        ["redis", url] => redis(url)?,
        _ => return Err("usage: limit-micro [time | memory | redis URL]".into()),
    }
    Ok(())
}

/// Distinct for distinct numbers, and in no order.
fn address(number: u32) -> IpAddr {
    Ipv4Addr::from_bits(number.wrapping_mul(0x9e37_79b1)).into()
}

fn time() {
    println!("{:<10}{:>10}{:>12}{:>14}{:>14}", "calls", "keys", "wrpc ns", "governor ns", "as dyn Store");
    for (calls, limit) in [("allowed", 1_000_000_000), ("refused", 5)] {
        for keys in [1, 10_000, 1_000_000] {
            let [store, other] = [(); 2].map(|()| MemoryStore::with_capacity(ROOM_FOR_A_MILLION));
            let (space, rule, clock) = black_box((Keyspace::new("bench"), Rule::new(limit, MINUTE), Clock::system()));
            let charge = |key| Charge::new(space.key(&[Part::Address(address(key))]), rule);
            let mut ours = batches(keys, |key| {
                black_box(&store.charge_now(&charge(key), &clock));
            });
            let other: &dyn Store = black_box(&other);
            let mut by_trait = batches(keys, |key| {
                black_box(&other.charge_u64(&[charge(key)], clock.now()).try_now());
            });
            let governor = RateLimiter::keyed(Quota::per_minute(NonZeroU32::new(limit).expect("limits are above 0")));
            let mut theirs = batches(keys, |key| {
                black_box(&governor.check_key(&address(key)));
            });

            // Interleaved, and the best of many, since other work on the machine only ever adds time.
            let [ours, theirs, by_trait] = (0..ROUNDS)
                .fold([f64::MAX; 3], |best, _| [best[0].min(ours()), best[1].min(theirs()), best[2].min(by_trait())]);
            println!("{calls:<10}{keys:>10}{ours:>12.1}{theirs:>14.1}{by_trait:>14.1}");
        }
    }
}

/// Checks each key five times, and gives a function that times a batch of random keys, in nanoseconds a check.
fn batches(keys: u32, check: impl Fn(u32)) -> impl FnMut() -> f64 {
    (0..5 * keys).for_each(|call| check(call % keys));
    let mut random = 1_u64;
    move || {
        let started = ThreadTime::now();
        for _ in 0..BATCH {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            check(black_box((((random >> 32) * u64::from(keys)) >> 32) as u32));
        }
        started.elapsed().as_nanos() as f64 / f64::from(BATCH)
    }
}

/// Each row runs in a process of its own, so that none reuses what another has freed.
fn memory() -> Result<(), Box<dyn Error>> {
    println!(
        "\n{:>10}{:>12}{:>12}{:>12}{:>8}{:>14}",
        "capacity", "keys seen", "calls each", "keys held", "MiB", "bytes a key"
    );
    for row in [
        [ROOM_FOR_A_MILLION, 10_000, 1],
        [ROOM_FOR_A_MILLION, 1_000_000, 1],
        [ROOM_FOR_A_MILLION, 1_000_000, 5],
        [ROOM_FOR_A_MILLION, 1_000_000, 10],
        [1_000_000, 2_000_000, 1],
        [1_000_000, 10_000_000, 1],
    ] {
        if !Command::new(env::current_exe()?).arg("fill").args(row.map(|number| number.to_string())).status()?.success()
        {
            return Err("a measurement failed".into());
        }
    }
    Ok(())
}

/// Spreads each key's calls over a window, so that the store has to keep them apart.
fn fill(capacity: usize, keys: u32, calls: u32) {
    let resident = || memory_stats::memory_stats().expect("this system reports memory use").physical_mem;
    let (space, rule) = (Keyspace::new("bench"), Rule::new(10, MINUTE));
    let store = MemoryStore::with_capacity(capacity);
    let check = |key, now| store.charge_one(&Charge::new(space.key(&[Part::Address(address(key))]), rule), now);
    // Pages of code, the probe's own among them, count as resident once they have run.
    black_box((check(0, Duration::ZERO), resident()));
    let before = resident();
    for call in 0..calls {
        for key in 0..keys {
            check(key, MINUTE / calls * call);
        }
    }
    let (bytes, held) = (resident() - before, store.len());
    println!("{capacity:>10}{keys:>12}{calls:>12}{held:>12}{:>8}{:>14}", bytes >> 20, bytes / held);
}

#[tokio::main(flavor = "current_thread")]
async fn redis(url: &str) -> Result<(), StoreError> {
    let store = RedisStore::builder(url).namespace("limit-micro").connect().await?;
    let (clock, rule) = (Clock::system(), Rule::new(1_000_000_000, MINUTE));
    let space = Keyspace::new("bench");
    println!("{:>10}{:>10}{:>16}", "in flight", "keys", "calls a second");
    for (in_flight, keys) in [(1, 1), (64, 1), (64, 10_000), (512, 1), (512, 10_000)] {
        let started = Instant::now();
        let caller = async |first: u32| {
            let mut calls = 0;
            while started.elapsed() < Duration::from_secs(2) {
                let key = space.key(&[Part::Address(address((first + calls * in_flight) % keys))]);
                store.charge(&[Charge::new(key, rule)], clock.now()).await?;
                calls += 1;
            }
            Ok::<_, StoreError>(calls)
        };
        let calls: u32 = try_join_all((0..in_flight).map(caller)).await?.into_iter().sum();
        println!("{in_flight:>10}{keys:>10}{:>16.0}", f64::from(calls) / started.elapsed().as_secs_f64());
    }
    if store.failures() > 0 { Err(StoreError::new("some calls were decided without Redis")) } else { Ok(()) }
}
