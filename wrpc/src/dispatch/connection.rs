//! One caller's connection, or one request that stands alone.

use std::{
    fmt,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering},
    },
};

use http::{Extensions, HeaderMap, StatusCode};
use parking_lot::Mutex;

use super::{
    Caller, Router, TokenChange,
    limits::Report,
    load::{Address, Usage},
    open::Open,
    outbox::{Closing, Outbox},
    signed_in::SignedIn,
    turns::{Ticket, Turns},
    unwritten::Tally,
};
use crate::{
    ConnectionId,
    protocol::{Close, Packet},
    rooms::Recipient,
};

/// A caller's connection, from [`Context::connection`](crate::Context::connection). Clones are cheap.
///
/// An HTTP request has one too, which lasts for that request and is not [persistent](Self::is_persistent).
#[derive(Clone)]
pub struct Connection(pub(super) Arc<Shared>);

pub(super) struct Shared {
    id: ConnectionId,
    router: Router,
    caller: Caller,
    /// Present until this is dropped.
    address: Option<Arc<Address>>,
    values: Mutex<Extensions>,
    tickets: AtomicU64,
    pub(super) usage: Usage,
    /// Wasted packets that the [brake](super::flood) has yet to charge.
    pub(super) wasted: AtomicUsize,
    pub(super) is_slowed: AtomicBool,
    pub(super) turns: Turns,
    pub(super) signed_in: SignedIn,
    pub(super) open: Mutex<Open>,
    /// Spares most calls a look into `open`. Only the reading task uses it.
    pub(super) may_have_calls: AtomicBool,
    pub(super) outbox: Outbox,
    pub(super) unwritten: OnceLock<Weak<Mutex<Tally>>>,
    /// Only where a request stands alone.
    pub(super) head: Option<Box<Head>>,
}

/// What an HTTP answer carries besides its body.
#[derive(Default)]
pub(super) struct Head {
    pub(super) report: Report,
    pub(super) set: Mutex<SetByHandler>,
}

#[derive(Default)]
pub(super) struct SetByHandler {
    pub(super) status: Option<StatusCode>,
    pub(super) headers: HeaderMap,
    pub(super) token: Option<TokenChange>,
}

impl Connection {
    pub(super) fn persistent(router: &Router, caller: Caller) -> Self {
        Self::new(router, caller, None)
    }

    /// The connection of one request.
    pub(crate) fn alone(router: &Router, caller: Caller) -> Self {
        Self::new(router, caller, Some(Box::default()))
    }

    fn new(router: &Router, caller: Caller, head: Option<Box<Head>>) -> Self {
        Self(Arc::new(Shared {
            id: ConnectionId(router.0.next_connection.fetch_add(1, Ordering::Relaxed)),
            router: router.clone(),
            address: Some(router.0.load.enter(caller.network())),
            caller,
            values: Mutex::default(),
            tickets: AtomicU64::new(1),
            usage: Usage::default(),
            wasted: AtomicUsize::new(0),
            is_slowed: AtomicBool::new(false),
            turns: Turns::default(),
            signed_in: SignedIn::default(),
            open: Mutex::default(),
            may_have_calls: AtomicBool::new(false),
            outbox: Outbox::default(),
            unwritten: OnceLock::new(),
            head,
        }))
    }

    /// The connection's id.
    pub fn id(&self) -> ConnectionId {
        self.0.id
    }

    /// Who is at the other end.
    pub fn caller(&self) -> &Caller {
        &self.0.caller
    }

    /// Whether the connection outlasts one request, and so can carry events and subscriptions.
    pub fn is_persistent(&self) -> bool {
        self.0.head.is_none()
    }

    /// Keeps a value for as long as the connection lasts. [`Context::get`](crate::Context::get) finds it too.
    pub fn insert<T: Clone + Send + Sync + 'static>(&self, value: T) {
        let _replaced = self.0.values.lock().insert(value);
    }

    /// The value of this type that the connection keeps, or that its host gave it.
    pub fn get<T: Clone + Send + Sync + 'static>(&self) -> Option<T> {
        self.0.values.lock().get().or_else(|| self.caller().extensions().get()).cloned()
    }

    /// Closes a persistent connection, after sending what is already queued for it.
    pub fn close(&self, reason: impl Into<std::borrow::Cow<'static, str>>) {
        self.0.outbox.close(Closing { reason: Close::Application(reason.into()), lingers: false });
    }

    /// Forgets the kept values, any of which may hold this connection.
    pub(super) fn clear_values(&self) {
        let _values = std::mem::take(&mut *self.0.values.lock());
    }

    #[inline]
    pub(crate) fn router(&self) -> &Router {
        &self.0.router
    }

    #[inline]
    pub(super) fn address(&self) -> &Address {
        self.0.address.as_ref().expect("taken only by `drop`")
    }

    #[inline]
    pub(super) fn next_ticket(&self) -> Ticket {
        Ticket::new(self.0.tickets.fetch_add(1, Ordering::Relaxed))
    }
}

impl Recipient for Shared {
    #[inline]
    fn deliver(&self, event: Packet) -> bool {
        self.outbox.push_event(event, self.router.bounds().unread_bytes)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some(address) = self.address.take() {
            self.router.0.load.leave(address);
        }
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("id", &self.0.id).field("caller", &self.0.caller).finish_non_exhaustive()
    }
}
