//! What an eviction does to a connection's subscriptions, and what a subscription leaves behind in rooms.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::SeqCst};

use serde::Serialize;

use super::{CallState, Connection};
use crate::{
    Error, Result,
    rooms::{Joiner, evicted},
};

/// The part of a call's state that only a subscription uses.
#[derive(Default)]
pub(super) struct SubscriptionState {
    is_subscription: AtomicBool,
    has_tracked: AtomicBool,
    has_ended: AtomicBool,
    guards: AtomicU8,
}

/// The subscription has no guards, or they have yet to run for the first time.
const UNGUARDED: u8 = 0;
const PASSED: u8 = 1;
const DUE: u8 = 2;
const RUNNING: u8 = 3;

impl SubscriptionState {
    pub(super) fn open(&self) {
        self.is_subscription.store(true, SeqCst);
    }
}

impl CallState {
    /// Lets evictions suspend this subscription. It must be called before the guards first run.
    pub(crate) fn allow_rechecks(&self) {
        self.subscription().guards.store(PASSED, SeqCst);
    }

    /// Whether the subscription must send nothing, because its guards have to pass again.
    #[inline]
    pub(crate) fn is_suspended(&self) -> bool {
        self.subscription().guards.load(SeqCst) > PASSED
    }

    pub(crate) async fn resumed(&self) {
        self.until(|| !self.is_suspended() || self.cancellation().is_some()).await;
    }

    /// Waits until the guards are to run again.
    pub(crate) async fn recheck_due(&self) {
        self.until(|| self.subscription().guards.compare_exchange(DUE, RUNNING, SeqCst, SeqCst).is_ok()).await;
    }

    /// Lets the subscription go on, unless another eviction came while its guards ran.
    pub(crate) fn pass_recheck(&self) {
        if self.subscription().guards.compare_exchange(RUNNING, PASSED, SeqCst, SeqCst).is_ok() {
            self.notify();
        }
    }

    fn suspend(&self) {
        if self.subscription().guards.load(SeqCst) != UNGUARDED {
            self.subscription().guards.store(DUE, SeqCst);
            self.notify();
        }
    }
}

impl Connection {
    /// Ends the subscriptions with these ticket numbers as evicted, and has the guards of the others run again.
    pub(super) fn recheck_subscriptions(&self, ended: &[u64]) {
        if self.open_counts().1 > 0 {
            self.end_subscriptions(|subscription, _| match ended.contains(&subscription.ticket().number()) {
                true => Err(evicted()),
                false => {
                    subscription.suspend();
                    Ok(())
                }
            });
        }
    }

    pub(crate) fn end_subscription(&self, subscription: &CallState, error: &Error) {
        self.end_subscriptions(|open, _| if std::ptr::eq(open, subscription) { Err(error.clone()) } else { Ok(()) });
    }

    /// Tracks the connection in a room. If `call` is a subscription, that lasts until it ends.
    pub(crate) fn track(&self, call: &CallState, room: &str, data: &impl Serialize) -> Result<()> {
        let state = call.subscription();
        if !state.is_subscription.load(SeqCst) {
            self.require_persistent()?;
        }
        let subscription = state.is_subscription.load(SeqCst).then(|| call.ticket().number());
        state.has_tracked.store(true, SeqCst);
        self.services().rooms.track(self.joiner(call), room, data, self.caller().own_key(), subscription)?;
        // A task that the subscription has spawned may outlive it.
        if state.has_ended.load(SeqCst) {
            self.untrack(call);
        }
        Ok(())
    }

    /// Undoes what a subscription has tracked, since it has ended.
    pub(super) fn untrack(&self, subscription: &CallState) {
        subscription.subscription().has_ended.store(true, SeqCst);
        if subscription.subscription().has_tracked.load(SeqCst) {
            self.services().rooms.untrack(self.id(), subscription.ticket().number());
        }
    }

    pub(crate) fn joiner(&self, call: &CallState) -> Joiner {
        Joiner { connection: self.id(), evictions: call.evictions() }
    }
}
