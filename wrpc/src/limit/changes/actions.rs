//! Making a change from code.

use std::time::Duration;

use super::{Change, Effect, unix_millis};
use crate::{
    Error, Result,
    limit::{
        Limit, Limiter, Override, Subject,
        identity::{CallerId, Counted},
    },
};

const MAX_EXPIRY: Duration = Duration::from_secs(3660 * 24 * 60 * 60);

/// Changes at run time.
///
/// A change holds on this node when its method returns, and within a second on every node that shares the store. It
/// lasts until it is lifted or its `expiry` is up. In Redis it outlives a restart; in memory it belongs to this limiter.
/// While the store is down, each node keeps the changes that it knows.
///
/// The subject gives what the policy counts by, as for [`check`](Self::check). Calls that the policy does not count,
/// because of its `exempt` or the allow list, meet no change either.
///
/// These methods fail with a 400 for numbers that the policy could not be declared with, a 409 once there are 10,000
/// changes, a 503 while the store is down, and a 500 if the store has no [`Records`](crate::limit::Records).
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use std::time::Duration;
/// use wrpc::limit::{Limiter, Override, Subject};
///
/// let api = Limiter::builder().build()?.limit(wrpc::policy!(name = "api", limit = 60, window = "1m", key = "user"))?;
/// let acme = || Subject::new().user("acme");
///
/// api.set_override_for(acme(), Override { limit: Some(600), ..Override::default() }, None).await?;
/// api.ban(acme(), Some(Duration::from_secs(3600))).await?;
/// assert!(!api.check(acme()).await?.is_allowed());
///
/// api.lift(acme()).await?;
/// assert_eq!(api.check(acme()).await?.remaining(), 599);
/// # Ok(()) }
/// ```
impl Limit {
    /// Replaces the policy's numbers, and any earlier override. A quota from `limit_with` still comes first.
    /// `Override::default()` brings back the declared numbers.
    pub async fn set_override(&self, numbers: Override, expiry: Option<Duration>) -> Result<()> {
        self.change(None, Effect::Override(numbers), expiry).await
    }

    /// Gives the subject numbers of its own, which come before all others. `Override::default()` takes them away.
    pub async fn set_override_for<'a>(
        &self,
        subject: impl Into<Subject<'a>>,
        numbers: Override,
        expiry: Option<Duration>,
    ) -> Result<()> {
        self.change(Some(subject.into()), Effect::Override(numbers), expiry).await
    }

    /// Refuses the subject's calls under this policy with a 403, even if it is a shadow. It replaces an exemption.
    ///
    /// Calls and streams that are open go on, a call that the policy holds is refused when its turn comes, and a
    /// consumer's messages wait. A ban with no expiry reports a wait of a day.
    pub async fn ban<'a>(&self, subject: impl Into<Subject<'a>>, expiry: Option<Duration>) -> Result<()> {
        self.change(Some(subject.into()), Effect::Ban, expiry).await
    }

    /// Leaves the subject's calls uncounted by this policy. It replaces a ban.
    pub async fn exempt<'a>(&self, subject: impl Into<Subject<'a>>, expiry: Option<Duration>) -> Result<()> {
        self.change(Some(subject.into()), Effect::Exempt, expiry).await
    }

    /// Ends the subject's [`ban`](Self::ban) or [exemption](Self::exempt). A ban that refusals have earned ends with
    /// [`reset`](Self::reset).
    pub async fn lift<'a>(&self, subject: impl Into<Subject<'a>>) -> Result<()> {
        self.change(Some(subject.into()), Effect::Ban, Some(Duration::ZERO)).await
    }

    async fn change(&self, subject: Option<Subject<'_>>, effect: Effect, expiry: Option<Duration>) -> Result<()> {
        let caller = match &subject {
            Some(subject) => Some(self.identify(subject).await?),
            None => None,
        };
        let policy = Some(self.registered.buckets.name.to_string());
        self.limiter.change(self.limiter.draft(policy, caller, effect, expiry)?).await
    }
}

impl Limiter {
    /// Checks a change, and dates it. With an `expiry` of zero it lifts the one that it replaces.
    pub(in crate::limit) fn draft(
        &self,
        policy: Option<String>,
        caller: Option<Counted>,
        effect: Effect,
        expiry: Option<Duration>,
    ) -> Result<Change> {
        let expiry = if effect == Effect::Override(Override::default()) { Some(Duration::ZERO) } else { expiry };
        // A change can be lifted even if its policy is gone.
        if expiry != Some(Duration::ZERO) {
            self.check_change(policy.as_deref(), caller.as_ref(), &effect, expiry).map_err(invalid)?;
        }
        let at = unix_millis(self.0.clock.wall());
        // A lifted change has ended by every node's clock.
        let until = expiry.map(|expiry| if expiry.is_zero() { 0 } else { at + expiry.as_millis() as u64 });
        Ok(Change { policy, caller, effect, at, until, by: None, note: String::new() })
    }

    pub(in crate::limit) async fn change(&self, change: Change) -> Result<()> {
        self.0.write(&change).await?;
        let Change { policy, caller, effect, until, by, note, .. } = change;
        let caller = caller.map(|caller| caller.label);
        match until {
            Some(0) => tracing::info!(policy, caller, ?effect, by, note, "a change to a rate limit was lifted"),
            _ => tracing::info!(policy, caller, ?effect, until, by, note, "a rate limit was changed"),
        }
        Ok(())
    }

    fn check_change(
        &self,
        policy: Option<&str>,
        caller: Option<&Counted>,
        effect: &Effect,
        expiry: Option<Duration>,
    ) -> Result<(), String> {
        if expiry.is_some_and(|expiry| expiry > MAX_EXPIRY) {
            return Err("an expiry is at most 10 years; leave it out for a change that stays".into());
        }
        match (policy.map(|name| self.0.registry.find(name)).transpose()?, caller, effect) {
            (Some(limit), _, Effect::Override(numbers)) => {
                let policy = numbers.apply(limit.policy);
                if let Some(mistake) = numbers.mistake_at_run_time(&limit.policy).or(policy.mistake()) {
                    return Err(mistake.into());
                }
                if limit.is_local { Ok(()) } else { self.0.stores.fit(&policy) }
            }
            (None, _, Effect::Override(_)) => Err("an override needs a policy".into()),
            (Some(_), Some(_), _) => Ok(()),
            (None, Some(caller), _) if caller.id != CallerId::EVERYONE => Ok(()),
            _ => Err("a ban or exemption needs a caller".into()),
        }
    }
}

pub(in crate::limit) fn invalid(mistake: String) -> Error {
    Error::refusal(400, "invalid_change", format!("This cannot be done: {mistake}"))
}
