//! A transport's end of a persistent connection: its opening, its running and its closing.

mod driver;
mod inbound;
#[cfg(feature = "http")]
pub(super) mod route;

use std::{sync::atomic::AtomicUsize, time::Duration};

use bytes::Bytes;
use futures_util::{Sink, Stream};
use sha2::{Digest, Sha256};

use super::{Router, context::router_of};
use crate::{
    Caller, Connection, Context, Error, Result,
    bounds::Reservation,
    call::{MemberId, panics},
    connection::{Closing, Host},
    pipeline::Pipeline,
    protocol::{Capabilities, Close, Packet},
};

/// What a transport has read.
#[derive(Debug)]
#[non_exhaustive]
pub enum Frame<T> {
    /// A packet or a batch, as JSON text.
    Message(T),
    /// A binary message.
    Binary(Bytes),
    /// The peer's offer, where the handshake has no place for one. It counts only before the first message.
    Capabilities(Capabilities),
    /// A datagram's payload, which may hold one event.
    Datagram(T),
    /// Something that the transport cannot pass on. The peer gets this error, and the connection stays.
    Refused(Error),
    /// This many bytes have come of the next message. They count against the [bounds](crate::Bounds::bytes) until it is
    /// whole, and the connection closes if they do not fit, or if the rest comes [too slowly](Link::message_timeout).
    Partial(usize),
    /// Something that the transport has dealt with, such as a ping of its own protocol. It is passed on so that a flood
    /// of them is slowed.
    Handled,
    /// The end of what can be read. After [`Close::TooLarge`], calls in flight are still answered.
    Closed(Close),
}

/// An admitted connection, for a transport to [`run`](Self::run). Dropping it closes the connection.
#[derive(Debug)]
#[must_use = "a link does nothing until it is run"]
pub struct Link {
    /// The context of the `on_connect` and `on_disconnect` hooks.
    cx: Context,
    /// How many of those hooks have been passed.
    passed_hooks: AtomicUsize,
    permit: Reservation,
    message_timeout: (Duration, Close),
}

impl Link {
    pub(super) async fn open(connection: Connection) -> Result<Self> {
        let cx = Context::new(connection, MemberId::CONNECT, None, None);
        let pipeline = Pipeline::new(&cx, cx.member(), None);
        let permit = register(cx.connection()).inspect_err(|refusal| pipeline.record(Some(refusal)))?;
        let link = Self::new(cx.clone(), permit);
        pipeline.connect(&link.passed_hooks).await.map(|()| link).map_err(|error| cx.identify(error))
    }

    fn new(cx: Context, permit: Reservation) -> Self {
        Self { cx, passed_hooks: 0.into(), permit, message_timeout: (Duration::from_secs(60), Close::Silent) }
    }

    /// The connection, as handlers see it.
    pub fn connection(&self) -> &Connection {
        self.cx.connection()
    }

    /// Says what the transport carries and the peer has offered to read. Without this, the link sends only text.
    pub fn with_capabilities(self, offered: Capabilities) -> Self {
        self.connection().agree(offered);
        self
    }

    /// Sets over how long a [partial](Frame::Partial) message must arrive at 1 KB a second or more (a minute), and how
    /// the connection closes otherwise. Time in which the link does not read is not counted.
    pub fn message_timeout(mut self, timeout: Duration, close: Close) -> Self {
        self.message_timeout = (timeout, close);
        self
    }

    /// Serves the connection over `wire` until it ends, and tells why it did. The transport then closes the wire.
    ///
    /// All replies that are ready are fed to the sink before one flush. Reading pauses while the peer is not reading,
    /// or [floods](crate::Bounds::wasted_per_second).
    pub async fn run<T, W>(self, wire: &mut W) -> Close
    where
        T: AsRef<[u8]>,
        W: Stream<Item = Frame<T>> + Sink<Packet> + Unpin,
    {
        driver::run(self.connection(), wire, &self.message_timeout).await
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let (cx, passed_hooks, permit) = (self.cx.clone(), *self.passed_hooks.get_mut(), self.permit.take());
        cx.connection().outbox().close(Closing::now(Close::Gone));
        cx.connection().cancel_all();
        cx.connection().outbox().discard();
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) if passed_hooks > 0 => drop(runtime.spawn(async move {
                let hooks = cx.member().hooks().connection().close(&cx, passed_hooks);
                panics::run_detached_until(hooks, cx.abandoned_timeout()).await;
                unregister(cx.connection(), permit);
            })),
            _ => unregister(cx.connection(), permit),
        }
    }
}

fn register(connection: &Connection) -> Result<Reservation> {
    let router = router_of(connection);
    let mut connections = router.0.connections.lock();
    // This is checked under the lock, so that a shutdown either refuses the connection or closes it.
    if router.is_draining() {
        return Err(Error::draining());
    }
    let (caller, now) = (connection.caller(), router.clock().now());
    let make_room = || router.0.evictor.lock().make_room(&connections, caller.address(), now);
    let permit = router.services().load.connections.acquire_or(caller.own_key(), make_room)?;
    connection.mark_active(now);
    connections.insert(connection.id(), connection.clone());
    router.rooms().attach(connection.id(), connection.as_recipient());
    metrics::gauge!("wrpc_connections", "transport" => connection.caller().transport()).increment(1);
    Ok(permit)
}

fn unregister(connection: &Connection, permit: Reservation) {
    let router = router_of(connection);
    router.rooms().detach(connection.id());
    connection.clear_values();
    metrics::gauge!("wrpc_connections", "transport" => connection.caller().transport()).decrement(1);
    let mut connections = router.0.connections.lock();
    connections.remove(&connection.id());
    drop(permit);
}

/// The token that opened a connection stays good for it after a sign-in on the connection has ended that token's
/// session, because a cookie cannot be replaced from there.
pub(super) async fn is_owner(router: &Router, caller: Caller, connection: &Connection) -> Result<bool> {
    let (header, held) = (router.services().token_header.as_ref(), connection.session());
    // Digests are compared, so that the time it takes tells nothing of a token.
    let is_first = caller.tokens(header).map(Sha256::digest).eq(connection.caller().tokens(header).map(Sha256::digest));
    if is_first || held.as_ref().is_some_and(|held| caller.tokens(header).any(|token| held.has_token(token))) {
        return Ok(true);
    }
    let cx = router.context_for(caller, MemberId::OUTSIDE);
    router.restore_session(&cx).await?;
    let [presented, held, first] =
        [cx.session(), held, connection.first_session().cloned()].map(|it| it.map(|it| it.id()));
    Ok(presented == first || (presented.is_some() && presented == held))
}
