//! Server code that listens to a room's events.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    sync::Arc,
};

use futures_util::{Stream, StreamExt, stream};
use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

use super::{Registry, Rooms, audience::Group};
use crate::{
    Error, Event, Result,
    bounds::bound,
    protocol::{Capabilities, Codec, Encodings, Envelope, Message, Packet},
    util::ByteQueue,
};

/// The inboxes of each room that has any.
#[derive(Default)]
pub(super) struct Listeners(RwLock<HashMap<Box<str>, Inboxes>>);

/// Inboxes by their addresses.
type Inboxes = BTreeMap<usize, Arc<Inbox>>;

struct Inbox {
    event: &'static str,
    /// The packets, and whether later ones were dropped.
    unread: Mutex<(ByteQueue<Packet>, bool)>,
    filled: Notify,
}

/// Keeps an inbox registered until it is dropped.
struct Listener {
    registry: Arc<Registry>,
    room: Box<str>,
    inbox: Arc<Inbox>,
}

impl Rooms {
    /// The data of each such event that any node emits to a room, from this call on.
    ///
    /// Like a member, a listener gets an event at most once, and none that the backplane loses. It is no member, so
    /// [`emit`](super::Audience::emit) does not count it. Data that is no `T` is an error in its place. So is a run of
    /// events that came while the stream was [too far behind](crate::Bounds::unread_bytes), with the reason `overflow`.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// use futures_util::StreamExt;
    /// use wrpc::{Event, Router};
    ///
    /// const SCORE: Event<u32> = Event::new("game/score");
    ///
    /// let rooms = Router::builder().build()?.rooms().clone();
    /// let mut scores = rooms.listen("final", SCORE);
    /// rooms.to("final").emit(SCORE, 3)?;
    /// assert_eq!(scores.next().await.transpose()?, Some(3));
    /// # Ok(()) }
    /// ```
    pub fn listen<T: DeserializeOwned>(
        &self,
        room: &str,
        event: Event<T>,
    ) -> impl Stream<Item = Result<T>> + Send + Unpin + use<T> {
        let inbox = Arc::new(Inbox { event: event.name(), unread: Mutex::default(), filled: Notify::new() });
        self.0.listeners.0.write().entry(room.into()).or_default().insert(inbox.key(), Arc::clone(&inbox));
        let listener = Listener { registry: Arc::clone(&self.0), room: room.into(), inbox };
        let packets = stream::unfold(listener, |listener| async { Some((listener.inbox.next().await, listener)) });
        packets.boxed().map(move |packet| {
            let (packet, name, wanted) = (packet?, event.name(), std::any::type_name::<T>());
            let data = envelope(&packet).ok_or_else(|| Error::internal("an event is malformed"))?.any_data();
            data.decode().map_err(|cause| Error::internal(format!("the data of {name} is no `{wanted}`: {cause}")))
        })
    }
}

fn envelope(packet: &Packet) -> Option<Envelope<'_>> {
    match Codec::Json.parse(packet.as_bytes()) {
        Ok(Message::Single(envelope)) => Some(envelope),
        _ => None,
    }
}

impl Listeners {
    pub(super) fn deliver(&self, groups: &[Group<'_>], event: &Encodings, max_bytes: usize) {
        let listeners = self.0.read();
        for (index, group) in groups.iter().enumerate() {
            if let Group::Room(room) = group
                && let Some(inboxes) = listeners.get(&**room)
                && !groups[..index].contains(group)
                && let Some(packet) = event.for_reader(|| Capabilities::NONE)
                && let Some(name) = envelope(packet).and_then(|envelope| envelope.name().ok())
            {
                inboxes.values().filter(|inbox| inbox.event == name).for_each(|inbox| inbox.push(packet, max_bytes));
            }
        }
    }
}

impl Inbox {
    fn key(self: &Arc<Self>) -> usize {
        Arc::as_ptr(self).addr()
    }

    fn push(&self, packet: &Packet, max_bytes: usize) {
        let (packets, has_overflowed) = &mut *self.unread.lock();
        *has_overflowed |= packets.bytes() > max_bytes;
        if !*has_overflowed {
            packets.push(packet.clone());
            self.filled.notify_one();
        }
    }

    async fn next(&self) -> Result<Packet> {
        loop {
            {
                let (packets, has_overflowed) = &mut *self.unread.lock();
                if let Some(packet) = packets.pop() {
                    return Ok(packet);
                } else if mem::take(has_overflowed) {
                    return Err(bound::UNREAD_BY_LISTENER.refuse());
                }
            }
            self.filled.notified().await;
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut listeners = self.registry.listeners.0.write();
        let was_last = |inboxes: &mut Inboxes| inboxes.remove(&self.inbox.key()).is_some() && inboxes.is_empty();
        if listeners.get_mut(&self.room).is_some_and(was_last) {
            listeners.remove(&self.room);
        }
    }
}
