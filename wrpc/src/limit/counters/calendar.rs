//! Calendar quotas. Each period has a counter of its own, so a store sees only fixed windows.
//!
//! No counter has to be reset on time, and a node whose clock is a little off counts in the period that it believes in.

use std::{
    cell::Cell,
    num::NonZeroU64,
    time::{Duration, SystemTime},
};

use jiff::{Span, Timestamp, tz::TimeZone};

use super::{Charge, Key, Verdict64, rule::micros};
use crate::{Clock, util::unix_time};

const HOUR: u64 = 3600;

/// The length of a calendar's periods.
#[derive(Clone, Copy)]
pub(in crate::limit) enum Unit {
    Day,
    Week,
    Month,
}

/// What says where periods begin. Their length comes from a rule's window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::limit) enum Calendar {
    /// Days, weeks or months in this time zone.
    Zone(&'static str),
    /// One window after another, from this Unix time.
    From(u64),
}

/// The period in which a charge is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Period {
    calendar: Calendar,
    /// Tells the period from the others of its policy.
    number: u32,
    /// In microseconds, by [`Clock::now`].
    ends_at: NonZeroU64,
}

impl Unit {
    /// The unit that a window stands for. A change of daylight saving time makes one a little longer or shorter.
    pub(in crate::limit) const fn of(window: Duration) -> Option<Self> {
        match window.as_secs() / HOUR {
            22..=26 => Some(Self::Day),
            166..=170 => Some(Self::Week),
            670..=746 => Some(Self::Month),
            _ => None,
        }
    }

    pub(in crate::limit) fn name(self) -> &'static str {
        ["day", "week", "month"][self as usize]
    }

    /// The Unix times at which the period around `wall` starts and ends. A week starts on Monday.
    fn bounds(self, zone: &'static str, wall: SystemTime) -> Result<(u64, u64), jiff::Error> {
        thread_local! {
            /// The latest period of each unit, with its zone. Finding one takes several times as long as a charge.
            static LATEST: [Cell<(&'static str, u64, u64)>; 3] = const { [const { Cell::new(("", 0, 0)) }; 3] };
        }
        LATEST.with(|latest| match latest[self as usize].get() {
            (known, start, end) if known == zone && (start..end).contains(&unix_time(wall).as_secs()) => {
                Ok((start, end))
            }
            _ => self.find_bounds(zone, wall).inspect(|&(start, end)| latest[self as usize].set((zone, start, end))),
        })
    }

    fn find_bounds(self, zone: &str, wall: SystemTime) -> Result<(u64, u64), jiff::Error> {
        let zone = TimeZone::get(zone)?;
        let today = zone.to_datetime(Timestamp::try_from(wall)?).date();
        let (first, length) = match self {
            Self::Day => (today, Span::new().days(1)),
            Self::Week => {
                (today.checked_sub(Span::new().days(today.weekday().to_monday_zero_offset()))?, Span::new().weeks(1))
            }
            Self::Month => (today.first_of_month(), Span::new().months(1)),
        };
        let midnight = |date: jiff::civil::Date| zone.to_timestamp(date.into()).map(|it| it.as_second().max(0) as u64);
        Ok((midnight(first)?, midnight(first.checked_add(length)?)?))
    }
}

/// Says what is wrong with the name of a time zone.
pub(in crate::limit) fn check_zone(zone: &str) -> Result<(), String> {
    let mistake = |_| format!("{zone:?} is no time zone; write one of the IANA database, such as \"Europe/Berlin\"");
    TimeZone::get(zone).map(drop).map_err(mistake)
}

impl Charge {
    /// Moves the charge to the counter of the period that `clock` is in. Under a zone, a window that stands for no
    /// [`Unit`] stays a plain fixed window.
    pub(in crate::limit) fn in_period(self, calendar: Calendar, clock: &Clock) -> Self {
        let (wall, now) = (clock.wall(), clock.now());
        let (start, end, kind) = match (calendar, Unit::of(self.rule.window())) {
            (Calendar::From(first), _) => {
                let length = self.rule.window().as_secs().max(1);
                let start = first + unix_time(wall).as_secs().saturating_sub(first) / length * length;
                (start, start.saturating_add(length), 3)
            }
            (Calendar::Zone(zone), Some(unit)) if let Ok((start, end)) = unit.bounds(zone, wall) => {
                (start, end, unit as u64)
            }
            (Calendar::Zone(_), _) => return self,
        };
        let left = Duration::from_secs(end).saturating_sub(unix_time(wall));
        let ends_at = NonZeroU64::new(micros(now.saturating_add(left))).unwrap_or(NonZeroU64::MIN);
        // A day and a month that start together are different periods.
        let number = (start + kind) as u32;
        Self {
            key: self.key_across_periods().toggle_period(number),
            rule: self.rule.with_window(Duration::from_secs(end.saturating_sub(start))),
            period: Some(Period { calendar, number, ends_at }),
            ..self
        }
    }

    /// The same charge in the present period, if its own has ended.
    pub(in crate::limit) fn in_later_period(&self, clock: &Clock) -> Option<Self> {
        let ended = self.period.filter(|period| period.ends_at.get() <= micros(clock.now()))?;
        Some(self.in_period(ended.calendar, clock))
    }

    /// The key that names the caller under this policy, whatever the period.
    pub(in crate::limit) fn key_across_periods(&self) -> Key {
        self.period.map_or(self.key, |period| self.key.toggle_period(period.number))
    }

    /// What tells the charge's period from the others of its policy, on any node.
    pub(in crate::limit) fn period_number(&self) -> Option<u32> {
        self.period.map(|period| period.number)
    }

    /// A charge on the same caller's counter for the period with this number, of which nothing else is known.
    pub(in crate::limit) fn in_period_number(self, number: u32) -> Self {
        Self { key: self.key_across_periods().toggle_period(number), period: None, ..self }
    }

    /// The time from `now` to the end of the charge's period, if it has one.
    #[inline]
    pub(in crate::limit) fn period_left(&self, now: Duration) -> Option<Duration> {
        self.period.map(|period| Duration::from_micros(period.ends_at.get()).saturating_sub(now))
    }
}

impl Verdict64 {
    /// Makes the wait end with the period. The store's window began at the key's first call, and so ends later.
    pub(in crate::limit) fn within(self, period_left: Option<Duration>) -> Self {
        let wait = period_left.map_or(self.wait, |left| if self.is_allowed() { left } else { left.min(self.wait) });
        Self { wait, ..self }
    }
}
