//! Calls `script.lua`, whose header describes the numbers that go in and out.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::LazyLock,
    time::Duration,
};

use parking_lot::Mutex;
use redis::{ErrorKind, RedisResult};
use smallvec::SmallVec;
use tokio::time::Instant;

use crate::{
    limit::counters::{
        Algorithm, Charge, Outcome, Receipt, Verdict64,
        rule::{Micros, micros},
        store::Stamp,
    },
    redis::{Connection, Script},
};

/// The version of the keys' names and values.
const FORMAT: u32 = 1;

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("script.lua")));

/// One action on a set of charges, which Redis runs atomically.
#[derive(Clone)]
pub(super) struct Step {
    pub(super) action: Action,
    pub(super) charges: SmallVec<[Charge; 1]>,
    pub(super) now: Micros,
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    Charge,
    /// Counts refusals toward penalties and bans, but takes no quota.
    Attempt,
    Peek,
    Refund(Stamp),
    Reset,
    /// Changes the cost of a charge to this one.
    Settle(Stamp, u64),
}

impl Step {
    pub(super) fn new(action: Action, charges: &[Charge], now: Duration) -> Self {
        Self { action, charges: SmallVec::from_slice(charges), now: micros(now) }
    }
}

pub(super) struct Runner {
    connection: Connection,
    pub(super) prefix: String,
    deadline: Duration,
    pub(super) router_clock: bool,
    /// Redis's time in its latest answer, and when that came.
    redis_time: Mutex<(Micros, Instant)>,
}

impl Runner {
    pub(super) fn new(connection: Connection, namespace: &str, deadline: Duration, router_clock: bool) -> Self {
        let prefix = format!("{namespace}:limit:v{FORMAT}");
        Self { connection, prefix, deadline, router_clock, redis_time: Mutex::new((0, Instant::now())) }
    }

    pub(super) fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Charges with the same hash tag can run in one script. Outside a cluster, all of them can.
    pub(super) fn hash_tag(&self, charge: &Charge) -> Option<(u32, u64)> {
        self.connection.is_sharded().then(|| charge.key.subject())
    }

    /// Takes the steps in order, in one round trip, and gives a verdict for each of their charges.
    pub(super) async fn run(&self, steps: &[Step]) -> RedisResult<Vec<Verdict64>> {
        let (keys, body) = self.encode(steps);
        self.eval(steps, &keys, &body).await
    }

    /// Checks that the server of `charge` runs the script and takes writes.
    pub(super) async fn probe(&self, charge: &Charge) -> RedisResult<()> {
        self.eval(&[], &[self.key(charge) + ":probe"], &[]).await.map(drop)
    }

    async fn eval(&self, steps: &[Step], keys: &[String], body: &[u8]) -> RedisResult<Vec<Verdict64>> {
        let started = Instant::now();
        let mut redis_time = *self.redis_time.lock();

        // A script that Redis reaches after the deadline does nothing, since its calls have been decided without it.
        // If that answer arrives in time, our estimate of Redis's clock was off, so the script is sent once more.
        for _ in 0..2 {
            let not_after = (redis_time.0)
                .saturating_add(micros(redis_time.1.elapsed()))
                .saturating_add(micros(self.deadline.saturating_sub(started.elapsed())));
            let generation = RandomState::new().hash_one(started) >> 12;
            let header = pack([not_after as f64, generation as f64, f64::from(self.router_clock)]).collect::<Vec<_>>();
            let answer: Vec<u8> = self.connection.eval(&SCRIPT, keys, &[&header, body]).await?;

            let numbers: Vec<f64> = answer.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes)).collect();
            let Some((&time, numbers)) = numbers.split_first() else { break };
            redis_time = (time as Micros, Instant::now());
            *self.redis_time.lock() = redis_time;

            let charges = steps.iter().flat_map(|step| &step.charges);
            let answers = numbers.as_chunks().0;
            if answers.len() == charges.clone().count() {
                return Ok(charges.zip(answers).map(|(charge, answer)| decode(charge, answer)).collect());
            }
        }
        Err((ErrorKind::Io, "Redis did not run the script in time").into())
    }

    fn encode(&self, steps: &[Step]) -> (Vec<String>, Vec<u8>) {
        let (mut keys, mut body) = (Vec::new(), Vec::new());
        let mut numbered = HashMap::new();
        for step in steps {
            let (action, Stamp { generation, mark }) = match step.action {
                Action::Charge => (1.0, Stamp::NONE),
                Action::Attempt => (2.0, Stamp::NONE),
                Action::Peek => (3.0, Stamp::NONE),
                Action::Refund(stamp) => (4.0, stamp),
                Action::Reset => (5.0, Stamp::NONE),
                Action::Settle(stamp, _) => (6.0, stamp),
            };
            let settled = if let Action::Settle(_, cost) = step.action { cost as f64 } else { 0.0 };
            body.extend(pack([
                action,
                step.charges.len() as f64,
                step.now as f64,
                generation as f64,
                mark as f64,
                settled,
            ]));
            for charge @ Charge { rule, .. } in &step.charges {
                let key = *numbered.entry(charge.counter()).or_insert_with(|| {
                    let key = self.key(charge);
                    let quotas = format!("{key}:quotas");
                    keys.extend([key, quotas]);
                    keys.len() / 2
                });
                body.extend(pack([
                    key as f64,
                    charge.cost_u64() as f64,
                    charge.shadow.into(),
                    (rule.algorithm() as u8).into(),
                    rule.limit_u64() as f64,
                    rule.capacity_u64() as f64,
                    rule.span() as f64,
                    rule.ban().map_or(-1.0, f64::from),
                    rule.ban_span().unwrap_or(0) as f64,
                    (rule.penalty() as u8).into(),
                ]));
            }
        }
        (keys, body)
    }

    pub(super) fn key(&self, charge: &Charge) -> String {
        let algorithm = match charge.rule.algorithm() {
            Algorithm::Sliding => "sliding",
            Algorithm::Fixed => "fixed",
            Algorithm::TokenBucket => "bucket",
        };
        format!("{}:{}:{algorithm}", self.prefix, charge.key)
    }
}

fn pack<const N: usize>(numbers: [f64; N]) -> impl Iterator<Item = u8> {
    numbers.into_iter().flat_map(f64::to_le_bytes)
}

fn decode(charge: &Charge, &[outcome, remaining, wait, generation, mark]: &[f64; 5]) -> Verdict64 {
    let outcome = match outcome as u8 {
        0 => Outcome::Allowed,
        1 => Outcome::Refused,
        _ => Outcome::Banned,
    };
    let receipt = (generation > 0.0).then(|| Receipt::new(generation as u64, mark as u64));
    Verdict64 { receipt, ..Verdict64::new(outcome, &charge.rule, remaining as u64, wait as Micros) }
}
