//! The limits that apply to one member, stage by stage.

use std::{fmt, sync::Arc, time::Duration};

use super::{Charge, Count, KeyBy, Keyspace, Policy, limiter::LimiterCore, policy::Cost, registry::Registered};
use crate::Context;

/// The points of the pipeline at which limits are charged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// First of all.
    Caller,
    /// After the session is restored and access is granted.
    Session,
    /// After the arguments are decoded. Limits on everyone together are charged here too.
    Args,
    /// In place of the later stages, when access is denied.
    Denied,
}

/// What can still turn a call away once it has passed its limits.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AfterLimits {
    Nothing,
    /// A hook, which may enforce a limit from code.
    Hooks,
    /// The member's `queue` or `max_open`.
    Queue,
}

/// The limits of one member, or of unknown methods, or of opening a connection.
#[derive(Clone)]
pub(crate) struct Plan {
    core: Arc<LimiterCore>,
    stages: [StagePlan; 4],
    /// Whether there is anything to do at each stage.
    has: [bool; 4],
    needs_settling: bool,
    refunds_before_body: bool,
    counts_bytes: bool,
    has_leases: bool,
}

/// The limits of one stage, with those that are counted on this node first.
#[derive(Clone, Default)]
pub(super) struct StagePlan {
    pub(super) checks: Vec<Check>,
    /// Whether functions or the store have to be asked before the charges are known.
    pub(super) is_dynamic: bool,
    /// Whether reaching this stage waives a deferred charge of an earlier one.
    pub(super) waives: bool,
    /// The concurrency limits, which are not among `checks`.
    pub(super) leases: Vec<Check>,
    /// Whether any of `checks` holds calls instead of refusing them.
    pub(super) waits: bool,
    /// An event stays held when its caller has gone.
    pub(super) is_of_event: bool,
    /// A consumer takes a message's leases itself.
    pub(super) is_of_consumer: bool,
}

/// One limit in a plan.
#[derive(Clone)]
pub(super) struct Check {
    pub(super) limit: Registered,
    pub(super) space: Keyspace,
    stage: Stage,
    /// If set, the limit counts only the calls that never reach this stage, and charges them when they end. Charging
    /// first and refunding would let a burst of good calls use it up while they are in flight.
    pub(super) deferred_until: Option<Stage>,
    /// Whether a deferred charge waits while those in flight could use up the limit.
    pub(super) needs_permit: bool,
    /// Whether the charge is refunded if the call is refused or shed before its handler starts.
    pub(super) is_refundable: bool,
    /// Counts the charges that may yet be refunded, so that any node can tell whether a refusal will last.
    pub(super) undecided: Option<Keyspace>,
}

impl Check {
    /// One of the router's limits.
    pub(super) fn new(limit: &Registered) -> Self {
        let (space, stage) = (limit.buckets.space, limit.policy.stage());
        Self {
            limit: limit.clone(),
            space,
            stage,
            deferred_until: None,
            needs_permit: false,
            is_refundable: false,
            undecided: None,
        }
    }

    /// A limit of a member, a unit or a layer. One by address alone stays charged, which bounds the work of refusing.
    pub(super) fn own(limit: &Registered) -> Self {
        let is_refundable = !limit.policy.counts_by_address_alone() && limit.policy.cost != Cost::Bytes;
        Self { is_refundable, ..Self::new(limit) }
    }

    /// A consumer's limit. They all share the last stage, so that a message which waits for one has used up no other.
    pub(super) fn of_consumer(limit: &Registered) -> Self {
        let limit = Registered { policy: limit.policy.wait(Duration::ZERO), ..limit.clone() };
        Self { stage: Stage::Args, ..Self::new(&limit) }
    }

    /// Applies `limit` to the calls that never reach `stage`.
    pub(super) fn deferred(limit: &Registered, stage: Stage) -> Self {
        Self { deferred_until: Some(stage), ..Self::new(limit) }
    }

    /// Applies the numbers of a limit that needs the session to the calls that are denied access, by user or else by
    /// address. It has buckets of its own, and a call that has access never meets it.
    pub(super) fn denied(limit: &Registered) -> Self {
        Self { stage: Stage::Denied, ..Self::separate(limit, "denied", limit.policy.numbers().key(KeyBy::User)) }
    }

    /// Applies `limit` to the lookup of a token, and keeps the charge only if the token is unknown.
    pub(super) fn lookup(limit: &Registered) -> Self {
        let policy = limit.policy.numbers().count(Count::Failures);
        if limit.policy.stage() == Stage::Caller {
            return Self::new(&Registered { policy, ..limit.clone() });
        }
        // Whether this limit exempts the caller is known only after the lookup, so nothing is charged beforehand.
        let needs_permit = !policy.shadow;
        Self { deferred_until: Some(Stage::Session), needs_permit, ..Self::separate(limit, "lookup", policy) }
    }

    fn separate(limit: &Registered, purpose: &str, policy: Policy) -> Self {
        let limit = Registered { policy, is_local: false, ..limit.clone() };
        Self { space: limit.buckets.space_for(purpose), ..Self::new(&limit) }
    }

    #[inline(always)]
    pub(super) fn blank_charge(&self) -> Charge {
        self.limit.policy.blank_charge(&self.space)
    }

    /// Whether it has a ban or penalty, towards which a refusal must not count while charges are undecided.
    pub(super) fn may_forgive(&self) -> bool {
        self.undecided.is_some() && self.limit.policy.rule.counts_refusals()
    }

    #[inline]
    pub(super) fn counts_bytes(&self) -> bool {
        self.limit.policy.cost == Cost::Bytes
    }

    /// Whether `Context::set_cost` can name it. The charges of other limits need not be kept.
    #[inline]
    pub(super) fn takes_late_cost(&self) -> bool {
        self.limit.policy.name.is_some() && !self.counts_bytes() && self.deferred_until.is_none()
    }

    pub(super) fn counts_all(&self) -> bool {
        matches!(self.limit.policy.count, Count::All)
    }
}

impl Plan {
    pub(super) fn new(core: &Arc<LimiterCore>, checks: impl IntoIterator<Item = Check>, after: AfterLimits) -> Self {
        let mut plan = Self {
            core: Arc::clone(core),
            stages: Default::default(),
            has: [false; 4],
            needs_settling: false,
            refunds_before_body: false,
            counts_bytes: false,
            has_leases: false,
        };
        let mut checks: Vec<Check> = checks.into_iter().collect();
        // A policy that is named at two levels is charged once, and for every call if either level says so.
        checks.sort_by_key(|check| (!check.limit.is_local, check.deferred_until.is_some()));
        let last_stage = checks.iter().map(|check| check.stage).filter(|stage| *stage != Stage::Denied).max();
        for mut check in checks {
            if plan.checks().any(|other| other.space == check.space) {
                continue;
            }
            if check.limit.policy.is_concurrency {
                plan.add_lease(check);
                continue;
            }
            let (policy, is_deferred) = (&check.limit.policy, check.deferred_until.is_some());
            let may_be_refused_later = after == AfterLimits::Queue || Some(check.stage) < last_stage;
            let may_be_turned_away = may_be_refused_later || after == AfterLimits::Hooks;
            let may_refund = !check.counts_all() || (check.is_refundable && may_be_refused_later);
            if may_refund && !is_deferred && !policy.shadow {
                check.undecided = Some(check.limit.buckets.space_for("undecided"));
            }
            plan.needs_settling |= is_deferred || (check.is_refundable && may_be_turned_away) || !check.counts_all();
            plan.counts_bytes |= check.counts_bytes();
            plan.refunds_before_body |= check.is_refundable && check.stage < Stage::Args;
            if let Some(stage) = check.deferred_until {
                plan.stages[stage as usize].waives = true;
            }
            let stage = &mut plan.stages[check.stage as usize];
            stage.waits |= !policy.wait.is_zero();
            stage.is_dynamic |= is_deferred || policy.has_functions() || check.may_forgive();
            stage.checks.push(check);
        }
        plan.has = plan.stages.each_ref().map(|stage| !stage.checks.is_empty() || stage.waives || stage.is_dynamic);
        plan
    }

    fn add_lease(&mut self, check: Check) {
        let stage = &mut self.stages[check.stage as usize];
        (self.has_leases, stage.is_dynamic) = (true, true);
        stage.leases.push(check);
        // With one order everywhere no two calls wait for each other, and none holds everyone's lease while it waits.
        stage
            .leases
            .sort_by_key(|it| (matches!(it.limit.policy.keys(), [KeyBy::Global]), Arc::clone(&it.limit.buckets.name)));
    }

    /// Says what kind of member the plan is for, which decides how its calls wait.
    pub(super) fn for_member(mut self, is_event: bool, is_consumer: bool) -> Self {
        self.stages.iter_mut().for_each(|stage| (stage.is_of_event, stage.is_of_consumer) = (is_event, is_consumer));
        self
    }

    #[inline]
    pub(crate) fn has_leases(&self) -> bool {
        self.has_leases
    }

    /// Whether there is anything to do at `stage`.
    #[inline]
    pub(crate) fn has(&self, stage: Stage) -> bool {
        self.has[stage as usize]
    }

    /// Whether a charge may read more of the caller than its address, itself or through the application's functions.
    pub(crate) fn reads_request(&self) -> bool {
        let by_header = |check: &Check| check.limit.policy.keys().iter().any(|key| matches!(key, KeyBy::Header(_)));
        self.core.callbacks.any() || self.reads_session() || self.checks().any(by_header)
    }

    /// Whether a charge may read the session.
    pub(crate) fn reads_session(&self) -> bool {
        self.session_readers().next().is_some()
    }

    /// Whether a limit that can refuse may read the session. If only shadows do, a request can go on without it.
    pub(crate) fn needs_session(&self) -> bool {
        self.session_readers().any(|policy| !policy.shadow)
    }

    #[inline]
    pub(super) fn core(&self) -> &Arc<LimiterCore> {
        &self.core
    }

    #[inline]
    pub(super) fn stage(&self, stage: Stage) -> &StagePlan {
        &self.stages[stage as usize]
    }

    /// Whether a call may have charges that depend on how it ends. A request that stands alone can be shed after its
    /// first stages, for want of room for its body.
    #[inline]
    pub(super) fn needs_settling(&self, cx: &Context) -> bool {
        self.needs_settling || (self.refunds_before_body && !cx.connection().is_persistent())
    }

    #[inline]
    pub(super) fn counts_bytes(&self) -> bool {
        self.counts_bytes
    }

    pub(super) fn checks(&self) -> impl Iterator<Item = &Check> {
        self.stages.iter().flat_map(|stage| stage.checks.iter().chain(&stage.leases))
    }

    fn session_readers(&self) -> impl Iterator<Item = &Policy> {
        self.checks().map(|check| &check.limit.policy).filter(|it| it.has_functions() || it.counts_by_session())
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.checks().map(|check| &check.limit.buckets.name)).finish()
    }
}
