//! The limits that apply to one member, stage by stage.

use std::{fmt, sync::Arc};

use super::{Count, KeyBy, limiter::Core, registry::Enrolled};
use crate::counters::Keyspace;

/// The points of the pipeline at which limits are charged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// First of all.
    Caller,
    /// After the session is restored and access is granted.
    Session,
    /// After the arguments are decoded. Limits on everyone together are charged here too.
    Args,
}

impl Stage {
    pub(crate) const ALL: [Self; 3] = [Self::Caller, Self::Session, Self::Args];
}

/// The limits of one member, or of unknown methods, or of opening a connection.
#[derive(Clone)]
pub(crate) struct Plan {
    pub(super) core: Arc<Core>,
    pub(super) steps: [Step; 3],
    /// Whether a call may leave anything in its ledger.
    pub(super) settles: bool,
}

/// The limits of one stage, with those that are counted on this node first.
#[derive(Clone, Default)]
pub(super) struct Step {
    pub(super) rungs: Vec<Rung>,
    is_used: bool,
    /// Whether functions or the store have to be asked before the charges are known.
    pub(super) asks_first: bool,
    /// Whether reaching this stage lets a call off a limit of an earlier one.
    pub(super) lets_off: bool,
}

/// One limit in a plan.
#[derive(Clone)]
pub(super) struct Rung {
    pub(super) limit: Enrolled,
    pub(super) space: Keyspace,
    stage: Stage,
    /// If set, the limit counts only the calls that never reach this stage. They are charged when they end: charging
    /// first and giving back would let a burst of good calls use it up while they are on their way.
    pub(super) until: Option<Stage>,
}

impl Rung {
    pub(super) fn new(limit: &Enrolled) -> Self {
        Self { limit: limit.clone(), space: limit.family.space, stage: limit.policy.stage(), until: None }
    }

    /// A consumer's limit. They all share the last stage, so that a message which waits for one has used up no other.
    pub(super) fn paced(limit: &Enrolled) -> Self {
        Self { stage: Stage::Args, ..Self::new(limit) }
    }

    /// `limit`, for the calls that never reach `stage`.
    pub(super) fn until(limit: &Enrolled, stage: Stage) -> Self {
        Self { until: Some(stage), ..Self::new(limit) }
    }

    /// Stands in for a limit that needs the session, for the calls that are turned away before it is charged.
    /// It has buckets of its own, so that the limit's use by others at an address does not shut out the exempt.
    pub(super) fn stand_in(limit: &Enrolled) -> Self {
        let space = Keyspace::new(&format!("{}\0denied", limit.family.name));
        let limit = Enrolled { policy: limit.policy.by_address(), on_node: false, ..limit.clone() };
        Self { limit, space, stage: Stage::Caller, until: Some(Stage::Session) }
    }
}

impl Plan {
    pub(super) fn new(core: &Arc<Core>, rungs: impl IntoIterator<Item = Rung>) -> Self {
        let mut plan = Self { core: Arc::clone(core), steps: Default::default(), settles: false };
        let mut rungs: Vec<Rung> = rungs.into_iter().collect();
        // A policy that is named at two levels is charged once, and for every call if either level says so.
        rungs.sort_by_key(|rung| (!rung.limit.on_node, rung.until.is_some()));
        for rung in rungs {
            if plan.rungs().any(|other| other.space == rung.space) {
                continue;
            }
            plan.settles |= rung.until.is_some() || !matches!(rung.limit.policy.count, Count::All);
            if let Some(stage) = rung.until {
                let step = &mut plan.steps[stage as usize];
                (step.is_used, step.lets_off) = (true, true);
            }
            let step = &mut plan.steps[rung.stage as usize];
            step.is_used = true;
            step.asks_first |= rung.until.is_some() || rung.limit.policy.has_functions();
            step.rungs.push(rung);
        }
        plan
    }

    fn rungs(&self) -> impl Iterator<Item = &Rung> {
        self.steps.iter().flat_map(|step| &step.rungs)
    }

    /// Whether there is anything to do at `stage`.
    #[inline]
    pub(crate) fn has(&self, stage: Stage) -> bool {
        self.steps[stage as usize].is_used
    }

    /// Whether a charge may read more of the caller than its address, itself or through the application's functions.
    pub(crate) fn reads_request(&self) -> bool {
        let by_header = |rung: &Rung| rung.limit.policy.keys().iter().any(|key| matches!(key, KeyBy::Header(_)));
        self.core.callbacks.any() || self.reads_session() || self.rungs().any(by_header)
    }

    /// Whether a charge may read the session.
    pub(crate) fn reads_session(&self) -> bool {
        self.rungs().any(|rung| rung.limit.policy.has_functions() || rung.limit.policy.counts_by_session())
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.rungs().map(|rung| &rung.limit.family.name)).finish()
    }
}
