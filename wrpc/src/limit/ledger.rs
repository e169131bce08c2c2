//! One call's charges, from its first stage to its end, when some are refunded and others fall due.

use std::{mem, time::Duration};

use parking_lot::Mutex;

use super::{
    ArgValues, Charge, Count, Key, Lease, Plan, Receipt, Stage, Verdict64, charging::StageCharge,
    concurrency::Patience, headers, lookups::LookupPermit, plan::Check,
};
use crate::{
    Context, Eager, Error, Result,
    call::{Disposition, panics},
    util::LogThrottle,
};

/// Charges a [`Plan`] for one call, and keeps the charges that depend on how the call ends.
pub(crate) struct Ledger<'a> {
    plan: &'a Plan,
    cx: &'a Context,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    open: Vec<OpenCharge>,
    throttle: Option<Box<Throttle>>,
    leases: Vec<Lease>,
}

/// A refusal that will pass with time, for a consumer that waits instead of failing.
#[derive(Clone, Copy)]
pub(crate) struct Throttle {
    pub(crate) bucket: Key,
    pub(crate) wait: Duration,
    /// Whether other messages of the queue may have other buckets.
    pub(crate) is_keyed: bool,
}

/// A charge that may yet be refunded or, if its check is deferred, is yet to be taken.
pub(super) struct OpenCharge {
    /// Where its check is in the plan.
    pub(super) check: (Stage, usize),
    pub(super) charge: Charge,
    pub(super) verdict: Verdict64,
    /// Its entry in the count of undecided charges.
    pub(super) undecided: Option<(Charge, Receipt)>,
    pub(super) permit: Option<LookupPermit>,
}

impl<'a> Ledger<'a> {
    #[inline]
    pub(crate) fn new(plan: &'a Plan, cx: &'a Context) -> Self {
        Self { plan, cx, state: Mutex::default() }
    }

    /// Charges the limits of `stage`: all of them or, if one refuses, none.
    #[inline]
    pub(crate) fn charge<'b>(&'b self, stage: Stage, args: &'b ArgValues) -> Eager<'b, Result<()>> {
        if !self.plan.has(stage) || self.plan.core().addresses.allows(self.cx.caller()) {
            return Eager::now(Ok(()));
        }
        // A guess at a token stays charged unless the handler starts, since this stage is too late to cap lookups.
        if self.plan.stage(stage).waives && !self.has_unknown_token() {
            self.state.lock().open.retain(|open| self.check_of(open).deferred_until != Some(stage));
        }
        StageCharge::new(self, self.plan, self.cx, stage, args).run()
    }

    /// Marks the start of the handler, which waives deferred charges and makes final those that count any outcome.
    #[inline]
    pub(crate) fn start(&self) {
        if self.needs_settling() {
            self.cx.mark(Disposition::Started);
            let is_final = |open: &mut OpenCharge| {
                self.check_of(open).counts_all() || self.check_of(open).deferred_until.is_some()
            };
            for open in self.state.lock().open.extract_if(.., is_final) {
                self.mark_decided(self.check_of(&open), open.undecided);
            }
        }
    }

    /// Ends the call: takes its deferred charges, and refunds those of the limits that do not count its outcome.
    #[inline]
    pub(crate) fn settle(&self, outcome: Result<(), &Error>) {
        if self.needs_settling() {
            let (disposition, status) = self.cx.marks();
            let has_no_room = |error: &Error| matches!(error.reason(), Some("overloaded" | "too_many_calls"));
            let disposition = disposition.or_else(|| outcome.is_err_and(has_no_room).then_some(Disposition::Shed));
            let failure = status.map(|status| Error::new(status, "The call failed"));
            self.settle_each(|check| match (disposition, check.limit.policy.count) {
                (Some(Disposition::Refused | Disposition::Shed), _) if check.is_refundable => false,
                (Some(Disposition::Shed | Disposition::SignInFailed), Count::Failures) => false,
                // What a cancelled handler returns says nothing of the attempt, and the caller chooses when to cancel.
                (_, count) => self.cx.is_cancelled() || count.counts(outcome.and(failure.as_ref().map_or(Ok(()), Err))),
            });
        }
    }

    /// Runs the lookup of a token under the plan's limits, which count it only if it finds nothing.
    pub(crate) async fn limit_lookup<T>(self, lookup: impl Future<Output = Result<Option<T>>>) -> Result<Option<T>> {
        self.charge(Stage::Caller, &ArgValues::new()).await?;
        let found = lookup.await;
        self.settle_each(|_| !matches!(found, Ok(Some(_))));
        found
    }

    /// The latest refusal of [`Stage::Args`], if waiting will help.
    pub(crate) fn take_throttle(&self) -> Option<Throttle> {
        self.state.lock().throttle.take().map(|throttle| *throttle)
    }

    /// Takes a queued message's leases. If one is not free, `waits` is asked whether to wait for it.
    pub(crate) fn lease_for_message<'b>(
        &'b self,
        args: &'b ArgValues,
        waits: &'b (dyn Fn(bool) -> bool + Sync),
    ) -> Eager<'b, Result<()>> {
        if !self.plan.has_leases() {
            return Eager::now(Ok(()));
        }
        Eager::later(StageCharge::new(self, self.plan, self.cx, Stage::Args, args).lease(Patience::OfMessage(waits)))
    }

    /// The call's leases, which are otherwise given back when the ledger is dropped.
    pub(crate) fn take_leases(&self) -> Vec<Lease> {
        mem::take(&mut self.state.lock().leases)
    }

    pub(super) fn keep_lease(&self, lease: Lease) {
        self.state.lock().leases.push(lease);
    }

    pub(super) fn set_throttle(&self, throttle: Throttle) {
        self.state.lock().throttle = Some(Box::new(throttle));
    }

    pub(super) fn keep(&self, open: OpenCharge) {
        self.state.lock().open.push(open);
    }

    #[inline]
    pub(super) fn needs_settling(&self) -> bool {
        self.plan.needs_settling(self.cx)
    }

    /// Whether this is a request whose token was looked up in vain. A connection's is looked up only once.
    fn has_unknown_token(&self) -> bool {
        let connection = self.cx.connection();
        let mut tokens = self.cx.caller().tokens(connection.services().token_header.as_ref());
        !connection.is_persistent() && self.cx.session().is_none() && tokens.next().is_some()
    }

    fn check_of(&self, open: &OpenCharge) -> &'a Check {
        &self.plan.stage(open.check.0).checks[open.check.1]
    }

    fn settle_each(&self, counts: impl Fn(&Check) -> bool) {
        static LOG: LogThrottle = LogThrottle::new();
        let open = mem::take(&mut self.state.lock().open);
        for open in open {
            let check = self.check_of(&open);
            // The application's functions run here, outside the call's own guard. A panic leaves the charge taken.
            if let Err(error) = panics::catch(|| self.settle_one(check, open.charge, open.verdict, counts(check)))
                && let Some(unlogged) = LOG.admit_now()
            {
                tracing::error!(?error, unlogged, "a rate limit's function failed");
            }
            self.mark_decided(check, open.undecided);
            // The next lookup must see this one's charge.
            drop(open.permit);
        }
    }

    fn settle_one(&self, check: &Check, charge: Charge, mut verdict: Verdict64, counts: bool) {
        let (core, limit) = (self.plan.core(), &check.limit);
        match (check.deferred_until.is_some(), counts) {
            (true, true) => {
                core.stores.charge_unawaited(charge, limit.is_local, core.clock.now());
                // The answer does not wait for the store, so its headers go by the earlier peek.
                verdict.remaining = verdict.remaining.saturating_sub(charge.cost_u64());
                if verdict.wait.is_zero() {
                    verdict.wait = charge.rule.window();
                }
                core.report_allowed(&limit.buckets, &charge, &verdict, self.cx);
            }
            (false, false) => {
                core.stores.refund_unawaited(charge, verdict.receipt, limit.is_local, core.clock.now());
                headers::record_refund(self.cx, &limit.buckets, &charge);
            }
            _ => {}
        }
    }

    fn mark_decided(&self, check: &Check, undecided: Option<(Charge, Receipt)>) {
        if let Some((charge, receipt)) = undecided {
            let core = self.plan.core();
            core.stores.refund_unawaited(charge, Some(receipt), check.limit.is_local, core.clock.now());
        }
    }
}
