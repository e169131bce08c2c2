//! Bounded logs that subscribers can resume from.

mod cache;
mod durable;
mod tail;

use std::{collections::VecDeque, fmt};

use futures_util::{Stream, stream};
use tokio::sync::watch;

pub use self::durable::{DurableLog, Feed};
pub(crate) use self::tail::Tails;
use crate::{Context, Error, Result, Tracked};

/// The latest values of a feed, so that a subscriber that comes back misses none and sees none twice.
///
/// Failing that, it gets a 410 with the reason `cannot_resume` instead of a silent gap: its last event id is
/// too old or from another log, as after a restart, or it has fallen behind by more than the log holds. Clones share
/// one log.
///
/// It lives in this process. To resume on another node or after a deploy, use a [`DurableLog`].
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> wrpc::Result<()> {
/// use futures_util::StreamExt;
///
/// let log = wrpc::EventLog::new(100);
/// let seen = log.push("first");
/// log.push("second");
///
/// // A subscription returns `log.follow(cx)`, which is this for a subscriber that has seen the first.
/// let mut values = std::pin::pin!(log.after(&seen)?);
/// assert_eq!(values.next().await.unwrap()?.value, "second");
/// # Ok(()) }
/// ```
pub struct EventLog<T>(watch::Sender<Ring<T>>);

struct Ring<T> {
    /// Distinguishes this log's ids from those of any other.
    epoch: u64,
    capacity: usize,
    values: VecDeque<T>,
    /// The number of the next value to be pushed. The first is 1, so that an empty log has a position too.
    next: u64,
}

impl<T> Ring<T> {
    fn id(&self, number: u64) -> String {
        format!("{:x}-{number}", self.epoch)
    }

    fn oldest(&self) -> u64 {
        self.next - self.values.len() as u64
    }

    fn number_after(&self, id: &str) -> Option<u64> {
        let (epoch, number) = id.split_once('-')?;
        let after = number.parse::<u64>().ok()?.checked_add(1)?;
        (u64::from_str_radix(epoch, 16) == Ok(self.epoch) && (self.oldest()..=self.next).contains(&after))
            .then_some(after)
    }
}

impl<T: Clone> EventLog<T> {
    /// A log that keeps the latest `capacity` values, and at least one.
    pub fn new(capacity: usize) -> Self {
        let epoch = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::time::SystemTime::now());
        Self(watch::Sender::new(Ring { epoch, capacity: capacity.max(1), values: VecDeque::new(), next: 1 }))
    }

    /// Appends a value and returns its event id. It never waits for a subscriber.
    pub fn push(&self, value: T) -> String {
        let mut id = String::new();
        self.0.send_modify(|ring| {
            if ring.values.len() == ring.capacity {
                ring.values.pop_front();
            }
            ring.values.push_back(value);
            id = ring.id(ring.next);
            ring.next += 1;
        });
        id
    }

    /// What a subscriber has yet to see: the values after its [last event id](Context::last_event_id), or for a new one
    /// those from now on. The stream ends when the log is dropped.
    pub fn follow(&self, cx: &Context) -> Result<impl Stream<Item = Result<Tracked<T>>> + use<T>> {
        if let Some(id) = cx.last_event_id() {
            return Ok(self.values_from(self.number_after(id)?));
        }
        let (first, latest) = {
            let ring = self.0.borrow();
            (ring.next, ring.id(ring.next - 1))
        };
        cx.starts_after(&latest)?;
        Ok(self.values_from(first))
    }

    /// The values after the one with this event id. The stream ends when the log is dropped.
    pub fn after(&self, event_id: &str) -> Result<impl Stream<Item = Result<Tracked<T>>> + use<T>> {
        Ok(self.values_from(self.number_after(event_id)?))
    }

    fn number_after(&self, event_id: &str) -> Result<u64> {
        self.0.borrow().number_after(event_id).ok_or_else(cannot_resume)
    }

    fn values_from(&self, first: u64) -> impl Stream<Item = Result<Tracked<T>>> + use<T> {
        stream::unfold(Some((self.0.subscribe(), first)), |cursor| async move {
            let (mut ring, number) = cursor?;
            let value = {
                let ring = ring.wait_for(|ring| ring.next > number).await.ok()?;
                let value = number.checked_sub(ring.oldest()).and_then(|index| ring.values.get(index as usize));
                value.map(|value| Tracked { id: ring.id(number), value: value.clone() })
            };
            let cursor = value.is_some().then_some((ring, number + 1));
            Some((value.ok_or_else(cannot_resume), cursor))
        })
    }
}

fn cannot_resume() -> Error {
    Error::refusal(410, "cannot_resume", "The values since that event are no longer kept")
}

impl<T> Clone for EventLog<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for EventLog<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ring = self.0.borrow();
        f.debug_struct("EventLog").field("kept", &ring.values.len()).field("capacity", &ring.capacity).finish()
    }
}
