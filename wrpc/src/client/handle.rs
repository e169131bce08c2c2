//! The handle that an application holds.

use std::{fmt, sync::Arc, time::Duration};

use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Map, Value};
use tokio::sync::watch;

use super::{
    driver::DriverHandle,
    events::Events,
    payload::Answer,
    rate_limited::retry_wait,
    state::{Responder, State},
    subscription::Subscription,
    transfer::{Outcome, Returned},
};
use crate::{
    Error, Event, Result,
    protocol::{
        Packet,
        codec::{Extras, Subscribe},
        trace::{Operation, OutgoingSpan},
    },
};

/// A connection to a server, kept up for as long as the client lives.
///
/// Clones share the connection, and their calls are pipelined on it. It closes when the last clone and the last of
/// their streams are dropped.
///
/// A failure is the server's [`Error`], or the client's own with one of these reasons:
///
/// | Code | Reason | When |
/// |---|---|---|
/// | 400 | `needs_connection` | A subscription or an event was sent over a stateless transport. |
/// | 408 | `timeout` | No answer came in time. The call was cancelled, and may have run. |
/// | 413 | `too_large` | The message is over the client's bound. |
/// | 500 | `misconfigured` | A setting, such as the URL, cannot work. |
/// | 502 | `unexpected_value` | What came is not of the type that was asked for. |
/// | 503 | `disconnected` | The connection ended. A call that was in flight may have run, and is not sent again. |
/// | any | `closed` | The server ended the connection. The message says why, and so does `closeCode` in the details. |
/// | 503 | `interrupted` | A subscription that cannot resume lost its connection, and perhaps values. |
/// | 503 | `unreachable` | No transport reached the server. |
/// | 507 | `overflow` | A stream was not read, and values were lost. |
#[derive(Clone)]
pub struct Client {
    pub(super) driver: DriverHandle,
    pub(super) extras: Extras,
}

impl Client {
    pub(super) fn new(driver: DriverHandle) -> Self {
        Self { driver, extras: Extras::default() }
    }

    /// Calls a procedure. `args` is the object of its arguments, or `()` for none.
    ///
    /// While there is no connection the call waits for one, within its timeout. Dropping the future cancels it.
    ///
    /// For a [`Download`](crate::Download), the timeout ends when it begins to arrive.
    pub async fn call<T: Returned>(&self, method: &str, args: impl Serialize) -> Result<T> {
        if T::IS_DOWNLOAD {
            return self.transfer(method, args, None, false).await;
        }
        let (id, (span, trace)) = (self.driver.next_id(), OutgoingSpan::start(Operation::Call(method)));
        let packet = match self.driver.encode(|codec| codec.call(id, method, &args, &self.extras, &trace)) {
            Ok(packet) => packet,
            Err(error) => return span.finish(Err(error)),
        };
        self.start();
        let result = match self.driver.config().retry_budget {
            Duration::ZERO => self.driver.call(self.driver.lane(), id, packet, self.timeout()).await,
            budget => Box::pin(self.call_with_retries(id, packet, budget)).await,
        };
        span.finish(result.and_then(|answer| T::from_outcome(Outcome(answer), method)))
    }

    async fn call_with_retries(&self, id: u64, packet: Packet, mut budget: Duration) -> Result<Answer> {
        loop {
            let result = self.driver.call(self.driver.lane(), id, packet.clone(), self.timeout()).await;
            let Some(wait) = result.as_ref().err().and_then(|error| retry_wait(error, &mut budget)) else {
                return result;
            };
            self.driver.sleep(wait).await;
        }
    }

    /// Opens a subscription. `args` is the object of its arguments, or `()` for none.
    ///
    /// The protocol has no acknowledgement, so this does not wait for the server: a refusal is the stream's only item.
    /// The subscription's handler starts before that of anything sent later.
    pub async fn subscribe<T: DeserializeOwned>(&self, method: &str, args: impl Serialize) -> Result<Subscription<T>> {
        let (span, trace) = OutgoingSpan::start(Operation::Call(method));
        let request = Subscribe::new(self.driver.codec(), method, &args, &self.extras, trace);
        let subscribe = async {
            let request = request?;
            self.require_persistent().await?;
            Subscription::new(self.driver.clone(), request, self.extras.last_event_id.clone())
        };
        span.finish(subscribe.await)
    }

    /// Sends an event, whose handler starts before that of anything sent later. The server does not answer it.
    ///
    /// This returns once the event is queued, and waits only if the queue is full. An event that is queued while the
    /// client reconnects goes out on the new connection.
    pub async fn emit(&self, name: &str, data: impl Serialize) -> Result<()> {
        let (span, trace) = OutgoingSpan::start(Operation::Call(name));
        let packet = self.driver.encode(|codec| codec.traced_event(name, &data, &trace));
        let emit = async {
            let packet = packet?;
            self.require_persistent().await?;
            self.driver.emit(self.driver.lane(), packet, self.timeout()).await
        };
        span.finish(emit.await)
    }

    /// Sends an event that may be lost: it goes as a datagram where there are datagrams, and is dropped if the queue
    /// is full or there is no connection. Returns whether it was queued.
    pub fn emit_lossy(&self, name: &str, data: impl Serialize) -> Result<bool> {
        let packet = self.driver.encode(|codec| codec.event(name, &data, None))?.with_lossy(true);
        self.start();
        self.driver.try_emit(self.driver.lane(), packet)
    }

    /// The server's events of this kind from now on, over this connection and later ones.
    pub fn events<T: DeserializeOwned>(&self, event: Event<T>) -> Events<T> {
        self.on(event.name())
    }

    /// Like [`events`](Self::events), by the name on the wire: `unit/event`.
    pub fn on<T: DeserializeOwned>(&self, name: &str) -> Events<T> {
        Events::new(self.driver.clone(), name)
    }

    /// Answers the server's asks of this kind from now on, each in a task of its own. It replaces any earlier
    /// responder; without one, the server gets a 501.
    ///
    /// A responder that holds a clone of the client keeps it open until [`close`](Self::close).
    pub fn answer<T, Answer, F>(&self, ask: Event<T, Answer>, respond: impl Fn(T) -> F + Send + Sync + 'static)
    where
        T: DeserializeOwned,
        Answer: Serialize,
        F: Future<Output = Result<Answer>> + Send + 'static,
    {
        let _replaced = self.driver.table().set_responder(ask.name(), Responder::new(ask.name(), respond));
    }

    /// A clone whose calls have this timeout. The server is told of it.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        let mut client = self.clone();
        client.extras.timeout = Some(timeout);
        client
    }

    /// A clone whose calls and subscriptions carry this field in their `meta`.
    #[must_use]
    pub fn with_meta(&self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        let mut client = self.clone();
        Arc::<Map<_, _>>::make_mut(client.extras.meta.get_or_insert_default()).insert(key.into(), value.into());
        client
    }

    /// A clone whose subscriptions start after this [event id](super::Subscription::last_event_id).
    #[must_use]
    pub fn with_last_event_id(&self, id: &str) -> Self {
        let mut client = self.clone();
        client.extras.last_event_id = Some(id.into());
        client
    }

    /// Presents a token now, and on every later connection. One that the server does not know is a 403, and changes
    /// nothing.
    ///
    /// A session that starts on a persistent connection ends with it for this client, unless the procedure returns
    /// its token and that is given here. Over HTTP the token of a sign-in is kept without this.
    pub async fn authenticate(&self, token: &str) -> Result<()> {
        #[derive(Serialize)]
        struct Args<'a> {
            token: &'a str,
        }
        self.call::<IgnoredAny>("system/authenticate", Args { token }).await?;
        self.driver.config().options.set_token(Some(token.to_owned()));
        Ok(())
    }

    /// The token that the next connection or request will present.
    pub fn token(&self) -> Option<String> {
        self.driver.config().options.token()
    }

    /// Presents no token from the next connection or request on. It ends no session.
    pub fn forget_token(&self) {
        self.driver.config().options.set_token(None);
    }

    /// The state of the connection, and each change of it.
    pub fn state(&self) -> watch::Receiver<State> {
        self.driver.state().subscribe()
    }

    /// Waits until there is a connection. It fails only if the client closes first.
    pub async fn connected(&self) -> Result<()> {
        self.start();
        let settled = |state: &State| matches!(state, State::Connected { .. } | State::Closed(_));
        match self.state().wait_for(settled).await.as_deref() {
            Ok(State::Connected { .. }) => Ok(()),
            Ok(State::Closed(error)) => Err(error.clone()),
            _ => Err(Error::disconnected()),
        }
    }

    /// Sends the events that are queued and disconnects, for every clone. What is still open fails with a 503.
    pub async fn close(&self) {
        self.driver.closing().cancel();
        self.start();
        drop(self.state().wait_for(|state| matches!(state, State::Closed(_))).await);
    }

    /// Starts connecting, unless that has been done.
    #[inline]
    pub(super) fn start(&self) {
        self.driver.start();
    }

    #[inline]
    pub(super) fn timeout(&self) -> Duration {
        self.extras.timeout.unwrap_or(self.driver.config().timeout)
    }

    /// Fails on a stateless transport. It waits for the first connection, since until then the transport is unknown.
    async fn require_persistent(&self) -> Result<()> {
        if self.driver.table().is_persistent().is_none() {
            let connected = self.driver.config().clock.timeout(self.timeout(), self.connected());
            Box::pin(connected).await.ok_or_else(Error::timeout)??;
        }
        if self.driver.table().is_persistent() == Some(true) { Ok(()) } else { Err(Error::needs_connection()) }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("state", &*self.driver.state().borrow()).finish_non_exhaustive()
    }
}
