//! The calls, subscriptions and asks that are open on a persistent connection.
//!
//! Whoever takes an id out of these tables sends its last packet, so each gets exactly one.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::sync::oneshot;

use super::{CallHandle, CallState, Cancel, Connection, Step};
use crate::{
    Error, Result,
    protocol::{Id, OwnedPayload},
};

#[derive(Default)]
pub(super) struct Pending {
    /// They are made at first use, which most requests and idle connections never come to.
    tables: Mutex<Option<Box<Tables>>>,
    /// Spares most calls the lock. Only the task that reads the connection uses it.
    may_have_calls: AtomicBool,
}

#[derive(Default)]
struct Tables {
    calls: HashMap<Id, CallHandle>,
    /// Each with the role that it needs.
    subscriptions: HashMap<Id, (CallHandle, Option<&'static str>)>,
    /// Events and refused packets, which have no id, by the number of their ticket.
    unnamed: HashMap<u64, CallHandle>,
    asks: HashMap<Id, oneshot::Sender<Result<OwnedPayload>>>,
    is_closed: bool,
}

fn state(handle: &CallHandle) -> &CallState {
    (**handle).as_ref()
}

fn is_same(handle: &CallHandle, call: &CallState) -> bool {
    std::ptr::eq(state(handle), call)
}

impl Pending {
    fn tables(&self) -> MappedMutexGuard<'_, Tables> {
        MutexGuard::map(self.tables.lock(), |tables| &mut **tables.get_or_insert_default())
    }

    /// Registers an ask if the connection is open and `send` queues its packet.
    pub(super) fn add_ask(
        &self,
        id: Id,
        send: impl FnOnce() -> bool,
    ) -> Option<oneshot::Receiver<Result<OwnedPayload>>> {
        let (mut tables, (sender, answer)) = (self.tables(), oneshot::channel());
        (!tables.is_closed && send()).then(|| {
            tables.asks.insert(id, sender);
            answer
        })
    }

    pub(super) fn take_ask(&self, id: &Id) -> Option<oneshot::Sender<Result<OwnedPayload>>> {
        self.tables().asks.remove(id)
    }
}

impl Connection {
    fn tables(&self) -> MappedMutexGuard<'_, Tables> {
        self.0.pending.tables()
    }

    #[inline]
    pub(crate) fn has_call(&self, id: &Id) -> bool {
        self.0.pending.may_have_calls.load(Relaxed) && {
            let tables = self.tables();
            self.0.pending.may_have_calls.store(!tables.calls.is_empty(), Relaxed);
            tables.calls.contains_key(id)
        }
    }

    /// How many calls and subscriptions are open.
    pub(crate) fn open_counts(&self) -> (usize, usize) {
        self.0.pending.tables.lock().as_ref().map_or((0, 0), |tables| (tables.calls.len(), tables.subscriptions.len()))
    }

    /// Registers a call or an event that has to wait, so that it can be cancelled.
    pub(crate) fn add_call(&self, call: CallHandle) {
        match state(&call).id() {
            Some(id) => {
                self.0.pending.may_have_calls.store(true, Relaxed);
                self.tables().calls.insert(id.clone(), call)
            }
            None => self.tables().unnamed.insert(state(&call).ticket().number(), call),
        };
    }

    /// Forgets a call, and runs `answer` unless its cancellation or the connection's end has answered it already.
    pub(crate) fn finish_call(&self, call: &CallState, answer: impl FnOnce()) {
        let mut tables = self.tables();
        let is_open = match call.id() {
            Some(id) => {
                tables.calls.get(id).is_some_and(|open| is_same(open, call)) && tables.calls.remove(id).is_some()
            }
            None => tables.unnamed.remove(&call.ticket().number()).is_some(),
        };
        if is_open {
            answer();
        }
    }

    pub(crate) fn cancel_call(&self, id: &Id) {
        let mut tables = self.tables();
        if let Some(call) = tables.calls.remove(id) {
            state(&call).cancel(Cancel::Requested);
            self.send(self.codec().empty_callback(id, Some(&Cancel::Requested.error())));
        }
    }

    pub(crate) fn add_subscription(&self, id: Id, subscription: CallHandle, role: Option<&'static str>) {
        state(&subscription).subscription().open();
        self.tables().subscriptions.insert(id, (subscription, role));
    }

    /// Forgets a subscription whose stream has ended, and sends its `end` unless it has had one.
    pub(crate) fn finish_subscription(&self, subscription: &CallState, error: Option<&Error>) {
        self.untrack(subscription);
        let mut tables = self.tables();
        let is_open = |id: &&Id| tables.subscriptions.get(*id).is_some_and(|(open, _)| is_same(open, subscription));
        if let Some(id) = subscription.id().filter(is_open) {
            tables.subscriptions.remove(id);
            self.send(self.codec().end(id, error));
        }
        drop(tables);
        self.confirm_unsubscribe(subscription);
    }

    /// Cancels a subscription, sends nothing, and returns whether there was one.
    ///
    /// Later packets wait for [`confirm_unsubscribe`](Self::confirm_unsubscribe), so that they find its permit free.
    pub(crate) fn unsubscribe(&self, id: &Id) -> bool {
        let mut tables = self.tables();
        let Some((subscription, _)) = tables.subscriptions.remove(id) else { return false };
        self.order().enqueue(state(&subscription).unsubscribe().get_or_init(|| Box::new(self.order().next_ticket())));
        state(&subscription).cancel(Cancel::Requested);
        true
    }

    /// Lets the packets that came after a subscription's `unsubscribe` go on.
    pub(crate) fn confirm_unsubscribe(&self, subscription: &CallState) {
        if let Some(ticket) = subscription.unsubscribe().get() {
            self.order().pass(ticket, Step::Handler);
        }
    }

    /// Ends each subscription for which `check`, given its state and its role, returns an error.
    pub(super) fn end_subscriptions(&self, check: impl Fn(&CallState, Option<&str>) -> Result<()>) {
        self.tables().subscriptions.retain(|id, (subscription, role)| {
            let Err(error) = check(state(subscription), *role) else { return true };
            state(subscription).cancel(Cancel::Requested);
            self.send(self.codec().end(id, Some(&error)));
            false
        });
    }

    /// Cancels everything that is open, because the connection is gone.
    ///
    /// Subscriptions get no `end`: to a client that means they are over, and it would not resume them.
    pub(crate) fn cancel_all(&self) {
        let mut tables = self.tables();
        tables.is_closed = true;
        tables.asks.clear();
        for (id, call) in tables.calls.drain() {
            state(&call).cancel(Cancel::Disconnected);
            self.send(self.codec().empty_callback(&id, Some(&Error::disconnected())));
        }
        tables.subscriptions.drain().for_each(|(_, (call, _))| state(&call).cancel(Cancel::Disconnected));
        tables.unnamed.drain().for_each(|(_, call)| state(&call).cancel(Cancel::Disconnected));
        self.streams_if_any().inspect(|streams| streams.close(&Cancel::Disconnected.error()));
    }
}
