//! How the limits of the router, a unit and a member stack up into one plan.

use std::sync::Arc;

use super::{
    AfterLimits, CONSOLE_POLICY, Limiter, LimiterBuilder, Penalty, Plan, Policy, Stage,
    limiter::{LimiterInner, evadable, without_arguments},
    plan::Check,
    registry::Registered,
};
use crate::Clock;

/// A router's own limits, and the settings of its limiter.
#[derive(Debug, Default)]
pub(crate) struct RouterLimits {
    pub(crate) limiter: LimiterBuilder,
    pub(crate) ceiling: Vec<Policy>,
    pub(crate) default: Vec<Policy>,
    pub(crate) not_found: Vec<Policy>,
    pub(crate) connect: Vec<Policy>,
}

/// What a member and its unit declare, as far as limits need it.
pub(crate) struct MemberLimits {
    pub(crate) unit: &'static str,
    pub(crate) unit_location: &'static str,
    pub(crate) unit_limits: &'static [Policy],
    pub(crate) method: &'static str,
    pub(crate) location: &'static str,
    pub(crate) limits: &'static [Policy],
    pub(crate) limits_off: bool,
    /// The arguments that guards name.
    pub(crate) guarded: &'static [&'static str],
    pub(crate) is_public: bool,
    pub(crate) is_consumer: bool,
    pub(crate) is_event: bool,
    pub(crate) after: AfterLimits,
}

impl RouterLimits {
    /// Makes the limiter and a plan for each member, and adds to `mistakes` what is wrong with them.
    pub(crate) fn build(
        self,
        clock: &Clock,
        members: impl IntoIterator<Item = MemberLimits>,
        mistakes: &mut Vec<String>,
    ) -> (Limiter, Vec<Plan>) {
        let earlier_mistakes = mistakes.len();
        let core = self.limiter.into_core(clock, mistakes);
        if self.connect.iter().any(Policy::counts_by_connection) {
            mistakes.push("the connect limit cannot count by \"connection\": each attempt is a new one".to_owned());
        }
        for (policies, name) in [(&self.default, "default"), (&self.not_found, "not-found"), (&self.connect, "connect")]
        {
            if policies.iter().any(Policy::is_concurrency) {
                mistakes.push(format!(
                    "the {name} limit cannot be a concurrency limit: make it the ceiling, or put it on a unit"
                ));
            }
        }
        let mut register = |policies: &[Policy], default_name| {
            let location = format!("the router's {default_name} limit");
            mistakes.extend(policies.iter().filter_map(|policy| without_arguments(policy, &location)));
            let limits = core.registry.register_all(policies, default_name, &location, mistakes);
            mistakes.extend(evadable(&limits, &location));
            limits
        };
        let (ceiling, default) = (register(&self.ceiling, "ceiling"), register(&self.default, "default"));
        let (not_found, connect) = (register(&self.not_found, "not-found"), register(&self.connect, "connect"));

        let plan_for = |member: MemberLimits| {
            let default_name = format!("{}/*", member.unit);
            let mut own = core.registry.register_all(member.unit_limits, &default_name, member.unit_location, mistakes);
            own.retain(|limit| !member.limits_off || limit.policy.is_concurrency);
            own.extend(core.registry.register_all(member.limits, member.method, member.location, mistakes));
            own.iter().for_each(|limit| limit.buckets.exact_keys.add(&limit.policy, member.guarded));
            let mut ceiling = if member.is_consumer { Vec::new() } else { ceiling.clone() };
            // An operator must be able to undo a ban of their own address, or an override that refuses everybody.
            if own.iter().any(|limit| &*limit.buckets.name == CONSOLE_POLICY) {
                ceiling.iter_mut().chain(&mut own).for_each(|limit| limit.takes_changes = false);
            }
            let found = member.mistake(&own).into_iter().chain(name_clash(ceiling.iter().chain(&own)));
            mistakes.extend(found.map(|mistake| format!("{} ({}): {mistake}", member.method, member.location)));
            let plan = match member.is_consumer {
                true => Plan::new(&core, own.iter().map(Check::of_consumer), AfterLimits::Nothing),
                false => Plan::new(
                    &core,
                    stack(&ceiling, if member.limits_off { &[] } else { &default }, &own),
                    member.after,
                ),
            };
            plan.for_member(member.is_event, member.is_consumer)
        };
        let plans = members.into_iter().map(plan_for).collect();
        // A limit with a mistake is not registered, so its override would be reported too.
        if mistakes.len() == earlier_mistakes {
            mistakes.extend(core.registry.unused_overrides());
        }

        let ceiling: Vec<Registered> = ceiling.into_iter().filter(|limit| !limit.policy.is_concurrency).collect();
        let by_address = || ceiling.iter().chain(&default).filter(|limit| limit.policy.counts_by_address_alone());
        let fallback = if not_found.iter().all(|limit| limit.policy.shadow) { &default[..] } else { &[] };
        let limiter = LimiterInner {
            not_found: Plan::new(
                &core,
                ceiling.iter().chain(&not_found).chain(fallback).map(Check::new),
                AfterLimits::Nothing,
            ),
            connect: Plan::new(&core, connect.iter().map(Check::new), AfterLimits::Nothing),
            lookup: Plan::new(&core, by_address().map(Check::lookup), AfterLimits::Nothing),
            lookup_in_call: Plan::new(
                &core,
                by_address().filter(|it| it.policy.has_functions()).map(Check::lookup),
                AfterLimits::Nothing,
            ),
            core,
        };
        (Limiter(Arc::new(limiter)), plans)
    }
}

fn stack(ceiling: &[Registered], default: &[Registered], own: &[Registered]) -> Vec<Check> {
    // Neither a shadow nor a concurrency limit bounds the rate, so they must not displace the default.
    let bounds_rate = |limit: &&Registered| !limit.policy.shadow && !limit.policy.is_concurrency;
    let covered_from = own.iter().filter(bounds_rate).map(|limit| limit.policy.stage()).min();
    let needs_session = |limit: &&Registered| limit.policy.stage() == Stage::Session && !limit.policy.is_concurrency;

    let mut checks: Vec<Check> = ceiling.iter().map(Check::new).chain(own.iter().map(Check::own)).collect();
    checks.extend(ceiling.iter().filter(needs_session).map(Check::denied));
    if covered_from != Some(Stage::Caller) {
        checks.extend(default.iter().filter(needs_session).map(Check::denied));
    }
    checks.extend(default.iter().filter_map(|limit| match covered_from {
        None => Some(Check::new(limit)),
        Some(stage) => (limit.policy.stage() < stage).then(|| Check::deferred(limit, stage)),
    }));
    checks
}

/// A call is charged once for each name, so of two limits that differ under one name, one would be lost.
fn name_clash<'a>(limits: impl Iterator<Item = &'a Registered> + Clone) -> Option<String> {
    let clashes = |one: &&Registered| {
        limits.clone().any(|other| Arc::ptr_eq(&one.buckets, &other.buckets) && !one.policy.charges_like(&other.policy))
    };
    let name = &limits.clone().find(clashes)?.buckets.name;
    Some(format!(
        "two of its limits are named {name:?}, and differ in `key`, `cost`, `count`, `exempt` or `limit_with`. A call \
         is charged once for each name: rename one, or keep only one"
    ))
}

impl MemberLimits {
    /// `#[unit]` checks the same when it compiles, but cannot see overrides.
    fn mistake(&self, own: &[Registered]) -> Option<String> {
        let own: Vec<Policy> = own.iter().map(|limit| limit.policy).collect();
        let punishes = |policy: &Policy| policy.rule.ban().is_some() || policy.rule.penalty() != Penalty::None;
        let mistake = match self.is_consumer {
            true => own.iter().any(punishes).then_some("a message waits for its turn: remove `ban` and `penalty`"),
            false => Policy::mistake_in_public_stack(&own),
        };
        own.iter().find_map(Policy::mistake_if_public).or(mistake).filter(|_| self.is_public).map(str::to_owned)
    }
}
