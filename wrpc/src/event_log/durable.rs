//! Event logs that a broker keeps, so that any node can write them and resume them.

use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

use futures_util::{Stream, stream};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    cannot_resume,
    tail::{Tail, Tails},
};
use crate::{
    Context, Error, Result, Tracked,
    broker::{
        logs::{Entry, Log, Position},
        mistake_in_queue_name,
    },
    protocol::Codec,
    util::LogThrottle,
};

/// How large a value may be as JSON. With its header it fits the default `max_payload` of NATS.
const MAX_VALUE_BYTES: usize = 512 << 10;
const MAX_KEY_BYTES: usize = 256;
const DAY: u64 = 24 * 60 * 60;

/// Declares a feed: its name, the type of its values, and how long they are kept.
///
/// A feed has one [`DurableLog`] for each key, such as a tenant's id, and the retention holds for each of them.
///
/// ```
/// use std::time::Duration;
///
/// const ACTIVITY: wrpc::Feed<String> = wrpc::Feed::new("activity").max_values(10_000).max_age(Duration::from_secs(3600));
/// ```
pub struct Feed<T> {
    name: &'static str,
    max_values: u32,
    max_age: Duration,
    value: PhantomData<fn(T) -> T>,
}

impl<T> Feed<T> {
    /// A feed whose logs keep their latest 1,000 values for 7 days.
    ///
    /// # Panics
    ///
    /// Unless `name` is 1 to 64 ASCII letters, digits or any of `-_.:`. In a constant, that is a compile error.
    pub const fn new(name: &'static str) -> Self {
        assert!(
            mistake_in_queue_name(name).is_none(),
            "a feed's name is 1 to 64 ASCII letters, digits or any of `-_.:`"
        );
        Self { name, max_values: 1000, max_age: Duration::from_secs(7 * DAY), value: PhantomData }
    }

    /// Sets how many values each log keeps.
    ///
    /// # Panics
    ///
    /// If it is 0.
    #[must_use]
    pub const fn max_values(self, max_values: u32) -> Self {
        assert!(max_values > 0, "a feed keeps at least one value");
        Self { max_values, ..self }
    }

    /// Sets how long a value is kept. A log that nobody has written or followed for that long takes no room at all.
    ///
    /// # Panics
    ///
    /// Unless it is from a second to 100 years.
    #[must_use]
    pub const fn max_age(self, max_age: Duration) -> Self {
        assert!(max_age.as_secs() >= 1 && max_age.as_secs() <= 36_600 * DAY, "`max_age` is from a second to 100 years");
        Self { max_age, ..self }
    }
}

/// An [`EventLog`](super::EventLog) that all nodes share and that outlives them, from [`Context::event_log`].
///
/// It is kept in Redis Streams or JetStream, on the server of the router's [broker](crate::RouterBuilder::queues) or
/// else of its [backplane](crate::RouterBuilder::backplane). A router with neither keeps it in memory.
///
/// A subscriber can resume on any node, and misses no value and sees none twice. Failing that, it gets a
/// 410 with the reason `cannot_resume`: what it missed is past the [`Feed`]'s retention, the broker has lost it, or it is
/// no longer a valid `T`.
///
/// The followers of one log on one node share one read of the broker. While the broker is away they wait, and a new
/// follower or a push gets a 503. A key of more than 256 bytes is a 400. Clones are the same log.
///
/// ```
/// use wrpc::{Context, Feed, Result, Stream, Tracked, unit};
///
/// const HEADLINES: Feed<String> = Feed::new("headlines");
///
/// struct News;
///
/// #[unit]
/// impl News {
///     #[subscription]
///     async fn headlines(&self, cx: &Context, city: String) -> Result<impl Stream<Item = Result<Tracked<String>>>> {
///         cx.event_log(HEADLINES, city).follow(cx).await
///     }
///
///     #[procedure(role = "editor")]
///     async fn publish(&self, cx: &Context, city: String, headline: String) -> Result<String> {
///         cx.event_log(HEADLINES, city).push(&headline).await
///     }
/// }
/// ```
pub struct DurableLog<T> {
    tails: Arc<Tails>,
    log: Log,
    value: PhantomData<fn(T) -> T>,
}

impl<T> DurableLog<T> {
    pub(crate) fn new(tails: &Arc<Tails>, feed: Feed<T>, key: String) -> Self {
        let Feed { name, max_values, max_age, value } = feed;
        Self { tails: Arc::clone(tails), log: Log { feed: name, key, max_values, max_age }, value }
    }

    fn checked(&self) -> Result<&Log> {
        if self.log.key.len() > MAX_KEY_BYTES {
            return Err(Error::new(400, format!("The key of an event log has {MAX_KEY_BYTES} bytes at most")));
        }
        Ok(&self.log)
    }

    /// Joins the node's reader of this log, and returns it with the entry that is now the last.
    async fn open(&self) -> Result<(Arc<Tail>, Arc<Entry>)> {
        let tail = self.tails.open(self.checked()?)?;
        let last = tail.refresh().await?;
        Ok((tail, last))
    }

    fn is_expired(&self, entry: &Entry) -> bool {
        entry.pushed_at + self.log.max_age < self.tails.now()
    }
}

impl<T: Serialize> DurableLog<T> {
    /// Appends a value, and returns its event id once the broker has stored it. It never waits for a subscriber.
    ///
    /// A value of more than 512 KiB as JSON is a 413. It is a 503 if the broker is full or does not answer, and in the
    /// second case the value may be stored all the same.
    pub fn push<'a>(&'a self, value: &T) -> impl Future<Output = Result<String>> + Send + use<'a, T> {
        let body = Codec::value(value);
        async move {
            let body = body?;
            if body.len() > MAX_VALUE_BYTES {
                return Err(Error::too_large(MAX_VALUE_BYTES));
            }
            let entry = Entry::new(body.into(), self.tails.now())?;
            Ok(self.tails.logs()?.append(self.checked()?, entry).await?.position.to_string())
        }
    }
}

impl<T: DeserializeOwned> DurableLog<T> {
    /// What a subscriber has yet to see: the values after its [last event id](Context::last_event_id), or for a new one
    /// those from now on.
    pub async fn follow(&self, cx: &Context) -> Result<impl Stream<Item = Result<Tracked<T>>> + Send + use<T>> {
        self.follow_with_history(cx, 0).await
    }

    /// As [`follow`](Self::follow), but a new subscriber first gets the latest `count` values, as far as they are kept.
    pub async fn follow_with_history(
        &self,
        cx: &Context,
        count: u32,
    ) -> Result<impl Stream<Item = Result<Tracked<T>>> + Send + use<T>> {
        if let Some(id) = cx.last_event_id() {
            return self.resume(id).await.map(values);
        }
        let (tail, last) = self.open().await?;
        let (mut position, mut wanted) = (last.position, count.min(self.log.max_values));
        while wanted > 0
            && let Some(entry) = tail.entry_at(position, wanted as usize).await?
            && !self.is_expired(&entry)
            // A value from before a change of `T` must not lock every new subscriber out.
            && (!entry.is_value() || serde_json::from_slice::<T>(&entry.body).is_ok())
        {
            (position, wanted) = (entry.previous, wanted - u32::from(entry.is_value()));
        }
        cx.starts_after(&position.to_string())?;
        Ok(values((tail, position)))
    }

    /// The values after the one with this event id.
    pub async fn after(&self, event_id: &str) -> Result<impl Stream<Item = Result<Tracked<T>>> + Send + use<T>> {
        self.resume(event_id).await.map(values)
    }

    async fn resume(&self, event_id: &str) -> Result<(Arc<Tail>, Position)> {
        let position = Position::parse(event_id).ok_or_else(cannot_resume)?;
        let (tail, last) = self.open().await?;
        if position != last.position {
            let next = tail.entry_after(position).await?.ok_or_else(cannot_resume)?;
            // Brokers and caches trim a little late. This makes the retention exact, and the same on all of them.
            let missed = last.count.saturating_sub(next.count) + u64::from(next.is_value());
            if missed > u64::from(self.log.max_values) || self.is_expired(&next) {
                return Err(cannot_resume());
            }
        }
        Ok((tail, position))
    }
}

fn values<T: DeserializeOwned>(start: (Arc<Tail>, Position)) -> impl Stream<Item = Result<Tracked<T>>> + Send + use<T> {
    stream::unfold(Some(start), |cursor| async move {
        let (tail, position) = cursor?;
        Some(match tail.next_value(position).await.and_then(|entry| Ok((decode(&entry)?, entry.position))) {
            Ok((value, position)) => (Ok(Tracked { id: position.to_string(), value }), Some((tail, position))),
            Err(error) => (Err(error), None),
        })
    })
}

fn decode<T: DeserializeOwned>(entry: &Entry) -> Result<T> {
    static LOG: LogThrottle = LogThrottle::single();
    serde_json::from_slice(&entry.body).map_err(|error| {
        if LOG.admit_now().is_some() {
            tracing::warn!(%error, expected = std::any::type_name::<T>(), "a value of an event log has another type");
        }
        cannot_resume()
    })
}

impl<T> Clone for Feed<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Feed<T> {}

impl<T> fmt::Debug for Feed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, max_values, max_age, .. } = self;
        f.debug_struct("Feed").field("name", name).field("max_values", max_values).field("max_age", max_age).finish()
    }
}

impl<T> Clone for DurableLog<T> {
    fn clone(&self) -> Self {
        Self { tails: Arc::clone(&self.tails), log: self.log.clone(), value: PhantomData }
    }
}

impl<T> fmt::Debug for DurableLog<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DurableLog").field(&self.log.name()).finish()
    }
}
