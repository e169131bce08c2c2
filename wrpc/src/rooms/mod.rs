//! Groups of connections: events for many of them at once, their presence, and their eviction.

mod audience;
mod eviction;
mod id;
mod listeners;
mod membership;
mod message;
mod peers;
mod presence;
mod remote;

use std::{
    fmt,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

pub use audience::Audience;
pub(crate) use eviction::evicted;
pub use id::ConnectionId;
use parking_lot::RwLock;
pub use presence::{Presence, PresenceEvent};
use serde::Serialize;

use self::{
    audience::Group,
    listeners::Listeners,
    membership::Membership,
    message::Outlet,
    peers::Peers,
    presence::{Record, Roster, Track},
};
use crate::{
    Bounds, Clock, Error, Result, ResultExt,
    bounds::{CallerKey, Pool, bound},
    cluster::{Relay, Topic, TopicHandler},
    protocol::{Capabilities, Close, Packet, check_depth},
    util::Task,
};

const MAX_TRACKED_BYTES: usize = 4 << 10;
/// An address and the server may hold this many tracks for each connection that they may hold.
const TRACKS_PER_CONNECTION: usize = 4;

/// What rooms need from a connection.
pub(crate) trait Recipient: Send + Sync {
    fn capabilities(&self) -> Capabilities;

    /// Queues an event without waiting, and tells whether it did. About this many `readers` share its buffer.
    fn deliver(&self, event: Packet, readers: usize) -> bool;

    /// Ends the subscriptions with these ticket numbers, and has the guards of the others run again.
    fn recheck(self: Arc<Self>, ended: &[u64]);

    fn close(self: Arc<Self>, reason: Close);
}

/// A connection that a call wants to put in a room.
#[derive(Clone, Copy)]
pub(crate) struct Joiner {
    pub(crate) connection: ConnectionId,
    /// What [`Rooms::evictions`] was when the call began.
    pub(crate) evictions: u64,
}

/// A router's rooms, from [`Context::rooms`](crate::Context::rooms) or [`Router::rooms`](crate::Router::rooms).
/// Clones are cheap.
///
/// A room exists while it has members. An event is encoded once for each codec, however many receive it.
///
/// ```
/// use wrpc::{Event, Router};
///
/// const NOTICE: Event<str> = Event::new("chat/notice");
///
/// let rooms = Router::builder().build()?.rooms().clone();
/// rooms.to("lobby").to("staff").emit(NOTICE, "Closing in five minutes")?;
/// rooms.to_user("ada").emit(NOTICE, "Your export is ready")?;
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Rooms(Arc<Registry>, Option<Arc<(Arc<Peers>, Task)>>);

struct Registry {
    membership: RwLock<Membership>,
    /// How many evictions from rooms there have been. It changes only under the lock of `membership`.
    evictions: AtomicU64,
    roster: Arc<Roster>,
    tracks: Pool,
    listeners: Listeners,
    bounds: Bounds,
    clock: Clock,
    relay: Option<Arc<Relay>>,
}

impl Rooms {
    /// With a relay, this must be called inside a Tokio runtime.
    pub(crate) fn new(bounds: &Bounds, clock: &Clock, relay: Option<Arc<Relay>>) -> Self {
        let outlet = relay.clone().map(Outlet);
        let registry = Arc::new(Registry {
            membership: RwLock::default(),
            evictions: AtomicU64::new(0),
            roster: Roster::new(outlet.clone(), bounds.message_bytes),
            tracks: Pool::of_items(
                (bounds.connections.saturating_mul(TRACKS_PER_CONNECTION), &bound::TRACKS),
                (bounds.connections_per_address.saturating_mul(TRACKS_PER_CONNECTION), &bound::TRACKS_PER_ADDRESS),
            ),
            listeners: Listeners::default(),
            bounds: bounds.clone(),
            clock: clock.clone(),
            relay,
        });
        if let Some(relay) = &registry.relay {
            relay.listen(Topic::Event, Arc::downgrade(&registry) as Weak<dyn TopicHandler>);
        }
        let peers = outlet.map(|outlet| Arc::new(Peers::start(Arc::clone(&registry), outlet)));
        Self(registry, peers)
    }

    fn peers(&self) -> Option<&Peers> {
        self.1.as_deref().map(|(peers, _)| &**peers)
    }

    async fn has_met_peers(&self) {
        if let Some(peers) = self.peers() {
            peers.has_met().await;
        }
    }

    #[inline]
    pub(crate) fn evictions(&self) -> u64 {
        self.0.evictions.load(SeqCst)
    }

    pub(crate) fn relay(&self) -> Option<&Relay> {
        self.0.relay.as_deref()
    }

    /// Puts a connection of this node in a room, and tells whether it was not there yet.
    ///
    /// A name over 1024 bytes is a 400, too many rooms a 429, and a closed connection a 503.
    pub fn join(&self, connection: ConnectionId, room: &str) -> Result<bool> {
        self.admit(Joiner { connection, evictions: self.evictions() }, room)
    }

    /// Like [`join`](Self::join), unless an eviction has overtaken the call.
    pub(crate) fn admit(&self, Joiner { connection, evictions }: Joiner, room: &str) -> Result<bool> {
        let mut membership = self.0.membership.write();
        self.0.check_join(&membership, connection, room, evictions)?;
        membership.enter(connection, room, self.0.bounds.rooms_per_connection, |seat| {
            (seat.since, seat.has_joined) = (self.0.clock.now(), true);
            Ok(())
        })
    }

    /// Puts a connection in a room and its presence. The track counts against `caller`, and ends with `subscription`.
    pub(crate) fn track(
        &self,
        Joiner { connection, evictions }: Joiner,
        room: &str,
        data: &impl Serialize,
        caller: Option<CallerKey>,
        subscription: Option<u64>,
    ) -> Result<()> {
        let data = serde_json::value::to_raw_value(data).or_internal()?;
        if data.get().len() > MAX_TRACKED_BYTES {
            return Err(Error::refusal(
                413,
                "too_large",
                format!("Presence data is at most {MAX_TRACKED_BYTES} bytes"),
            ));
        }
        // Data that is too deep where it stands in a list would end every watcher's subscription.
        check_depth(&format!("[[[{data}]]]"))?;
        let mut membership = self.0.membership.write();
        self.0.check_join(&membership, connection, room, evictions)?;
        let record = Record::new(room, connection, membership.user_of(connection), data);
        let entered = membership.enter(connection, room, self.0.bounds.rooms_per_connection, |seat| {
            match &mut seat.track {
                Some(track) => track.update(record)?,
                None => seat.track = Some(Track::new(&self.0.roster, record, self.0.tracks.acquire(caller)?)?.into()),
            }
            seat.since = self.0.clock.now();
            seat.trackers.extend(subscription.filter(|subscription| !seat.trackers.contains(subscription)));
            Ok(())
        });
        entered.map(drop)
    }

    pub(crate) fn untrack(&self, connection: ConnectionId, subscription: u64) {
        self.0.membership.write().untrack(connection, subscription);
    }

    /// Takes a connection of this node out of a room and its presence, and tells whether it was there.
    /// [`Audience::leave`] does so on every node.
    pub fn leave(&self, connection: ConnectionId, room: &str) -> bool {
        self.0.membership.write().leave(connection, room).is_some()
    }

    /// The connections of this node that are in a room, in no order.
    pub fn members(&self, room: &str) -> Vec<ConnectionId> {
        self.0.membership.read().in_room(room).collect()
    }

    /// Whether a connection of this node is in a room.
    pub fn contains(&self, connection: ConnectionId, room: &str) -> bool {
        self.0.membership.read().contains(connection, room)
    }

    /// The rooms that a connection of this node is in, in no order.
    pub fn joined_by(&self, connection: ConnectionId) -> Vec<String> {
        self.0.membership.read().rooms_of(connection).map(String::from).collect()
    }

    /// The rooms that have members on this node, in no order.
    pub fn names(&self) -> Vec<String> {
        self.0.membership.read().names().map(String::from).collect()
    }

    /// The members of a room.
    pub fn to<'a>(&'a self, room: &'a str) -> Audience<'a> {
        Audience::new(self, Group::Room(room.into()))
    }

    /// Every connection that is signed in as this user.
    pub fn to_user<'a>(&'a self, user: &'a str) -> Audience<'a> {
        Audience::new(self, Group::User(user.into()))
    }

    /// One connection.
    pub fn to_connection(&self, connection: ConnectionId) -> Audience<'_> {
        Audience::new(self, Group::Connection(connection))
    }

    /// Every connection, anonymous ones too.
    pub fn to_everyone(&self) -> Audience<'_> {
        Audience::new(self, Group::Everyone)
    }

    pub(crate) fn attach(&self, connection: ConnectionId, recipient: Arc<dyn Recipient>) {
        self.0.membership.write().attach(connection, &recipient);
    }

    /// A connection that stops being one user's, or is demoted, leaves its rooms: it may have been admitted for a role
    /// that it has lost.
    pub(crate) fn set_user(&self, connection: ConnectionId, user: Option<&str>, is_demoted: bool) {
        self.0.membership.write().set_user(connection, user, is_demoted);
    }

    /// Waits until a connection of this node is no longer signed in as `user`, or has lost a role. That is when it
    /// leaves its rooms. If it is not that user's now, this returns at once.
    ///
    /// ```
    /// # async fn presence(cx: &wrpc::Context) {
    /// cx.router().rooms().signed_out(cx.connection().id(), "ada").await;
    /// # }
    /// ```
    pub async fn signed_out(&self, connection: ConnectionId, user: &str) {
        let watch = self.0.membership.write().watch_user(connection, user);
        if let Some(mut watch) = watch {
            let _closed = watch.changed().await;
        }
    }

    pub(crate) fn start_packing(&self, connection: ConnectionId) {
        self.0.membership.write().start_packing(connection);
    }

    pub(crate) fn detach(&self, connection: ConnectionId) {
        self.0.membership.write().detach(connection);
    }
}

impl fmt::Debug for Rooms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rooms").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;
    use crate::Event;

    impl Recipient for AtomicUsize {
        fn capabilities(&self) -> Capabilities {
            Capabilities::NONE
        }

        fn deliver(&self, _: Packet, _: usize) -> bool {
            self.fetch_add(1, Relaxed);
            true
        }

        fn recheck(self: Arc<Self>, _: &[u64]) {}

        fn close(self: Arc<Self>, _: Close) {}
    }

    /// A room of `size` members, and how many events each has had.
    fn hall(size: u64) -> (Rooms, Vec<Arc<AtomicUsize>>) {
        let rooms = Rooms::new(&Bounds::default(), &Clock::system(), None);
        let join = |id| {
            let received = Arc::<AtomicUsize>::default();
            rooms.attach(id, received.clone());
            rooms.join(id, "hall").unwrap();
            received
        };
        let received = (0..size).map(ConnectionId).map(join).collect();
        (rooms, received)
    }

    #[test]
    fn any_number_can_be_left_out_of_one_group_or_several() {
        for left_out in 0..=40 {
            let (rooms, received) = hall(40);
            for audience in [rooms.to("hall"), rooms.to_everyone().to("hall")] {
                let audience = (0..left_out).map(ConnectionId).fold(audience, Audience::except);
                assert_eq!(audience.emit(Event::<()>::new("hall/bell"), ()).unwrap() as u64, 40 - left_out);
            }
            for (id, received) in (0..).zip(received) {
                assert_eq!(received.load(Relaxed), if id < left_out { 0 } else { 2 });
            }
        }
    }

    #[test]
    fn an_event_is_packed_only_while_its_audience_has_a_reader_for_that() {
        let (rooms, _) = hall(3);
        let (rust, is_packing) = (ConnectionId(0), |group| rooms.0.membership.read().is_packing(&group));
        let packing = || {
            let others = [Group::Room("porch".into()), Group::Connection(ConnectionId(1))];
            assert!(!others.into_iter().any(is_packing));
            [Group::Room("hall".into()), Group::User("ada".into()), Group::Everyone].map(is_packing)
        };
        rooms.join(ConnectionId(1), "porch").unwrap();
        assert_eq!(packing(), [false, false, false]);
        rooms.start_packing(rust);
        assert_eq!(packing(), [true, false, true]);
        (0..2).for_each(|_| rooms.set_user(rust, Some("ada"), false));
        rooms.leave(rust, "hall");
        assert_eq!(packing(), [false, true, true]);
        rooms.start_packing(ConnectionId(2));
        rooms.set_user(ConnectionId(1), Some("ada"), false);
        rooms.detach(rust);
        assert_eq!(packing(), [true, false, true]);
    }
}
