//! Who has been refused lately, for operators: a bounded list, and a log that a flood cannot fill.

use std::{
    collections::VecDeque,
    fmt,
    net::IpAddr,
    time::{Duration, SystemTime},
};

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    Decision, KeyBy, Limiter,
    changes::unix_millis,
    counters::{Charge, Key, Outcome},
    identity::{CallerId, Counted, MAX_TEXT, shorten},
    keys::{AddressRules, KeyInputs},
};
use crate::{
    Caller, Clock, Result,
    util::log_throttle::{LogBudget, WINDOW},
};

/// A bucket that has refused calls lately, from [`Limiter::recent_refusals`].
#[derive(Clone)]
pub struct Refusal {
    limiter: Limiter,
    record: Record,
    at: SystemTime,
}

#[derive(Clone)]
struct Record {
    policy: Box<str>,
    charge: Charge,
    is_local: bool,
    caller: Counted,
    address: Option<IpAddr>,
    name: Option<Box<str>>,
    user: Option<String>,
    outcome: Outcome,
    count: u64,
    /// The time of the latest refusal by [`Clock::now`](crate::Clock::now), and its place among all refusals.
    latest: (Duration, u64),
    wait: Duration,
}

/// A record as the console shows it. Times are in milliseconds since 1970.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Limited {
    policy: Box<str>,
    caller: Counted,
    address: Option<IpAddr>,
    user: Option<String>,
    is_banned: bool,
    is_shadow: bool,
    count: u64,
    at: u64,
    until: u64,
}

impl Record {
    fn at(&self, clock: &Clock) -> SystemTime {
        let wall = clock.wall();
        wall.checked_sub(clock.now().saturating_sub(self.latest.0)).unwrap_or(wall)
    }
}

impl Refusal {
    /// The name of the policy.
    pub fn policy(&self) -> &str {
        &self.record.policy
    }

    /// The address of the first caller that the bucket refused.
    pub fn address(&self) -> Option<IpAddr> {
        self.record.address
    }

    /// That caller's name, on a transport that has no addresses.
    pub fn caller_name(&self) -> Option<&str> {
        self.record.name.as_deref()
    }

    /// That caller's user, if it was known by then.
    pub fn user(&self) -> Option<&str> {
        self.record.user.as_deref()
    }

    /// Whether the latest call was refused or banned.
    pub fn outcome(&self) -> Outcome {
        self.record.outcome
    }

    /// Whether the policy is a shadow, so that the calls went on all the same.
    pub fn is_shadow(&self) -> bool {
        self.record.charge.shadow
    }

    /// How many calls the bucket has refused since it came on the list.
    pub fn count(&self) -> u64 {
        self.record.count
    }

    /// When it last refused one.
    pub fn at(&self) -> SystemTime {
        self.at
    }

    /// When that call could pass.
    pub fn until(&self) -> SystemTime {
        self.at + self.record.wait
    }

    /// Empties the bucket, lifts its penalty and ban, and takes it off the list.
    pub async fn reset(&self) -> Result<()> {
        self.limiter.0.reset(&self.record.policy, &[(self.record.charge, self.record.is_local)], false).await
    }
}

impl fmt::Debug for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refusal")
            .field("policy", &self.policy())
            .field("address", &self.address())
            .field("user", &self.user())
            .field("outcome", &self.outcome())
            .field("count", &self.count())
            .finish_non_exhaustive()
    }
}

impl Limiter {
    /// The buckets that have refused calls on this node, latest first, each with a handle to reset it.
    ///
    /// A bucket is listed once however often it refuses. When the list is
    /// [full](super::LimiterBuilder::recent_refusals), the one that came on it first makes room.
    pub fn recent_refusals(&self) -> Vec<Refusal> {
        let refusal = |record: Record| Refusal { limiter: self.clone(), at: record.at(&self.0.clock), record };
        self.0.recent.sorted().into_iter().map(refusal).collect()
    }
}

pub(super) struct RecentRefusals {
    capacity: usize,
    state: Mutex<State>,
}

struct State {
    records: HashMap<Key, Record>,
    arrivals: VecDeque<Key>,
    total: u64,
    log: LogBudget,
}

impl RecentRefusals {
    pub(super) fn new(capacity: usize) -> Self {
        let state = State { records: HashMap::default(), arrivals: VecDeque::new(), total: 0, log: LogBudget::new(1) };
        Self { capacity, state: Mutex::new(state) }
    }

    fn sorted(&self) -> Vec<Record> {
        let mut records: Vec<Record> = self.state.lock().records.values().cloned().collect();
        records.sort_unstable_by_key(|record| std::cmp::Reverse(record.latest));
        records
    }

    pub(super) fn latest(&self, max: usize, clock: &Clock) -> Vec<Limited> {
        let limited = |record: Record| {
            let at = unix_millis(record.at(clock));
            Limited {
                policy: record.policy,
                caller: record.caller,
                address: record.address,
                user: record.user.map(|user| shorten(&user, MAX_TEXT)),
                is_banned: record.outcome == Outcome::Banned,
                is_shadow: record.charge.shadow,
                count: record.count,
                at,
                until: at.saturating_add(record.wait.as_millis() as u64),
            }
        };
        let is_shown = |record: &Record| &*record.policy != super::CONSOLE_POLICY;
        self.sorted().into_iter().filter(is_shown).take(max).map(limited).collect()
    }

    /// The buckets of `policy` that have refused `caller`, and whether each is counted in this node's memory.
    pub(super) fn buckets_of(&self, policy: &str, caller: CallerId) -> Vec<(Charge, bool)> {
        let state = self.state.lock();
        let records = state.records.values().filter(|record| record.caller.id == caller && &*record.policy == policy);
        records.map(|record| (record.charge, record.is_local)).collect()
    }

    pub(super) fn remove(&self, key: &Key) {
        let mut state = self.state.lock();
        if state.records.remove(key).is_some() {
            state.arrivals.retain(|other| other != key);
        }
    }

    pub(super) fn record(
        &self,
        decision: &Decision,
        is_local: bool,
        inputs: &KeyInputs<'_>,
        addresses: &AddressRules,
        now: Duration,
    ) {
        let (charge, outcome, wait) = (decision.charge, decision.outcome(), decision.wait());
        let address = inputs.caller.and_then(Caller::address);
        let mut state = self.state.lock();
        state.total += 1;
        let latest = (now, state.total);
        if let Some(record) = state.records.get_mut(&charge.key) {
            (record.charge, record.outcome, record.wait, record.latest) = (charge, outcome, wait, latest);
            record.count += 1;
        } else if self.capacity > 0 {
            if state.records.len() == self.capacity
                && let Some(first) = state.arrivals.pop_front()
            {
                state.records.remove(&first);
            }
            let (policy, user) = (decision.policy().into(), inputs.shown_user());
            let name = inputs.shown_name().map(Box::from);
            // The further buckets of a name count by user or else by address, whatever its keys.
            let is_own = decision.buckets.space.key_like(charge.key) == charge.key_across_periods();
            let keys = if is_own { &*decision.buckets.keys } else { &[KeyBy::User] };
            let caller = inputs.identify(keys, CallerId::of(&charge.key), addresses);
            let record =
                Record { policy, charge, is_local, caller, address, name, user, outcome, count: 1, latest, wait };
            state.records.insert(charge.key, record);
            state.arrivals.push_back(charge.key);
        }

        let Some(unlogged) = state.log.admit(now) else { return };
        drop(state);
        tracing::info!(
            policy = decision.policy(),
            address = address.map(tracing::field::display),
            ?outcome,
            shadow = decision.is_shadow(),
            unlogged,
            "a call is over its rate limit; at most one is logged every {WINDOW:?}"
        );
    }
}
