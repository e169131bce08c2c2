//! The numbers of a limit.

use std::time::Duration;

/// Stores count time in microseconds, which a Lua number still holds exactly.
pub(super) type Micros = u64;

const MIN_SPAN: Micros = 1_000;
pub(super) const MAX_SPAN: Micros = 3_660 * 24 * 60 * 60 * 1_000_000;

/// The highest limit. A Lua number holds every whole number up to here, and a little beyond.
pub(in crate::limit) const MAX_LIMIT: u64 = 9_000_000_000_000_000;

/// The most that a counter holds, debt included.
pub(super) const MAX_AMOUNT: u64 = (1 << 53) - 1;

/// `number`, or `u32::MAX` if it is larger.
#[inline]
pub(super) const fn saturate(number: u64) -> u32 {
    if number > u32::MAX as u64 { u32::MAX } else { number as u32 }
}

#[inline]
pub(super) const fn micros(duration: Duration) -> Micros {
    duration.as_secs().saturating_mul(1_000_000).saturating_add(duration.subsec_micros() as u64)
}

/// How much one key may use, and what happens when it asks for more.
///
/// Its limit and burst have 64 bits. The methods that take or give a `u32` serve a [`Store`](super::Store) without
/// [`Feature::LargeNumbers`](super::Feature::LargeNumbers), which never sees a larger one.
///
/// ```
/// use std::time::Duration;
/// use wrpc::limit::Rule;
///
/// const LOGIN: Rule = Rule::new(5, Duration::from_secs(60)).with_ban(10).with_ban_for(Duration::from_secs(3600));
/// const _: () = assert!(LOGIN.validate().is_ok());
///
/// assert!(LOGIN.with_burst(20).validate().unwrap_err().contains("token_bucket"));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rule {
    limit: u64,
    window: Micros,
    algorithm: Algorithm,
    burst: Option<u64>,
    ban: Option<u32>,
    ban_for: Option<Micros>,
    penalty: Penalty,
    on_store_error: OnStoreError,
}

/// The numbers of a rule that may differ between the calls of one key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Allowance {
    limit: u64,
    capacity: u64,
    window: Micros,
}

/// How used quota comes back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Algorithm {
    /// Never more than the limit in any interval of one window. Exact for limits up to 10; above that, quota may
    /// come back up to a tenth of the window late.
    #[default]
    Sliding,
    /// The window starts at a key's first call. Up to twice the limit can pass around its edge.
    Fixed,
    /// A steady rate of the limit per window, with bursts up to [`Rule::capacity`].
    TokenBucket,
}

/// What a refusal costs the caller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Penalty {
    /// Nothing.
    #[default]
    None,
    /// Each refusal restarts the window.
    Restart,
    /// The nth refusal in a row waits 2<sup>n-1</sup> windows, up to a day (or one window, if that is longer).
    Backoff,
}

/// What to do with a call while the store does not answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum OnStoreError {
    /// Go on limiting in this node's memory: at worst, the limit once per node. Callers that this node saw
    /// refused or banned stay blocked until their wait ends.
    #[default]
    Local,
    /// Let it through.
    Allow,
    /// Fail it.
    Deny,
}

impl Rule {
    /// At most `limit` in any `window`.
    pub const fn new(limit: u32, window: Duration) -> Self {
        Self {
            limit: limit as u64,
            window: micros(window),
            algorithm: Algorithm::Sliding,
            burst: None,
            ban: None,
            ban_for: None,
            penalty: Penalty::None,
            on_store_error: OnStoreError::Local,
        }
    }

    /// Replaces the limit. It may differ from call to call for one key, and what was used stays used.
    pub const fn with_limit(self, limit: u32) -> Self {
        self.with_limit_u64(limit as u64)
    }

    /// As [`with_limit`](Self::with_limit), for any limit.
    pub const fn with_limit_u64(self, limit: u64) -> Self {
        Self { limit, ..self }
    }

    /// Replaces the window. It may differ from call to call too: each call is judged by its own window.
    pub const fn with_window(self, window: Duration) -> Self {
        Self { window: micros(window), ..self }
    }

    /// Sets the algorithm. Each algorithm keeps its own counter for a key.
    pub const fn with_algorithm(self, algorithm: Algorithm) -> Self {
        Self { algorithm, ..self }
    }

    /// Sets how much a token bucket holds; by default, the limit.
    pub const fn with_burst(self, burst: u32) -> Self {
        self.with_burst_u64(burst as u64)
    }

    /// As [`with_burst`](Self::with_burst), for any burst.
    pub const fn with_burst_u64(self, burst: u64) -> Self {
        Self { burst: Some(burst), ..self }
    }

    /// Bans a key that has been refused this many times in a window; with 0, at the first refusal.
    pub const fn with_ban(self, refusals: u32) -> Self {
        Self { ban: Some(refusals), ..self }
    }

    /// Sets how long a ban lasts; by default, until the window ends.
    pub const fn with_ban_for(self, duration: Duration) -> Self {
        Self { ban_for: Some(micros(duration)), ..self }
    }

    /// Sets what a refusal costs.
    pub const fn with_penalty(self, penalty: Penalty) -> Self {
        Self { penalty, ..self }
    }

    /// Sets what happens while the store does not answer.
    pub const fn with_on_store_error(self, on_store_error: OnStoreError) -> Self {
        Self { on_store_error, ..self }
    }

    /// Checks that the numbers make sense together, and otherwise says how to mend them.
    pub const fn validate(&self) -> Result<(), &'static str> {
        Err(match *self {
            Self { limit: 0, .. } => "`limit` must be at least 1: it is how many calls pass in one window",
            Self { window: ..MIN_SPAN, .. } => "`window` must be at least a millisecond, as in `window = \"60s\"`",
            Self { window, .. } if window > MAX_SPAN => "`window` must be at most 10 years",
            Self { burst: Some(_), algorithm: Algorithm::Sliding | Algorithm::Fixed, .. } => {
                "`burst` applies only to a token bucket: add `algorithm = \"token_bucket\"`, or remove `burst`"
            }
            Self { burst: Some(0), .. } => "`burst` must be at least 1: it is how many calls pass at once",
            _ if self.limit > MAX_LIMIT || self.capacity_u64() > MAX_LIMIT => {
                "`limit` and `burst` must be at most 9_000_000_000_000_000"
            }
            Self { ban_for: Some(_), ban: None, .. } => {
                "`ban_for` needs `ban`, the number of refusals that lead to a ban, as in `ban = 3`"
            }
            Self { ban_for: Some(..MIN_SPAN), .. } => {
                "`ban_for` must be at least a millisecond; leave it out to ban until the window ends"
            }
            Self { ban_for: Some(ban_for), .. } if ban_for > MAX_SPAN => "`ban_for` must be at most 10 years",
            _ => return Ok(()),
        })
    }

    /// How much passes in one window, up to `u32::MAX`.
    pub const fn limit(&self) -> u32 {
        saturate(self.limit)
    }

    /// How much passes in one window.
    #[inline]
    pub const fn limit_u64(&self) -> u64 {
        self.limit
    }

    /// The window.
    pub const fn window(&self) -> Duration {
        Duration::from_micros(self.window)
    }

    /// The algorithm.
    pub const fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    /// [`capacity_u64`](Self::capacity_u64), up to `u32::MAX`.
    pub const fn capacity(&self) -> u32 {
        saturate(self.capacity_u64())
    }

    /// The most that passes at once, and so the highest cost that can ever pass: the burst, or else the limit.
    #[inline]
    pub const fn capacity_u64(&self) -> u64 {
        match (self.algorithm, self.burst) {
            (Algorithm::TokenBucket, Some(burst)) if self.limit > 0 => burst,
            _ => self.limit,
        }
    }

    /// How many refusals lead to a ban.
    pub const fn ban(&self) -> Option<u32> {
        self.ban
    }

    /// How long a ban lasts, if not until the window ends.
    pub const fn ban_for(&self) -> Option<Duration> {
        match self.ban_for {
            Some(ban_for) => Some(Duration::from_micros(ban_for)),
            None => None,
        }
    }

    /// What a refusal costs.
    pub const fn penalty(&self) -> Penalty {
        self.penalty
    }

    /// What happens while the store does not answer.
    pub const fn on_store_error(&self) -> OnStoreError {
        self.on_store_error
    }

    /// Whether a store needs [`Feature::LargeNumbers`](super::Feature::LargeNumbers) for it.
    pub(in crate::limit) fn is_large(&self) -> bool {
        self.limit.max(self.capacity_u64()) > u32::MAX.into()
    }

    /// The window, held in range so that a rule which was never validated cannot break the arithmetic.
    #[inline]
    pub(super) fn span(&self) -> Micros {
        self.window.clamp(MIN_SPAN, MAX_SPAN)
    }

    /// [`ban_for`](Self::ban_for), held in range likewise.
    pub(super) fn ban_span(&self) -> Option<Micros> {
        self.ban_for.map(|ban_for| ban_for.clamp(MIN_SPAN, MAX_SPAN))
    }

    pub(super) fn allowance(&self) -> Allowance {
        Allowance { limit: self.limit, capacity: self.capacity_u64(), window: self.span() }
    }

    /// Whether one counter serves both rules. A window's counter does not depend on the limit, but a bucket does.
    pub(super) fn counts_like(&self, other: &Self) -> bool {
        match self.algorithm {
            Algorithm::Sliding | Algorithm::Fixed => self.span() == other.span(),
            Algorithm::TokenBucket => self.allowance() == other.allowance(),
        }
    }

    /// Whether refusals under `earlier` are held against a call under this rule. A quota that is more generous in any
    /// way leaves them behind, unless they have led to a ban with a length of its own.
    pub(super) fn inherits_refusals(&self, earlier: Allowance, banned: bool) -> bool {
        (banned && self.ban_for.is_some())
            || (self.limit <= earlier.limit && self.capacity_u64() <= earlier.capacity && self.span() >= earlier.window)
    }

    /// Whether a refusal changes the key's state.
    #[inline]
    pub(in crate::limit) const fn counts_refusals(&self) -> bool {
        self.ban.is_some() || !matches!(self.penalty, Penalty::None)
    }

    /// The same quota and counter, with no ban or penalty.
    pub(in crate::limit) fn forgiving(self) -> Self {
        Self { ban: None, ban_for: None, penalty: Penalty::None, ..self }
    }
}
