//! The builder's methods for rate limits.

use std::mem;

use super::RouterBuilder;
use crate::{
    Hooks,
    descriptor::{Access, Descriptor, Kind, UnitDescriptor},
    limit::{AfterLimits, LimiterBuilder, MemberLimits, Policy, Store},
};

/// Rate limits. Each method that takes a policy may be called several times, and the limits stack.
impl RouterBuilder {
    /// Keeps the counters in `store`, such as a `RedisStore` that several nodes share.
    pub fn limit_store(self, store: impl Store) -> Self {
        self.limiter(|limiter| limiter.store(store))
    }

    /// Limits every call, whatever its member declares, and every unknown method or route.
    pub fn ceiling_limit(mut self, policy: Policy) -> Self {
        self.limits.ceiling.push(policy);
        self
    }

    /// Limits the members that have no limit of their own or their unit's, with one bucket across them all.
    ///
    /// Where a member's limits all need the session or the arguments, this counts the attempts that never get so far.
    pub fn default_limit(mut self, policy: Policy) -> Self {
        self.limits.default.push(policy);
        self
    }

    /// Limits unknown methods, unknown routes and malformed packets, which otherwise count against the default.
    pub fn not_found_limit(mut self, policy: Policy) -> Self {
        self.limits.not_found.push(policy);
        self
    }

    /// Limits the opening of connections and channels, on every transport.
    pub fn connect_limit(mut self, policy: Policy) -> Self {
        self.limits.connect.push(policy);
        self
    }

    /// Changes the limiter's settings: its allow list, headers, callbacks and overrides.
    ///
    /// ```
    /// let router = wrpc::Router::builder().limiter(|limiter| limiter.allow_list(["10.0.0.0/8"])).build()?;
    /// # Ok::<_, Box<dyn std::error::Error>>(())
    /// ```
    pub fn limiter(mut self, configure: impl FnOnce(LimiterBuilder) -> LimiterBuilder) -> Self {
        self.limits.limiter = configure(mem::take(&mut self.limits.limiter));
        self
    }
}

pub(super) fn of_member(router: &Hooks, unit: &UnitDescriptor, member: &Descriptor) -> MemberLimits {
    let after = if member.queue().is_some() || member.max_open().is_some() {
        AfterLimits::Queue
    } else if member.guarded().is_some()
        || [router, &unit.hooks(), &member.hooks()].iter().any(|hooks| hooks.can_refuse())
    {
        AfterLimits::Hooks
    } else {
        AfterLimits::Nothing
    };
    MemberLimits {
        unit: unit.key(),
        unit_location: unit.location(),
        unit_limits: unit.limits(),
        method: member.method(),
        location: member.location(),
        limits: member.limits(),
        limits_off: member.limits_off(),
        guarded: member.guarded().unwrap_or_default(),
        is_public: member.access() == Access::Public,
        is_consumer: member.kind() == Kind::Consumer,
        is_event: member.kind() == Kind::Event,
        after,
    }
}
