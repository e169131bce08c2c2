//! What an HTTP answer's headers say about the limits that its calls met.

use std::{cmp::Reverse, fmt::Write, sync::Arc};

use http::{HeaderMap, HeaderName, HeaderValue, header::RETRY_AFTER};

use super::{
    counters::{Charge, Verdict64},
    decision::whole_seconds,
    registry::Buckets,
};
use crate::{Context, connection::LimitReading};

/// Which rate limit headers HTTP answers carry.
///
/// ```
/// use wrpc::limit::{Header, HeaderStyle, Headers, Limiter};
///
/// let headers = Headers::new(HeaderStyle::Draft).when_allowed([Header::Remaining]);
/// let limiter = Limiter::builder().headers(headers).build()?;
/// # Ok::<_, wrpc::BuildError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Headers {
    style: HeaderStyle,
    allowed: Enabled,
    refused: Enabled,
}

/// The ways to spell the headers. A refusal has `retry-after` in all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum HeaderStyle {
    /// `x-ratelimit-limit`, `x-ratelimit-remaining` and `x-ratelimit-reset`, for the tightest limit.
    #[default]
    XRateLimit,
    /// The same without `x-`, as in `draft-ietf-httpapi-ratelimit-headers-06`.
    Draft,
    /// `ratelimit-policy: "login";q=5;w=60` and `ratelimit: "login";r=3;t=45`, with an item for each limit, as in
    /// `draft-ietf-httpapi-ratelimit-headers-11`.
    Ietf,
    /// As [`XRateLimit`](Self::XRateLimit), and the same three for each limit with its name at the end:
    /// `x-ratelimit-remaining-tokens`. In a name, whatever is neither a letter nor a digit becomes `-`.
    PerLimit,
}

/// One thing that the headers tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Header {
    /// The limit. In the IETF style, the header `ratelimit-policy`.
    Limit,
    /// What is left. In the IETF style, the header `ratelimit`.
    Remaining,
    /// The seconds until quota comes back. In the IETF style, the `t` of `ratelimit`.
    Reset,
    /// `retry-after`, which only refusals have.
    RetryAfter,
}

/// Indexed by [`Header`].
type Enabled = [bool; 4];

impl Headers {
    /// Every header of this style.
    pub const fn new(style: HeaderStyle) -> Self {
        Self { style, allowed: [true; 4], refused: [true; 4] }
    }

    /// Sends only these with calls that were allowed.
    pub fn when_allowed(self, headers: impl IntoIterator<Item = Header>) -> Self {
        Self { allowed: enabled(headers), ..self }
    }

    /// Sends only these with refusals.
    pub fn when_refused(self, headers: impl IntoIterator<Item = Header>) -> Self {
        Self { refused: enabled(headers), ..self }
    }

    /// The headers that a refusal, or a call that was allowed, may carry.
    #[cfg(feature = "schema")]
    pub(crate) fn sent(self, refused: bool) -> impl Iterator<Item = (&'static str, Header)> {
        let names: &[HeaderName] = match self.style {
            HeaderStyle::XRateLimit | HeaderStyle::PerLimit => &X_RATELIMIT,
            HeaderStyle::Draft => &DRAFT,
            HeaderStyle::Ietf => &IETF,
        };
        let on = if refused { self.refused } else { self.allowed };
        let of_style = names.iter().map(HeaderName::as_str).zip([Header::Limit, Header::Remaining, Header::Reset]);
        of_style.chain(refused.then_some(("retry-after", Header::RetryAfter))).filter(move |(_, it)| on[*it as usize])
    }

    pub(super) fn write(&self, readings: &mut [LimitReading], headers: &mut HeaderMap) {
        readings.sort_by_key(|reading| Reverse(tightness(reading)));
        let Some(tightest) = readings.first() else { return };
        let on = if tightest.refused { self.refused } else { self.allowed };
        match self.style {
            HeaderStyle::XRateLimit => write_tightest(tightest, &X_RATELIMIT, on, headers),
            HeaderStyle::Draft => write_tightest(tightest, &DRAFT, on, headers),
            HeaderStyle::Ietf => write_lists(readings, on, headers),
            HeaderStyle::PerLimit => {
                write_tightest(tightest, &X_RATELIMIT, on, headers);
                readings.iter().for_each(|reading| write_tightest(reading, &names_for(&reading.policy), on, headers));
            }
        }
        if tightest.refused && on[Header::RetryAfter as usize] {
            headers.insert(RETRY_AFTER, number(tightest.reset));
        }
    }
}

impl Default for Headers {
    fn default() -> Self {
        Self::new(HeaderStyle::default())
    }
}

impl From<HeaderStyle> for Headers {
    fn from(style: HeaderStyle) -> Self {
        Self::new(style)
    }
}

fn enabled(headers: impl IntoIterator<Item = Header>) -> Enabled {
    let mut enabled = [false; 4];
    headers.into_iter().for_each(|header| enabled[header as usize] = true);
    enabled
}

static X_RATELIMIT: [HeaderName; 3] = [
    HeaderName::from_static("x-ratelimit-limit"),
    HeaderName::from_static("x-ratelimit-remaining"),
    HeaderName::from_static("x-ratelimit-reset"),
];

static DRAFT: [HeaderName; 3] = [
    HeaderName::from_static("ratelimit-limit"),
    HeaderName::from_static("ratelimit-remaining"),
    HeaderName::from_static("ratelimit-reset"),
];

static IETF: [HeaderName; 2] = [HeaderName::from_static("ratelimit-policy"), HeaderName::from_static("ratelimit")];

/// The highest integer of RFC 9651.
const MAX_INTEGER: u64 = 999_999_999_999_999;

fn names_for(policy: &str) -> [HeaderName; 3] {
    let suffix = policy.replace(|character: char| !character.is_ascii_alphanumeric(), "-");
    X_RATELIMIT.each_ref().map(|name| format!("{name}-{suffix}").try_into().expect("letters and digits are a name"))
}

fn write_tightest(reading: &LimitReading, names: &[HeaderName; 3], on: Enabled, headers: &mut HeaderMap) {
    // Behind a layer, a limit further in may have written these already. It stays unless it has more left.
    if !reading.refused && !headers.is_empty() && names.iter().any(|name| headers.contains_key(name)) {
        let left = headers.get(&names[Header::Remaining as usize]).and_then(|left| left.to_str().ok()?.parse().ok());
        if left.is_none_or(|left: u64| left <= reading.remaining) {
            return;
        }
    }
    let values = [reading.limit, reading.remaining, reading.reset];
    for ((name, value), _) in names.iter().zip(values).zip(on).filter(|(_, on)| *on) {
        headers.insert(name.clone(), number(value));
    }
}

/// `HeaderValue::from` allocates twice.
fn number(value: u64) -> HeaderValue {
    HeaderValue::from_str(itoa::Buffer::new().format(value)).expect("digits are a header's value")
}

fn write_lists(readings: &[LimitReading], on: Enabled, headers: &mut HeaderMap) {
    let mut append = |header: Header, parameters: &dyn Fn(&LimitReading) -> String| {
        let item = |reading: &LimitReading| quoted(&reading.policy) + &parameters(reading);
        let list = readings.iter().map(item).collect::<Vec<_>>().join(", ");
        headers.append(IETF[header as usize].clone(), HeaderValue::try_from(list).expect("lists are printable ASCII"));
    };
    if on[Header::Limit as usize] {
        append(Header::Limit, &|reading| match (reading.limit.min(MAX_INTEGER), reading.window) {
            (limit, 0) => format!(";q={limit};qu=\"concurrent-requests\""),
            (limit, window) if reading.is_in_bytes => format!(";q={limit};qu=\"content-bytes\";w={window}"),
            (limit, window) => format!(";q={limit};w={window}"),
        });
    }
    if on[Header::Remaining as usize] {
        append(Header::Remaining, &|reading| match on[Header::Reset as usize] {
            true => format!(";r={};t={}", reading.remaining.min(MAX_INTEGER), reading.reset),
            false => format!(";r={}", reading.remaining.min(MAX_INTEGER)),
        });
    }
}

/// A string of RFC 9651, which is ASCII. A name taken from a member need not be.
fn quoted(name: &str) -> String {
    let mut quoted = String::from('"');
    for byte in name.bytes() {
        match byte {
            b'"' | b'\\' => quoted.extend(['\\', byte.into()]),
            b' '..=b'~' => quoted.push(byte.into()),
            _ => write!(quoted, "%{byte:02X}").expect("a string takes any text"),
        }
    }
    quoted + "\""
}

fn tightness(reading: &LimitReading) -> impl Ord + use<> {
    (reading.refused, Reverse(reading.remaining), reading.reset)
}

/// Keeps a verdict for the headers of the call's answer, unless the same limit has given a tighter one.
#[inline]
pub(super) fn record(cx: &Context, buckets: &Buckets, charge: &Charge, verdict: &Verdict64) {
    let Some(mut head) = cx.response_head().filter(|_| !charge.shadow) else { return };
    let reading = LimitReading {
        policy: Arc::clone(&buckets.name),
        is_in_bytes: buckets.counts_bytes,
        refused: !verdict.is_allowed(),
        limit: verdict.limit,
        remaining: verdict.remaining,
        reset: whole_seconds(verdict.wait),
        window: if buckets.is_concurrency { 0 } else { whole_seconds(charge.rule.window()) },
    };
    match head.limits.iter_mut().find(|known| known.policy == buckets.name) {
        Some(known) if tightness(&reading) > tightness(known) => *known = reading,
        Some(_) => {}
        None => head.limits.push(reading),
    }
}

/// Corrects what the headers say is left, for a charge whose cost has become `cost`.
pub(super) fn record_cost(cx: &Context, buckets: &Buckets, charge: &Charge, cost: u64) {
    let Some(mut head) = cx.response_head() else { return };
    if let Some(known) = head.limits.iter_mut().find(|known| known.policy == buckets.name && !known.refused) {
        known.remaining =
            known.remaining.saturating_add(charge.cost_u64()).saturating_sub(cost).min(charge.rule.capacity_u64());
    }
}
