//! What a handler or a hook knows of its call.

use std::{
    any::Any,
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use http::Extensions;
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;

use super::{Metadata, head::HeadRecorder};
use crate::{
    Caller, Clock, Connection, Error, Result,
    bounds::Account,
    connection::{CallHandle, CallState, ResponseHead},
    protocol::Id,
};

/// One call: who made it, to what, and the means to act on its session and its answer. Clones are cheap.
#[derive(Clone)]
pub struct Context(Arc<ContextInner>);

struct ContextInner {
    connection: Connection,
    member: MemberId,
    state: CallState,
    metadata: Option<Box<Metadata>>,
    request_id: OnceLock<Box<str>>,
    values: Mutex<Extensions>,
    outcome: Mutex<(Option<Disposition>, Option<u16>)>,
    costs: Mutex<Costs>,
    head: HeadRecorder,
}

/// What a call has said of its costs.
#[derive(Default)]
pub(crate) struct Costs {
    /// The latest cost for each limit's name.
    pub(crate) set: Vec<(Arc<str>, u64)>,
    /// Whether they have been settled.
    pub(crate) is_final: bool,
    /// The limits of the layer that made this context, which belong to no member.
    pub(crate) layer_plan: Option<Arc<dyn Any + Send + Sync>>,
}

/// The index of a member in its router.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MemberId(pub(crate) usize);

impl MemberId {
    /// Stands for unknown methods and malformed packets.
    pub(crate) const NOT_FOUND: Self = Self(0);
    /// Stands for the opening of a connection.
    pub(crate) const CONNECT: Self = Self(1);
    /// Stands for something that is no call, such as a request to an application's own route.
    pub(crate) const OUTSIDE: Self = Self(2);
}

/// What became of a call, as far as limits need more than its outcome. A later variant overrides an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Disposition {
    /// A limit refused it before its handler.
    Refused,
    /// The server could not take it, before its handler.
    Shed,
    /// Its handler started.
    Started,
    /// Its handler accepted the caller, and the session store failed.
    SignInFailed,
}

impl Context {
    #[inline]
    pub(crate) fn new(
        connection: Connection,
        member: MemberId,
        id: Option<Id>,
        metadata: Option<Box<Metadata>>,
    ) -> Self {
        let (state, (values, outcome, costs, head, request_id)) = (CallState::new(&connection, id), Default::default());
        Self(Arc::new(ContextInner { connection, member, state, metadata, values, outcome, costs, head, request_id }))
    }

    /// Makes this the context of its connection's next call. That takes no allocation, unless a clone is left.
    #[inline(always)]
    pub(crate) fn renew(&mut self, next: MemberId, id: Option<Id>, next_metadata: Option<Box<Metadata>>) {
        let Some(inner) = Arc::get_mut(&mut self.0) else {
            *self = Self::new(self.connection().clone(), next, id, next_metadata);
            return;
        };
        // The pattern names every field, so that nothing of the last call can be forgotten.
        let ContextInner { connection, member, state, metadata, values, outcome, costs, head, request_id } = inner;
        (*member, *state, *metadata) = (next, CallState::new(connection, id), next_metadata);
        (*values, *outcome, *costs, *head, *request_id) = Default::default();
    }

    /// Who is calling.
    #[inline]
    pub fn caller(&self) -> &Caller {
        self.0.connection.caller()
    }

    /// The connection that the call came on.
    #[inline]
    pub fn connection(&self) -> &Connection {
        &self.0.connection
    }

    /// The router's clock.
    #[inline]
    pub fn clock(&self) -> &Clock {
        &self.connection().services().clock
    }

    /// The router's unit or [state](crate::RouterBuilder::state) of this type, or a 500 that names the type.
    pub fn state<T: Send + Sync + 'static>(&self) -> Result<&T> {
        self.shared_state().map(Arc::as_ref)
    }

    pub(super) fn shared_state<T: Send + Sync + 'static>(&self) -> Result<&Arc<T>> {
        let missing = || format!("the router has no `{}`: add it with `.state(..)`", std::any::type_name::<T>());
        self.connection().services().state().ok_or_else(|| Error::internal(missing()))
    }

    /// Keeps a value for the rest of this call: how a hook passes something to the handler.
    /// For a value that is not `Clone`, use [`lend`](Self::lend).
    pub fn insert<T: Clone + Send + Sync + 'static>(&self, value: T) {
        let _replaced = self.0.values.lock().insert(value);
    }

    /// The value of this type that the call keeps, or else its [connection](Connection::get).
    pub fn get<T: Clone + Send + Sync + 'static>(&self) -> Option<T> {
        let own = self.0.values.lock().get().cloned();
        own.or_else(|| self.connection().get())
    }

    /// A value of the `meta` that the caller sent with the packet or the connection. It is not to be trusted.
    pub fn meta(&self, key: &str) -> Option<&Value> {
        let own = self.0.metadata.as_ref().and_then(|metadata| metadata.meta.get(key));
        own.or_else(|| self.caller().meta()?.get(key))
    }

    /// The id of the last value that a subscriber saw before it subscribed again.
    pub fn last_event_id(&self) -> Option<&str> {
        self.0.metadata.as_ref()?.last_event_id.as_deref()
    }

    /// Tells a new subscriber that its values are those after this event id. If it reconnects before it has had one,
    /// that id is its [`last_event_id`](Self::last_event_id), and so it misses nothing.
    ///
    /// [`EventLog::follow`](crate::EventLog::follow) does this itself. For a subscriber that came with an id, it does
    /// nothing.
    pub fn starts_after(&self, event_id: &str) -> Result<()> {
        let asks = self.0.metadata.as_ref().is_some_and(|it| it.wants_position && it.last_event_id.is_none());
        if let Some(id) = self.0.state.id().filter(|_| asks) {
            let codec = self.connection().codec();
            self.connection().outbox().push_if(codec.packet(codec.position(id, event_id)?), || !self.is_cancelled());
        }
        Ok(())
    }

    /// The id of this call in logs and traces. It is made at first use, and an error answer then
    /// [carries it](Error::request_id).
    pub fn request_id(&self) -> &str {
        self.0.request_id.get_or_init(|| format!("{:016x}", getrandom::u64().unwrap_or_default()).into())
    }

    /// Gives an answer this call's id if it has one. The id of an upstream's error is never passed on as this call's.
    pub(crate) fn identify(&self, error: Error) -> Error {
        error.with_request_id(self.0.request_id.get().cloned())
    }

    /// The W3C `traceparent` of the packet, or else of the request.
    pub fn trace_parent(&self) -> Option<&str> {
        let own = self.0.metadata.as_ref().and_then(|metadata| metadata.trace_parent.as_deref());
        own.or_else(|| self.header_of_request("traceparent"))
    }

    /// The W3C `tracestate` that came with the [`trace_parent`](Self::trace_parent).
    pub fn trace_state(&self) -> Option<&str> {
        let own = self.0.metadata.as_ref().filter(|own| own.trace_parent.is_some() || own.trace_state.is_some());
        own.map_or_else(|| self.header_of_request("tracestate"), |own| own.trace_state.as_deref())
    }

    fn header_of_request(&self, name: &str) -> Option<&str> {
        self.caller().headers().get(name).filter(|_| !self.connection().is_persistent())?.to_str().ok()
    }

    /// Whether the caller has cancelled, run out of time or gone.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.0.state.cancellation().is_some()
    }

    /// Waits until the caller has cancelled, run out of time or gone.
    ///
    /// None of those drops a running handler, so a transfer is not left half done: it has until
    /// [`Bounds::abandoned_timeout`](crate::Bounds::abandoned_timeout) to end. A handler that can stop early selects on
    /// this.
    pub async fn cancelled(&self) {
        self.0.state.cancelled().await;
    }

    #[inline]
    pub(crate) fn member_id(&self) -> MemberId {
        self.0.member
    }

    #[inline]
    pub(crate) fn call_state(&self) -> &CallState {
        &self.0.state
    }

    pub(crate) fn handle(&self) -> CallHandle {
        self.0.clone()
    }

    /// When the caller stops waiting.
    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.0.metadata.as_ref()?.deadline
    }

    /// The head of the answer, if this call is part of a request or is a handshake.
    #[inline]
    pub(crate) fn response_head(&self) -> Option<MutexGuard<'_, ResponseHead>> {
        (!self.connection().is_persistent() || self.0.member == MemberId::CONNECT)
            .then(|| self.connection().head().lock())
    }

    pub(crate) fn costs(&self) -> MutexGuard<'_, Costs> {
        self.0.costs.lock()
    }

    /// Whether a clone of it exists.
    #[cfg(feature = "http")]
    pub(crate) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub(crate) fn mark(&self, disposition: Disposition) {
        let marked = &mut self.0.outcome.lock().0;
        *marked = (*marked).max(Some(disposition));
    }

    pub(super) fn mark_failed(&self, status: u16) {
        self.0.outcome.lock().1.get_or_insert(status);
    }

    #[inline]
    pub(super) fn head_recorder(&self) -> &HeadRecorder {
        &self.0.head
    }

    /// The call's disposition, and the first status of 400 or more that its handler set.
    pub(crate) fn marks(&self) -> (Option<Disposition>, Option<u16>) {
        *self.0.outcome.lock()
    }

    /// Waits for as long as the application's code may go on with nobody waiting for it.
    pub(crate) async fn abandoned_timeout(&self) -> Error {
        self.clock().sleep(self.connection().services().bounds.abandoned_timeout).await;
        Error::internal(
            "a handler or hook was still running at `Bounds::abandoned_timeout`, long after its caller left",
        )
    }
}

impl AsRef<CallState> for ContextInner {
    fn as_ref(&self) -> &CallState {
        &self.state
    }
}

/// A call's reservation holds its context, which spares it a handle of its own on the connection.
#[doc(hidden)]
impl AsRef<Account> for Context {
    #[inline]
    fn as_ref(&self) -> &Account {
        self.connection().as_ref()
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("connection", self.connection()).finish_non_exhaustive()
    }
}
