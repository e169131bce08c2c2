//! One caller's connection, or one request that stands alone: who is calling, what is open, and what is to be sent.

mod auth;
mod call_state;
mod caller;
mod emit;
mod idle;
mod order;
mod outbox;
mod pending;
mod progress;
mod response;
mod services;
mod streams;
mod subscription;

use std::{
    borrow::Cow,
    fmt,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::Relaxed},
    },
};

pub(crate) use auth::{check_role, no_session, session_expired};
pub(crate) use call_state::{CallHandle, CallState, Cancel};
pub use caller::Caller;
pub(crate) use caller::Credentials;
use http::Extensions;
pub(crate) use order::Step;
pub(crate) use outbox::{Closing, HIGH_WATER, Outbox, WriteBatch};
use parking_lot::Mutex;
pub(crate) use progress::PROGRESS_INTERVAL;
pub use response::TokenChange;
pub(crate) use response::{LimitReading, ResponseHead};
pub(crate) use services::{Host, Load, Services};

use self::{auth::Auth, idle::Activity, order::ArrivalOrder, pending::Pending};
use crate::{
    ConnectionId,
    bounds::{Account, FloodBudget, Reservation},
    protocol::{Capabilities, Close, Codec, Packet},
    rooms::Recipient,
    streams::Streams,
};

/// A wasted message counts once more for each this many bytes.
const BYTES_PER_WASTED_PACKET: usize = 4 << 10;

/// A caller's connection, from [`Context::connection`](crate::Context::connection). Clones are cheap.
///
/// An HTTP request has one too, which lasts for that request and is not [persistent](Self::is_persistent).
#[derive(Clone)]
pub struct Connection(Arc<ConnectionInner>);

struct ConnectionInner {
    id: ConnectionId,
    host: Box<dyn Host>,
    caller: Caller,
    capabilities: AtomicU8,
    is_persistent: bool,
    account: Account,
    values: Mutex<Extensions>,
    auth: Auth,
    order: ArrivalOrder,
    pending: Pending,
    outbox: Outbox,
    streams: OnceLock<Streams>,
    head: Mutex<ResponseHead>,
    /// The wasted packets that the flood budget has yet to charge.
    wasted: AtomicUsize,
    is_flooding: AtomicBool,
    activity: Activity,
}

impl Connection {
    #[inline]
    pub(crate) fn new(host: Box<dyn Host>, caller: Caller, is_persistent: bool) -> Self {
        let (id, account) = host.services().open(&caller);
        let outbox = Outbox::new(account.reserve_in_parent(), host.services().bounds.unread_bytes);
        Self(Arc::new(ConnectionInner {
            id,
            host,
            caller,
            capabilities: AtomicU8::new(Capabilities::NONE.0),
            is_persistent,
            outbox,
            account,
            values: Mutex::default(),
            auth: Auth::default(),
            order: ArrivalOrder::default(),
            pending: Pending::default(),
            streams: OnceLock::new(),
            head: Mutex::default(),
            wasted: AtomicUsize::new(0),
            is_flooding: AtomicBool::new(false),
            activity: Activity::default(),
        }))
    }

    /// The connection's id.
    pub fn id(&self) -> ConnectionId {
        self.0.id
    }

    /// Who is at the other end.
    #[inline]
    pub fn caller(&self) -> &Caller {
        &self.0.caller
    }

    /// Whether the connection outlasts one request, and so can carry events and subscriptions.
    #[inline]
    pub fn is_persistent(&self) -> bool {
        self.0.is_persistent
    }

    /// What the connection carries besides JSON text. That is settled after the `on_connect` hooks, and before its
    /// first message.
    #[inline]
    pub fn capabilities(&self) -> Capabilities {
        self.0.capabilities()
    }

    /// Takes up the peer's offer, as far as this crate supports it.
    pub(crate) fn agree(&self, offered: Capabilities) {
        self.0.capabilities.store((offered & Capabilities::ALL).0, Relaxed);
        if self.is_persistent() && self.codec() == Codec::Packed {
            self.services().rooms.start_packing(self.id());
        }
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
    pub fn close(&self, reason: impl Into<Cow<'static, str>>) {
        self.0.outbox.close(Closing::now(Close::Application(reason.into())));
    }

    /// For a transport: an empty reservation, to count what it buffers for this connection.
    pub fn reserve(&self) -> Reservation {
        self.0.account.reserve_in_parent()
    }

    /// For a transport that cannot pass backpressure on to the sender: closes the connection if it is being slowed for
    /// flooding, and returns whether it did.
    pub fn close_if_flooding(&self) -> bool {
        let is_flooding = self.0.is_flooding.swap(false, Relaxed);
        if is_flooding {
            self.0.outbox.close(Closing::now(FloodBudget::close(&self.caller().into())));
        }
        is_flooding
    }

    pub(crate) fn set_flooding(&self, is_flooding: bool) {
        self.0.is_flooding.store(is_flooding, Relaxed);
    }

    /// Counts a packet that was refused, or that asks for no work or takes some back.
    pub(crate) fn count_waste(&self) {
        self.0.wasted.fetch_add(1, Relaxed);
    }

    /// Counts the size of a wasted message.
    pub(crate) fn count_wasted_bytes(&self, bytes: usize) {
        self.0.wasted.fetch_add(bytes / BYTES_PER_WASTED_PACKET, Relaxed);
    }

    #[inline]
    pub(crate) fn wasted(&self) -> usize {
        self.0.wasted.load(Relaxed)
    }

    pub(crate) fn take_wasted(&self) -> usize {
        self.0.wasted.swap(0, Relaxed)
    }

    /// Forgets the kept values, any of which may hold this connection.
    pub(crate) fn clear_values(&self) {
        let _values = std::mem::take(&mut *self.0.values.lock());
    }

    /// Queues bytes that this connection's codec has written.
    #[inline]
    pub(crate) fn send(&self, packet: Vec<u8>) {
        self.0.outbox.push(self.codec().packet(packet));
    }

    pub(crate) fn as_recipient(&self) -> Arc<dyn Recipient> {
        self.0.clone()
    }

    #[inline]
    pub(crate) fn host(&self) -> &dyn Host {
        &*self.0.host
    }

    #[inline]
    pub(crate) fn services(&self) -> &Services {
        self.0.host.services()
    }

    #[inline]
    pub(crate) fn codec(&self) -> Codec {
        Codec::of(self.capabilities())
    }

    #[inline]
    pub(crate) fn outbox(&self) -> &Outbox {
        &self.0.outbox
    }

    #[inline]
    pub(crate) fn order(&self) -> &ArrivalOrder {
        &self.0.order
    }

    #[inline]
    pub(crate) fn head(&self) -> &Mutex<ResponseHead> {
        &self.0.head
    }
}

#[doc(hidden)]
impl AsRef<Account> for Connection {
    #[inline]
    fn as_ref(&self) -> &Account {
        &self.0.account
    }
}

impl Recipient for ConnectionInner {
    #[inline]
    fn capabilities(&self) -> Capabilities {
        Capabilities(self.capabilities.load(Relaxed))
    }

    #[inline]
    fn deliver(&self, event: Packet, readers: usize) -> bool {
        self.is_persistent && self.outbox.push_event(event, readers)
    }

    fn recheck(self: Arc<Self>, ended: &[u64]) {
        Connection(self).recheck_subscriptions(ended);
    }

    fn close(self: Arc<Self>, reason: Close) {
        self.outbox.close(Closing::now(reason));
        // A subscription could otherwise send until the connection's task has its turn.
        Connection(self).cancel_all();
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("id", &self.0.id).field("caller", &self.0.caller).finish_non_exhaustive()
    }
}
