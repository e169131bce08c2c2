//! Checking, refunding and resetting a limit from code.

use std::{fmt, net::IpAddr, sync::Arc, time::Duration};

use serde::Serialize;

use super::{
    ArgValues, Decision, KeyValue, Limiter, Policy, Quota,
    changes::Standing,
    concurrency::verdict,
    counters::{Charge, Outcome, Receipt, Verdict64},
    headers,
    identity::{CallerId, Counted},
    keys::{KeyInputs, Resolved},
    limiter::missing_name,
    registry::Registered,
    stores::unavailable,
};
use crate::{BuildError, Caller, Context, Error, Result};

/// One policy of a [`Limiter`], to charge and inspect from code. It uses the same buckets as the members and routes
/// that name the policy.
///
/// Its methods fail with a 503 if the store does (for a charge or a peek, only under `on_store_error = "deny"`), and
/// with a 500 if the [`Subject`] lacks what the policy counts by, or its quota. Under a shadow, `check`, `enforce` and
/// `refund` fail for neither reason.
///
/// Of a [concurrency limit](Policy::concurrency), `peek` tells how many more calls can be open. Only a call can hold
/// its leases, so `check` and `enforce` fail with a 500, and `reset` frees none.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use std::time::Duration;
/// use wrpc::limit::{KeyBy, Limiter, Policy, Subject};
///
/// const TEXTS: Policy = Policy::new(3, Duration::from_secs(3600)).name("texts").key(KeyBy::Arg("phone"));
/// let texts = Limiter::builder().build()?.limit(TEXTS)?;
/// let phone = || Subject::new().arg("phone", "+1 555 0100");
///
/// let decision = texts.enforce(phone()).await?;
/// assert_eq!(decision.remaining(), 2);
///
/// // The text could not be sent, so it does not count.
/// texts.refund(decision).await?;
/// assert_eq!(texts.peek(phone()).await?.remaining(), 3);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Limit {
    pub(super) limiter: Limiter,
    pub(super) registered: Registered,
}

/// Whom a [`Limit`] is asked about: a call's `&Context`, an `IpAddr`, a [`Caller`], or values given one by one.
///
/// The policy takes what it counts by and ignores the rest. Its functions and the limiter's callbacks run only for a
/// subject that is made from a context. Under a policy with `limit_with`, any other subject needs a
/// [`quota`](Self::quota), and so does one that names another [`user`](Self::user) than its context's.
/// A function that takes a member's parameters never runs here: give its [`quota`](Self::quota) or its
/// [`value`](Self::value). Such an `exempt` exempts no subject.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Subject<'a> {
    cx: Option<&'a Context>,
    caller: Option<Caller>,
    user: Option<&'a str>,
    args: ArgValues,
    values: Vec<Result<KeyValue>>,
    cost: Option<u64>,
    quota: Option<Quota>,
}

impl<'a> Subject<'a> {
    /// Nobody in particular, which is enough for a `"global"` key.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the user for a `"user"` key.
    pub fn user(self, user: &'a str) -> Self {
        Self { user: Some(user), ..self }
    }

    /// Gives the value for the key `arg(name)`. As in a call, text is trimmed and lower-cased unless a guard names
    /// the argument.
    pub fn arg(self, name: &'static str, value: &(impl Serialize + ?Sized)) -> Self {
        Self { args: self.args.key(name, value), ..self }
    }

    /// Gives the value for the next `with(..)` key, in place of what its function would give.
    pub fn value(mut self, value: &(impl Serialize + ?Sized)) -> Self {
        self.values.push(KeyValue::exact(value));
        self
    }

    /// Charges this much in place of the policy's cost.
    pub fn cost(self, cost: u64) -> Self {
        Self { cost: Some(cost), ..self }
    }

    /// Goes by these numbers in place of the policy's.
    pub fn quota(self, quota: Quota) -> Self {
        Self { quota: Some(quota), ..self }
    }

    /// Whether the context, if there is one, is that of the user who is asked about.
    fn has_own_context(&self) -> bool {
        self.cx.is_some_and(|cx| self.user.is_none_or(|user| cx.session().is_some_and(|it| it.user() == user)))
    }

    fn inputs(&self) -> KeyInputs<'_> {
        let caller = self.caller.as_ref().or(self.cx.map(Context::caller));
        KeyInputs { caller, cx: self.cx, user: self.user, args: &self.args }
    }
}

impl<'a> From<&'a Context> for Subject<'a> {
    fn from(cx: &'a Context) -> Self {
        Self { cx: Some(cx), ..Self::default() }
    }
}

impl From<Caller> for Subject<'_> {
    fn from(caller: Caller) -> Self {
        Self { caller: Some(caller), ..Self::default() }
    }
}

impl From<IpAddr> for Subject<'_> {
    fn from(address: IpAddr) -> Self {
        Caller::from_address(address).into()
    }
}

impl Limiter {
    /// Puts a named policy to use from code.
    pub fn limit(&self, policy: Policy) -> Result<Limit, BuildError> {
        let name = policy.name.ok_or_else(|| missing_name(&policy));
        self.handle(name.and_then(|name| self.0.registry.register(policy, name, "`Limiter::limit`")))
    }

    /// Finds a limit that was declared elsewhere, such as `"auth/login"`.
    pub fn limit_named(&self, name: &str) -> Result<Limit, BuildError> {
        self.handle(self.0.registry.find(name))
    }

    fn handle(&self, registered: Result<Registered, String>) -> Result<Limit, BuildError> {
        Ok(Limit { limiter: self.clone(), registered: registered.map_err(BuildError::new)? })
    }
}

/// A limit that cannot be set up is the program's fault: a 500.
impl From<BuildError> for Error {
    fn from(mistake: BuildError) -> Self {
        Self::internal(mistake)
    }
}

impl Limit {
    /// The policy, with the override from [configuration](super::LimiterBuilder::overrides) if there is one.
    pub fn policy(&self) -> &Policy {
        &self.registered.policy
    }

    /// Charges the subject, and leaves it to you to act on the decision. The policy's `count` plays no part: use
    /// [`refund`](Self::refund).
    pub async fn check<'a>(&self, subject: impl Into<Subject<'a>>) -> Result<Decision> {
        Ok(self.charge(&subject.into()).await?.0)
    }

    /// Charges the subject, and fails with the limiter's refusal if it is over the limit. For a subject made from a
    /// context, the call's HTTP answer gets the limit's headers.
    pub async fn enforce<'a>(&self, subject: impl Into<Subject<'a>>) -> Result<Decision> {
        let subject = subject.into();
        let (decision, counted) = self.charge(&subject).await?;
        if let Some(cx) = subject.cx.filter(|_| counted) {
            headers::record(cx, &decision.buckets, &decision.charge, &decision.verdict);
        }
        if decision.is_allowed() { Ok(decision) } else { Err(self.limiter.0.refusal(subject.cx, &decision)) }
    }

    /// Tells whether a charge would pass and what is left, and changes nothing.
    pub async fn peek<'a>(&self, subject: impl Into<Subject<'a>>) -> Result<Decision> {
        let (subject, mut policy) = (subject.into(), *self.policy());
        // That the one who asks is exempt says nothing of the user who is asked about.
        policy.exempt = policy.exempt.filter(|_| subject.has_own_context());
        let resolved = self.resolve_functions(&subject, policy).await?;
        let (charge, standing) = self.prepare(&subject, resolved)?;
        let verdict = match standing {
            Standing::Counted => self.peek_charge(&charge).await?,
            Standing::Exempt => return Ok(self.uncounted(charge)),
            Standing::Banned(wait) => verdict(&charge, Outcome::Banned, 0, wait),
        };
        Ok(self.decision(charge, verdict))
    }

    pub(super) async fn peek_charge(&self, charge: &Charge) -> Result<Verdict64> {
        let (core, is_local) = (&self.limiter.0, self.registered.is_local);
        match self.policy().is_concurrency {
            true => core.peek_leases(charge, is_local).await,
            false => core.stores.peek(charge, is_local, core.clock.now()).await,
        }
    }

    /// Gives back what `decision` took, as far as it still counts. A refusal or a peek took nothing.
    pub async fn refund(&self, decision: Decision) -> Result<()> {
        self.check_own(&decision, "refund")?;
        let Some(receipt) = decision.verdict.receipt else { return Ok(()) };
        let core = &self.limiter.0;
        let store = core.stores.pick(self.registered.is_local);
        let refunded = store.refund(&decision.charge, receipt, core.clock.now()).await;
        if decision.charge.shadow { Ok(()) } else { refunded.map_err(unavailable) }
    }

    /// Replaces what `decision` took by what the work really cost. A refusal or a peek took nothing, and stays so.
    ///
    /// A lower cost gives back the difference, as far as it still counts. A higher one is charged whether or not it
    /// fits, and the subject is then refused until enough has come back.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// use wrpc::{limit::{Limiter, Subject}, policy};
    ///
    /// let tokens = Limiter::builder().build()?.limit(policy!(name = "tokens", limit = 1000, window = "1m", key = "global"))?;
    /// let reserved = tokens.enforce(Subject::new().cost(100)).await?;
    /// tokens.settle(reserved, 1200).await?;
    /// assert!(!tokens.check(Subject::new()).await?.is_allowed());
    /// # Ok(()) }
    /// ```
    pub async fn settle(&self, decision: Decision, cost: u64) -> Result<()> {
        self.check_own(&decision, "settle")?;
        let (core, is_local) = (&self.limiter.0, self.registered.is_local);
        core.check_settling(&self.registered)?;
        let Some(receipt) = decision.verdict.receipt else { return Ok(()) };
        let receipt = Some(receipt).filter(|receipt| *receipt != Receipt::NONE);
        core.stores.settle(decision.charge, receipt, cost, is_local, &core.clock).await.map(drop)
    }

    /// Empties the subject's bucket, and lifts the penalty or ban that its refusals have earned.
    ///
    /// Under a calendar policy with `limit_with`, the subject's quota says which period that is, so it is needed here too.
    pub async fn reset<'a>(&self, subject: impl Into<Subject<'a>>) -> Result<()> {
        let (subject, mut policy) = (subject.into(), *self.policy());
        (policy.exempt, policy.limit_with) = (None, policy.zone.and(policy.limit_with));
        let (charge, _) = self.prepare(&subject, self.resolve_functions(&subject, policy).await?)?;
        self.limiter.0.reset(&self.registered.buckets.name, &[(charge, self.registered.is_local)], false).await
    }

    /// Whom the policy takes the subject for.
    pub(super) async fn identify(&self, subject: &Subject<'_>) -> Result<Counted> {
        let mut policy = *self.policy();
        (policy.exempt, policy.limit_with) = (None, None);
        let (charge, _) = self.prepare(subject, self.resolve_functions(subject, policy).await?)?;
        Ok(subject.inputs().identify(policy.keys(), CallerId::of(&charge.key), &self.limiter.0.addresses))
    }

    fn check_own(&self, decision: &Decision, action: &str) -> Result<()> {
        match Arc::ptr_eq(&decision.buckets, &self.registered.buckets) {
            true => Ok(()),
            false => Err(Error::internal(format!("{self:?} cannot {action} another limit's {decision:?}"))),
        }
    }

    /// The decision, and whether the subject is counted at all.
    async fn charge(&self, subject: &Subject<'_>) -> Result<(Decision, bool)> {
        if self.policy().is_concurrency {
            return Err(Error::internal(format!("{self:?} is a concurrency limit: put it on a member or a layer")));
        }
        let resolved = self
            .resolve_functions(subject, *self.policy())
            .await
            .or_else(|error| self.policy().skip_if_shadow(error))?;
        let uncounted = |error| {
            self.policy().free_charge_if_shadow(error, &self.registered.buckets.space).map(|it| (it, Standing::Exempt))
        };
        let (charge, standing) = self.prepare(subject, resolved).or_else(uncounted)?;
        let (core, is_local) = (&self.limiter.0, self.registered.is_local);
        let now = core.clock.now();
        let verdict = match standing {
            Standing::Counted => core.stores.charge(&[charge], is_local.into(), now).await?.pop(),
            Standing::Exempt => return Ok((self.uncounted(charge), false)),
            Standing::Banned(wait) => Some(verdict(&charge, Outcome::Banned, 0, wait)),
        };
        let mut decision = self.decision(charge, verdict.expect("a guarded store gives a verdict for each charge"));
        if decision.outcome() == Outcome::Allowed {
            // A store gives no receipt for a cost of 0, which can be settled like any other.
            decision.verdict.receipt.get_or_insert(Receipt::NONE);
            decision.buckets.count(Outcome::Allowed, charge.shadow);
            subject.cx.inspect(|cx| core.callbacks.run(cx, &decision));
        } else {
            core.report_refused(&decision, is_local, &subject.inputs(), now);
        }
        Ok((decision, true))
    }

    /// Asks the functions of `policy` for what the subject does not give itself.
    async fn resolve_functions(&self, subject: &Subject<'_>, mut policy: Policy) -> Result<Resolved> {
        self.limiter.0.changes_loaded().await;
        policy.limit_with = policy.limit_with.filter(|_| subject.quota.is_none());
        policy.exempt = policy.exempt.filter(|exempt| exempt.label().is_none());
        if !subject.values.is_empty() {
            policy.key_count = 0;
        }
        if policy.limit_with.is_some_and(|function| function.label().is_some() || !subject.has_own_context()) {
            return Err(Error::internal(format!(
                "{self:?} has `limit_with`, which needs the subject's own call: give its quota with `Subject::quota`"
            )));
        }
        let resolved = match subject.cx {
            Some(cx) => policy.resolve_functions(cx, &subject.args).await?,
            None => Resolved::default(),
        };
        Ok(Resolved { quota: subject.quota.or(resolved.quota), ..resolved })
    }

    /// The subject's charge, and whether it is counted.
    fn prepare(&self, subject: &Subject<'_>, mut resolved: Resolved) -> Result<(Charge, Standing)> {
        if !subject.values.is_empty() {
            resolved.keys = subject.values.iter().map(|value| value.clone().map(Some)).collect::<Result<_>>()?;
        }
        let (inputs, addresses) = (subject.inputs(), &self.limiter.0.addresses);
        let buckets = &self.registered.buckets;
        let mut charge = self.policy().blank_charge(&buckets.space);
        inputs.fill(&mut charge, self.policy(), &resolved, &buckets.exact_keys, addresses)?;
        let standing = self.limiter.0.adjust(&self.registered, resolved.quota.as_ref(), &mut charge);
        self.limiter.0.place(&self.registered, resolved.quota.as_ref(), &mut charge)?;
        let is_allowed = inputs.caller.is_some_and(|caller| addresses.allows(caller));
        let standing = if resolved.exempt || is_allowed { Standing::Exempt } else { standing };
        Ok((charge.with_cost_u64(subject.cost.unwrap_or(charge.cost_u64())), standing))
    }

    fn uncounted(&self, charge: Charge) -> Decision {
        let (limit, remaining) = (charge.rule.limit_u64(), charge.rule.capacity_u64());
        self.decision(
            charge,
            Verdict64 { outcome: Outcome::Allowed, limit, remaining, wait: Duration::ZERO, receipt: None },
        )
    }

    fn decision(&self, charge: Charge, verdict: Verdict64) -> Decision {
        Decision { buckets: Arc::clone(&self.registered.buckets), charge, verdict }
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Limit").field(&self.registered.buckets.name).finish()
    }
}
