//! What can be wrong with a policy. The checks are `const`, so that the compiler runs them on a declared one.

use super::{
    Algorithm, Claim, Count, Penalty,
    counters::calendar::Unit,
    policy::{Cost, KeyBy, MAX_KEYS, Policy},
};

/// What `humantime` makes of "1 month": 30.44 days, in seconds.
const AVERAGE_MONTH: u64 = 2_630_016;

const MAX_WAIT_MILLIS: u128 = 60 * 60 * 1000;

impl Policy {
    /// What is wrong with the policy and how to mend it, if anything is. Whatever takes a policy checks this.
    pub const fn mistake(&self) -> Option<&'static str> {
        if self.is_concurrency && self.has_options_of_a_rate() {
            return Some(
                "a concurrency limit counts the calls that are open at once, and has no `window`, `algorithm`, `cost`, \
                 `count`, `ban` or `penalty`",
            );
        }
        if self.is_concurrency && self.rule.limit_u64() == 0 {
            return Some("a concurrency limit must be at least 1: it is how many calls are open at once");
        }
        if !self.wait.is_zero() && self.rule.counts_refusals() {
            return Some(
                "a limit that makes calls wait cannot also punish them; put `ban` or `penalty` on a second limit",
            );
        }
        if self.wait.as_millis() > MAX_WAIT_MILLIS {
            return Some("`wait` must be at most an hour; for longer, publish the work to a queue");
        }
        if let Err(mistake) = self.rule.validate() {
            return Some(mistake);
        }
        match self.cost {
            Cost::Fixed(0) => return Some("`cost` must be at least 1; to leave calls uncounted, use `exempt`"),
            Cost::Fixed(cost) if cost > self.rule.capacity_u64() => {
                return Some("`cost` is above the limit (or a token bucket's `burst`), so no call could ever pass");
            }
            Cost::Bytes if !matches!(self.count, Count::All) => {
                return Some("bytes that have moved are never given back: remove `count`");
            }
            _ => {}
        }
        if let Some(mistake) = self.mistake_in_calendar() {
            return Some(mistake);
        }
        if matches!(self.name, Some(name) if !is_name(name)) {
            return Some("`name` must be 1 to 128 printable ASCII characters, because it goes into headers");
        }
        if self.key_count > MAX_KEYS {
            return Some("a limit combines at most 8 keys");
        }
        let mut keys = self.keys();
        while let [key, rest @ ..] = keys {
            match key {
                KeyBy::Header(name) if !is_header_name(name) => {
                    return Some("a `header(..)` key takes the name of a header, as in `header(\"x-api-key\")`");
                }
                KeyBy::Global if self.key_count > 1 => {
                    return Some("the \"global\" key counts everyone together, so it cannot be combined with others");
                }
                _ => keys = rest,
            }
        }
        None
    }

    /// What is wrong with this policy in `concurrency_limit(..)`, or else in `rate_limit(..)`.
    #[doc(hidden)]
    pub const fn mistake_as(&self, is_concurrency: bool) -> Option<&'static str> {
        match (self.is_concurrency, is_concurrency) {
            (true, false) => Some("this policy is a concurrency limit: write `concurrency_limit(policy = ..)`"),
            (false, true) => Some("this policy is a rate limit: write `rate_limit(policy = ..)`"),
            _ => self.mistake(),
        }
    }

    const fn has_options_of_a_rate(&self) -> bool {
        let rule = &self.rule;
        rule.window().as_micros() != Claim::LIFETIME.as_micros()
            || rule.counts_refusals()
            || !matches!((rule.algorithm(), self.cost, self.count), (Algorithm::Sliding, Cost::Fixed(1), Count::All))
    }

    /// What is wrong with this policy on a member that anyone may call.
    #[doc(hidden)]
    pub const fn mistake_if_public(&self) -> Option<&'static str> {
        if self.counts_by_session() {
            return Some(
                "a public member has callers with no user or session to count by: use `key = \"ip\"`, \
                 `key = with(..)`, or `access = \"session\"`",
            );
        }
        None
    }

    /// What is wrong with the limits of one place, taken together, if anyone may call there.
    #[doc(hidden)]
    pub const fn mistake_in_public_stack(policies: &[Self]) -> Option<&'static str> {
        match Self::mistake_among_kind(policies, false) {
            None => Self::mistake_among_kind(policies, true),
            mistake => mistake,
        }
    }

    /// A rate limit does not hold back what a concurrency limit is to cap, nor the other way round.
    const fn mistake_among_kind(mut policies: &[Self], is_concurrency: bool) -> Option<&'static str> {
        let mut mistake = None;
        while let [policy, rest @ ..] = policies {
            if !policy.shadow && policy.is_concurrency == is_concurrency {
                if !policy.is_evadable() {
                    return None;
                }
                mistake = Some(
                    "a caller gets around every limit here with a new header, argument or connection: add a limit with \
                     the default key, \"ip\", or, if the key is out of callers' hands, say so with `trust_key`",
                );
            }
            policies = rest;
        }
        mistake
    }

    const fn mistake_in_calendar(&self) -> Option<&'static str> {
        let seconds = self.rule.window().as_secs();
        let is_month = seconds == AVERAGE_MONTH;
        Some(match self.zone {
            None if seconds > 0 && seconds.is_multiple_of(AVERAGE_MONTH) => {
                "a month has no fixed length: use `algorithm = \"calendar\"`, or give the `window` in days"
            }
            Some(_) if Unit::of(self.rule.window()).is_none() || !(is_month || seconds.is_multiple_of(86_400)) => {
                "the `window` of a calendar quota is \"1 day\", \"1 week\" or \"1 month\""
            }
            Some(_) if !matches!(self.rule.penalty(), Penalty::None) => {
                "a calendar quota resets on its boundary, which a `penalty` cannot put off: remove it"
            }
            _ => return None,
        })
    }

    /// Whether a caller can have a fresh bucket at will. Beside another key, an argument names what the call is about.
    const fn is_evadable(&self) -> bool {
        let (mut keys, mut has_only_arguments) = (self.keys(), true);
        while let [key, rest @ ..] = keys {
            if matches!(key, KeyBy::Header(_) | KeyBy::Connection) {
                return !self.trusts_key;
            }
            has_only_arguments &= matches!(key, KeyBy::Arg(_) | KeyBy::WithArgs(_));
            keys = rest;
        }
        has_only_arguments && !self.trusts_key
    }
}

const fn is_name(name: &str) -> bool {
    let mut bytes = name.as_bytes();
    while let [b' '..=b'~', rest @ ..] = bytes {
        bytes = rest;
    }
    bytes.is_empty() && matches!(name.len(), 1..=128)
}

/// A token of RFC 9110. `HeaderName` checks the same, but in a `const` it can only panic.
const fn is_header_name(name: &str) -> bool {
    let mut bytes = name.as_bytes();
    while let [
        b'!' | b'#'..=b'\'' | b'*' | b'+' | b'-' | b'.' | b'0'..=b'9' | b'A'..=b'Z' | b'^'..=b'z' | b'|' | b'~',
        rest @ ..,
    ] = bytes
    {
        bytes = rest;
    }
    bytes.is_empty() && !name.is_empty()
}
