//! The queues of a router that was given no broker. They end with it, so its shutdown works them off.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Delivery, Queues, Settlement, Source};
use crate::{
    Error, Result, Router,
    dispatch::consume::Intake,
    transport::broker::{MemoryBroker, Message},
};

pub(super) struct Embedded {
    memory: MemoryBroker,
    consumed: Vec<&'static str>,
    message_bytes: usize,
    backlog: Mutex<Backlog>,
    emptied: Notify,
    /// The consumers of a router that was built outside a runtime. They have nothing to do until the first message.
    pub(super) unstarted: Mutex<Vec<Arc<Intake>>>,
}

/// The messages of all queues that are not done. They are counted together, since one consumer may feed another.
#[derive(Default)]
struct Backlog {
    messages: usize,
    is_closed: bool,
}

impl Embedded {
    pub(super) fn new(router: &Router, intakes: &[Arc<Intake>]) -> Self {
        Self {
            memory: MemoryBroker::with_clock(router.clock().clone()),
            consumed: intakes.iter().map(|intake| intake.consumer.queue).collect(),
            message_bytes: router.bounds().message_bytes,
            backlog: Mutex::default(),
            emptied: Notify::new(),
            unstarted: Mutex::default(),
        }
    }

    /// Refuses what nobody would ever handle or see again.
    pub(super) fn check(&self, queue: &str, message: &Message) -> Result<()> {
        if !self.consumed.contains(&queue) {
            let advice = "declare a `#[consumer]` for it, or give the router a broker with `.queues(..)`";
            return Err(Error::internal(format!("nothing consumes the queue `{queue}`: {advice}")));
        }
        if message.body.len() > self.message_bytes { Err(Error::too_large(self.message_bytes)) } else { Ok(()) }
    }

    /// The dead letters of `queue`, if it is consumed and they are not.
    pub(super) fn take_dead_letters(&self, queue: &str) -> Option<Result<Vec<Message>>> {
        let dead_letters = format!("{queue}.dlq");
        let are_kept = self.consumed.contains(&queue) && !self.consumed.contains(&&*dead_letters);
        are_kept.then(|| self.memory.shelves.take_all(&dead_letters))
    }

    /// Waits until a shutdown has no message left and no call that could publish one, or until its deadline.
    /// From then on, publishing is refused.
    pub(super) async fn close(&self, router: &Router) {
        let worked_off = async {
            router.calls_drained().await;
            loop {
                let emptied = self.emptied.notified();
                if self.close_if_empty() {
                    return;
                }
                emptied.await;
            }
        };
        tokio::select! {
            () = worked_off => {}
            () = router.overdue() => self.backlog.lock().is_closed = true,
        }
    }

    fn close_if_empty(&self) -> bool {
        let mut backlog = self.backlog.lock();
        backlog.is_closed |= backlog.messages == 0;
        backlog.is_closed
    }

    fn add(&self) -> Result<()> {
        let mut backlog = self.backlog.lock();
        if backlog.is_closed {
            return Err(Error::draining());
        }
        backlog.messages += 1;
        Ok(())
    }

    fn remove(&self, messages: usize) {
        let mut backlog = self.backlog.lock();
        backlog.messages -= messages;
        if backlog.messages == 0 {
            self.emptied.notify_waiters();
        }
    }
}

impl Queues for Embedded {
    fn publish<'a>(&'a self, queue: &'a str, message: Message) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            // Only dead letters get past `check` like this. Refused by a full queue, they would stop their consumer.
            if !self.consumed.contains(&queue) {
                return self.memory.shelves.keep_latest(queue, message);
            }
            self.add()?;
            self.memory.publish(queue, message).await.inspect_err(|_| self.remove(1))
        })
    }

    fn open<'a>(&'a self, queue: &'a str) -> BoxFuture<'a, Result<Box<dyn Source>>> {
        Box::pin(async move { self.memory.shelves.reader(queue, true) })
    }

    fn settle<'a>(&'a self, queue: &'a str, deliveries: &'a [(Delivery, Settlement)]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            self.memory.settle(queue, deliveries).await?;
            self.remove(deliveries.iter().filter(|(_, settlement)| *settlement == Settlement::Done).count());
            Ok(())
        })
    }
}
