//! Who is in a room, on all nodes.

mod roster;

use std::sync::Arc;

use futures_util::{Stream, StreamExt, stream};
pub(super) use roster::{Record, Roster, Track};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use self::roster::{Change, Watcher};
use super::Rooms;
use crate::util::LogThrottle;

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
    /// The members of a node that has been silent for 15 seconds are left out. So is one whose data is no `T`, as
    /// during a deploy that changes the type, and that is logged.
    ///
    /// ```
    /// # async fn online(rooms: &wrpc::Rooms) {
    /// for member in rooms.presence::<String>("lobby").await {
    ///     println!("{:?} is {}", member.user, member.data);
    /// }
    /// # }
    /// ```
    pub async fn presence<T: DeserializeOwned>(&self, room: &str) -> Vec<Presence<T>> {
        self.has_met_peers().await;
        self.0.roster.list(room).iter().filter_map(|record| record.decode()).collect()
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
    ///     fn online(&self, cx: &Context, status: String) -> Result<impl Stream<Item = PresenceEvent<String>>> {
    ///         cx.track("lobby", status)?;
    ///         Ok(cx.rooms().watch_presence("lobby"))
    ///     }
    /// }
    /// ```
    pub fn watch_presence<T: DeserializeOwned + Send>(
        &self,
        room: &str,
    ) -> impl Stream<Item = PresenceEvent<T>> + Send + Unpin + use<T> {
        let (rooms, watcher) = (self.clone(), Watcher::new(&self.0.roster, room));
        let changes = stream::once(async move {
            rooms.has_met_peers().await;
            stream::unfold(watcher, |mut watcher| async { Some((watcher.next().await, watcher)) })
        });
        changes.flatten().boxed().flat_map(|change| stream::iter(change.decode()))
    }
}

impl Record {
    /// One member's data must not take the list from all others.
    fn decode<T: DeserializeOwned>(&self) -> Option<Presence<T>> {
        static LOG: LogThrottle = LogThrottle::single();
        let data = serde_json::from_str(self.data.get()).inspect_err(|error| {
            if LOG.admit_now().is_some() {
                let (room, expected) = (&self.room, std::any::type_name::<T>());
                tracing::warn!(?room, ?error, expected, "a member whose data has another type is left out of presence");
            }
        });
        Some(Presence { data: data.ok()?, id: self.member.to_string(), user: self.user().map(String::from) })
    }
}

impl Change {
    fn decode<T: DeserializeOwned>(self) -> Option<PresenceEvent<T>> {
        let decode = |record: Arc<Record>| record.decode::<T>();
        match self {
            Self::List(all) => Some(PresenceEvent::List { members: all.into_iter().filter_map(decode).collect() }),
            Self::Member { before, after } => match (before.and_then(decode), after.and_then(decode)) {
                (None, after) => after.map(|member| PresenceEvent::Join { member }),
                (Some(_), Some(member)) => Some(PresenceEvent::Update { member }),
                (Some(Presence { id, .. }), None) => Some(PresenceEvent::Leave { id }),
            },
        }
    }
}
