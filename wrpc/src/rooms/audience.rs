//! Who an event is for, and its delivery.

use std::borrow::{Borrow, Cow};

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::{ConnectionId, Registry, Rooms};
use crate::{
    Event, Result,
    protocol::{Codec, Encodings},
};

/// The connections that an event or an eviction is for. Each gets it once, however many of the groups it is in.
#[derive(Clone, Debug)]
#[must_use = "an audience does nothing by itself"]
pub struct Audience<'a> {
    pub(super) rooms: &'a Rooms,
    pub(super) groups: SmallVec<[Group<'a>; 2]>,
    pub(super) except: SmallVec<[ConnectionId; 2]>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Group<'a> {
    Everyone,
    Room(Cow<'a, str>),
    User(Cow<'a, str>),
    Connection(ConnectionId),
}

impl Group<'_> {
    pub(super) fn to_static(&self) -> Group<'static> {
        match self {
            Self::Everyone => Group::Everyone,
            Self::Room(room) => Group::Room(room.to_string().into()),
            Self::User(user) => Group::User(user.to_string().into()),
            Self::Connection(id) => Group::Connection(*id),
        }
    }
}

impl<'a> Audience<'a> {
    pub(super) fn new(rooms: &'a Rooms, group: Group<'a>) -> Self {
        Self { rooms, groups: smallvec![group], except: SmallVec::new() }
    }

    /// Adds the members of a room.
    pub fn to(mut self, room: &'a str) -> Self {
        self.groups.push(Group::Room(room.into()));
        self
    }

    /// Adds a user's connections.
    pub fn to_user(mut self, user: &'a str) -> Self {
        self.groups.push(Group::User(user.into()));
        self
    }

    /// Leaves out a connection.
    pub fn except(mut self, connection: ConnectionId) -> Self {
        self.except.push(connection);
        self
    }

    /// Sends an event without waiting for anyone, and returns for how many connections of this node it was queued.
    /// With a [backplane](crate::RouterBuilder::backplane) it goes to the other nodes too.
    ///
    /// A connection that has fallen [too far behind](crate::Bounds::unread_bytes) is closed instead.
    pub fn emit<T: Serialize + ?Sized>(&self, event: Event<T>, data: impl Borrow<T>) -> Result<usize> {
        let codec = self.rooms.0.codec_for(&self.groups);
        let event = Encodings::new(event.encode(codec, data.borrow())?);
        self.rooms.0.forward(&self.groups, &self.except, &event);
        Ok(self.rooms.0.deliver(&self.groups, &self.except, &event))
    }
}

impl Registry {
    /// JSON can be made of a binary packet but not the other way round, so an event is packed if anyone reads that.
    fn codec_for(&self, groups: &[Group<'_>]) -> Codec {
        let membership = self.membership.read();
        if groups.iter().any(|group| membership.is_packing(group)) { Codec::Packed } else { Codec::Json }
    }

    pub(super) fn deliver(&self, groups: &[Group<'_>], except: &[ConnectionId], event: &Encodings) -> usize {
        let mut count = 0;
        self.membership.read().visit(groups, except, |_, recipient, readers| {
            let packet = event.for_reader(|| recipient.capabilities());
            count += usize::from(packet.is_some_and(|packet| recipient.deliver(packet.clone(), readers)));
        });
        self.listeners.deliver(groups, event, self.bounds.unread_bytes);
        count
    }
}
