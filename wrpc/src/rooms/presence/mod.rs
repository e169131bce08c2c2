//! Who is in a room, on all nodes.

mod roster;

use futures_util::{Stream, StreamExt, stream};
pub(super) use roster::{Record, Roster, Track};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use self::roster::{Change, Watcher};
use super::Rooms;
use crate::{Error, Result};

/// Someone who is [tracked](crate::Context::track) in a room: a user with any number of connections, or an anonymous
/// connection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(rename = "{T}Presence", description = "Someone who is in a room."))]
pub struct Presence<T> {
    /// Tells the members of a room apart.
    pub id: String,
    /// The user, unless the connection is anonymous.
    pub user: Option<String>,
    /// The data that one of the member's connections tracked last.
    pub data: T,
}

/// An item of [`Rooms::watch_presence`]. In JSON, its `type` is `list`, `join`, `update` or `leave`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(rename = "{T}PresenceEvent", description = "Who is in a room, or a change."))]
pub enum PresenceEvent<T> {
    /// Everyone who is in the room, in place of all that came before.
    List {
        /// The members, in the order of their ids.
        members: Vec<Presence<T>>,
    },
    /// A member's first connection has come.
    Join {
        /// The new member.
        member: Presence<T>,
    },
    /// A member's data has changed.
    Update {
        /// The member, with its new data.
        member: Presence<T>,
    },
    /// A member's last connection has gone.
    Leave {
        /// The member's id.
        id: String,
    },
}

/// Presence.
impl Rooms {
    /// Lists who is [tracked](crate::Context::track) in a room on any node, in the order of their ids.
    ///
    /// Every node has a copy of the list, so this waits only on a node that has just started, and for 2 seconds at most.
    /// The members of a node that has been silent for 15 seconds are left out. Data that is no `T` is a 500.
    ///
    /// ```
    /// # async fn online(rooms: &wrpc::Rooms) -> wrpc::Result<()> {
    /// for member in rooms.presence::<String>("lobby").await? {
    ///     println!("{:?} is {}", member.user, member.data);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn presence<T: DeserializeOwned>(&self, room: &str) -> Result<Vec<Presence<T>>> {
        self.has_met_peers().await;
        self.0.roster.list(room).iter().map(|record| record.decode()).collect()
    }

    /// Gives a room's [`presence`](Self::presence), and then each change to it. A watcher that falls 256 changes behind
    /// gets the whole list again.
    ///
    /// ```
    /// use wrpc::{Context, PresenceEvent, Result, Stream, unit};
    ///
    /// struct Lobby;
    ///
    /// #[unit]
    /// impl Lobby {
    ///     #[subscription]
    ///     fn online(&self, cx: &Context, status: String) -> Result<impl Stream<Item = Result<PresenceEvent<String>>>> {
    ///         cx.track("lobby", status)?;
    ///         Ok(cx.rooms().watch_presence("lobby"))
    ///     }
    /// }
    /// ```
    pub fn watch_presence<T: DeserializeOwned>(
        &self,
        room: &str,
    ) -> impl Stream<Item = Result<PresenceEvent<T>>> + Send + Unpin + use<T> {
        let (rooms, watcher) = (self.clone(), Watcher::new(&self.0.roster, room));
        let changes = stream::once(async move {
            rooms.has_met_peers().await;
            stream::unfold(watcher, |mut watcher| async { Some((watcher.next().await, watcher)) })
        });
        changes.flatten().boxed().map(Change::decode)
    }
}

impl Record {
    fn decode<T: DeserializeOwned>(&self) -> Result<Presence<T>> {
        let mismatch = |cause| {
            let (room, wanted) = (&self.room, std::any::type_name::<T>());
            Error::internal(format!("the data that is tracked in the room {room:?} is no `{wanted}`: {cause}"))
        };
        let data = serde_json::from_str(self.data.get()).map_err(mismatch)?;
        Ok(Presence { id: self.member.to_string(), user: self.user().map(String::from), data })
    }
}

impl Change {
    fn decode<T: DeserializeOwned>(self) -> Result<PresenceEvent<T>> {
        Ok(match self {
            Self::List(all) => {
                PresenceEvent::List { members: all.iter().map(|it| it.decode()).collect::<Result<_>>()? }
            }
            Self::Join(record) => PresenceEvent::Join { member: record.decode()? },
            Self::Update(record) => PresenceEvent::Update { member: record.decode()? },
            Self::Leave(record) => PresenceEvent::Leave { id: record.member.to_string() },
        })
    }
}
