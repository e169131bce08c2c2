//! This node's copy of what every node has tracked.
//!
//! Only the node that holds a connection writes its records, so copies never conflict.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
    sync::Arc,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::broadcast;

use crate::{
    ConnectionId, Result,
    bounds::{Reservation, bound},
    rooms::message::{Message, NodeId, Outlet},
};

/// How many changes wait for a watcher.
const MAX_UNREAD: usize = 256;
/// A page ends with the record that takes it to this size.
const PAGE_BYTES: usize = 64 << 10;
/// About the size of the JSON around a record's fields.
const FRAMING_BYTES: usize = 32;
const USER_PREFIX: char = '@';

/// One connection's presence in one room.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::rooms) struct Record {
    /// Is unique on its node.
    pub(in crate::rooms) id: u64,
    pub(super) room: Box<str>,
    /// `@` and the user, or `#` and the id of an anonymous connection.
    pub(super) member: Box<str>,
    /// Is higher than that of each record of this member that its node knew of, so all nodes agree on the latest.
    stamp: u64,
    pub(super) data: Box<RawValue>,
}

#[derive(Clone)]
pub(super) enum Change {
    List(Vec<Arc<Record>>),
    Member { before: Option<Arc<Record>>, after: Option<Arc<Record>> },
}

pub(in crate::rooms) struct Roster {
    tables: Mutex<Tables>,
    outlet: Option<Outlet>,
    max_list_bytes: usize,
}

#[derive(Default)]
struct Tables {
    nodes: HashMap<NodeId, BTreeMap<u64, Arc<Record>>>,
    /// Only a room that has members or watchers has an entry.
    rooms: HashMap<Box<str>, Room>,
    /// How many times this node's records have changed.
    version: u64,
}

#[derive(Default)]
struct Room {
    members: BTreeMap<Box<str>, Records>,
    /// The size of the list.
    bytes: usize,
    watchers: Option<broadcast::Sender<Change>>,
}

/// A member's records by stamp, node and id. The last is the one that is shown.
type Records = BTreeMap<(u64, NodeId, u64), Arc<Record>>;

/// Shows a connection of this node in a room until it is dropped.
pub(in crate::rooms) struct Track {
    roster: Arc<Roster>,
    record: Arc<Record>,
    _permit: Reservation,
}

/// Follows the changes to one room.
pub(super) struct Watcher {
    roster: Arc<Roster>,
    room: Box<str>,
    changes: Option<broadcast::Receiver<Change>>,
}

impl Record {
    pub(in crate::rooms) fn new(room: &str, connection: ConnectionId, user: Option<&str>, data: Box<RawValue>) -> Self {
        let member = user.map_or_else(|| format!("#{connection}"), |user| format!("{USER_PREFIX}{user}"));
        Self { id: 0, room: room.into(), member: member.into(), stamp: 0, data }
    }

    pub(super) fn user(&self) -> Option<&str> {
        self.member.strip_prefix(USER_PREFIX)
    }

    /// About its size in a list, which has the user twice.
    fn size(&self) -> usize {
        2 * self.member.len() + self.data.get().len() + FRAMING_BYTES
    }
}

impl Roster {
    pub(in crate::rooms) fn new(outlet: Option<Outlet>, max_list_bytes: usize) -> Arc<Self> {
        Arc::new(Self { tables: Mutex::default(), outlet, max_list_bytes })
    }

    pub(super) fn list(&self, room: &str) -> Vec<Arc<Record>> {
        self.tables.lock().rooms.get(room).map(Room::list).unwrap_or_default()
    }

    pub(in crate::rooms) fn version(&self) -> u64 {
        self.tables.lock().version
    }

    /// Makes `records` all that another node has among these `ids`.
    pub(in crate::rooms) fn replace(&self, node: NodeId, ids: Range<u64>, records: impl IntoIterator<Item = Record>) {
        let mut new: BTreeMap<_, _> = records.into_iter().map(|record| (record.id, Some(Arc::new(record)))).collect();
        let mut tables = self.tables.lock();
        for (id, _) in
            tables.nodes.get(&node).filter(|_| !ids.is_empty()).into_iter().flat_map(|it| it.range(ids.clone()))
        {
            new.entry(*id).or_default();
        }
        new.into_iter().for_each(|(id, record)| tables.set(node, id, record));
    }

    /// Sends the other nodes a page of this node's records, which begins at the id `from`.
    pub(in crate::rooms) fn send_page(&self, from: u64) {
        let Some(outlet) = &self.outlet else { return };
        let tables = self.tables.lock();
        let (mut records, mut bytes, mut end) = (Vec::new(), 0, u64::MAX);
        for (id, record) in tables.nodes.get(&outlet.node()).into_iter().flat_map(|own| own.range(from..)) {
            if bytes >= PAGE_BYTES {
                end = *id;
                break;
            }
            bytes += record.size() + record.room.len();
            records.push(Record::clone(record));
        }
        outlet.send(&Message::Page { version: tables.version, ids: from..end, records });
    }

    /// Adds a record of this node, or replaces the one that has this `id`.
    fn put(&self, id: Option<u64>, mut record: Record, max_list_bytes: usize) -> Result<Arc<Record>> {
        let mut tables = self.tables.lock();
        let room = tables.rooms.get(&record.room);
        let shown = room.and_then(|room| room.shown(&record.member));
        let growth = record.size().saturating_sub(shown.map_or(0, |shown| shown.size()));
        if growth > 0 && room.map_or(0, |room| room.bytes) + growth > max_list_bytes {
            return Err(bound::PRESENCE_LIST.refuse());
        }
        record.stamp = shown.map_or(0, |shown| shown.stamp.saturating_add(1));
        record.id = id.unwrap_or(tables.version);
        let record = Arc::new(record);
        self.set_own(&mut tables, record.id, Some(Arc::clone(&record)));
        Ok(record)
    }

    /// The change is sent under the lock, so that changes and pages leave in the order in which they were made.
    fn set_own(&self, tables: &mut Tables, id: u64, record: Option<Arc<Record>>) {
        if let Some(outlet) = &self.outlet {
            outlet.send(&Message::Change { version: tables.version, id, record: record.as_deref().cloned() });
        }
        tables.version += 1;
        tables.set(self.outlet.as_ref().map_or(0, Outlet::node), id, record);
    }
}

impl Tables {
    fn set(&mut self, node: NodeId, id: u64, new: Option<Arc<Record>>) {
        let records = self.nodes.entry(node).or_default();
        let old = match &new {
            Some(new) => records.insert(id, Arc::clone(new)),
            None => records.remove(&id),
        };
        if records.is_empty() {
            self.nodes.remove(&node);
        }
        let mut old = old.as_ref();
        if let Some(old) =
            old.take_if(|old| new.as_ref().is_none_or(|new| (&new.room, &new.member) != (&old.room, &old.member)))
        {
            self.edit(old, |records| drop(records.remove(&(old.stamp, node, id))));
        }
        if let Some(new) = &new {
            self.edit(new, |records| {
                old.and_then(|old| records.remove(&(old.stamp, node, id)));
                records.insert((new.stamp, node, id), Arc::clone(new));
            });
        }
    }

    /// Edits the records of `of`'s member in its room, and tells the watchers if that changes the list.
    fn edit(&mut self, of: &Record, edit: impl FnOnce(&mut Records)) {
        let room = self.rooms.entry(of.room.clone()).or_default();
        let records = room.members.entry(of.member.clone()).or_default();
        let before = records.values().next_back().cloned();
        edit(records);
        let after = records.values().next_back().cloned();
        if after.is_none() {
            room.members.remove(&of.member);
        }
        let size = |shown: &Option<Arc<Record>>| shown.as_ref().map_or(0, |shown| shown.size());
        room.bytes = room.bytes + size(&after) - size(&before);
        if let Some(watchers) = &room.watchers
            && before.as_ref().map(|shown| shown.data.get()) != after.as_ref().map(|shown| shown.data.get())
        {
            drop(watchers.send(Change::Member { before, after }));
        }
        self.tidy(&of.room);
    }

    fn tidy(&mut self, name: &str) {
        let Some(room) = self.rooms.get_mut(name) else { return };
        room.watchers.take_if(|watchers| watchers.receiver_count() == 0);
        if room.watchers.is_none() && room.members.is_empty() {
            self.rooms.remove(name);
        }
    }
}

impl Room {
    fn shown(&self, member: &str) -> Option<&Arc<Record>> {
        self.members.get(member)?.values().next_back()
    }

    fn list(&self) -> Vec<Arc<Record>> {
        self.members.values().filter_map(|records| records.values().next_back().cloned()).collect()
    }
}

impl Track {
    pub(in crate::rooms) fn new(roster: &Arc<Roster>, record: Record, permit: Reservation) -> Result<Self> {
        let record = roster.put(None, record, roster.max_list_bytes)?;
        Ok(Self { roster: Arc::clone(roster), record, _permit: permit })
    }

    pub(in crate::rooms) fn update(&mut self, record: Record) -> Result<()> {
        self.record = self.roster.put(Some(self.record.id), record, self.roster.max_list_bytes)?;
        Ok(())
    }

    /// Shows the connection as the user that it has signed in as, even in a full room.
    pub(in crate::rooms) fn rename(&mut self, connection: ConnectionId, user: &str) {
        let record = Record::new(&self.record.room, connection, Some(user), self.record.data.clone());
        if let Ok(renamed) = self.roster.put(Some(self.record.id), record, usize::MAX) {
            self.record = renamed;
        }
    }
}

impl Drop for Track {
    fn drop(&mut self) {
        self.roster.set_own(&mut self.roster.tables.lock(), self.record.id, None);
    }
}

impl Watcher {
    pub(super) fn new(roster: &Arc<Roster>, room: &str) -> Self {
        Self { roster: Arc::clone(roster), room: room.into(), changes: None }
    }

    /// Returns the list at first and after falling behind, and otherwise the next change.
    pub(super) async fn next(&mut self) -> Change {
        if let Some(changes) = &mut self.changes
            && let Ok(change) = changes.recv().await
        {
            return change;
        }
        let mut tables = self.roster.tables.lock();
        let room = tables.rooms.entry(self.room.clone()).or_default();
        self.changes = Some(room.watchers.get_or_insert_with(|| broadcast::Sender::new(MAX_UNREAD)).subscribe());
        Change::List(room.list())
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.changes = None;
        self.roster.tables.lock().tidy(&self.room);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn nothing_is_kept_of_a_room_or_a_node_that_has_no_members() {
        let roster = Roster::new(None, usize::MAX);
        let mut watcher = Watcher::new(&roster, "hall");
        watcher.next().await;
        roster.replace(7, 0..1, [Record::new("hall", ConnectionId(1), None, RawValue::NULL.to_owned())]);
        assert_eq!(roster.list("hall").len(), 1);
        roster.replace(7, 0..u64::MAX, []);
        assert_eq!(roster.tables.lock().rooms["hall"].bytes, 0);
        drop(watcher);
        let tables = roster.tables.lock();
        assert!(tables.rooms.is_empty() && tables.nodes.is_empty());
    }
}
