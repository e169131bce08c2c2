//! A broker within the process.

pub(crate) mod logs;
mod messages;
pub(crate) mod queues;

use std::{
    collections::{HashMap, VecDeque},
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::{Stream, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{
    Bus, Listener, Message,
    memory::{logs::MemoryLogs, queues::MemoryQueues},
};
use crate::{Clock, Result};

/// How many messages wait for one listener. Past that its senders wait.
const LISTENER_CAPACITY: usize = 1024;

/// A broker in this process's memory: both a [`Bus`] and [`Queues`](crate::broker::Queues).
///
/// **A crash loses its messages.** A router's [shutdown](crate::Router::shutdown) drains the queues that it consumes,
/// but does not wait for delayed messages that are not yet due. Whatever is lost is logged and counted. There are at most
/// 1024 queues of 64 MiB each, and 256 MiB of [event logs](crate::DurableLog); past that, publishing is a 503. Clones
/// share everything.
#[derive(Clone, Default)]
pub struct MemoryBroker {
    groups: Arc<Groups>,
    queues: Arc<MemoryQueues>,
    logs: Arc<MemoryLogs>,
}

/// The listeners at each address, with the one whose turn it is in front.
type Groups = Mutex<HashMap<String, VecDeque<mpsc::Sender<Message>>>>;

impl MemoryBroker {
    /// An empty broker.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty broker whose retries and delayed messages wait by this clock, which a test can move by hand.
    pub fn with_clock(clock: Clock) -> Self {
        Self { queues: Arc::new(MemoryQueues::new(clock)), ..Self::default() }
    }
}

impl Bus for MemoryBroker {
    fn send<'a>(&'a self, address: &'a str, message: Message) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let listener = self.groups.lock().get_mut(address).and_then(|group| {
                group.rotate_left(1);
                group.front().cloned()
            });
            if let Some(listener) = listener {
                // As on any bus, a message for a listener that has just gone is lost.
                drop(listener.send(message).await);
            }
            Ok(())
        })
    }

    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, Result<Box<dyn Listener>>> {
        Box::pin(async move {
            let (sender, messages) = mpsc::channel(LISTENER_CAPACITY);
            self.groups.lock().entry(address.to_owned()).or_default().push_back(sender.clone());
            let groups = Arc::clone(&self.groups);
            Ok(Box::new(Member { groups, address: address.to_owned(), sender: Some(sender), messages }) as _)
        })
    }

    fn flush(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(()) })
    }
}

impl fmt::Debug for MemoryBroker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryBroker").finish_non_exhaustive()
    }
}

struct Member {
    groups: Arc<Groups>,
    address: String,
    /// Identifies this member in its group, until it leaves.
    sender: Option<mpsc::Sender<Message>>,
    messages: mpsc::Receiver<Message>,
}

impl Member {
    fn leave_group(&mut self) {
        let mut groups = self.groups.lock();
        let Some((own, group)) = self.sender.take().zip(groups.get_mut(&self.address)) else { return };
        group.retain(|listener| !listener.same_channel(&own));
        if group.is_empty() {
            groups.remove(&self.address);
        }
    }
}

impl Stream for Member {
    type Item = Message;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Message>> {
        self.messages.poll_recv(task)
    }
}

impl Listener for Member {
    fn leave(&mut self) -> BoxFuture<'_, Result<()>> {
        self.leave_group();
        Box::pin(async { Ok(()) })
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.leave_group();
    }
}
