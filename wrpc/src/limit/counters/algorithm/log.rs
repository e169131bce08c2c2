//! A short list of amounts, each with the time at which it stops counting.

use std::{iter, mem};

use smallvec::SmallVec;

use crate::limit::counters::rule::{MAX_AMOUNT, Micros};

/// One window touches at most eleven tenths of a window.
const MAX_USES: usize = 11;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Use {
    until: Micros,
    amount: u64,
}

type Uses = SmallVec<[Use; MAX_USES + 1]>;

/// Uses in the order in which they end.
///
/// Nearly every call needs only the two ends and the total, which are inline so that it touches one cache line.
#[derive(Clone, Debug, Default)]
pub(in crate::limit::counters) struct Log {
    first_until: Micros,
    last_until: Micros,
    total: u64,
    /// The uses between the ends, last first, as varints: the time after `first_until`, then the amount. The amount of the
    /// first use follows, unless it is 1 or there is only one use. The last use has the rest of the total.
    middle: Box<[u8]>,
}

impl Log {
    #[inline]
    pub(super) fn clear_at(&self) -> Micros {
        self.last_until
    }

    /// How much counts now, and how long until that is less.
    #[inline]
    pub(super) fn usage(&self, now: Micros) -> (u64, Micros) {
        if self.first_until > now {
            return (self.total, self.first_until - now);
        }
        self.usage_by_walking(now)
    }

    #[inline(never)]
    fn usage_by_walking(&self, now: Micros) -> (u64, Micros) {
        self.live(now).fold((0, 0), |(used, _), each| (used + each.amount, each.until - now))
    }

    /// How long until no more than `room` counts.
    #[inline]
    pub(super) fn wait(&self, room: u64, now: Micros) -> Micros {
        match self.total.saturating_sub(room) {
            0 => 0,
            1 => self.first_until.saturating_sub(now),
            _ => self.wait_by_walking(room, now),
        }
    }

    #[inline(never)]
    fn wait_by_walking(&self, room: u64, now: Micros) -> Micros {
        let mut kept = 0;
        let in_the_way = self.live(now).find(|each| {
            kept += each.amount;
            kept > room
        });
        in_the_way.map_or(0, |each| each.until - now)
    }

    /// Counts `amount` until `until`. Uses that end within one multiple of `grain` become one, which ends with the later.
    #[inline]
    pub(super) fn add(&mut self, until: Micros, amount: u64, grain: Micros, now: Micros) {
        if self.last_until <= now {
            *self = Self { first_until: until, last_until: until, total: amount.min(MAX_AMOUNT), ..Self::default() };
            return;
        }
        let total = self.total.saturating_add(amount);
        if self.first_until <= now || until < self.last_until || total > MAX_AMOUNT {
            return self.insert(until, amount, grain, now);
        }
        if until == self.last_until || self.last_until >= until - until % grain {
            self.first_until = if self.has_one_use() { until } else { self.first_until };
        } else if !self.move_last_to_middle() {
            return self.insert(until, amount, grain, now);
        }
        (self.last_until, self.total) = (until, total);
    }

    /// Makes way for a new last use, if there is room for one.
    #[inline(never)]
    fn move_last_to_middle(&mut self) -> bool {
        let has_room = self.earlier().count() + 1 < MAX_USES;
        if has_room {
            let mut last = SmallVec::new();
            write_use(&mut last, self.last(), self.first_until);
            self.middle = [&last[..], &self.middle].concat().into();
        }
        has_room
    }

    /// The general case of [`add`](Self::add).
    #[inline(never)]
    fn insert(&mut self, until: Micros, amount: u64, grain: Micros, now: Micros) {
        let mut uses: Uses = self.live(now).collect();
        let amount = amount.min(MAX_AMOUNT - uses.iter().map(|each| each.amount).sum::<u64>());
        let place = uses.iter().take_while(|each| each.until > until).count();
        match uses.get_mut(place) {
            Some(near) if near.until >= until - until % grain => *near = Use { until, amount: near.amount + amount },
            _ => uses.insert(place, Use { until, amount }),
        }
        // Only a key whose rule changes gets here. Merging the two oldest uses makes one end late, which is safe.
        if uses.len() > MAX_USES {
            uses[MAX_USES - 1].amount += uses[MAX_USES].amount;
            uses.truncate(MAX_USES);
        }
        *self = Self::pack(uses);
    }

    /// Takes `amount` out of the use that holds what was added with `until`.
    pub(super) fn give_back(&mut self, until: Micros, amount: u64, now: Micros) {
        if self.has_one_use() && now < until && until <= self.last_until && amount >= self.total {
            *self = Self::default();
            return;
        }
        let mut uses: Uses = self.live(now).collect();
        if until > now
            && let Some(holder) = uses.iter_mut().rfind(|each| each.until >= until)
        {
            holder.amount = holder.amount.saturating_sub(amount);
            *self = Self::pack(uses);
        }
    }

    /// The uses that count at `now`, each ending a window of `to` after it began instead of one of `from`.
    pub(super) fn with_window(&self, from: Micros, to: Micros, now: Micros) -> Self {
        let moved = self.live(now).map(|each| Use { until: (each.until + to).saturating_sub(from), ..each });
        Self::pack(moved.filter(|each| each.until > now).collect())
    }

    /// The uses that count at `now`, last first.
    fn live(&self, now: Micros) -> impl Iterator<Item = Use> {
        iter::once(self.last()).chain(self.earlier()).take_while(move |each| each.until > now)
    }

    #[inline]
    fn has_one_use(&self) -> bool {
        self.first_until == self.last_until
    }

    fn last(&self) -> Use {
        Use { until: self.last_until, amount: self.total - self.earlier().map(|each| each.amount).sum::<u64>() }
    }

    /// All uses but the last, latest first.
    fn earlier(&self) -> impl Iterator<Item = Use> {
        let (mut middle, mut is_done) = (self.middle.iter(), self.has_one_use());
        iter::from_fn(move || match (read_varint(&mut middle), read_varint(&mut middle)) {
            (Some(offset), Some(amount)) => Some(Use { until: self.first_until + offset, amount }),
            (amount, _) => {
                let first = Use { until: self.first_until, amount: amount.unwrap_or(1) };
                (!mem::replace(&mut is_done, true)).then_some(first)
            }
        })
    }

    fn pack(mut uses: Uses) -> Self {
        uses.retain(|each| each.amount > 0);
        let (Some(last), Some(first)) = (uses.first(), uses.last()) else { return Self::default() };
        let mut middle = SmallVec::new();
        uses[1..].iter().for_each(|each| write_use(&mut middle, *each, first.until));
        let total = uses.iter().map(|each| each.amount).sum();
        Self { first_until: first.until, last_until: last.until, total, middle: middle.as_slice().into() }
    }
}

fn write_use(bytes: &mut SmallVec<[u8; 128]>, Use { until, amount }: Use, first_until: Micros) {
    if until > first_until {
        write_varint(bytes, until - first_until);
    }
    if until > first_until || amount != 1 {
        write_varint(bytes, amount);
    }
}

fn write_varint(bytes: &mut SmallVec<[u8; 128]>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

fn read_varint(bytes: &mut std::slice::Iter<'_, u8>) -> Option<u64> {
    let mut number = 0;
    for (index, &byte) in bytes.enumerate() {
        number |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}
