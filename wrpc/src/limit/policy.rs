//! A limit as it is declared: its numbers, whom it counts, and which calls.

use std::{
    fmt,
    mem::discriminant,
    slice,
    time::{Duration, SystemTime},
};

use super::{
    KeyValue, Resolver, Stage,
    counters::{Algorithm, MAX_LIMIT, OnStoreError, Penalty, Rule, calendar::Unit},
};
use crate::{Error, util::unix_time};

pub(super) const MAX_KEYS: usize = 8;

/// A limit: what `rate_limit(..)` or `concurrency_limit(..)` declares, with a method for each of its options.
///
/// A policy is a description and holds no counters. Policies with the same [name](Self::name) share their buckets.
///
/// ```
/// use std::time::Duration;
/// use wrpc::limit::{KeyBy, Policy};
///
/// const SEARCH: Policy =
///     Policy::new(10, Duration::from_secs(1)).name("search").key(KeyBy::User).token_bucket().burst(50);
///
/// assert_eq!(SEARCH.to_string(), "10 per 1s by user, in bursts of 50");
/// assert!(SEARCH.cost(51).mistake().is_some());
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Policy {
    pub(super) rule: Rule,
    pub(super) name: Option<&'static str>,
    keys: [KeyBy; MAX_KEYS],
    /// How many keys were given, which in a mistaken policy is more than `keys` holds.
    pub(super) key_count: usize,
    pub(super) cost: Cost,
    /// The time zone of a calendar quota.
    pub(super) zone: Option<&'static str>,
    pub(super) limit_with: Option<Function<Option<Quota>>>,
    pub(super) exempt: Option<Function<bool>>,
    pub(super) count: Count,
    pub(super) shadow: bool,
    pub(super) trusts_key: bool,
    pub(super) is_concurrency: bool,
    pub(super) wait: Duration,
}

/// What a policy tells callers apart by.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum KeyBy {
    /// The client's address or, on a transport that has none, the caller's name.
    Ip,
    /// The connection, counted in this node's memory. Where each request stands alone, the address.
    Connection,
    /// The value of this header, or the address if it is absent.
    Header(&'static str),
    /// The verified user, or the address if there is none.
    User,
    /// The verified session, or the address if there is none.
    Session,
    /// What a function of the context gives, or the address if it gives `None`. See [`resolve`](super::resolve).
    With(Resolver<Option<KeyValue>>),
    /// What a function of the arguments gives, which generated code hands over under this label.
    #[doc(hidden)]
    WithArgs(&'static str),
    /// The argument of this name.
    Arg(&'static str),
    /// Nothing: everyone shares one bucket.
    Global,
}

/// Which calls stay counted. Every call is charged before it runs; the others are given back when they end.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub enum Count {
    /// All of them.
    #[default]
    All,
    /// Those that fail or are cancelled, unless the server shed them or its session store failed.
    Failures,
    /// Those that are cancelled, and those for whose outcome the function returns `true`.
    When(fn(Result<(), &Error>) -> bool),
}

/// One caller's limit and window, as a [`limit_with`](Policy::limit_with) function gives them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    limit: u64,
    window: Duration,
    burst: Option<u64>,
    /// The Unix time at which a billing period starts.
    pub(super) start: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cost {
    Fixed(u64),
    From(&'static str),
    Bytes,
}

/// An `exempt` or `limit_with` function.
#[derive(Clone, Copy, Debug)]
pub(super) enum Function<T> {
    OfContext(Resolver<T>),
    /// Generated code calls it, and hands over the answer under this label.
    OfArgs(&'static str),
}

impl<T> Function<T> {
    pub(super) fn label(self) -> Option<&'static str> {
        if let Self::OfArgs(label) = self { Some(label) } else { None }
    }
}

impl Policy {
    /// At most `limit` calls from one address in any `window`.
    pub const fn new(limit: u64, window: Duration) -> Self {
        Self {
            rule: Rule::new(0, window).with_limit_u64(limit),
            name: None,
            keys: [KeyBy::Ip; MAX_KEYS],
            key_count: 0,
            cost: Cost::Fixed(1),
            zone: None,
            limit_with: None,
            exempt: None,
            count: Count::All,
            shadow: false,
            trusts_key: false,
            is_concurrency: false,
            wait: Duration::ZERO,
        }
    }

    /// Names the bucket in answers, metrics, configuration and the store. By default it is named after its place.
    pub const fn name(self, name: &'static str) -> Self {
        Self { name: Some(name), ..self }
    }

    /// Counts by `key` instead of the address. Call it again to count by a combination.
    pub const fn key(mut self, key: KeyBy) -> Self {
        if self.key_count < MAX_KEYS {
            self.keys[self.key_count] = key;
        }
        self.key_count += 1;
        self
    }

    /// Uses [`Algorithm::Sliding`], the default.
    pub const fn sliding(self) -> Self {
        Self { rule: self.rule.with_algorithm(Algorithm::Sliding), zone: None, ..self }
    }

    /// Uses [`Algorithm::Fixed`].
    pub const fn fixed(self) -> Self {
        Self { rule: self.rule.with_algorithm(Algorithm::Fixed), zone: None, ..self }
    }

    /// Uses [`Algorithm::TokenBucket`].
    pub const fn token_bucket(self) -> Self {
        Self { rule: self.rule.with_algorithm(Algorithm::TokenBucket), zone: None, ..self }
    }

    /// Resets the quota at midnight in UTC: each day, each Monday or on the first of each month.
    ///
    /// The window says which: a day, 7 days, or 28 to 31 days for a month. So does that of a [`Quota`], where any other
    /// length is a [fixed](Self::fixed) window. A ban ends with the period at the latest.
    ///
    /// ```
    /// use std::time::Duration;
    /// use wrpc::limit::Policy;
    ///
    /// let monthly = Policy::new(1000, Duration::from_secs(30 * 86_400)).calendar().time_zone("Asia/Tokyo");
    /// assert_eq!(monthly.to_string(), "1000 per calendar month by ip, in Asia/Tokyo");
    /// ```
    pub const fn calendar(self) -> Self {
        if self.zone.is_some() { self } else { self.time_zone("UTC") }
    }

    /// As [`calendar`](Self::calendar), at midnight in this zone of the IANA database.
    pub const fn time_zone(self, zone: &'static str) -> Self {
        Self { zone: Some(zone), ..self.fixed() }
    }

    /// Sets how much a token bucket holds; by default, the limit.
    pub const fn burst(self, burst: u64) -> Self {
        Self { rule: self.rule.with_burst_u64(burst), ..self }
    }

    /// Sets what one call uses up; by default, 1. Under a limit with a [name](Self::name), that is a reservation, which
    /// [`Context::set_cost`](crate::Context::set_cost) can correct.
    pub const fn cost(self, cost: u64) -> Self {
        Self { cost: Cost::Fixed(cost), ..self }
    }

    /// Charges the bytes of a call's upload and download as they move, or under a layer those of the two bodies.
    ///
    /// With a window of a second at most, this limits bandwidth: further calls are admitted, and their transfers pause
    /// until there is quota. With a longer one, a call costs at least 1, and a transfer that has used up the quota fails
    /// with a 429, unless more comes within a second.
    ///
    /// A transfer may pass the limit by 64 KiB. It asks the store again after a sixteenth of what was left (from
    /// 128 KiB to 1 MiB), so transfers that run at once may each pass the limit by that much.
    pub const fn cost_bytes(self) -> Self {
        Self { cost: Cost::Bytes, ..self }
    }

    /// Takes the cost that generated code hands over under this label.
    #[doc(hidden)]
    pub const fn cost_from(self, label: &'static str) -> Self {
        Self { cost: Cost::From(label), ..self }
    }

    /// Asks a function for each caller's [`Quota`]; where it gives `None`, the policy's own numbers hold. If it fails,
    /// so does the call, unless the policy is a shadow. See [`resolve`](super::resolve).
    pub const fn limit_with(self, quota: Resolver<Option<Quota>>) -> Self {
        Self { limit_with: Some(Function::OfContext(quota)), ..self }
    }

    /// Takes the quota that generated code hands over under this label.
    #[doc(hidden)]
    pub const fn limit_with_from(self, label: &'static str) -> Self {
        Self { limit_with: Some(Function::OfArgs(label)), ..self }
    }

    /// Leaves out the calls for which a function gives `true`. See [`resolve`](super::resolve).
    pub const fn exempt(self, exempt: Resolver<bool>) -> Self {
        Self { exempt: Some(Function::OfContext(exempt)), ..self }
    }

    /// Takes the exemption that generated code hands over under this label.
    #[doc(hidden)]
    pub const fn exempt_from(self, label: &'static str) -> Self {
        Self { exempt: Some(Function::OfArgs(label)), ..self }
    }

    /// Sets which calls stay counted.
    pub const fn count(self, count: Count) -> Self {
        Self { count, ..self }
    }

    /// Sets what happens while a remote store does not answer.
    pub const fn on_store_error(self, action: OnStoreError) -> Self {
        Self { rule: self.rule.with_on_store_error(action), ..self }
    }

    /// Answers 403 to a caller who has been refused this many times in a window; with 0, from the first refusal.
    pub const fn ban(self, after: u32) -> Self {
        Self { rule: self.rule.with_ban(after), ..self }
    }

    /// Sets how long a ban lasts; by default, until the window ends.
    pub const fn ban_for(self, duration: Duration) -> Self {
        Self { rule: self.rule.with_ban_for(duration), ..self }
    }

    /// Makes refusals lengthen the wait.
    pub const fn penalty(self, penalty: Penalty) -> Self {
        Self { rule: self.rule.with_penalty(penalty), ..self }
    }

    /// Counts, and reports to metrics, callbacks and the list of refusals, but refuses nothing and writes no headers.
    pub const fn shadow(self) -> Self {
        Self { shadow: true, ..self }
    }

    /// Lets this limit stand alone on a public member, the router or a layer, although its key is of a kind that
    /// callers can change at will: a header, the connection, or arguments alone. For a header that a gateway sets, say.
    pub const fn trust_key(self) -> Self {
        Self { trusts_key: true, ..self }
    }

    /// The numbers.
    pub const fn rule(&self) -> Rule {
        self.rule
    }

    /// What it counts by.
    #[inline]
    pub const fn keys(&self) -> &[KeyBy] {
        match self.key_count {
            0 => &[KeyBy::Ip],
            count @ ..MAX_KEYS => self.keys.split_at(count).0,
            _ => &self.keys,
        }
    }

    pub(crate) const fn counts_by_session(&self) -> bool {
        let mut keys = self.keys();
        while let [key, rest @ ..] = keys {
            if matches!(key, KeyBy::User | KeyBy::Session) {
                return true;
            }
            keys = rest;
        }
        false
    }

    #[cfg(feature = "schema")]
    pub(crate) const fn is_shadow(&self) -> bool {
        self.shadow
    }

    pub(super) fn counts_by_address_alone(&self) -> bool {
        matches!(self.keys(), [KeyBy::Ip])
    }

    pub(super) fn counts_by_connection(&self) -> bool {
        self.keys().iter().any(|key| matches!(key, KeyBy::Connection))
    }

    /// Whether the messages of one queue may have different buckets.
    pub(super) fn varies_by_message(&self) -> bool {
        self.keys()
            .iter()
            .any(|key| matches!(key, KeyBy::Arg(_) | KeyBy::Header(_) | KeyBy::With(_) | KeyBy::WithArgs(_)))
    }

    pub(super) fn reads_arguments(&self) -> bool {
        matches!(self.cost, Cost::From(_))
            || matches!(self.exempt, Some(Function::OfArgs(_)))
            || matches!(self.limit_with, Some(Function::OfArgs(_)))
            || self.keys().iter().any(|key| matches!(key, KeyBy::Arg(_) | KeyBy::WithArgs(_)))
    }

    /// Whether a charge has to ask any of the application's functions first.
    pub(super) fn has_functions(&self) -> bool {
        self.exempt.is_some()
            || self.limit_with.is_some()
            || self.keys().iter().any(|key| matches!(key, KeyBy::With(_) | KeyBy::WithArgs(_)))
    }

    /// The earliest stage at which all that the policy needs is known. A function may read the session, and a
    /// lease is not taken before the connection's earlier packets have given theirs back.
    pub(super) fn stage(&self) -> Stage {
        if self.reads_arguments() || matches!(self.keys(), [KeyBy::Global]) {
            Stage::Args
        } else if self.has_functions() || self.counts_by_session() || self.is_concurrency {
            Stage::Session
        } else {
            Stage::Caller
        }
    }

    /// Whether the two can use one bucket. They may still differ in which calls they count, and at what cost.
    pub(super) fn agrees_with(&self, other: &Self) -> bool {
        let kind = |key: &KeyBy| (!matches!(key, KeyBy::With(_) | KeyBy::WithArgs(_))).then(|| discriminant(key));
        let kinds = self.keys().iter().map(kind);
        self.rule == other.rule
            && self.zone == other.zone
            && self.shadow == other.shadow
            && (self.is_concurrency, self.wait) == (other.is_concurrency, other.wait)
            && kinds.eq(other.keys().iter().map(kind))
    }

    /// Whether two policies that agree also charge a call alike, as far as functions can be compared.
    pub(super) fn charges_like(&self, other: &Self) -> bool {
        let traits = |it: &Self| {
            (it.cost, discriminant(&it.count), it.exempt.map(Function::label), it.limit_with.map(Function::label))
        };
        let is_same = |keys| match keys {
            (&KeyBy::Header(one), &KeyBy::Header(other)) => one.eq_ignore_ascii_case(other),
            (&KeyBy::Arg(one), &KeyBy::Arg(other)) | (&KeyBy::WithArgs(one), &KeyBy::WithArgs(other)) => one == other,
            (one, other) => discriminant(one) == discriminant(other),
        };
        traits(self) == traits(other) && self.keys().iter().zip(other.keys()).all(is_same)
    }

    /// The same numbers by address, with none of the functions, and with no name by which a call could set its cost.
    pub(super) fn numbers(&self) -> Self {
        let cost = if self.cost == Cost::Bytes { Cost::Fixed(1) } else { self.cost };
        Self { name: None, key_count: 0, cost, limit_with: None, exempt: None, count: Count::All, ..*self }
    }
}

/// Lets one policy stand where several may.
impl AsRef<[Self]> for Policy {
    fn as_ref(&self) -> &[Self] {
        slice::from_ref(self)
    }
}

/// A summary for people: `5 per 1m by ip`.
impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.rule.limit_u64(), if self.cost == Cost::Bytes { " bytes" } else { "" })?;
        match self.zone.and(Unit::of(self.rule.window())) {
            _ if self.is_concurrency => f.write_str(" at once"),
            Some(unit) => write!(f, " per calendar {}", unit.name()),
            None => write!(f, " per {}", humantime::format_duration(self.rule.window())),
        }?;
        for (index, key) in self.keys().iter().enumerate() {
            f.write_str(if index == 0 { " by " } else { " and " })?;
            match key {
                KeyBy::Ip => f.write_str("ip"),
                KeyBy::Connection => f.write_str("connection"),
                KeyBy::Header(name) => write!(f, "header({name})"),
                KeyBy::User => f.write_str("user"),
                KeyBy::Session => f.write_str("session"),
                KeyBy::With(_) | KeyBy::WithArgs(_) => f.write_str("a function"),
                KeyBy::Arg(name) => write!(f, "arg({name})"),
                KeyBy::Global => f.write_str("everyone together"),
            }?;
        }
        match self.rule.algorithm() {
            _ if let Some(zone) = self.zone => write!(f, ", in {zone}")?,
            Algorithm::Sliding => {}
            Algorithm::Fixed => f.write_str(", in fixed windows")?,
            Algorithm::TokenBucket => write!(f, ", in bursts of {}", self.rule.capacity_u64())?,
        }
        if !self.wait.is_zero() {
            write!(f, ", with a wait of up to {}", humantime::format_duration(self.wait))?;
        }
        if self.shadow { f.write_str(" (shadow)") } else { Ok(()) }
    }
}

impl Count {
    pub(super) fn counts(self, outcome: Result<(), &Error>) -> bool {
        match self {
            Self::All => true,
            Self::Failures => outcome.is_err(),
            Self::When(counts) => counts(outcome),
        }
    }
}

impl Quota {
    /// At most `limit` in a `window`. A limit of 0 refuses every call, and one above 9 × 10<sup>15</sup> counts as that.
    pub const fn new(limit: u64, window: Duration) -> Self {
        Self { limit, window, burst: None, start: None }
    }

    /// At most `limit` in a billing period, for a [calendar](Policy::calendar) policy.
    ///
    /// The period is known by its `start`, so give the same one throughout: a new start is a new quota, and a new end
    /// alone keeps what was used. If `end` has passed, as when a renewal is recorded late, a period of the same length
    /// follows it. Both are cut to whole seconds.
    ///
    /// ```
    /// use std::time::SystemTime;
    /// use wrpc::{Context, limit::Quota};
    ///
    /// #[derive(Clone)]
    /// struct Plan { tokens: u64, renewed: SystemTime, renews: SystemTime }
    ///
    /// fn quota_of_plan(cx: &Context) -> Option<Quota> {
    ///     cx.get().map(|plan: Plan| Quota::between(plan.tokens, plan.renewed, plan.renews))
    /// }
    /// ```
    pub fn between(limit: u64, start: SystemTime, end: SystemTime) -> Self {
        let [start, end] = [start, end].map(|time| unix_time(time).as_secs());
        Self { start: Some(start), ..Self::new(limit, Duration::from_secs(end.saturating_sub(start))) }
    }

    /// Replaces a token bucket's `burst` too.
    #[must_use]
    pub const fn burst(self, burst: u64) -> Self {
        Self { burst: Some(burst), ..self }
    }

    pub(super) fn apply(self, rule: Rule) -> Rule {
        let rule = rule.with_limit_u64(self.limit.min(MAX_LIMIT)).with_window(self.window);
        self.burst.map_or(rule, |burst| rule.with_burst_u64(burst.min(MAX_LIMIT)))
    }
}
