//! A counter's quota in four bytes, so that a key and its counter fit one cache line.

use std::{num::NonZeroU32, time::Duration};

use super::Counter;
use crate::limit::counters::{Algorithm, Rule};

/// A tag below this is a window in microseconds. One above it is a window in seconds, plus this.
const SECONDS: u32 = 1 << 31;

/// The part of its quota that a counter does not hold itself: a log's window, or a bucket's capacity.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::limit::counters) struct QuotaTag(NonZeroU32);

impl QuotaTag {
    /// There is no tag for a window that is longer than 35 minutes and not a whole number of seconds, nor for a
    /// capacity above `u32::MAX`.
    #[inline]
    pub(in crate::limit::counters) fn of(rule: &Rule) -> Option<Self> {
        let window = rule.span();
        let tag = match rule.algorithm() {
            Algorithm::TokenBucket => rule.capacity_u64().try_into().ok()?,
            _ if window < SECONDS.into() => window as u32,
            _ if window.is_multiple_of(1_000_000) => SECONDS + (window / 1_000_000) as u32,
            _ => return None,
        };
        NonZeroU32::new(tag).map(Self)
    }

    /// Whether `counter`, which has this tag, counts by the quota of `rule`.
    #[inline]
    pub(in crate::limit::counters) fn matches(self, counter: &Counter, rule: &Rule) -> bool {
        match counter {
            Counter::Log(_) => self.window() == rule.span(),
            Counter::Bucket(bucket) => u64::from(self.0.get()) == rule.capacity_u64() && bucket.has_rate_of(rule),
        }
    }

    /// `rule`, with the quota that `counter` counts by.
    pub(in crate::limit::counters) fn restore(self, counter: &Counter, rule: &Rule) -> Rule {
        match counter {
            Counter::Log(_) => rule.with_window(Duration::from_micros(self.window())),
            Counter::Bucket(bucket) => bucket.apply_rate(rule).with_burst(self.0.get()),
        }
    }

    #[inline]
    fn window(self) -> u64 {
        let tag = self.0.get();
        tag.checked_sub(SECONDS).map_or(tag.into(), |seconds| u64::from(seconds) * 1_000_000)
    }
}
