//! Events and asks from the server to one connection.

use std::{borrow::Borrow, fmt, marker::PhantomData, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::oneshot;

use super::Connection;
use crate::{
    Error, Result,
    protocol::{Envelope, Field, Id, Packet, encode},
};

/// How long a client has to answer an ask.
const ASK_TIMEOUT: Duration = Duration::from_secs(7);

/// An event that the server sends, with `T` as its data. If it is an ask, the client answers with an `Answer`.
///
/// `#[unit(emits(..))]` declares these as constants of the unit.
pub struct Event<T: ?Sized, Answer = ()> {
    name: &'static str,
    lossy: bool,
    types: PhantomData<fn(&T) -> Answer>,
}

impl<T: ?Sized, Answer> Event<T, Answer> {
    /// The event with this name on the wire: `unit/event`.
    pub const fn new(name: &'static str) -> Self {
        Self { name, lossy: false, types: PhantomData }
    }

    /// Makes the event lossy: it goes as a datagram where there are datagrams, and is dropped for a slow reader.
    #[must_use]
    pub const fn lossy(mut self) -> Self {
        self.lossy = true;
        self
    }

    /// The name on the wire.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    pub(crate) fn encode(&self, data: &T) -> Result<Packet>
    where
        T: Serialize,
    {
        Ok(Packet::new(encode::event(self.name, data, None)?).with_lossy(self.lossy))
    }
}

impl<T: ?Sized, Answer> Clone for Event<T, Answer> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized, Answer> Copy for Event<T, Answer> {}

impl<T: ?Sized, Answer> fmt::Debug for Event<T, Answer> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("name", &self.name).field("lossy", &self.lossy).finish()
    }
}

/// A subscription's value with an event id. A client that subscribes again sends the last id that it saw, which the
/// handler reads with [`Context::last_event_id`](crate::Context::last_event_id).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tracked<T> {
    /// The event id.
    pub id: String,
    /// The value.
    pub value: T,
}

impl<T> Tracked<T> {
    /// A value with this event id.
    pub fn new(id: impl ToString, value: T) -> Self {
        Self { id: id.to_string(), value }
    }
}

impl Connection {
    /// Sends an event, without waiting. Returns whether it was queued, which it is not for a closed connection or,
    /// if lossy, a slow one. It is a 400 on a connection that is not persistent.
    pub fn emit<T: Serialize + ?Sized>(&self, event: Event<T>, data: impl Borrow<T>) -> Result<bool> {
        self.require_persistent()?;
        Ok(self.deliver(event.encode(data.borrow())?))
    }

    /// Sends an event and waits for the client's answer: for 7 seconds at most (408), or until it disconnects (503).
    ///
    /// If the client answers with an error, or with something that is no `Answer`, this is a 502 with that cause.
    pub async fn ask<T, Answer>(&self, event: Event<T, Answer>, data: impl Borrow<T>) -> Result<Answer>
    where
        T: Serialize + ?Sized,
        Answer: DeserializeOwned,
    {
        self.require_persistent()?;
        let timeout = self.router().clock().sleep(ASK_TIMEOUT);
        let ask = Ask(self, Id::serial(self.next_ticket().number()));
        let packet = Packet::new(encode::event(event.name, data.borrow(), Some(&ask.1))?);
        let (sender, answer) = oneshot::channel();
        {
            let mut open = self.0.open.lock();
            if open.closed || !self.deliver(packet) {
                return Err(Error::disconnected());
            }
            open.asks.insert(ask.1.clone(), sender);
        }
        let answer = tokio::select! {
            answer = answer => answer.map_err(|_| Error::disconnected())?,
            () = timeout => return Err(Error::refusal(408, "ask_timeout", "The client did not answer in time")),
        };
        // The client chose that error: passed on with `?`, it must not pose as this server's own.
        let failed = Error::refusal(502, "ask_failed", format!("The client could not answer {}", event.name));
        match answer {
            Ok(result) => serde_json::from_str(&result).map_err(|cause| failed.with_cause(cause)),
            Err(cause) => Err(failed.with_cause(cause)),
        }
    }

    pub(super) fn answer_ask(&self, callback: &Envelope<'_>) {
        let Some(asker) = callback.id().ok().and_then(|id| self.0.open.lock().asks.remove(&id)) else { return };
        let answer = match callback.raw(Field::Error) {
            Some(error) => Err(serde_json::from_str(error).unwrap_or_else(Error::internal)),
            None => Ok(callback.raw(Field::Result).unwrap_or("null").to_owned()),
        };
        drop(asker.send(answer));
    }

    /// Queues an encoded event.
    #[inline]
    pub(crate) fn deliver(&self, event: Packet) -> bool {
        self.0.outbox.push_event(event, self.router().bounds().unread_bytes)
    }

    pub(crate) fn require_persistent(&self) -> Result<()> {
        if self.is_persistent() { Ok(()) } else { Err(super::exchange::needs_connection()) }
    }
}

/// Forgets an ask when its asker stops waiting.
struct Ask<'a>(&'a Connection, Id);

impl Drop for Ask<'_> {
    fn drop(&mut self) {
        self.0.0.open.lock().asks.remove(&self.1);
    }
}
