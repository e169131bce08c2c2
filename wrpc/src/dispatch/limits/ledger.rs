//! The charges that depend on how a call ends.

use std::{
    mem,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;

use super::{Count, Decision, Plan, Stage, plan::Rung};
use crate::{
    Context, Error,
    counters::{Charge, Verdict},
    dispatch::panics,
    sparse::SparseLog,
};

static PANICS: SparseLog = SparseLog::new();

/// One call's open charges.
#[derive(Debug, Default)]
pub(crate) struct Ledger {
    opens: Mutex<Vec<Open>>,
    /// A status of 400 or more that the handler set, which makes a failure of its `Ok`.
    failed_with: OnceLock<u16>,
}

#[derive(Debug)]
pub(super) struct Open {
    decision: Decision,
    on_node: bool,
    count: Count,
    /// If set, the charge is yet to be taken, and a call that reaches this stage is let off. If not, it has been
    /// taken, and may be given back.
    owed_until: Option<Stage>,
}

impl Open {
    pub(super) fn new(rung: &Rung, charge: Charge, verdict: Verdict, owed_until: Option<Stage>) -> Self {
        let decision = Decision { family: Arc::clone(&rung.limit.family), charge, verdict };
        Self { decision, on_node: rung.limit.on_node, count: rung.limit.policy.count, owed_until }
    }
}

impl Ledger {
    pub(super) fn keep(&self, open: Open) {
        self.opens.lock().push(open);
    }

    pub(super) fn let_off(&self, reached: Stage) {
        self.opens.lock().retain(|open| open.owed_until != Some(reached));
    }

    pub(crate) fn note_status(&self, status: u16) {
        if status >= 400 {
            self.failed_with.get_or_init(|| status);
        }
    }
}

impl Plan {
    /// Ends a call: takes what it still owes, and gives back the charges of the limits that do not count its outcome.
    #[inline]
    pub(crate) fn settle(&self, cx: &Context, outcome: Result<(), &Error>) {
        if self.settles {
            let opens = mem::take(&mut *cx.ledger().opens.lock());
            let failure = cx.ledger().failed_with.get().map(|status| Error::new(*status, "The call failed"));
            let outcome = outcome.and(failure.as_ref().map_or(Ok(()), Err));
            for open in opens {
                // The application's functions run here, after the call's own guard. A panic leaves the charge taken.
                if let Err(error) = panics::catch(|| self.close(open, cx, outcome))
                    && let Some(unlogged) = PANICS.admit_now()
                {
                    tracing::error!(?error, unlogged, "a rate limit's function failed");
                }
            }
        }
    }

    fn close(&self, open: Open, cx: &Context, outcome: Result<(), &Error>) {
        let (Decision { family, charge, mut verdict }, core) = (open.decision, &self.core);
        // What a cancelled handler returns says nothing of the attempt, and the caller chooses when to cancel.
        let counts = cx.is_cancelled() || open.count.counts(outcome);
        match (open.owed_until.is_some(), counts) {
            (true, true) => {
                core.stores.charge_unawaited(charge, open.on_node, core.clock.glance());
                // The answer does not wait for the store, so its headers go by the earlier peek.
                verdict.remaining = verdict.remaining.saturating_sub(charge.cost);
                if verdict.wait.is_zero() {
                    verdict.wait = charge.rule.window();
                }
                core.announce_allowed(&family, &charge, &verdict, cx);
            }
            (false, false) => {
                core.stores.refund_unawaited(charge, verdict.receipt, open.on_node, core.clock.glance());
                cx.report().inspect(|report| report.note_refund(&family, &charge));
            }
            _ => {}
        }
    }
}
