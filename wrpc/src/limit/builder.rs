//! The settings of a limiter.

use std::{collections::BTreeMap, fmt, sync::Arc};

use super::{
    Decision, Headers, Leases, Limiter, Override, Policy,
    activity::Activity,
    changes::{Changes, Replica},
    counters::Store,
    keys::AddressRules,
    limiter::{Callbacks, LimiterCore, missing_name},
    lookups::Lookups,
    recent::RecentRefusals,
    registry::Registry,
    router_limits::RouterLimits,
    stores::Stores,
    waiting::Held,
};
use crate::{BuildError, Clock, Context, Error};

/// The settings that all of a limiter's policies share.
///
/// A router's are reached through [`RouterBuilder::limiter`](crate::RouterBuilder::limiter).
///
/// ```
/// use wrpc::limit::{HeaderStyle, Limiter};
///
/// let limiter = Limiter::builder()
///     .allow_list(["10.0.0.0/8", "2001:db8::1"])
///     .headers(HeaderStyle::Ietf)
///     .on_banned(|cx, decision| eprintln!("{} banned {:?}", decision.policy(), cx.caller().address()))
///     .build()?;
/// # Ok::<_, wrpc::BuildError>(())
/// ```
#[must_use]
pub struct LimiterBuilder {
    clock: Option<Clock>,
    stores: Option<Stores>,
    allow_list: Vec<String>,
    ipv6_prefix: u8,
    headers: Headers,
    callbacks: Callbacks,
    policies: Vec<Policy>,
    overrides: BTreeMap<String, Override>,
    recent_refusals: usize,
    has_console: bool,
}

impl Default for LimiterBuilder {
    fn default() -> Self {
        Self {
            clock: None,
            stores: None,
            allow_list: Vec::new(),
            ipv6_prefix: 64,
            headers: Headers::default(),
            callbacks: Callbacks::default(),
            policies: Vec::new(),
            overrides: BTreeMap::new(),
            recent_refusals: 256,
            has_console: false,
        }
    }
}

impl LimiterBuilder {
    /// Keeps the counters in `store` instead of a new [`MemoryStore`](crate::limit::counters::MemoryStore).
    pub fn store(mut self, store: impl Store) -> Self {
        self.stores = Some(Stores::new(store));
        self
    }

    /// Goes by this clock instead of the router's, or the system's where there is no router.
    pub fn clock(mut self, clock: Clock) -> Self {
        self.clock = Some(clock);
        self
    }

    /// Lifts every limit for these addresses and CIDR networks, given as text or already parsed.
    pub fn allow_list(mut self, entries: impl IntoIterator<Item: fmt::Display>) -> Self {
        self.allow_list.extend(entries.into_iter().map(|entry| entry.to_string()));
        self
    }

    /// Sets how many leading bits of an IPv6 address tell callers apart; by default, 64.
    pub fn ipv6_prefix(mut self, bits: u8) -> Self {
        self.ipv6_prefix = bits;
        self
    }

    /// Chooses the headers of HTTP resolved: a [`HeaderStyle`](super::HeaderStyle), or [`Headers`] with some turned off.
    pub fn headers(mut self, headers: impl Into<Headers>) -> Self {
        self.headers = headers.into();
        self
    }

    /// Replaces the error that a refused caller gets. [`Decision::to_error`] gives the standard one.
    pub fn refusal(mut self, refusal: impl Fn(&Context, &Decision) -> Error + Send + Sync + 'static) -> Self {
        self.callbacks.refusal = Some(Box::new(refusal));
        self
    }

    /// Adds a function to call whenever a limit counts a call. Callbacks run in the call's path and must not block.
    pub fn on_allowed(mut self, callback: impl Fn(&Context, &Decision) + Send + Sync + 'static) -> Self {
        self.callbacks.allowed.push(Box::new(callback));
        self
    }

    /// Adds a function to call whenever a limit refuses a call, under a ban too, or a shadow would have.
    pub fn on_refused(mut self, callback: impl Fn(&Context, &Decision) + Send + Sync + 'static) -> Self {
        self.callbacks.refused.push(Box::new(callback));
        self
    }

    /// Adds a function to call whenever a limit refuses a call under a ban.
    pub fn on_banned(mut self, callback: impl Fn(&Context, &Decision) + Send + Sync + 'static) -> Self {
        self.callbacks.banned.push(Box::new(callback));
        self
    }

    /// Declares a named policy that only a layer or code uses, so that it is checked now and can be overridden.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.policies.push(policy);
        self
    }

    /// Replaces the numbers of the policies with these names. A name that matches no policy is a mistake.
    pub fn overrides(mut self, overrides: impl IntoIterator<Item = (impl Into<String>, Override)>) -> Self {
        self.overrides.extend(overrides.into_iter().map(|(name, numbers)| (name.into(), numbers)));
        self
    }

    /// Sets how many buckets [`Limiter::recent_refusals`] lists; by default, 256.
    pub fn recent_refusals(mut self, buckets: usize) -> Self {
        self.recent_refusals = buckets;
        self
    }

    /// Makes a limiter that belongs to no router.
    pub fn build(self) -> Result<Limiter, BuildError> {
        let mut mistakes = Vec::new();
        let (limiter, _) =
            RouterLimits { limiter: self, ..RouterLimits::default() }.build(&Clock::system(), [], &mut mistakes);
        BuildError::check(mistakes).map(|()| limiter)
    }

    pub(crate) fn with_console(self) -> Self {
        Self { has_console: true, ..self }
    }

    pub(super) fn into_core(self, clock: &Clock, mistakes: &mut Vec<String>) -> Arc<LimiterCore> {
        let stores = self.stores.unwrap_or_default();
        let registry = Registry::new(self.overrides, stores.clone());
        for policy in self.policies {
            let name = policy.name.ok_or_else(|| missing_name(&policy));
            mistakes.extend(name.and_then(|name| registry.register(policy, name, "`LimiterBuilder::policy`")).err());
        }
        let clock = self.clock.unwrap_or_else(|| clock.clone());
        let core = Arc::new_cyclic(|core| LimiterCore {
            replica: Replica::new(core.clone(), &stores),
            changes: Changes::new(),
            activity: Activity::default(),
            shared_leases: stores.shared.clone().map(|store| Leases::shared(store as Arc<dyn Store>, clock.clone())),
            held: Held::default(),
            clock,
            stores,
            addresses: AddressRules::new(self.ipv6_prefix, &self.allow_list, mistakes),
            headers: self.headers,
            callbacks: self.callbacks,
            registry,
            recent: RecentRefusals::new(self.recent_refusals),
            lookups: Lookups::default(),
        });
        if self.has_console && core.records().is_err() {
            mistakes.push("the console needs `Store::records`, which the limit store does not have".to_owned());
        }
        core.follow_changes();
        core
    }
}

impl fmt::Debug for LimiterBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimiterBuilder").finish_non_exhaustive()
    }
}
