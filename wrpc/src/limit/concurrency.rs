//! Concurrency limits: takes a lease for each before a stage's rate limits are charged.

use std::{sync::Arc, time::Duration};

use super::{
    Charge, Claim, Decision, Lease, Leases, Outcome, Policy, Quota, Verdict64, charging::StageCharge,
    limiter::LimiterCore, plan::Check, stores::denied, waiting::can_wait,
};
use crate::{Result, call::Disposition};

/// The wait that a refusal names, since nobody knows when an open call will end.
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// How a call takes it when all leases are in use.
#[derive(Clone, Copy)]
pub(super) enum Patience<'a> {
    /// It waits as long as the policy says.
    OfPolicy,
    /// It waits without end or not at all, as this function says. It is told whether the key varies between messages.
    OfMessage(&'a (dyn Fn(bool) -> bool + Sync)),
}

impl Policy {
    /// At most `limit` calls from one address open at once: what `concurrency_limit(..)` declares.
    ///
    /// A call is open from its access check until its handler has ended, and a subscription, an upload or a
    /// download until it is over. Behind a `RateLimitLayer`, a request is open until its response's body ends. A limit
    /// that reads arguments or counts everyone together begins once the arguments are validated. Further calls get a
    /// 429 whose reason is `concurrency_limited`.
    ///
    /// With a shared store the limit holds across nodes. A call then takes one round trip for its lease, and one more
    /// before its answer to give it back. The leases of a node that dies are free within 25 seconds.
    ///
    /// It takes [`name`](Self::name), [`key`](Self::key), [`limit_with`](Self::limit_with), [`exempt`](Self::exempt),
    /// [`wait`](Self::wait), [`on_store_error`](Self::on_store_error), [`shadow`](Self::shadow) and
    /// [`trust_key`](Self::trust_key), and can be a router's ceiling.
    ///
    /// ```
    /// use wrpc::limit::{KeyBy, Policy};
    ///
    /// const EXPORTS: Policy = Policy::concurrency(2).name("exports").key(KeyBy::User);
    ///
    /// assert_eq!(EXPORTS.to_string(), "2 at once by user");
    /// assert!(EXPORTS.ban(3).mistake().is_some());
    /// ```
    pub const fn concurrency(limit: u64) -> Self {
        let mut policy = Self::new(limit, Claim::LIFETIME);
        policy.is_concurrency = true;
        policy
    }

    /// Whether it is a [concurrency limit](Self::concurrency). The window of its rule then has no meaning.
    pub const fn is_concurrency(&self) -> bool {
        self.is_concurrency
    }
}

impl Quota {
    /// At most `limit` calls open at once, for the `limit_with` of a [concurrency limit](Policy::concurrency).
    pub const fn concurrency(limit: u64) -> Self {
        Self::new(limit, Claim::LIFETIME)
    }
}

impl LimiterCore {
    fn leases(&self, is_local: bool) -> &Leases {
        self.shared_leases.as_ref().filter(|_| !is_local).unwrap_or(self.stores.node.leases())
    }

    /// What a call would be told if it asked for a lease now.
    pub(super) async fn peek_leases(&self, charge: &Charge, is_local: bool) -> Result<Verdict64> {
        Ok(match self.leases(is_local).remaining(charge).await.map_err(|_| denied())? {
            0 => verdict(charge, Outcome::Refused, 0, RETRY_AFTER),
            remaining => verdict(charge, Outcome::Allowed, remaining, Duration::ZERO),
        })
    }
}

impl StageCharge<'_> {
    /// Takes the stage's leases in turn, and puts them in the ledger.
    pub(super) async fn lease(self, patience: Patience<'_>) -> Result<()> {
        self.core.changes_loaded().await;
        let arrived = self.core.clock.now();
        for check in &self.plan.leases {
            let policy = &check.limit.policy;
            let resolved =
                policy.resolve_functions(self.cx, self.args).await.or_else(|error| policy.skip_if_shadow(error))?;
            if resolved.exempt {
                continue;
            }
            let Some(charge) = self.charge_for(check, &resolved)? else { continue };
            if charge.cost_u64() == 0 {
                continue;
            }
            let lease = self.core.leases(check.limit.is_local).prepare(charge.key);
            match self.request(&lease, check, &charge, arrived, patience).await {
                Ok(Some(remaining)) => {
                    self.check_ban(check, charge)?;
                    self.report_lease(check, charge, remaining);
                    self.ledger.keep_lease(lease);
                }
                Ok(None) if charge.shadow => drop(self.report_refusal(check, charge, Outcome::Refused, RETRY_AFTER)),
                Ok(None) => return Err(self.refuse(check, charge, RETRY_AFTER)),
                Err(_) if charge.shadow => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Returns how many leases are left after this one, or `None` if it is refused.
    async fn request(
        self,
        lease: &Lease,
        check: &Check,
        charge: &Charge,
        arrived: Duration,
        patience: Patience<'_>,
    ) -> Result<Option<u64>> {
        let request = |since| lease.request(charge.rule.limit_u64(), charge.rule.on_store_error(), since);
        let mut reservation = None;
        let answer = match (request(None).await, patience) {
            (Ok(None), Patience::OfPolicy) if can_wait(check, charge) && self.reserve_hold(&mut reservation) => {
                let in_time = self.core.clock.timeout_at(arrived + check.limit.policy.wait, request(Some(arrived)));
                self.hold(in_time).await?.unwrap_or(Ok(None))
            }
            // A limit of 0 may be raised, which only a new request would learn of.
            (Ok(None), Patience::OfMessage(waits))
                if !charge.shadow && charge.rule.limit_u64() > 0 && waits(check.limit.policy.varies_by_message()) =>
            {
                request(Some(arrived)).await
            }
            (answer, _) => answer,
        };
        answer.map_err(|_| {
            if !charge.shadow {
                self.cx.mark(Disposition::Shed);
            }
            denied()
        })
    }

    /// Tells metrics and callbacks. Headers leave it out, where a client would take it for its rate.
    fn report_lease(self, check: &Check, charge: Charge, remaining: u64) {
        let buckets = Arc::clone(&check.limit.buckets);
        buckets.count(Outcome::Allowed, charge.shadow);
        let verdict = verdict(&charge, Outcome::Allowed, remaining, Duration::ZERO);
        self.core.callbacks.run(self.cx, &Decision { buckets, charge, verdict });
    }
}

/// A verdict that no counter has given.
pub(super) fn verdict(charge: &Charge, outcome: Outcome, remaining: u64, wait: Duration) -> Verdict64 {
    Verdict64 { outcome, limit: charge.rule.limit_u64(), remaining, wait, receipt: None }
}
