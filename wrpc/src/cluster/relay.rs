//! A node's end of a backplane.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{Arc, Weak},
};

use futures_util::FutureExt;
use serde::Serialize;

use super::{Backplane, Topic, TopicHandler, batch::Entry, incoming::Incoming, outgoing::Outgoing};
use crate::{Clock, util::Task};

/// Sends entries to the other nodes and receives theirs, until it is dropped.
pub(crate) struct Relay {
    outgoing: Arc<Outgoing>,
    incoming: Arc<Incoming>,
    _tasks: [Task; 2],
}

impl Relay {
    /// Must be called inside a Tokio runtime.
    pub(crate) fn start(backplane: Arc<dyn Backplane>, clock: &Clock) -> Arc<Self> {
        // The id is new at each start, because the sequence numbers begin again.
        let own_id = RandomState::new().hash_one(std::process::id());
        let (outgoing, incoming) = (Arc::new(Outgoing::new(own_id)), Arc::<Incoming>::default());
        let mut listen = Box::pin({
            let (incoming, backplane, clock) = (Arc::clone(&incoming), Arc::clone(&backplane), clock.clone());
            async move { incoming.listen_on(&*backplane, own_id, &clock).await }
        });
        // This first poll subscribes to a backplane in memory before the router is built.
        listen.as_mut().now_or_never();
        let publish = {
            let (outgoing, clock) = (Arc::clone(&outgoing), clock.clone());
            async move { outgoing.publish_on(&*backplane, &clock).await }
        };
        let _tasks = [Task::spawn(listen), Task::spawn(publish)];
        Arc::new(Self { outgoing, incoming, _tasks })
    }

    pub(crate) fn id(&self) -> u64 {
        self.outgoing.sender
    }

    /// Gives `handler` the other nodes' entries on `topic`.
    pub(crate) fn listen(&self, topic: Topic, handler: Weak<dyn TopicHandler>) {
        self.incoming.set_handler(topic, handler);
    }

    /// Queues an entry for the other nodes, without waiting.
    pub(crate) fn send(&self, topic: Topic, head: &impl Serialize, body: &[u8]) {
        let head = serde_json::to_vec(head).expect("a head holds only names, numbers and lists");
        self.outgoing.push(Entry { topic: topic as u8, head: &head, body });
    }

    pub(crate) async fn subscribed(&self) {
        self.incoming.subscribed().await;
    }

    /// A number that grows while this node receives its own entries.
    pub(crate) fn echoed(&self) -> u64 {
        *self.incoming.echoed.borrow()
    }

    /// Waits until the last entry that was sent, or a later one, has come back from the backplane.
    pub(crate) async fn echo(&self) {
        let next = self.outgoing.next();
        drop(self.incoming.echoed.subscribe().wait_for(|echoed| *echoed >= next).await);
    }

    /// Waits until all that was sent so far has been published or lost.
    pub(crate) async fn flush(&self) {
        self.outgoing.flush().await;
    }
}
