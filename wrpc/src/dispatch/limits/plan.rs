//! The limits that apply to one member, stage by stage, and the charging of them.

use std::{mem, sync::Arc, time::Duration};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{
    ArgValues, Count, Decision, KeyBy,
    key::{Answers, Facts},
    limiter::Core,
    registry::Enrolled,
    stores::is_refused,
};
use crate::{
    Context, Eager, Error, Result,
    dispatch::{Kind, consume::Throttle},
    limit::{Charge, Keyspace, Verdict, Verdicts},
};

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
    core: Arc<Core>,
    steps: [Step; 3],
    /// Whether any charge may be given back.
    holds: bool,
}

/// The limits of one stage, with those that are counted on this node first.
#[derive(Clone, Default)]
struct Step {
    rungs: Vec<Rung>,
    is_used: bool,
    has_functions: bool,
    /// Whether reaching this stage ends a provisional charge.
    releases: bool,
}

/// One limit in a plan.
#[derive(Clone)]
pub(super) struct Rung {
    limit: Enrolled,
    space: Keyspace,
    stage: Stage,
    /// If set, the charge is provisional: it is given back to a call that reaches this stage.
    until: Option<Stage>,
}

/// One call's charges that may be given back.
#[derive(Debug, Default)]
pub(crate) struct Ledger(Mutex<Vec<Hold>>);

#[derive(Debug)]
struct Hold {
    decision: Decision,
    on_node: bool,
    count: Count,
    until: Option<Stage>,
}

/// The charges of one stage, and the limits that they are for.
#[derive(Default)]
struct Bill<'a> {
    rungs: SmallVec<[&'a Rung; 2]>,
    charges: SmallVec<[Charge; 2]>,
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

    #[inline]
    fn may_be_given_back(&self) -> bool {
        self.until.is_some() || !matches!(self.limit.policy.count, Count::All)
    }
}

impl Plan {
    pub(super) fn new(core: &Arc<Core>, rungs: impl IntoIterator<Item = Rung>) -> Self {
        let mut plan = Self { core: Arc::clone(core), steps: Default::default(), holds: false };
        let mut rungs: Vec<Rung> = rungs.into_iter().collect();
        // A policy that is named at two levels is charged once, and not provisionally if it is also charged for good.
        rungs.sort_by_key(|rung| (!rung.limit.on_node, rung.until.is_some()));
        for rung in rungs {
            if plan.rungs().any(|other| other.space == rung.space) {
                continue;
            }
            plan.holds |= rung.may_be_given_back();
            if let Some(stage) = rung.until {
                let step = &mut plan.steps[stage as usize];
                (step.is_used, step.releases) = (true, true);
            }
            let step = &mut plan.steps[rung.stage as usize];
            step.is_used = true;
            step.has_functions |= rung.limit.policy.has_functions();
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

    /// Charges the limits of `stage`: all of them or, if one refuses, none.
    #[inline]
    pub(crate) fn charge<'a>(&'a self, stage: Stage, cx: &'a Context, args: &'a ArgValues) -> Eager<'a, Result<()>> {
        let (core, step) = (&*self.core, &self.steps[stage as usize]);
        if !step.is_used || core.addresses.allows(cx.caller()) {
            return Eager::now(Ok(()));
        }
        if step.releases {
            self.release(stage, cx);
        }
        let facts = Facts::of(cx, args);
        match &*step.rungs {
            _ if step.has_functions => Eager::later(self.consult_and_charge(step, cx, facts)),
            [rung] if rung.limit.on_node || !core.stores.is_shared() => Eager::now(self.charge_one(rung, cx, facts)),
            rungs => {
                let mut bill = Bill::default();
                match rungs.iter().try_for_each(|rung| bill.add(rung, &Answers::default(), facts, core)) {
                    Ok(()) => self.pay(bill, cx, facts),
                    Err(error) => Eager::now(Err(error)),
                }
            }
        }
    }

    /// The usual case, a lone limit in memory, needs no lists.
    #[inline]
    fn charge_one(&self, rung: &Rung, cx: &Context, facts: Facts<'_>) -> Result<()> {
        let charge = facts.charge(&rung.limit.policy, &Answers::default(), &rung.space, &self.core.addresses)?;
        let now = self.core.clock.now();
        let verdict = self.core.stores.node.charge_one(&charge, now);
        if verdict.is_allowed() {
            self.admit(rung, &charge, verdict, cx);
            return Ok(());
        }
        self.conclude(&[rung], &[charge], Verdicts::from_iter([verdict]), cx, facts, now)
    }

    async fn consult_and_charge(&self, step: &Step, cx: &Context, facts: Facts<'_>) -> Result<()> {
        let mut bill = Bill::default();
        for rung in &step.rungs {
            bill.add(rung, &rung.limit.policy.consult(cx).await?, facts, &self.core)?;
        }
        self.pay(bill, cx, facts).await
    }

    fn pay<'a>(&'a self, bill: Bill<'a>, cx: &'a Context, facts: Facts<'a>) -> Eager<'a, Result<()>> {
        let now = self.core.clock.now();
        let on_node = bill.rungs.partition_point(|rung| rung.limit.on_node);
        let verdicts = self.core.stores.charge(&bill.charges, on_node, now);
        let conclude =
            move |verdicts: Result<Verdicts>| self.conclude(&bill.rungs, &bill.charges, verdicts?, cx, facts, now);
        match verdicts.try_now() {
            Ok(verdicts) => Eager::now(conclude(verdicts)),
            Err(verdicts) => Eager::later(async move { conclude(verdicts.await) }),
        }
    }

    fn conclude(
        &self,
        rungs: &[&Rung],
        charges: &[Charge],
        verdicts: Verdicts,
        cx: &Context,
        facts: Facts<'_>,
        now: Duration,
    ) -> Result<()> {
        let is_refused = is_refused(charges, &verdicts);
        let mut gravest: Option<(Decision, &Rung)> = None;
        let mut longest = Duration::ZERO;
        for ((rung, charge), verdict) in rungs.iter().zip(charges).zip(verdicts) {
            if verdict.is_allowed() && !is_refused {
                self.admit(rung, charge, verdict, cx);
                continue;
            }
            if let Some(report) = cx.report() {
                report.note(&rung.limit.family, charge, &verdict);
            }
            if verdict.is_allowed() {
                continue;
            }
            let decision = Decision { family: Arc::clone(&rung.limit.family), charge: *charge, verdict };
            self.core.announce_refused(&decision, rung.limit.on_node, &facts, now);
            if !charge.shadow {
                longest = longest.max(decision.wait());
                gravest = gravest.into_iter().chain([(decision, *rung)]).max_by_key(|(decision, _)| decision.gravity());
            }
        }
        let Some((mut decision, rung)) = gravest else { return Ok(()) };
        decision.verdict.wait = longest;
        if cx.descriptor().kind() == Kind::Consumer && !decision.is_too_costly() {
            let varies = |key: &KeyBy| matches!(key, KeyBy::Arg(_) | KeyBy::Header(_) | KeyBy::With(_));
            let is_keyed = rung.limit.policy.keys().iter().any(varies);
            Throttle { bucket: decision.charge.key, wait: longest, is_keyed }.leave_in(cx);
        }
        Err(self.core.refusal(Some(cx), &decision))
    }

    #[inline]
    fn admit(&self, rung: &Rung, charge: &Charge, verdict: Verdict, cx: &Context) {
        let Enrolled { policy, family, on_node } = &rung.limit;
        if rung.until.is_none() {
            self.core.announce_allowed(family, charge, &verdict, cx);
        }
        if rung.may_be_given_back() {
            let decision = Decision { family: Arc::clone(family), charge: *charge, verdict };
            cx.ledger().0.lock().push(Hold { decision, on_node: *on_node, count: policy.count, until: rung.until });
        }
    }

    fn release(&self, stage: Stage, cx: &Context) {
        let now = self.core.clock.now();
        for hold in cx.ledger().0.lock().extract_if(.., |hold| hold.until == Some(stage)) {
            self.core.stores.refund(&hold.decision.charge, hold.decision.verdict.receipt, hold.on_node, now);
        }
    }

    /// Ends a call: gives back the charges of the limits that do not count this outcome.
    #[inline]
    pub(crate) fn settle(&self, cx: &Context, outcome: Result<(), &Error>) {
        if self.holds {
            self.settle_holds(cx, outcome);
        }
    }

    fn settle_holds(&self, cx: &Context, outcome: Result<(), &Error>) {
        let holds = mem::take(&mut *cx.ledger().0.lock());
        for Hold { decision: Decision { family, charge, verdict }, on_node, count, until } in holds {
            if until.is_some() {
                self.core.announce_allowed(&family, &charge, &verdict, cx);
            }
            // What a cancelled handler returns says nothing of the attempt, and the caller chooses when to cancel.
            if cx.is_cancelled() || count.counts(outcome) {
                continue;
            }
            if let Some(report) = cx.report() {
                report.note_refund(&family, &charge);
            }
            self.core.stores.refund(&charge, verdict.receipt, on_node, self.core.clock.now());
        }
    }
}

impl<'a> Bill<'a> {
    fn add(&mut self, rung: &'a Rung, answers: &Answers, facts: Facts<'_>, core: &Core) -> Result<()> {
        if !answers.exempt {
            self.charges.push(facts.charge(&rung.limit.policy, answers, &rung.space, &core.addresses)?);
            self.rungs.push(rung);
        }
        Ok(())
    }
}

impl std::fmt::Debug for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.rungs().map(|rung| &rung.limit.family.name)).finish()
    }
}
