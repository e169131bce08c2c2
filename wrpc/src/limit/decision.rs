//! What the limiter decided, and how a refusal is worded.

use std::{fmt, sync::Arc, time::Duration};

use super::{
    counters::{Charge, Outcome, Verdict64},
    registry::Buckets,
};
use crate::{Error, protocol::LimitDetails};

/// One limit's answer to one call. Callbacks see it, and [`Limit`](super::Limit) returns it.
pub struct Decision {
    pub(super) buckets: Arc<Buckets>,
    pub(super) charge: Charge,
    pub(super) verdict: Verdict64,
}

impl Decision {
    /// The name of the policy.
    pub fn policy(&self) -> &str {
        &self.buckets.name
    }

    /// Whether the call is within the limit, over it, or banned. For a shadow policy, what it would have been.
    pub fn outcome(&self) -> Outcome {
        self.verdict.outcome
    }

    /// Whether the call may go on, as it always may under a shadow policy.
    pub fn is_allowed(&self) -> bool {
        self.verdict.is_allowed() || self.is_shadow()
    }

    /// Whether the policy only counts and reports.
    pub fn is_shadow(&self) -> bool {
        self.charge.shadow
    }

    /// The limit that holds for this caller.
    pub fn limit(&self) -> u64 {
        self.verdict.limit
    }

    /// The window that holds for this caller.
    pub fn window(&self) -> Duration {
        self.charge.rule.window()
    }

    /// What is left; 0 after a refusal.
    pub fn remaining(&self) -> u64 {
        self.verdict.remaining
    }

    /// After a refusal, how long until the same call can pass. Otherwise, how long until some quota comes back.
    pub fn wait(&self) -> Duration {
        self.verdict.wait
    }

    /// The standard refusal: a 429, or a 403 under a ban.
    pub fn to_error(&self) -> Error {
        let (cost, capacity) = (self.charge.cost_u64(), self.charge.rule.capacity_u64());
        let retry = || retry_in(whole_seconds(self.wait()));
        let (code, reason, message) = match self.outcome() {
            Outcome::Banned => (403, "banned", retry()),
            _ if self.buckets.is_concurrency => {
                (429, "concurrency_limited", format!("Too many calls at once: the limit is {}", self.limit()))
            }
            _ if self.is_too_costly() => {
                let message = format!("Rate limit exceeded: this call costs {cost}, and at most {capacity} can pass");
                (429, "cost_too_high", message)
            }
            _ => (429, "rate_limited", retry()),
        };
        let retry_after_ms = u64::try_from(self.wait().as_micros().div_ceil(1000)).unwrap_or(u64::MAX);
        let details = LimitDetails { retry_after_ms, limit: self.limit(), policy: self.policy().into() };
        Error::new(code, message).with_refusal_details(reason, Some(details))
    }

    /// Whether no wait would help. A limit of 0 is not the call's fault, and may be raised.
    pub(super) fn is_too_costly(&self) -> bool {
        (1..self.charge.cost_u64()).contains(&self.charge.rule.capacity_u64())
    }

    /// Orders the refusals of one call: the caller hears of the greatest.
    pub(super) fn severity(&self) -> impl Ord + use<> {
        (self.outcome() == Outcome::Banned, self.is_too_costly(), self.wait())
    }
}

impl fmt::Debug for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decision")
            .field("policy", &self.policy())
            .field("outcome", &self.outcome())
            .field("limit", &self.limit())
            .field("remaining", &self.remaining())
            .field("wait", &self.wait())
            .field("shadow", &self.is_shadow())
            .finish()
    }
}

/// Rounds up, so that a client who waits this long is not refused again.
pub(super) fn whole_seconds(duration: Duration) -> u64 {
    duration.as_secs().saturating_add(u64::from(duration.subsec_nanos() > 0))
}

/// Words a wait as `@fastify/rate-limit` does: the nearest whole number of the largest unit that fits.
fn retry_in(seconds: u64) -> String {
    const UNITS: [(u64, &str); 4] = [(31_557_600, " year"), (86_400, " day"), (3_600, " hour"), (60, " minute")];
    let (size, unit) = UNITS.into_iter().find(|(size, _)| seconds >= *size).unwrap_or((1, " second"));
    let count = seconds.saturating_add(size / 2) / size;
    ["Rate limit exceeded, retry in ", itoa::Buffer::new().format(count), unit, if count == 1 { "" } else { "s" }]
        .concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_a_wait_in_its_largest_unit() {
        for (seconds, words) in [
            (1, "1 second"),
            (59, "59 seconds"),
            (60, "1 minute"),
            (89, "1 minute"),
            (90, "2 minutes"),
            (3_590, "60 minutes"),
            (3_600, "1 hour"),
            (172_800, "2 days"),
            (31_557_600, "1 year"),
        ] {
            assert_eq!(retry_in(seconds), format!("Rate limit exceeded, retry in {words}"));
        }
    }
}
