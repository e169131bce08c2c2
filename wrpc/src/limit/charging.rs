//! Charges one stage of a plan, and turns the store's verdicts into an admission or a refusal.

use std::{mem, slice, sync::Arc, time::Duration};

use futures_util::future::try_join;
use smallvec::SmallVec;

use super::{
    ArgValues, Charge, Decision, Ledger, Outcome, Plan, Receipt, Rule, Stage, Throttle, Verdict64, Verdicts64,
    changes::Standing,
    concurrency::Patience,
    headers,
    keys::{KeyInputs, Resolved},
    ledger::OpenCharge,
    limiter::LimiterCore,
    plan::{Check, StagePlan},
    stores::is_refused,
};
use crate::{Context, Eager, Error, Result, call::Disposition};

/// Counts undecided charges. Its window is how long those of a node that has died are taken for undecided.
const UNDECIDED: Rule = Rule::new(1 << 30, Duration::from_secs(60));
/// The wait that a refusal reports while charges that may be refunded fill the limit.
const UNDECIDED_WAIT: Duration = Duration::from_secs(1);
/// How long a message waits before it asks whether its ban has been lifted.
const BAN_RECHECK: Duration = Duration::from_secs(1);

/// The charging of one stage for one call.
#[derive(Clone, Copy)]
pub(super) struct StageCharge<'a> {
    pub(super) ledger: &'a Ledger<'a>,
    pub(super) core: &'a LimiterCore,
    pub(super) cx: &'a Context,
    stage: Stage,
    pub(super) plan: &'a StagePlan,
    pub(super) args: &'a ArgValues,
}

/// What is put to the store in one atomic step. A check that counts its undecided charges has two, that count first.
#[derive(Default)]
pub(super) struct Batch {
    /// The index of each charge's check.
    pub(super) checks: SmallVec<[usize; 4]>,
    pub(super) charges: SmallVec<[Charge; 4]>,
}

impl<'a> StageCharge<'a> {
    #[inline]
    pub(super) fn new(
        ledger: &'a Ledger<'a>,
        plan: &'a Plan,
        cx: &'a Context,
        stage: Stage,
        args: &'a ArgValues,
    ) -> Self {
        Self { ledger, core: plan.core(), cx, stage, plan: plan.stage(stage), args }
    }

    #[inline(always)]
    pub(super) fn run(self) -> Eager<'a, Result<()>> {
        match &*self.plan.checks {
            _ if self.plan.is_dynamic || self.core.replica.is_loading() => self.charge_later(),
            [check]
                if check.undecided.is_none()
                    && !self.plan.waits
                    && check.limit.policy.zone.is_none()
                    && (check.limit.is_local || !self.core.stores.is_shared()) =>
            {
                Eager::now(self.charge_one(check))
            }
            _ => self.charge_all().unwrap_or_else(|error| Eager::now(Err(error))),
        }
    }

    /// The usual case, a single limit in memory, needs no lists.
    #[inline(always)]
    fn charge_one(self, check: &Check) -> Result<()> {
        let mut charge = check.blank_charge();
        if !self.fill(&mut charge, check, &Resolved::default())? {
            return Ok(());
        }
        let verdict = self.core.stores.node.charge_now(&charge, &self.core.clock);
        if verdict.is_allowed() {
            self.admit(0, &charge, verdict, None);
            return Ok(());
        }
        self.conclude(&[0], slice::from_ref(&charge), &mut [verdict], self.core.clock.now())
    }

    #[inline(never)]
    fn charge_all(self) -> Result<Eager<'a, Result<()>>> {
        let mut batch = Batch::default();
        for (index, check) in self.plan.checks.iter().enumerate() {
            let mut charge = check.blank_charge();
            if self.fill(&mut charge, check, &Resolved::default())? {
                batch.add(index, check, &charge);
            }
        }
        Ok(self.charge_batch(&mut batch))
    }

    #[inline(never)]
    fn charge_later(self) -> Eager<'a, Result<()>> {
        Eager::later(self.resolve_and_charge())
    }

    async fn resolve_and_charge(self) -> Result<()> {
        self.core.changes_loaded().await;
        if !self.plan.leases.is_empty() && !self.plan.is_of_consumer {
            Box::pin(self.lease(Patience::OfPolicy)).await?;
        }
        let (mut batch, mut deferred) = (Batch::default(), SmallVec::<[OpenCharge; 1]>::new());
        for (index, check) in self.plan.checks.iter().enumerate() {
            let policy = &check.limit.policy;
            let resolved =
                policy.resolve_functions(self.cx, self.args).await.or_else(|error| policy.skip_if_shadow(error))?;
            if resolved.exempt {
                continue;
            }
            let Some(mut charge) = self.charge_for(check, &resolved)? else { continue };
            if check.may_forgive() && !self.deserves_strike(check, &charge).await? {
                charge.rule = charge.rule.forgiving();
            }
            if check.deferred_until.is_some() {
                let peek = || async {
                    self.shed_if_failed(
                        self.core.stores.peek(&charge, check.limit.is_local, self.core.clock.now()).await,
                    )
                };
                let (verdict, permit) = if check.needs_permit {
                    self.core
                        .lookups
                        .acquire(charge.key, peek)
                        .await
                        .map(|(verdict, permit)| (verdict, Some(permit)))?
                } else {
                    (peek().await?, None)
                };
                if verdict.is_allowed() {
                    deferred.push(OpenCharge {
                        check: (self.stage, index),
                        charge,
                        verdict,
                        is_decided: false,
                        undecided: None,
                        permit: permit.map(Box::new),
                    });
                    continue;
                }
            }
            batch.add(index, check, &charge);
        }
        self.charge_batch(&mut batch).await?;
        deferred.into_iter().for_each(|open| self.ledger.keep(open));
        Ok(())
    }

    /// Whether the key is banned, or is refused while none of its charges is undecided. A store holds a refusal against
    /// the key as it makes it, so this is asked beforehand.
    async fn deserves_strike(self, check: &Check, charge: &Charge) -> Result<bool> {
        let Some(count) = undecided_count(check, charge) else { return Ok(true) };
        let peek = |charge| self.core.stores.peek(charge, check.limit.is_local, self.core.clock.now());
        let (verdict, count) = self.shed_if_failed(try_join(peek(charge), peek(&count)).await)?;
        Ok(verdict.outcome == Outcome::Banned || (!verdict.is_allowed() && count.remaining == UNDECIDED.limit_u64()))
    }

    /// It takes the batch only if it has to wait.
    fn charge_batch(self, batch: &mut Batch) -> Eager<'a, Result<()>> {
        let now = self.core.clock.now();
        let local = batch.checks.partition_point(|index| self.plan.checks[*index].limit.is_local);
        if self.plan.waits {
            return Eager::later(self.charge_in_turn(mem::take(batch), local));
        }
        let answer = move |batch: &Batch, verdicts: &mut Result<Verdicts64>| match verdicts {
            Ok(verdicts) => self.conclude(&batch.checks, &batch.charges, verdicts, now),
            Err(error) => self.shed_if_failed(Err(error.clone())),
        };
        match self.core.stores.charge(&batch.charges, local, now).try_now() {
            Ok(mut verdicts) => Eager::now(answer(batch, &mut verdicts)),
            Err(verdicts) => {
                let batch = mem::take(batch);
                verdicts.map(move |mut verdicts| answer(&batch, &mut verdicts))
            }
        }
    }

    pub(super) fn conclude(
        self,
        checks: &[usize],
        charges: &[Charge],
        verdicts: &mut [Verdict64],
        now: Duration,
    ) -> Result<()> {
        let is_refused = is_refused(charges, verdicts);
        let (mut worst, mut longest): (Option<(Decision, &Check)>, _) = (None, Duration::ZERO);
        let mut entries = checks.iter().zip(charges.iter().zip(verdicts));
        while let Some((&index, mut entry)) = entries.next() {
            let (check, mut undecided) = (&self.plan.checks[index], None);
            if check.undecided.is_some() {
                let Some((_, own)) = entries.next() else { break };
                undecided = Some(mem::replace(&mut entry, own).1);
            }
            let (charge, given) = entry;
            let mut verdict = Verdict64 { receipt: given.receipt.take(), ..*given };
            if verdict.is_allowed() && !is_refused {
                self.admit(index, charge, verdict, undecided.and_then(|count| count.receipt.take()));
                continue;
            }
            let may_pass_soon = !verdict.is_allowed()
                && !charge.rule.counts_refusals()
                && charge.cost_u64() <= charge.rule.capacity_u64();
            if may_pass_soon && undecided.is_some_and(|count| count.remaining < UNDECIDED.limit_u64()) {
                verdict.wait = verdict.wait.min(UNDECIDED_WAIT);
                // A cached refusal would be repeated with its full wait, since other nodes' counts are not cached.
                self.core.stores.refund_unawaited(*charge, Some(Receipt::NONE), check.limit.is_local, now);
            }
            headers::record(self.cx, &check.limit.buckets, charge, &verdict);
            if verdict.is_allowed() {
                continue;
            }
            let decision = Decision { buckets: Arc::clone(&check.limit.buckets), charge: *charge, verdict };
            self.core.report_refused(&decision, check.limit.is_local, &KeyInputs::of(self.cx, self.args), now);
            if !charge.shadow {
                longest = longest.max(decision.wait());
                worst = worst.into_iter().chain([(decision, check)]).max_by_key(|(decision, _)| decision.severity());
            }
        }
        let Some((mut decision, check)) = worst else { return Ok(()) };
        decision.verdict.wait = longest;
        if self.stage == Stage::Args && !decision.is_too_costly() {
            let is_keyed = check.limit.policy.varies_by_message();
            self.ledger.set_throttle(Throttle { bucket: decision.charge.key, wait: longest, is_keyed });
        }
        Err(self.core.refusal(Some(self.cx), &decision))
    }

    #[inline(always)]
    fn admit(self, index: usize, charge: &Charge, verdict: Verdict64, undecided: Option<Receipt>) {
        let check = &self.plan.checks[index];
        self.core.report_allowed(&check.limit.buckets, charge, &verdict, self.cx);
        let is_decided = check.counts_all() && !(check.is_refundable && self.ledger.needs_settling());
        if check.counts_bytes() {
            self.ledger.byte_count().add(&check.limit, *charge, verdict.remaining);
        } else if !is_decided || check.takes_late_cost() {
            let check = (self.stage, index);
            self.ledger.keep(OpenCharge { check, charge: *charge, verdict, is_decided, undecided, permit: None });
        }
    }

    /// The check's charge, unless the caller has been exempted at run time. It fails for a caller who has been banned.
    pub(super) fn charge_for(self, check: &Check, resolved: &Resolved) -> Result<Option<Charge>> {
        let mut charge = check.blank_charge();
        Ok(self.fill(&mut charge, check, resolved)?.then_some(charge))
    }

    /// [`charge_for`](Self::charge_for) in place, on the check's blank charge. Returns whether it is to be taken.
    #[inline(always)]
    fn fill(self, charge: &mut Charge, check: &Check, resolved: &Resolved) -> Result<bool> {
        let (limit, inputs, quota) = (&check.limit, KeyInputs::of(self.cx, self.args), resolved.quota.as_ref());
        let mut filled = inputs.fill(charge, &limit.policy, resolved, &limit.buckets.exact_keys, &self.core.addresses);
        if filled.is_ok() {
            let standing = self.core.adjust(limit, quota, charge);
            if check.counts_bytes() && check.deferred_until.is_none() && self.ledger.byte_count().admits_freely(charge)
            {
                charge.set_cost(0);
            }
            filled = match standing {
                Standing::Counted => self.core.place(limit, quota, charge),
                Standing::Exempt => return Ok(false),
                Standing::Banned(wait) => return Err(self.refuse_banned(check, *charge, wait)),
            };
        }
        if let Err(error) = filled {
            *charge = limit.policy.free_charge_if_shadow(error, &check.space)?;
        }
        Ok(true)
    }

    /// Fails if the caller has been banned since `charge` was made, as while its call was held.
    pub(super) fn check_ban(self, check: &Check, mut charge: Charge) -> Result<()> {
        match self.core.adjust(&check.limit, None, &mut charge) {
            Standing::Banned(wait) => Err(self.refuse_banned(check, charge, wait)),
            Standing::Counted | Standing::Exempt => Ok(()),
        }
    }

    #[cold]
    fn refuse_banned(self, check: &Check, charge: Charge, wait: Duration) -> Error {
        if self.stage == Stage::Args {
            let is_keyed = check.limit.policy.varies_by_message();
            self.ledger.set_throttle(Throttle { bucket: charge.key, wait: wait.min(BAN_RECHECK), is_keyed });
        }
        self.core.refusal(Some(self.cx), &self.report_refusal(check, charge, Outcome::Banned, wait))
    }

    /// A call whose limits cannot be checked is shed.
    pub(super) fn shed_if_failed<T>(self, answer: Result<T>) -> Result<T> {
        answer.inspect_err(|_| self.cx.mark(Disposition::Shed))
    }
}

/// The charge that counts `charge` as undecided, if its check keeps such a count.
pub(super) fn undecided_count(check: &Check, charge: &Charge) -> Option<Charge> {
    check.undecided.map(|space| Charge::new(space.key_like(charge.key), UNDECIDED).with_shadow(true))
}

impl Batch {
    #[inline]
    fn add(&mut self, index: usize, check: &Check, charge: &Charge) {
        if let Some(count) = undecided_count(check, charge) {
            self.checks.push(index);
            self.charges.push(count);
        }
        self.checks.push(index);
        self.charges.push(*charge);
    }
}
