//! The limiter that a router, its layers and the application's own code share.

use std::{fmt, ops::Deref, sync::Arc, time::Duration};

use http::HeaderMap;

use super::{
    AfterLimits, Decision, Headers, Leases, LimiterBuilder, Plan, Policy, Quota,
    activity::Activity,
    changes::{Changes, Replica},
    counters::{Charge, Feature, Keyspace, Outcome, Verdict64, calendar::Calendar},
    headers,
    keys::{AddressRules, KeyInputs, Resolved},
    lookups::Lookups,
    plan::Check,
    recent::RecentRefusals,
    registry::{Buckets, Registered, Registry},
    stores::Stores,
    waiting::Held,
};
use crate::{BuildError, Clock, Context, Error, call::Disposition, connection::LimitReading, util::LogThrottle};

/// A store, the policies that count in it, and the settings that they share. It is cheap to clone.
///
/// Every router has one, [`Router::limiter`](crate::Router::limiter). A program without a router builds its own.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use std::{net::IpAddr, time::Duration};
/// use wrpc::limit::{Limiter, Policy};
///
/// let limiter = Limiter::builder().build()?;
/// let export = limiter.limit(Policy::new(1, Duration::from_secs(60)).name("export"))?;
/// let caller: IpAddr = "192.0.2.7".parse()?;
///
/// assert!(export.check(caller).await?.is_allowed());
/// assert!(!export.check(caller).await?.is_allowed());
///
/// limiter.recent_refusals()[0].reset().await?;
/// assert!(export.check(caller).await?.is_allowed());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Limiter(pub(super) Arc<LimiterInner>);

pub(super) struct LimiterInner {
    pub(super) core: Arc<LimiterCore>,
    pub(super) not_found: Plan,
    pub(super) connect: Plan,
    pub(super) lookup: Plan,
    pub(super) lookup_in_call: Plan,
}

/// What every plan needs.
pub(super) struct LimiterCore {
    pub(super) clock: Clock,
    pub(super) stores: Stores,
    pub(super) addresses: AddressRules,
    pub(super) headers: Headers,
    pub(super) callbacks: Callbacks,
    pub(super) registry: Registry,
    pub(super) changes: Changes,
    pub(super) replica: Replica,
    pub(super) activity: Activity,
    pub(super) recent: RecentRefusals,
    pub(super) lookups: Lookups,
    pub(super) held: Held,
    pub(super) shared_leases: Option<Leases>,
}

type Callback<T = ()> = Box<dyn Fn(&Context, &Decision) -> T + Send + Sync>;

#[derive(Default)]
pub(super) struct Callbacks {
    pub(super) allowed: Vec<Callback>,
    pub(super) refused: Vec<Callback>,
    pub(super) banned: Vec<Callback>,
    pub(super) refusal: Option<Callback<Error>>,
}

impl Limiter {
    /// Starts a limiter that belongs to no router.
    pub fn builder() -> LimiterBuilder {
        LimiterBuilder::default()
    }

    /// The limits on unknown methods, unknown routes and malformed packets.
    pub(crate) fn not_found(&self) -> &Plan {
        &self.0.not_found
    }

    /// The limits on opening a connection.
    pub(crate) fn connect(&self) -> &Plan {
        &self.0.connect
    }

    /// The limits on looking up a token. Those of the first stage are left out if a call `has_paid` them already.
    pub(crate) fn lookup(&self, has_paid: bool) -> &Plan {
        if has_paid { &self.0.lookup_in_call } else { &self.0.lookup }
    }

    /// A plan with no limits.
    pub(crate) fn unlimited(&self) -> Plan {
        Plan::new(&self.0.core, [], AfterLimits::Nothing)
    }

    /// Whether the store has answered every settlement and refund.
    pub(crate) fn is_settled(&self) -> bool {
        self.0.stores.detached.is_empty()
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.0.clock
    }

    /// A plan of these policies alone, for requests that are not calls. Unnamed ones are named after `default_name`, and
    /// without one they are mistakes.
    pub(crate) fn plan(
        &self,
        policies: &[Policy],
        default_name: Option<&str>,
        location: &str,
    ) -> Result<Plan, BuildError> {
        let mut mistakes = Vec::new();
        for policy in policies {
            if default_name.is_none() && policy.name.is_none() {
                mistakes.push(missing_name(policy));
            }
            mistakes.extend(without_arguments(policy, location));
        }
        BuildError::check(mistakes.drain(..))?;
        let limits = self.0.registry.register_all(policies, default_name.unwrap_or_default(), location, &mut mistakes);
        mistakes.extend(evadable(&limits, location));
        BuildError::check(mistakes)
            .map(|()| Plan::new(&self.0.core, limits.iter().map(Check::own), AfterLimits::Nothing))
    }

    /// Adds the headers that describe what the limits said about a request.
    pub(crate) fn write_headers(&self, readings: &mut [LimitReading], headers: &mut HeaderMap) {
        self.0.headers.write(readings, headers);
    }
}

impl Policy {
    /// Handles a failure to work out a call's charge. It fails the call, but a shadow leaves the call uncounted.
    pub(super) fn skip_if_shadow(&self, error: Error) -> Result<Resolved, Error> {
        static LOG: LogThrottle = LogThrottle::new();
        if !self.shadow {
            return Err(error);
        }
        if let Some(unlogged) = LOG.admit_now() {
            tracing::warn!(?error, unlogged, policy = %self, "a shadow limit could not count a call");
        }
        Ok(Resolved { exempt: true, ..Resolved::default() })
    }

    /// Like [`skip_if_shadow`](Self::skip_if_shadow), for a key that could not be made. A shadow gets a charge that costs nothing.
    #[cold]
    pub(super) fn free_charge_if_shadow(&self, error: Error, space: &Keyspace) -> Result<Charge, Error> {
        self.skip_if_shadow(error)?;
        Ok(self.blank_charge(space).with_cost(0))
    }
}

pub(super) fn missing_name(policy: &Policy) -> String {
    format!("the limit of {policy} needs a `name`, which tells its bucket from the others in the store")
}

pub(super) fn without_arguments(policy: &Policy, location: &str) -> Option<String> {
    policy
        .reads_arguments()
        .then(|| format!("the limit of {policy} ({location}) reads arguments, and there are none here"))
}

/// Whoever reaches a router's or a layer's limits is as unknown as the caller of a public member.
pub(super) fn evadable(limits: &[Registered], location: &str) -> Option<String> {
    let policies: Vec<Policy> = limits.iter().map(|limit| limit.policy).collect();
    Policy::mistake_in_public_stack(&policies).map(|mistake| format!("{location}: {mistake}"))
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter").finish_non_exhaustive()
    }
}

impl Deref for LimiterInner {
    type Target = LimiterCore;

    fn deref(&self) -> &LimiterCore {
        &self.core
    }
}

impl LimiterCore {
    /// The last step of making a charge: checks that the store can count it, and moves it into its calendar's period.
    #[inline(always)]
    pub(super) fn place(&self, limit: &Registered, quota: Option<&Quota>, charge: &mut Charge) -> Result<(), Error> {
        let start = quota.and_then(|quota| quota.start);
        if charge.rule.is_large() && !limit.is_local {
            self.stores.require(Feature::LargeNumbers).map_err(|mistake| limit.buckets.fault(&mistake))?;
        }
        match (limit.policy.zone, start) {
            (None, None) => {}
            (None, Some(_)) => return Err(limit.buckets.fault("`Quota::between` needs `algorithm = \"calendar\"`")),
            (Some(zone), start) => {
                *charge = charge.in_period(start.map_or(Calendar::Zone(zone), Calendar::From), &self.clock);
            }
        }
        Ok(())
    }

    /// Tells metrics, headers and callbacks of a charge that was taken.
    #[inline(always)]
    pub(super) fn report_allowed(&self, buckets: &Arc<Buckets>, charge: &Charge, verdict: &Verdict64, cx: &Context) {
        buckets.count(Outcome::Allowed, charge.shadow);
        headers::record(cx, buckets, charge, verdict);
        if !self.callbacks.allowed.is_empty() {
            let verdict = Verdict64 { receipt: None, ..*verdict };
            self.callbacks.run(cx, &Decision { buckets: Arc::clone(buckets), charge: *charge, verdict });
        }
    }

    /// Tells metrics, the log, the list of refusals and callbacks of a charge that did not fit.
    pub(super) fn report_refused(&self, decision: &Decision, is_local: bool, inputs: &KeyInputs<'_>, now: Duration) {
        decision.buckets.count(decision.outcome(), decision.is_shadow());
        self.recent.record(decision, is_local, inputs, &self.addresses, now);
        if let Some(cx) = inputs.cx {
            self.callbacks.run(cx, decision);
        }
    }

    pub(super) fn refusal(&self, cx: Option<&Context>, decision: &Decision) -> Error {
        cx.inspect(|cx| cx.mark(Disposition::Refused));
        // A queued message has no caller to read the application's wording, and its consumer acts on the standard error.
        match self.callbacks.refusal.as_ref().zip(cx.filter(|cx| cx.caller().transport() != "queue")) {
            Some((refusal, cx)) => refusal(cx, decision),
            None => decision.to_error(),
        }
    }
}

impl Callbacks {
    pub(super) fn any(&self) -> bool {
        self.refusal.is_some() || [&self.allowed, &self.refused, &self.banned].iter().any(|list| !list.is_empty())
    }

    pub(super) fn run(&self, cx: &Context, decision: &Decision) {
        let lists: &[&[Callback]] = match decision.outcome() {
            Outcome::Allowed => &[&self.allowed],
            Outcome::Refused => &[&self.refused],
            Outcome::Banned => &[&self.refused, &self.banned],
        };
        lists.iter().copied().flatten().for_each(|callback| callback(cx, decision));
    }
}
