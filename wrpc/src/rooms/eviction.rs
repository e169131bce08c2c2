//! Takes access away from connections that are open: their rooms, their subscriptions, or the connections themselves.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{
    Audience, ConnectionId, Registry,
    audience::Group,
    membership::{Membership, Subscriptions},
};
use crate::{Error, Result, ResultExt, protocol::Close};

/// How many evictions are kept, to refuse the joins that they overtook and to send them again.
pub(super) const MAX_REMEMBERED: usize = 10_000;
const MAX_BYTES: usize = 16 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Eviction {
    to: Vec<Group<'static>>,
    except: Vec<ConnectionId>,
    action: Action,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Leave(String),
    Recheck,
    Close(String),
}

/// The latest evictions from rooms, the oldest first.
#[derive(Default)]
pub(super) struct Recent(VecDeque<Arc<Eviction>>);

/// Eviction, on every node.
///
/// Call these **after the commit** of the change that takes the access away. Until then a guard still finds the old
/// state, and lets the caller stay or come back.
///
/// Each returns once the other nodes have confirmed it, or after 2 seconds. A node that has lost the message recovers it
/// from any other. If it cannot for 15 seconds, or is paused or cut off for that long, it closes its connections
/// that are in rooms, and runs the guards of all other subscriptions again.
///
/// It is a 503 if this node cannot reach the backplane. The eviction has then been carried out here, and reaches the
/// others when the backplane is back. An audience whose names and ids take more than 16 KiB is a 413.
impl Audience<'_> {
    /// Takes the connections out of a room and its presence, and [rechecks](Self::recheck) their subscriptions.
    ///
    /// A subscription that has [tracked](crate::Context::track) its caller in that room ends with a 403 (`evicted`). A call
    /// that was already running gets the same error if it tries to join, since its guards may have passed too early.
    ///
    /// ```
    /// # async fn remove(rooms: &wrpc::Rooms) -> wrpc::Result<()> {
    /// rooms.to_user("ada").leave("org:7").await?;
    /// rooms.to("org:8").leave("org:8").await?;
    /// # Ok(()) }
    /// ```
    pub async fn leave(&self, room: &str) -> Result<()> {
        self.evict(Action::Leave(room.into())).await
    }

    /// Runs the extractors and guards of the connections' open subscriptions again, those on routes included.
    ///
    /// A subscription sends nothing more until they have passed, and ends with the error of the first that fails. What its
    /// handler checked by itself is not checked again: [`close`](Self::close) ends such a subscription.
    pub async fn recheck(&self) -> Result<()> {
        self.evict(Action::Recheck).await
    }

    /// Closes the connections, as [`Connection::close`](crate::Connection::close) does. Their clients may connect again.
    pub async fn close(&self, reason: &str) -> Result<()> {
        self.evict(Action::Close(reason.into())).await
    }

    async fn evict(&self, action: Action) -> Result<()> {
        let to = self.groups.iter().map(Group::to_static).collect();
        let eviction = Arc::new(Eviction { to, except: self.except.to_vec(), action });
        if serde_json::to_vec(&*eviction).or_internal()?.len() > MAX_BYTES {
            return Err(Error::refusal(413, "too_large", format!("An eviction is larger than {MAX_BYTES} bytes")));
        }
        self.rooms.0.evict(&eviction, None);
        match self.rooms.peers() {
            Some(peers) => peers.announce(eviction).await,
            None => Ok(()),
        }
    }
}

pub(crate) fn evicted() -> Error {
    Error::refusal(403, "evicted", "This connection was removed from the room")
}

impl Registry {
    /// Carries out an eviction on this node. One that has arrived late comes with the time at which it was `made`.
    pub(super) fn evict(&self, eviction: &Arc<Eviction>, made: Option<Duration>) {
        let mut membership = self.membership.write();
        let mut audience = Vec::new();
        membership.visit(&eviction.to, &eviction.except, |id, recipient, _| audience.push((id, Arc::clone(recipient))));
        if let Action::Leave(_) = eviction.action {
            membership.recent.push(eviction);
            self.evictions.fetch_add(1, SeqCst);
        }
        let mut verdict = |id| match &eviction.action {
            // Only its guards can tell whether a connection that has joined since was let back in, so it starts over.
            Action::Leave(room) if made.is_some_and(|made| membership.has_joined_since(id, room, made)) => {
                Err(Close::OutOfSync)
            }
            Action::Leave(room) => Ok(membership.leave(id, room).unwrap_or_default()),
            Action::Recheck => Ok(Subscriptions::new()),
            Action::Close(reason) => Err(Close::Application(reason.clone().into())),
        };
        let verdicts: Vec<_> = audience.into_iter().map(|(id, recipient)| (recipient, verdict(id))).collect();
        drop(membership);
        for (recipient, verdict) in verdicts {
            match verdict {
                Ok(ended) => recipient.recheck(&ended),
                Err(close) => recipient.close(close),
            }
        }
    }

    /// Acts as if any eviction may have been lost.
    pub(super) fn assume_evictions(&self) {
        let membership = self.membership.read();
        let mut everyone = Vec::new();
        membership.visit(&[Group::Everyone], &[], |id, recipient, _| {
            everyone.push((Arc::clone(recipient), membership.rooms_of(id).next().is_some()));
        });
        drop(membership);
        let closed = everyone.iter().filter(|(_, is_in_room)| *is_in_room).count();
        tracing::warn!(closed, "an eviction may have been lost on the backplane: closing the connections in rooms");
        for (recipient, is_in_room) in everyone {
            if is_in_room { recipient.close(Close::OutOfSync) } else { recipient.recheck(&[]) }
        }
    }

    /// Refuses a join by a call that began when there had been `seen` evictions, if a later one would have undone it.
    pub(super) fn check_join(&self, membership: &Membership, id: ConnectionId, room: &str, seen: u64) -> Result<()> {
        let unseen = usize::try_from(self.evictions.load(SeqCst) - seen).unwrap_or(usize::MAX);
        if unseen == 0 || membership.contains(id, room) {
            return Ok(());
        }
        let includes = |group: &Group<'_>| match group {
            Group::Everyone => true,
            Group::Room(other) => other == room || membership.contains(id, other),
            Group::User(user) => membership.user_of(id) == Some(user),
            Group::Connection(other) => *other == id,
        };
        let forbids = |eviction: &Arc<Eviction>| {
            matches!(&eviction.action, Action::Leave(left) if left == room)
                && eviction.to.iter().any(includes)
                && !eviction.except.contains(&id)
        };
        match &membership.recent.0 {
            recent if recent.iter().rev().take(unseen).any(forbids) => Err(evicted()),
            recent if unseen > recent.len() => {
                Err(Error::retry_later(503, "call_too_old", "Too many evictions have passed since this call began"))
            }
            _ => Ok(()),
        }
    }
}

impl Recent {
    fn push(&mut self, eviction: &Arc<Eviction>) {
        if self.0.len() == MAX_REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back(Arc::clone(eviction));
    }
}
