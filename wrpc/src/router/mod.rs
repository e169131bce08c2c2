//! The router: it finds the member that a packet or a request names, and starts the pipeline for it.
//!
//! Its public methods are the seam on which transports are built: [`link`] for connections, and [`exchange`] for
//! requests that stand alone.

mod answer;
mod context;
mod exchange;
mod in_flight;
mod link;
#[cfg(feature = "http")]
mod rest;
mod routes;
mod shutdown;
mod streams;
pub(crate) mod system;
#[cfg(feature = "http")]
mod transfer;

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

pub use answer::Answer;
pub use exchange::Operation;
use foldhash::HashMap;
use futures_util::future::join_all;
pub use link::{Frame, Link};
use parking_lot::Mutex;
pub(crate) use routes::Routes;
use shutdown::Shutdown;
pub use system::Introspection;
#[cfg(feature = "http")]
pub(crate) use transfer::select;

use crate::{
    Bounds, Caller, Clock, Connection, ConnectionId, Context, Eager, Error, Result, Rooms,
    bounds::{Evictor, FloodBudget},
    broker::{Message, Publisher, memory::queues::Registration},
    call::{Body, MemberId},
    cluster::Relay,
    connection::{Host, Services},
    descriptor::{Descriptor, Kind, UnitDescriptor},
    event_log::{DurableLog, Feed, Tails},
    limit::Limiter,
    pipeline::{Member, restore_session},
    session::Sessions,
};

/// How many sockets are taken to share an address's flood budget, unless their server counts more.
const ASSUMED_SOCKETS: usize = 512;

/// An application's units behind one pipeline: one limiter, one set of sessions, hooks and bounds.
///
/// Every transport hands its packets to a router. Clones are cheap and share everything.
#[derive(Clone)]
pub struct Router(Arc<RouterInner>);

/// What a [`RouterBuilder`](crate::RouterBuilder) has put together.
pub(crate) struct RouterParts {
    pub(crate) services: Services,
    pub(crate) units: Vec<&'static UnitDescriptor>,
    /// Indexed by [`MemberId`].
    pub(crate) members: Vec<Member>,
    pub(crate) routes: Routes,
    pub(crate) limiter: Limiter,
    pub(crate) publisher: Publisher,
    /// Is set if the queues are in this process's memory, and so must be drained at a shutdown.
    pub(crate) memory_queues: Option<Registration>,
    pub(crate) tails: Arc<Tails>,
}

struct RouterInner {
    parts: RouterParts,
    methods: HashMap<&'static str, MemberId>,
    events: HashMap<&'static str, MemberId>,
    /// The persistent connections, and the requests that a subscription answers.
    connections: Mutex<HashMap<ConnectionId, Connection>>,
    evictor: Mutex<Evictor<ConnectionId>>,
    /// For each member, whether its latest result was large. Such members are the first to be shed.
    has_large_results: Box<[AtomicBool]>,
    announced: Mutex<BTreeMap<&'static str, serde_json::Value>>,
    shutdown: Shutdown,
}

impl Host for Router {
    #[inline]
    fn services(&self) -> &Services {
        &self.0.parts.services
    }
}

impl Router {
    pub(crate) fn new(parts: RouterParts) -> Self {
        let descriptors =
            parts.members.iter().map(Member::descriptor).enumerate().skip(system::PLACEHOLDERS.members().len());
        let names = |kinds: &[Kind]| {
            let members = descriptors.clone().filter(|(_, member)| kinds.contains(&member.kind()));
            members.map(|(index, member)| (member.method(), MemberId(index))).collect()
        };
        let (methods, events) = (names(&[Kind::Procedure, Kind::Subscription]), names(&[Kind::Event]));
        let has_large_results = parts.members.iter().map(|_| AtomicBool::new(false)).collect();
        let (connections, evictor, announced, shutdown) = Default::default();
        Self(Arc::new(RouterInner {
            parts,
            methods,
            events,
            connections,
            evictor,
            has_large_results,
            announced,
            shutdown,
        }))
    }

    /// Every member with its unit, the built-in `system` ones last.
    pub fn members(&self) -> impl Iterator<Item = (&'static UnitDescriptor, &'static Descriptor)> + '_ {
        self.0.parts.units.iter().flat_map(|unit| unit.members().iter().map(|member| (*unit, member)))
    }

    /// The rate limiter.
    pub fn limiter(&self) -> &Limiter {
        &self.0.parts.limiter
    }

    /// The sessions.
    pub fn sessions(&self) -> &Sessions {
        &self.services().sessions
    }

    /// The rooms. A clone of this handle works anywhere, such as in a background task.
    pub fn rooms(&self) -> &Rooms {
        &self.services().rooms
    }

    /// The caps on connections, calls and bytes.
    #[inline]
    pub fn bounds(&self) -> &Bounds {
        &self.services().bounds
    }

    /// The clock.
    #[inline]
    pub fn clock(&self) -> &Clock {
        &self.services().clock
    }

    /// The unit or [state](crate::RouterBuilder::state) of this type.
    pub fn state<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.services().state().map(Arc::as_ref)
    }

    /// Puts messages on the router's queues.
    pub fn publisher(&self) -> &Publisher {
        &self.0.parts.publisher
    }

    /// The log that `feed` has for `key`, such as a tenant's id. A feed with a single log can use `""`.
    pub fn event_log<T>(&self, feed: Feed<T>, key: impl fmt::Display) -> DurableLog<T> {
        DurableLog::new(&self.0.parts.tails, feed, key.to_string())
    }

    /// Takes the dead letters of `queue` from the router's [`MemoryBroker`](crate::broker::MemoryBroker), oldest first.
    /// It keeps the latest 64 MiB of them, unless `<queue>.dlq` has a consumer.
    ///
    /// It is an error to ask about a queue that this router does not consume. [`Publisher::queue`] reaches the
    /// dead letters of any broker.
    ///
    /// ```
    /// /// Gives the mail that failed another chance.
    /// async fn retry(router: &wrpc::Router) -> wrpc::Result<()> {
    ///     for letter in router.take_dead_letters("welcome-mail")? {
    ///         eprintln!("It failed with {:?}", letter.header("x-wrpc-dead-reason"));
    ///         router.publisher().publish_message("welcome-mail", letter).await?;
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub fn take_dead_letters(&self, queue: &str) -> Result<Vec<Message>> {
        self.memory_queues().and_then(|registration| registration.take_dead_letters(queue)).unwrap_or_else(|| {
            Err(Error::internal(format!(
                "this router keeps no dead letters of `{queue}`: it has no such consumer or no `MemoryBroker`, or they \
                 go to a consumer of `{queue}.dlq`"
            )))
        })
    }

    /// The open connection with this id, if it is on this node.
    pub fn connection(&self, id: ConnectionId) -> Option<Connection> {
        self.0.connections.lock().get(&id).filter(|connection| connection.is_persistent()).cloned()
    }

    /// The persistent connections that are open on this node.
    pub fn connections(&self) -> Vec<Connection> {
        self.0.connections.lock().values().filter(|connection| connection.is_persistent()).cloned().collect()
    }

    /// Waits until this node hears the others: on its [backplane](crate::RouterBuilder::backplane), and on its session
    /// store's. With neither, it returns at once.
    pub async fn in_cluster(&self) {
        join_all(self.relays().map(Relay::subscribed)).await;
    }

    pub(crate) fn memory_queues(&self) -> Option<&Registration> {
        self.0.parts.memory_queues.as_ref()
    }

    /// Every unit, also one that only emits events.
    #[cfg(feature = "schema")]
    pub(crate) fn units(&self) -> &[&'static UnitDescriptor] {
        &self.0.parts.units
    }

    /// Every member, the placeholders first.
    pub(crate) fn member_table(&self) -> &[Member] {
        &self.0.parts.members
    }

    /// The context of something that came without a connection, such as a queued message.
    pub(crate) fn context_for(&self, caller: Caller, member: MemberId) -> Context {
        Context::new(self.new_connection(caller, false), member, None, None)
    }

    /// Gives the context of something that is no call the session of its caller.
    pub(crate) async fn restore_session(&self, cx: &Context) -> Result<()> {
        restore_session(cx, self.limiter(), false).await?;
        cx.connection().authorize(cx.call_state(), false, None)
    }

    #[inline]
    fn new_connection(&self, caller: Caller, is_persistent: bool) -> Connection {
        Connection::new(Box::new(self.clone()), caller, is_persistent)
    }

    #[inline]
    fn member(&self, id: MemberId) -> &Member {
        &self.0.parts.members[id.0]
    }

    /// The member with this name, which must be of this kind.
    #[inline]
    fn find(&self, name: &str, kind: Kind) -> Result<MemberId> {
        let names = if kind == Kind::Event { &self.0.events } else { &self.0.methods };
        let id = *names.get(name).ok_or_else(|| Error::unknown_method(name))?;
        match self.member(id).descriptor().kind() {
            found if found == kind => Ok(id),
            Kind::Subscription => {
                Err(Error::refusal(400, "wrong_kind", format!("{name} is a subscription: subscribe to it")))
            }
            _ => Err(Error::refusal(400, "wrong_kind", format!("{name} is a procedure: call it"))),
        }
    }

    fn relays(&self) -> impl Iterator<Item = &Relay> {
        [self.rooms().relay(), self.sessions().relay()].into_iter().flatten()
    }
}

/// For [transports](crate::transport).
impl Router {
    /// Opens a persistent connection, if the caps, the connect limit and the `on_connect` hooks allow it.
    pub async fn connect(&self, caller: Caller) -> Result<Link> {
        Link::open(self.new_connection(caller, true)).await
    }

    /// Like [`connect`](Self::connect), for a transport that can send a refusal's status and headers.
    pub async fn handshake(&self, caller: Caller) -> Result<Link, Answer> {
        let connection = self.new_connection(caller, true);
        let refusal = |error: Error| Answer::refusal(&connection, &error, connection.codec().error(&error));
        Link::open(connection.clone()).await.map_err(refusal)
    }

    /// Answers a packet or a batch that came without a connection.
    ///
    /// `message` is awaited once there is room for `size_hint` bytes. If the returned future is dropped, running
    /// handlers are told and go on.
    pub async fn exchange<M: AsRef<[u8]>>(
        &self,
        caller: Caller,
        size_hint: usize,
        message: impl Future<Output = Result<M>>,
    ) -> Answer {
        exchange::read_and_answer(self.new_connection(caller, false), size_hint, message).await
    }

    /// Answers a request for `operation`, and reads its `body` only once that is needed.
    ///
    /// If the returned future is dropped, running handlers are told and go on.
    #[inline]
    pub fn answer(&self, caller: Caller, operation: Operation, body: Body) -> Eager<'static, Answer> {
        operation.answer(self.new_connection(caller, false), body)
    }

    /// Refuses a request that the transport cannot read, and charges it as an unknown route.
    pub fn refuse(&self, caller: Caller, error: Error) -> Eager<'static, Answer> {
        self.answer(caller, Operation::refused(error), Default::default())
    }

    /// Finds what an HTTP request asks for. `path` is its path under the API's base path.
    #[cfg(feature = "http")]
    #[inline]
    pub fn resolve(&self, request: &http::request::Parts, path: &str) -> Operation {
        rest::resolve(self, request, path)
    }

    /// The flood budget for a socket that carries this caller's requests.
    pub fn flood_budget(&self, caller: &Caller) -> FloodBudget {
        self.services().flood_budget(caller, Some(ASSUMED_SOCKETS))
    }

    /// Whether a request from `caller` may act on `connection`: it has the credentials that the connection came with,
    /// or those of the session that it holds now. Looking up a token is limited as it is in a handshake.
    pub async fn owns(&self, caller: Caller, connection: &Connection) -> Result<bool> {
        link::is_owner(self, caller, connection).await
    }

    /// Sets what `system/transports` tells clients about one transport.
    pub fn announce(&self, transport: &'static str, details: serde_json::Value) {
        self.0.announced.lock().insert(transport, details);
    }
}

/// Shutdown.
impl Router {
    /// Refuses new calls and connections with a 503, and closes each connection once its calls are answered.
    ///
    /// After `deadline`, the handlers that still run are [told](crate::Context::cancelled) and the remaining
    /// connections closed. Returns whether everything ended before that, and no queued message was lost.
    pub async fn shutdown(&self, deadline: Duration) -> bool {
        self.0.shutdown.run(self, deadline).await
    }

    /// Whether a [shutdown](Self::shutdown) has begun.
    #[inline]
    pub fn is_draining(&self) -> bool {
        self.0.shutdown.has_begun()
    }

    /// Waits for a [shutdown](Self::shutdown) to begin, which is when a transport stops accepting.
    pub fn draining(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.shutdown.begun()
    }

    /// Waits for a [shutdown](Self::shutdown) to run past its deadline.
    pub fn overdue(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.shutdown.overdue()
    }

    /// Keeps a [shutdown](Self::shutdown) waiting, up to its deadline, until the returned guard is dropped.
    pub fn delay_shutdown(&self) -> impl Send + Sync + use<> {
        self.0.shutdown.token()
    }

    /// Waits until a shutdown has begun and no call is in flight.
    pub(crate) async fn calls_drained(&self) {
        self.draining().await;
        shutdown::until(|| self.services().load.calls.used().items() == 0).await;
    }

    /// Gives up on what only memory holds at the end of a shutdown, and returns how many messages are lost in all.
    pub(crate) fn abandon_queues(&self) -> usize {
        self.memory_queues().map_or(0, Registration::abandon)
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.members().map(|(_, member)| member.method())).finish()
    }
}
