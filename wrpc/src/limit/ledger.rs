//! One call's charges, from its first stage to its end, when some are refunded and others fall due.

use std::{
    cell::Cell,
    mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;

use super::{
    ArgValues, Charge, Count, Key, Lease, Plan, Receipt, Stage, Verdict64,
    bytes::ByteCount,
    charging::{StageCharge, undecided_count},
    concurrency::Patience,
    costs::Tail,
    headers,
    lookups::LookupPermit,
    plan::Check,
};
use crate::{
    Context, Download, Eager, Error, Result,
    call::{Disposition, Meter, panics},
    util::LogThrottle,
};

thread_local! {
    /// The emptied list of the last ledger that ended on this thread, so that the next one need not allocate.
    static SPARE: Cell<Vec<OpenCharge>> = const { Cell::new(Vec::new()) };
}

/// Charges a [`Plan`] for one call, and keeps the charges that depend on how the call ends. Dropping it ends the call.
pub(crate) struct Ledger<'a> {
    plan: &'a Plan,
    cx: &'a Context,
    /// Whether `state` has anything for [`settle`](Self::settle), and for [`end`](Self::end). Most calls need no lock.
    is_undecided: AtomicBool,
    is_open: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    open: Vec<OpenCharge>,
    rare: Option<Box<Rare>>,
}

/// What few calls have. It is boxed, since the ledger is part of every call's future.
#[derive(Default)]
struct Rare {
    throttle: Option<Throttle>,
    bytes: Option<Arc<ByteCount>>,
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

/// A charge that may yet be refunded, have its cost set or, if its check is deferred, is yet to be taken.
pub(super) struct OpenCharge {
    /// Where its check is in the plan.
    pub(super) check: (Stage, usize),
    pub(super) charge: Charge,
    pub(super) verdict: Verdict64,
    /// Whether it counts whatever the outcome.
    pub(super) is_decided: bool,
    /// Its entry in the count of undecided charges.
    pub(super) undecided: Option<Receipt>,
    pub(super) permit: Option<Box<LookupPermit>>,
}

impl<'a> Ledger<'a> {
    #[inline]
    pub(crate) fn new(plan: &'a Plan, cx: &'a Context) -> Self {
        Self { plan, cx, is_undecided: false.into(), is_open: false.into(), state: Mutex::default() }
    }

    /// Charges the limits of `stage`: all of them or, if one refuses, none.
    #[inline(never)]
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
        }
        if self.is_undecided.load(Relaxed) {
            self.decide_at_start();
        }
    }

    fn decide_at_start(&self) {
        let open = &mut self.state.lock().open;
        open.retain_mut(|open| {
            let check = self.check_of(open);
            if check.counts_all() || check.deferred_until.is_some() {
                self.mark_decided(open);
            }
            !open.is_decided || check.takes_late_cost()
        });
        self.is_undecided.store(open.iter().any(|open| !open.is_decided), Relaxed);
    }

    /// Takes the call's deferred charges, and refunds those of the limits that do not count its outcome.
    #[inline]
    pub(crate) fn settle(&self, outcome: Result<(), &Error>) {
        if self.is_undecided.load(Relaxed) {
            self.decide_by(outcome);
        }
    }

    fn decide_by(&self, outcome: Result<(), &Error>) {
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

    /// Ends the call, or leaves that to the download with which it answers.
    #[inline]
    pub(crate) fn end(&self, download: Option<&mut Download>) {
        if self.is_open.load(Relaxed) {
            self.end_open(download);
        }
    }

    fn end_open(&self, download: Option<&mut Download>) {
        let Some(download) = download else { return drop(self.close(false)) };
        if let Some(meter) = self.meter() {
            download.set_meter(meter);
        }
        if let Some(tail) = self.close(true) {
            download.hold(tail);
        }
    }

    /// Empties the ledger, and returns what has to last until the call's very end. The costs that were set are settled
    /// now, unless they `may_change` until then.
    pub(crate) fn close(&self, may_change: bool) -> Option<Tail> {
        if !self.is_open.load(Relaxed) {
            return None;
        }
        self.is_open.store(false, Relaxed);
        let State { mut open, rare } = mem::take(&mut *self.state.lock());
        let mut tail = Tail::new(self.plan, self.cx, rare.map(|rare| rare.leases).unwrap_or_default());
        if !open.is_empty() {
            // A call that was dropped has no outcome, and stays charged.
            open.iter_mut().for_each(|open| self.mark_decided(open));
            let charges = open.iter_mut().map(|open| (self.check_of(open), open));
            let charges = charges.filter(|(check, open)| check.takes_late_cost() && open.charge.cost > 0);
            Tail::settle_or_keep(&mut tail, self.plan, self.cx, charges, may_change);
            open.clear();
        }
        if open.capacity() > 0 {
            // This fails only while the thread is ending.
            let _ = SPARE.try_with(|spare| spare.set(open));
        }
        tail
    }

    /// What charges the bytes of one transfer, if a limit counts them.
    pub(crate) fn meter(&self) -> Option<Box<dyn Meter>> {
        self.plan.counts_bytes().then(|| self.byte_count().meter())
    }

    /// The error with which a limit on bytes has stopped a transfer.
    #[cfg_attr(not(feature = "http"), expect(dead_code, reason = "only the layer asks"))]
    pub(crate) fn transfer_error(&self) -> Option<Error> {
        self.plan.counts_bytes().then(|| self.byte_count().error()).flatten()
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
        self.state.lock().rare.as_mut()?.throttle.take()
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

    /// The call's leases, which are otherwise given back when the call ends.
    pub(crate) fn take_leases(&self) -> Vec<Lease> {
        self.state.lock().rare.as_mut().map(|rare| mem::take(&mut rare.leases)).unwrap_or_default()
    }

    pub(super) fn keep_lease(&self, lease: Lease) {
        self.is_open.store(true, Relaxed);
        self.state.lock().rare.get_or_insert_default().leases.push(lease);
    }

    pub(super) fn set_throttle(&self, throttle: Throttle) {
        self.state.lock().rare.get_or_insert_default().throttle = Some(throttle);
    }

    #[inline(always)]
    pub(super) fn keep(&self, charge: OpenCharge) {
        self.is_open.store(true, Relaxed);
        if !charge.is_decided {
            self.is_undecided.store(true, Relaxed);
        }
        let open = &mut self.state.lock().open;
        if open.capacity() == 0 {
            *open = SPARE.try_with(Cell::take).unwrap_or_default();
        }
        open.push(charge);
    }

    pub(super) fn byte_count(&self) -> Arc<ByteCount> {
        self.is_open.store(true, Relaxed);
        let mut state = self.state.lock();
        Arc::clone(state.rare.get_or_insert_default().bytes.get_or_insert_with(|| ByteCount::new(self.plan, self.cx)))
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
        self.is_undecided.store(false, Relaxed);
        let mut open = mem::take(&mut self.state.lock().open);
        open.retain_mut(|open| {
            if open.is_decided {
                return true;
            }
            let check = self.check_of(open);
            // The application's functions run here, outside the call's own guard. A panic leaves the charge taken.
            let is_taken = panics::catch(|| self.settle_one(check, open, counts(check))).unwrap_or_else(|error| {
                if let Some(unlogged) = LOG.admit_now() {
                    tracing::error!(?error, unlogged, "a rate limit's function failed");
                }
                true
            });
            self.mark_decided(open);
            // The next lookup must see this one's charge.
            open.permit = None;
            is_taken && check.takes_late_cost()
        });
        self.state.lock().open = open;
    }

    /// Takes or refunds a charge, as `counts` says, and returns that.
    fn settle_one(&self, check: &Check, OpenCharge { charge, verdict, .. }: &mut OpenCharge, counts: bool) -> bool {
        let (core, limit) = (self.plan.core(), &check.limit);
        match (check.deferred_until.is_some(), counts) {
            (true, true) => {
                core.stores.charge_unawaited(*charge, limit.is_local, core.clock.now());
                // The answer does not wait for the store, so its headers go by the earlier peek.
                verdict.remaining = verdict.remaining.saturating_sub(charge.cost_u64());
                if verdict.wait.is_zero() {
                    verdict.wait = charge.rule.window();
                }
                core.report_allowed(&limit.buckets, charge, verdict, self.cx);
            }
            (false, false) => {
                core.stores.refund_unawaited(*charge, verdict.receipt.take(), limit.is_local, core.clock.now());
                headers::record_cost(self.cx, &limit.buckets, charge, 0);
            }
            _ => {}
        }
        counts
    }

    #[inline]
    fn mark_decided(&self, open: &mut OpenCharge) {
        open.is_decided = true;
        if open.undecided.is_some() {
            self.uncount(open);
        }
    }

    /// Takes a charge out of the count of undecided ones.
    fn uncount(&self, open: &mut OpenCharge) {
        let (check, core) = (self.check_of(open), self.plan.core());
        if let Some(count) = undecided_count(check, &open.charge) {
            core.stores.refund_unawaited(count, open.undecided.take(), check.limit.is_local, core.clock.coarse());
        }
    }
}

impl Drop for Ledger<'_> {
    #[inline]
    fn drop(&mut self) {
        self.end(None);
    }
}
