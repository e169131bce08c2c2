//! The part of a call that its connection acts on: its place in the order, its session and its cancellation.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Connection, order::Ticket, subscription::SubscriptionState};
use crate::{Error, Session, protocol::Id};

/// A call's context, as its connection knows it.
pub(crate) type CallHandle = Arc<dyn AsRef<CallState> + Send + Sync>;

pub(crate) struct CallState {
    ticket: Ticket,
    id: Option<Id>,
    session: Mutex<Option<Session>>,
    cancel: OnceLock<Cancel>,
    /// Is notified of a cancellation, and when a subscription is suspended or may go on.
    changed: Notify,
    /// How many evictions there had been when the call began.
    evictions: u64,
    subscription: SubscriptionState,
    /// For a subscription, the ticket of its `unsubscribe`, behind which later packets wait until it has stopped.
    unsubscribe: OnceLock<Box<Ticket>>,
}

/// Why nobody waits for a call any longer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Cancel {
    Requested,
    TimedOut,
    Disconnected,
}

impl CallState {
    #[inline(always)]
    pub(crate) fn new(connection: &Connection, id: Option<Id>) -> Self {
        let (session, cancel, changed, subscription, unsubscribe) = Default::default();
        let (ticket, evictions) = (connection.order().next_ticket(), connection.services().rooms.evictions());
        Self { ticket, id, session, cancel, changed, evictions, subscription, unsubscribe }
    }

    #[inline]
    pub(crate) fn ticket(&self) -> &Ticket {
        &self.ticket
    }

    /// The id to answer with. Without one, the answer is the bare result.
    #[inline]
    pub(crate) fn id(&self) -> Option<&Id> {
        self.id.as_ref()
    }

    pub(crate) fn session(&self) -> Option<Session> {
        self.session.lock().clone()
    }

    pub(crate) fn set_session(&self, session: Option<Session>) {
        *self.session.lock() = session;
    }

    pub(crate) fn cancel(&self, cause: Cancel) {
        if self.cancel.set(cause).is_ok() {
            self.notify();
        }
    }

    #[inline]
    pub(crate) fn cancellation(&self) -> Option<Cancel> {
        self.cancel.get().copied()
    }

    pub(crate) fn cancelled(&self) -> impl Future<Output = ()> + Send {
        self.until(|| self.cancellation().is_some())
    }

    pub(super) async fn until(&self, condition: impl Fn() -> bool) {
        loop {
            let changed = self.changed.notified();
            if condition() {
                return;
            }
            changed.await;
        }
    }

    pub(super) fn notify(&self) {
        self.changed.notify_waiters();
    }

    pub(super) fn evictions(&self) -> u64 {
        self.evictions
    }

    #[inline]
    pub(super) fn subscription(&self) -> &SubscriptionState {
        &self.subscription
    }

    pub(super) fn unsubscribe(&self) -> &OnceLock<Box<Ticket>> {
        &self.unsubscribe
    }
}

impl Cancel {
    #[cold]
    pub(crate) fn error(self) -> Error {
        match self {
            Self::Requested => Error::refusal(499, "cancelled", "The call was cancelled"),
            Self::TimedOut => Error::timeout(),
            Self::Disconnected => Error::refusal(499, "cancelled", "The caller has gone"),
        }
    }
}
