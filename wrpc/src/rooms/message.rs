//! What nodes tell each other about presence and evictions. A change to this format needs a new [`Topic`].

use std::{ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{eviction::Eviction, presence::Record};
use crate::cluster::{Relay, Topic};

/// Identifies a node until it restarts.
pub(super) type NodeId = u64;

/// On the backplane it is a JSON array of its sender and the message.
///
/// `version` is the number of changes to the sender's records that were sent before this message.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Message {
    /// The sender is alive. Of each node's evictions, it has carried out all before the end of the range, and can send
    /// those in the range again.
    Heartbeat { version: u64, evictions: Vec<(NodeId, Range<u64>)> },
    /// One of the sender's records is new, changed or gone.
    Change { version: u64, id: u64, record: Option<Record> },
    /// These are all of the sender's records among these ids.
    Page { version: u64, ids: Range<u64>, records: Vec<Record> },
    /// Asks a node for the page that begins at an id.
    SendPage { node: NodeId, from: u64 },
    /// An eviction that `origin` has made. One that is sent again has its age.
    Eviction { origin: NodeId, number: u64, age_ms: Option<u64>, eviction: Eviction },
    /// Asks a node for `origin`'s evictions from a number on.
    SendEvictions { node: NodeId, origin: NodeId, from: u64 },
}

/// Sends this node's messages to all others.
#[derive(Clone)]
pub(super) struct Outlet(pub(super) Arc<Relay>);

impl Outlet {
    pub(super) fn node(&self) -> NodeId {
        self.0.id()
    }

    pub(super) fn send(&self, message: &Message) {
        self.0.send(Topic::Rooms, &(self.node(), message), &[]);
    }
}
