//! The names of a limiter's buckets, and what configuration says about them.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use metrics::Counter;
use parking_lot::RwLock;
use serde::{Deserialize, Deserializer, de};

use super::{
    Policy,
    counters::{Keyspace, Outcome, calendar::check_zone},
    keys::ExactKeys,
    policy::Cost,
    stores::Stores,
};

/// Numbers from configuration that replace those of a declared policy. What is left out stays as declared.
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Override {
    /// How much passes in one window.
    pub limit: Option<u64>,
    /// The window, written as in `"90s"` or `"1 hour"`.
    #[serde(deserialize_with = "duration")]
    pub window: Option<Duration>,
    /// How much a token bucket holds.
    pub burst: Option<u64>,
    /// How many refusals lead to a ban.
    pub ban: Option<u32>,
    /// How long a ban lasts, written like the window.
    #[serde(deserialize_with = "duration")]
    pub ban_for: Option<Duration>,
    /// Whether the policy only counts and reports.
    pub shadow: Option<bool>,
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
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

impl Override {
    fn apply(&self, mut policy: Policy) -> Policy {
        let rule = &mut policy.rule;
        *rule = self.limit.map_or(*rule, |limit| rule.with_limit_u64(limit));
        *rule = self.window.map_or(*rule, |window| rule.with_window(window));
        *rule = self.burst.map_or(*rule, |burst| rule.with_burst_u64(burst));
        *rule = self.ban.map_or(*rule, |ban| rule.with_ban(ban));
        *rule = self.ban_for.map_or(*rule, |duration| rule.with_ban_for(duration));
        policy.shadow = self.shadow.unwrap_or(policy.shadow);
        policy
    }
}

/// The buckets of one name.
#[derive(Debug)]
pub(super) struct Buckets {
    pub(super) name: Arc<str>,
    pub(super) space: Keyspace,
    pub(super) exact_keys: ExactKeys,
    pub(super) is_concurrency: bool,
    shadow: bool,
    pub(super) counts_bytes: bool,
    /// Registered at first use, so that a recorder may be installed after the router is built.
    counters: [OnceLock<Counter>; 3],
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
    pub(super) fn count(&self, outcome: Outcome) {
        let (index, outcome) = match outcome {
            Outcome::Allowed => (0, "allowed"),
            Outcome::Refused => (1, "refused"),
            Outcome::Banned => (2, "banned"),
        };
        let register = || {
            let (policy, shadow) = (self.name.to_string(), self.shadow.to_string());
            metrics::counter!("wrpc_limit_decisions_total", "policy" => policy, "outcome" => outcome, "shadow" => shadow)
        };
        self.counters[index].get_or_init(register).increment(1);
    }
}

/// A policy that is in force: checked, named, and with its override applied.
#[derive(Clone, Debug)]
pub(super) struct Registered {
    pub(super) policy: Policy,
    pub(super) buckets: Arc<Buckets>,
    /// Whether it is counted in this node's memory, whatever the store.
    pub(super) is_local: bool,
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
            true => Ok(Registered { policy, buckets: Arc::clone(&first.buckets), is_local }),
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
            let (space, (exact_keys, counters)) = (Keyspace::new(name), Default::default());
            let buckets = Arc::new(Buckets {
                name: name.into(),
                space,
                exact_keys,
                is_concurrency: policy.is_concurrency,
                shadow: policy.shadow,
                counts_bytes: policy.cost == Cost::Bytes,
                counters,
            });
            (Registered { policy, buckets, is_local }, location.into())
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
