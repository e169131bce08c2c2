//! The names of a limiter's buckets, and what configuration says about them.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use metrics::Counter;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::{
    KeyBy, Policy,
    activity::Tally,
    counters::{Keyspace, Outcome, Rule, calendar::check_zone},
    keys::ExactKeys,
    policy::Cost,
    stores::Stores,
};

/// Numbers that replace those of a declared policy, from configuration or [at run time](super::Limit::set_override).
/// What is left out stays as declared.
///
/// ```
/// use std::collections::HashMap;
/// use wrpc::limit::{Limiter, Override, Policy};
/// # use std::time::Duration;
///
/// let config: HashMap<String, Override> = serde_json::from_str(r#"{"export": {"limit": 20, "window": "1 hour"}}"#)?;
/// let export = Policy::new(5, Duration::from_secs(60)).name("export");
/// let limiter = Limiter::builder().policy(export).overrides(config).build()?;
///
/// assert_eq!(limiter.limit(export)?.policy().to_string(), "20 per 1h by ip");
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Override {
    /// How much passes in one window.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<u64>,
    /// The window, written as in `"90s"` or `"1 hour"`.
    #[serde(with = "duration", skip_serializing_if = "Option::is_none")]
    pub window: Option<Duration>,
    /// How much a token bucket holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub burst: Option<u64>,
    /// How many refusals lead to a ban.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ban: Option<u32>,
    /// How long a ban lasts, written like the window.
    #[serde(with = "duration", skip_serializing_if = "Option::is_none")]
    pub ban_for: Option<Duration>,
    /// Whether the policy only counts and reports.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shadow: Option<bool>,
}

/// An optional duration as text.
pub(super) mod duration {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    pub(in crate::limit) fn serialize<S: Serializer>(
        value: &Option<Duration>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        value.map(|duration| humantime::format_duration(duration).to_string()).serialize(serializer)
    }

    pub(in crate::limit) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Duration>, D::Error> {
        let parse = |text: String| {
            let mistake = match humantime::parse_duration(&text) {
                Ok(_) if text.contains('M') => "`M` could be minutes or months; write `m` or `months`".to_owned(),
                Ok(duration) => return Ok(duration),
                Err(cause) => cause.to_string(),
            };
            Err(de::Error::custom(format!("{text:?} is no duration: {mistake}")))
        };
        Option::deserialize(deserializer)?.map(parse).transpose()
    }
}

impl Override {
    pub(super) fn apply(&self, mut policy: Policy) -> Policy {
        policy.rule = self.apply_to_rule(policy.rule);
        policy.shadow = self.shadow.unwrap_or(policy.shadow);
        policy
    }

    pub(super) fn apply_to_rule(&self, mut rule: Rule) -> Rule {
        rule = self.limit.map_or(rule, |limit| rule.with_limit_u64(limit));
        rule = self.window.map_or(rule, |window| rule.with_window(window));
        rule = self.burst.map_or(rule, |burst| rule.with_burst_u64(burst));
        rule = self.ban.map_or(rule, |ban| rule.with_ban(ban));
        self.ban_for.map_or(rule, |duration| rule.with_ban_for(duration))
    }

    /// What cannot change once the plans are made.
    pub(super) fn mistake_at_run_time(&self, policy: &Policy) -> Option<&'static str> {
        if policy.is_concurrency && self.window.is_some() {
            return Some("a concurrency limit has no `window`");
        }
        (self.ban.is_some() && policy.rule.ban().is_none())
            .then_some("`ban` can be changed at run time only for a policy that is declared with one")
    }
}

/// The buckets of one name.
#[derive(Debug)]
pub(super) struct Buckets {
    pub(super) name: Arc<str>,
    pub(super) space: Keyspace,
    pub(super) exact_keys: ExactKeys,
    pub(super) is_concurrency: bool,
    pub(super) counts_bytes: bool,
    /// What the first policy of this name counts by.
    pub(super) keys: Box<[KeyBy]>,
    pub(super) tally: Tally,
    /// Registered at first use, so that a recorder may be installed after the router is built.
    counters: [[OnceLock<Counter>; 3]; 2],
}

impl Buckets {
    /// Further buckets that belong to this name. No policy's own name can hold the separator.
    pub(super) fn space_for(&self, purpose: &str) -> Keyspace {
        Keyspace::new(&format!("{}\0{purpose}", self.name))
    }

    /// A 500 for a use of this limit that cannot work.
    #[cold]
    pub(super) fn fault(&self, mistake: &str) -> crate::Error {
        crate::Error::internal(format!("the limit {:?}: {mistake}", self.name))
    }

    #[inline]
    pub(super) fn count(&self, outcome: Outcome, is_shadow: bool) {
        self.tally.count(outcome, is_shadow);
        let (index, outcome) = match outcome {
            Outcome::Allowed => (0, "allowed"),
            Outcome::Refused => (1, "refused"),
            Outcome::Banned => (2, "banned"),
        };
        let register = || {
            let (policy, shadow) = (self.name.to_string(), is_shadow.to_string());
            metrics::counter!("wrpc_limit_decisions_total", "policy" => policy, "outcome" => outcome, "shadow" => shadow)
        };
        self.counters[usize::from(is_shadow)][index].get_or_init(register).increment(1);
    }
}

/// A policy that is in force: checked, named, and with its override applied.
#[derive(Clone, Debug)]
pub(super) struct Registered {
    pub(super) policy: Policy,
    pub(super) buckets: Arc<Buckets>,
    /// Whether it is counted in this node's memory, whatever the store.
    pub(super) is_local: bool,
    /// Whether changes made at run time apply, as they do everywhere but in the console.
    pub(super) takes_changes: bool,
}

/// Holds an entry for each name in the program, and so needs no other bound.
pub(super) struct Registry {
    overrides: BTreeMap<String, Override>,
    names: RwLock<BTreeMap<Box<str>, FirstUse>>,
    stores: Stores,
}

/// The first policy to take a name, and where it was declared.
type FirstUse = (Registered, Box<str>);

impl Registry {
    pub(super) fn new(overrides: BTreeMap<String, Override>, stores: Stores) -> Self {
        Self { overrides, names: RwLock::default(), stores }
    }

    /// Registers the policies of one place. Those without a name are called `default_name`, `default_name#2` and so on.
    pub(super) fn register_all(
        &self,
        policies: &[Policy],
        default_name: &str,
        location: &str,
        mistakes: &mut Vec<String>,
    ) -> Vec<Registered> {
        let mut generated =
            (1..).map(|nth| if nth == 1 { default_name.to_owned() } else { format!("{default_name}#{nth}") });
        let register = |policy: &Policy| {
            let name = policy.name.map(str::to_owned).or_else(|| generated.next())?;
            self.register(*policy, &name, location).map_err(|mistake| mistakes.push(mistake)).ok()
        };
        policies.iter().filter_map(register).collect()
    }

    pub(super) fn register(&self, declared: Policy, name: &str, location: &str) -> Result<Registered, String> {
        let policy = self.overrides.get(name).map_or(declared, |numbers| numbers.apply(declared));
        if let Some(mistake) = declared.mistake() {
            return Err(format!("the limit {name:?} ({location}): {mistake}"));
        }
        if let Some(mistake) = policy.mistake() {
            return Err(format!("the override of the limit {name:?} ({location}): {mistake}"));
        }
        let is_local = policy.counts_by_connection();
        let fit = if is_local { Ok(()) } else { self.stores.fit(&policy) };
        fit.and(policy.zone.map_or(Ok(()), check_zone))
            .map_err(|mistake| format!("the limit {name:?} ({location}): {mistake}"))?;
        let join = |(first, first_location): &FirstUse| match first.policy.agrees_with(&policy) {
            true => Ok(Registered { policy, buckets: Arc::clone(&first.buckets), is_local, takes_changes: true }),
            false => Err(format!(
                "two different limits are named {name:?}: {} ({first_location}) and {policy} ({location}). To share a \
                 bucket they need the same numbers, options and keys; otherwise rename one",
                first.policy
            )),
        };
        if let Some(first) = self.names.read().get(name) {
            return join(first);
        }
        join(self.names.write().entry(name.into()).or_insert_with(|| {
            let (space, (exact_keys, tally, counters)) = (Keyspace::new(name), Default::default());
            let buckets = Arc::new(Buckets {
                name: name.into(),
                space,
                exact_keys,
                is_concurrency: policy.is_concurrency,
                keys: policy.keys().into(),
                tally,
                counts_bytes: policy.cost == Cost::Bytes,
                counters,
            });
            (Registered { policy, buckets, is_local, takes_changes: true }, location.into())
        }))
    }

    /// The first use of `name`. Code has no arguments to work out a cost from, so such a cost is 1.
    pub(super) fn find(&self, name: &str) -> Result<Registered, String> {
        let found = self.names.read().get(name).map(|(first, _)| first.clone());
        let mut found = found.ok_or_else(|| format!("no limit is named {name:?}; {}", self.known()))?;
        if let Cost::From(_) = found.policy.cost {
            found.policy.cost = Cost::Fixed(1);
        }
        Ok(found)
    }

    /// The first use of each name, in the order of the names.
    pub(super) fn all(&self) -> Vec<Registered> {
        self.names.read().values().map(|(first, _)| first.clone()).collect()
    }

    /// A misspelled name would leave the declared numbers in force without a word.
    pub(super) fn unused_overrides(&self) -> impl Iterator<Item = String> {
        self.overrides.keys().filter(|name| !self.names.read().contains_key(name.as_str())).map(|name| {
            format!(
                "the override {name:?} names no limit; {}. Declare a policy that only a layer or code uses with \
                 `LimiterBuilder::policy`",
                self.known()
            )
        })
    }

    fn known(&self) -> String {
        let names: Vec<String> = self.names.read().keys().map(|name| format!("{name:?}")).collect();
        if names.is_empty() { "there are none".to_owned() } else { format!("there are {}", names.join(", ")) }
    }
}
