//! Which connection is in which room, and whose it is.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use smallvec::SmallVec;

use super::{ConnectionId, Recipient, audience::Group, eviction::Recent, presence::Track};
use crate::{Error, Result, bounds::bound};

const MAX_NAME_BYTES: usize = 1024;
/// Up to this many excluded connections, a linear search is quicker than building a set.
const MAX_LINEAR_SEARCH: usize = 16;

/// Ids are the server's own, so a quick hash is safe for them.
type Ids = HashSet<ConnectionId, foldhash::fast::RandomState>;

/// Some of one connection's subscriptions, by the numbers of their tickets.
pub(super) type Subscriptions = SmallVec<[u64; 2]>;

#[derive(Default)]
pub(super) struct Membership {
    everyone: Members,
    /// Only a connection that has a user or a room has an entry.
    joined: HashMap<ConnectionId, Joined>,
    rooms: Groups,
    users: Groups,
    /// The connections that read binary packets.
    packing: Ids,
    pub(super) recent: Recent,
}

#[derive(Default)]
struct Members {
    /// A broadcast visits them in the order in which they connected, and so roughly in that of their memory.
    recipients: BTreeMap<ConnectionId, Arc<dyn Recipient>>,
    /// How many of them read binary packets.
    packing: usize,
}

/// The user and the rooms of one connection.
#[derive(Default)]
struct Joined {
    user: Option<Box<str>>,
    rooms: HashMap<Box<str>, Seat>,
    /// Its receivers wait for it to be dropped.
    user_changed: Option<tokio::sync::watch::Sender<()>>,
}

/// A connection's place in one room.
#[derive(Default)]
pub(super) struct Seat {
    /// When the connection last joined or tracked.
    pub(super) since: Duration,
    /// Whether it has joined, and so stays when it is no longer tracked.
    pub(super) has_joined: bool,
    pub(super) track: Option<Box<Track>>,
    /// The subscriptions that have tracked it. The track ends with the last of them.
    pub(super) trackers: Subscriptions,
}

/// Sets of connections by name, none of them empty.
#[derive(Default)]
struct Groups(HashMap<Box<str>, Members>);

impl Members {
    fn add(&mut self, id: ConnectionId, recipient: &Arc<dyn Recipient>, packing: &Ids) {
        let is_new = self.recipients.insert(id, Arc::clone(recipient)).is_none();
        self.packing += usize::from(is_new && packing.contains(&id));
    }

    fn remove(&mut self, id: ConnectionId, packing: &Ids) {
        self.packing -= usize::from(self.recipients.remove(&id).is_some() && packing.contains(&id));
    }
}

impl Groups {
    fn of(&mut self, name: &str) -> &mut Members {
        self.0.entry(name.into()).or_default()
    }

    fn remove(&mut self, name: &str, id: ConnectionId, packing: &Ids) {
        let Some(members) = self.0.get_mut(name) else { return };
        members.remove(id, packing);
        if members.recipients.is_empty() {
            self.0.remove(name);
        }
    }
}

impl Membership {
    pub(super) fn attach(&mut self, id: ConnectionId, recipient: &Arc<dyn Recipient>) {
        self.everyone.add(id, recipient, &self.packing);
    }

    pub(super) fn detach(&mut self, id: ConnectionId) {
        self.leave_all(id);
        self.everyone.remove(id, &self.packing);
        self.packing.remove(&id);
    }

    fn leave_all(&mut self, id: ConnectionId) {
        let Some(joined) = self.joined.remove(&id) else { return };
        joined.rooms.keys().for_each(|room| self.rooms.remove(room, id, &self.packing));
        joined.user.iter().for_each(|user| self.users.remove(user, id, &self.packing));
    }

    /// Notes that a connection reads binary packets. It may be in groups already, through an `on_connect` hook.
    pub(super) fn start_packing(&mut self, id: ConnectionId) {
        if self.has(id) && self.packing.insert(id) {
            self.everyone.packing += 1;
            let Some(joined) = self.joined.get(&id) else { return };
            joined.rooms.keys().for_each(|room| self.rooms.of(room).packing += 1);
            joined.user.iter().for_each(|user| self.users.of(user).packing += 1);
        }
    }

    pub(super) fn set_user(&mut self, id: ConnectionId, user: Option<&str>, is_demoted: bool) {
        if is_demoted || self.user_of(id).is_some_and(|previous| Some(previous) != user) {
            self.leave_all(id);
        }
        if let Some((user, recipient)) = user.zip(self.everyone.recipients.get(&id)) {
            let joined = self.joined.entry(id).or_default();
            if joined.user.replace(user.into()).is_none() {
                joined.rooms.values_mut().filter_map(|seat| seat.track.as_mut()).for_each(|it| it.rename(id, user));
            }
            self.users.of(user).add(id, recipient, &self.packing);
        }
    }

    /// Returns a channel that closes when the connection stops being this user's or is demoted, if it is theirs now.
    pub(super) fn watch_user(&mut self, id: ConnectionId, user: &str) -> Option<tokio::sync::watch::Receiver<()>> {
        let joined = self.joined.get_mut(&id).filter(|joined| joined.user.as_deref() == Some(user))?;
        Some(joined.user_changed.get_or_insert_default().subscribe())
    }

    /// Puts a connection in a room if `sit` accepts its seat, and tells whether it was not there yet.
    pub(super) fn enter(
        &mut self,
        id: ConnectionId,
        room: &str,
        max_rooms: usize,
        sit: impl FnOnce(&mut Seat) -> Result<()>,
    ) -> Result<bool> {
        if room.len() > MAX_NAME_BYTES {
            return Err(Error::refusal(400, "room_name", format!("A room's name is at most {MAX_NAME_BYTES} bytes")));
        }
        let recipient = self.everyone.recipients.get(&id).ok_or_else(Error::disconnected)?;
        let rooms = &mut self.joined.entry(id).or_default().rooms;
        if let Some(seat) = rooms.get_mut(room) {
            return sit(seat).map(|()| false);
        } else if rooms.len() >= max_rooms {
            return Err(bound::ROOMS.refuse());
        }
        let mut seat = Seat::default();
        sit(&mut seat)?;
        rooms.insert(room.into(), seat);
        self.rooms.of(room).add(id, recipient, &self.packing);
        Ok(true)
    }

    /// Returns the subscriptions that had tracked the connection in the room, if it was there.
    pub(super) fn leave(&mut self, id: ConnectionId, room: &str) -> Option<Subscriptions> {
        self.rooms.remove(room, id, &self.packing);
        Some(self.joined.get_mut(&id)?.rooms.remove(room)?.trackers)
    }

    /// Undoes what a subscription has tracked.
    pub(super) fn untrack(&mut self, id: ConnectionId, subscription: u64) {
        let Some(joined) = self.joined.get_mut(&id) else { return };
        joined.rooms.retain(|room, seat| {
            if seat.trackers[..] == [subscription] {
                seat.track = None;
            }
            seat.trackers.retain(|tracker| *tracker != subscription);
            let stays = seat.has_joined || seat.track.is_some();
            if !stays {
                self.rooms.remove(room, id, &self.packing);
            }
            stays
        });
    }

    /// Calls `visit` once for each connection of an audience, with the size of the group in which it was found.
    pub(super) fn visit(
        &self,
        groups: &[Group<'_>],
        except: &[ConnectionId],
        mut visit: impl FnMut(ConnectionId, &Arc<dyn Recipient>, usize),
    ) {
        // The set holds the connections that are excluded or already visited.
        let mut skipped: Option<Ids> =
            (groups.len() > 1 || except.len() > MAX_LINEAR_SEARCH).then(|| except.iter().copied().collect());
        let mut visit = |id: &ConnectionId, recipient, size| {
            if skipped.as_mut().map_or_else(|| !except.contains(id), |skipped| skipped.insert(*id)) {
                visit(*id, recipient, size);
            }
        };
        for group in groups {
            if let Group::Connection(id) = group {
                self.everyone.recipients.get(id).into_iter().for_each(|recipient| visit(id, recipient, 1));
            } else if let Some(Members { recipients, .. }) = self.members(group) {
                recipients.iter().for_each(|(id, recipient)| visit(id, recipient, recipients.len()));
            }
        }
    }

    /// Whether any connection in a group reads binary packets.
    pub(super) fn is_packing(&self, group: &Group<'_>) -> bool {
        match group {
            _ if self.packing.is_empty() => false,
            Group::Connection(id) => self.packing.contains(id),
            _ => self.members(group).is_some_and(|members| members.packing > 0),
        }
    }

    fn members(&self, group: &Group<'_>) -> Option<&Members> {
        match group {
            Group::Everyone => Some(&self.everyone),
            Group::Room(room) => self.rooms.0.get(&**room),
            Group::User(user) => self.users.0.get(&**user),
            Group::Connection(_) => None,
        }
    }

    pub(super) fn has(&self, id: ConnectionId) -> bool {
        self.everyone.recipients.contains_key(&id)
    }

    pub(super) fn contains(&self, id: ConnectionId, room: &str) -> bool {
        self.seat(id, room).is_some()
    }

    pub(super) fn has_joined_since(&self, id: ConnectionId, room: &str, time: Duration) -> bool {
        self.seat(id, room).is_some_and(|seat| seat.since > time)
    }

    fn seat(&self, id: ConnectionId, room: &str) -> Option<&Seat> {
        self.joined.get(&id)?.rooms.get(room)
    }

    pub(super) fn user_of(&self, id: ConnectionId) -> Option<&str> {
        self.joined.get(&id)?.user.as_deref()
    }

    pub(super) fn in_room(&self, room: &str) -> impl Iterator<Item = ConnectionId> {
        self.rooms.0.get(room).into_iter().flat_map(|members| members.recipients.keys().copied())
    }

    pub(super) fn rooms_of(&self, id: ConnectionId) -> impl Iterator<Item = &str> {
        self.joined.get(&id).into_iter().flat_map(|joined| joined.rooms.keys().map(AsRef::as_ref))
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.rooms.0.keys().map(AsRef::as_ref)
    }
}
