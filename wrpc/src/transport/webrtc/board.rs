//! Who is in which signaling room.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use serde_json::{Value, json, value::RawValue};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{HOST_ID, HOST_ROOM, Signaling};
use crate::{Connection, ConnectionId, Context, Error, Event, Result};

const ROOMS_PER_PEER: usize = 32;
/// In all rooms together.
const MEMBERS: usize = 100_000;
/// Starts the ids that the server makes up, and no other.
const MADE_UP: char = '#';

/// What others know of a peer.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Card {
    pub(super) id: String,
    pub(super) instance: String,
    /// A routing id, which tells nothing of the network.
    pub(super) address: String,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Member {
    #[serde(flatten)]
    pub(super) card: Card,
    pub(super) data: Option<Box<RawValue>>,
}

/// The members by id, with the data that they joined with.
type Room = BTreeMap<String, (ConnectionId, Option<Box<RawValue>>)>;

#[derive(Default)]
pub(super) struct Board {
    seats: HashMap<ConnectionId, Seat>,
    /// The host's room is not here: its members do not meet.
    rooms: HashMap<String, Room>,
    members: usize,
}

struct Seat {
    connection: Connection,
    card: Card,
    user: Option<User>,
    rooms: Vec<String>,
}

/// Whom a seat's connection was first signed in as.
struct User {
    name: String,
    _watch: DropGuard,
}

impl User {
    /// Has the caller's seat cleared as soon as its connection stops being this user's.
    fn of(cx: &Context) -> Option<Self> {
        let (name, unseated) = (cx.session()?.user().to_owned(), CancellationToken::new());
        let user = Self { name: name.clone(), _watch: unseated.clone().drop_guard() };
        let (router, connection) = (cx.router().clone(), cx.connection().id());
        tokio::spawn(async move {
            unseated.run_until_cancelled(router.rooms().user_gone(connection, &name)).await;
            let board = Signaling::of(&router).map(|signaling| signaling.board.lock());
            // Checked under the lock, since the connection may have a new seat by now.
            if let Some(mut board) = board.filter(|_| !unseated.is_cancelled()) {
                board.unseat(connection);
            }
        });
        Some(user)
    }
}

impl Seat {
    /// A connection that stops being its user's may have been let in as that user.
    fn has_lapsed(&self) -> bool {
        let is_gone = |user: &User| self.connection.session().is_none_or(|session| session.user() != user.name);
        self.user.as_ref().is_some_and(is_gone)
    }
}

impl Card {
    pub(super) fn of_host() -> Self {
        Self { id: HOST_ID.into(), instance: HOST_ID.into(), address: HOST_ID.into() }
    }

    /// The data of an event about this peer, with one field more.
    fn event(&self, room: &str, field: &str, value: Value) -> Value {
        json!({ "room": room, "id": self.id, "instance": self.instance, "address": self.address, field: value })
    }
}

fn outsider() -> Error {
    Error::refusal(403, "not_a_member", "Join the room first")
}

impl Board {
    /// The caller's id: its user's if it asks for that, and otherwise a made-up one. It stays while it is in a room.
    pub(super) fn name(&mut self, cx: &Context, wanted: Option<&str>, instance: Option<&str>) -> Result<String> {
        let seat = self.seat(cx)?;
        if seat.rooms.is_empty() {
            let user = seat.user.as_ref().map(|user| user.name.as_str());
            let is_own = |id: &&str| user == Some(id) && !id.starts_with(MADE_UP) && *id != HOST_ID;
            if let Some(id) = wanted.filter(is_own) {
                seat.card.id = id.to_owned();
            }
            if let Some(instance) = instance {
                seat.card.instance = instance.to_owned();
            }
        }
        Ok(seat.card.id.clone())
    }

    /// Puts the caller in a room, in place of any other connection with its id, and returns that id.
    pub(super) fn join(
        &mut self,
        cx: &Context,
        room: &str,
        data: Option<Box<RawValue>>,
        most: usize,
    ) -> Result<String> {
        let seat = self.seat(cx)?;
        let (card, connection) = (seat.card.clone(), cx.connection().id());
        let is_new = !seat.rooms.iter().any(|joined| joined == room);
        if is_new && seat.rooms.len() >= ROOMS_PER_PEER {
            return Err(Error::refusal(429, "too_many_rooms", "Too many signaling rooms on this connection"));
        }
        self.sweep(room);
        if let Some(old) = self.find(room, &card.id).filter(|old| *old != connection) {
            self.leave(old, room, "replaced");
        }
        if is_new {
            if self.rooms.get(room).is_some_and(|members| members.len() >= most) {
                return Err(Error::refusal(429, "room_full", "The signaling room is full"));
            } else if self.members >= MEMBERS {
                return Err(Error::refusal(503, "overloaded", "Signaling is at capacity"));
            }
            self.seats.get_mut(&connection).ok_or_else(Error::disconnected)?.rooms.push(room.to_owned());
            self.members += 1;
        }
        if room != HOST_ROOM {
            self.rooms.entry(room.to_owned()).or_default().insert(card.id.clone(), (connection, data.clone()));
            self.tell(room, connection, Signaling::JOIN, &card.event(room, "data", json!(data)));
        }
        Ok(card.id)
    }

    /// Takes a connection out of a room, and tells whether it was there.
    pub(super) fn leave(&mut self, connection: ConnectionId, room: &str, reason: &'static str) -> bool {
        let Some(seat) = self.seats.get_mut(&connection) else { return false };
        let Some(place) = seat.rooms.iter().position(|joined| joined == room) else { return false };
        seat.rooms.swap_remove(place);
        self.members -= 1;
        let (card, connection) = (seat.card.clone(), seat.connection.clone());
        if self.rooms.get_mut(room).is_some_and(|members| members.remove(&card.id).is_some() && members.is_empty()) {
            self.rooms.remove(room);
        }
        let left = card.event(room, "reason", reason.into());
        if reason == "replaced" {
            drop(connection.emit(Signaling::LEAVE, &left));
        }
        self.tell(room, connection.id(), Signaling::LEAVE, &left);
        true
    }

    pub(super) fn unseat(&mut self, connection: ConnectionId) {
        for room in self.seats.get(&connection).map(|seat| seat.rooms.clone()).unwrap_or_default() {
            self.leave(connection, &room, "disconnect");
        }
        self.seats.remove(&connection);
    }

    /// The caller's card, if it is in the room.
    pub(super) fn card_in(&mut self, cx: &Context, room: &str) -> Result<Card> {
        let seat = self.seat(cx)?;
        seat.rooms.iter().any(|joined| joined == room).then(|| seat.card.clone()).ok_or_else(outsider)
    }

    pub(super) fn members(&mut self, room: &str) -> Vec<Member> {
        self.sweep(room);
        let member = |(connection, data): &(_, Option<_>)| {
            Some(Member { card: self.seats.get(connection)?.card.clone(), data: data.clone() })
        };
        self.rooms.get(room).into_iter().flat_map(BTreeMap::values).filter_map(member).collect()
    }

    /// The member of a room that has this id.
    pub(super) fn member(&self, room: &str, id: &str) -> Option<(Connection, Card)> {
        let seat = self.seats.get(&self.find(room, id)?).filter(|seat| !seat.has_lapsed())?;
        Some((seat.connection.clone(), seat.card.clone()))
    }

    fn find(&self, room: &str, id: &str) -> Option<ConnectionId> {
        Some(self.rooms.get(room)?.get(id)?.0)
    }

    fn seat(&mut self, cx: &Context) -> Result<&mut Seat> {
        let connection = cx.connection();
        connection.require_persistent()?;
        // Calls are cancelled before `on_disconnect` runs, so no seat is made after its connection's was cleared.
        if cx.is_cancelled() && !self.seats.contains_key(&connection.id()) {
            return Err(Error::disconnected());
        }
        if self.seats.get(&connection.id()).is_some_and(Seat::has_lapsed) {
            self.unseat(connection.id());
        }
        let seat = self.seats.entry(connection.id()).or_insert_with(|| {
            let address = connection.id().to_string();
            let card = Card { id: format!("{MADE_UP}{address}"), instance: address.clone(), address };
            Seat { connection: connection.clone(), card, user: None, rooms: Vec::new() }
        });
        seat.user = seat.user.take().or_else(|| User::of(cx));
        Ok(seat)
    }

    fn seats_in(&self, room: &str) -> impl Iterator<Item = &Seat> {
        self.rooms.get(room).into_iter().flat_map(BTreeMap::values).filter_map(|(id, _)| self.seats.get(id))
    }

    /// Clears the seats of those in a room whose session has only just ended.
    fn sweep(&mut self, room: &str) {
        let lapsed: Vec<_> =
            self.seats_in(room).filter(|seat| seat.has_lapsed()).map(|seat| seat.connection.id()).collect();
        lapsed.into_iter().for_each(|connection| self.unseat(connection));
    }

    /// Tells the members of a room, except the one that the event is about.
    fn tell(&self, room: &str, except: ConnectionId, event: Event<Value>, data: &Value) {
        let hears = |seat: &&Seat| seat.connection.id() != except && !seat.has_lapsed();
        self.seats_in(room).filter(hears).for_each(|seat| drop(seat.connection.emit(event, data)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Caller, Router, testing};

    #[tokio::test]
    async fn all_rooms_together_hold_a_hundred_thousand() {
        let router = Router::builder().unit(Signaling::any_room().public()).build().unwrap();
        Signaling::of(&router).unwrap().board.lock().members = 99_999;
        let client = testing::connect(&router, Caller::named("peer")).await.unwrap();
        let call = async |method: &str, room: &str| {
            client.call::<Value>(method, json!({ "room": room })).await.err().map(|error| error.code())
        };
        assert_eq!(call("signaling/join", "last").await, None);
        assert_eq!(call("signaling/join", "over").await, Some(503));
        assert_eq!(call("signaling/join", "last").await, None, "a member takes no second place");
        call("signaling/leave", "last").await;
        assert_eq!(call("signaling/join", "over").await, None);
    }
}
