//! Keeps one connection's packets in arrival order while a store or a hook makes some of them wait.
//!
//! A packet that reaches its handler without waiting is never queued here. One that waits is, and later packets pass
//! each [`Step`] only after it has. A step counts as passed once it is begun, so requests to a remote store overlap.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU8, AtomicU64, AtomicUsize, Ordering},
    task::{Poll, Waker},
};

use parking_lot::Mutex;

/// The points of the pipeline that packets pass in order. The first limits need none: they are charged on arrival.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    Session = 1,
    Args,
    Handler,
}

/// A packet's sequence number on its connection, and the last step that it passed.
pub(crate) struct Ticket {
    number: u64,
    passed: AtomicU8,
}

impl Ticket {
    pub(super) fn number(&self) -> u64 {
        self.number
    }
}

#[derive(Default)]
pub(crate) struct ArrivalOrder {
    last_ticket: AtomicU64,
    /// The length of `waiting`, which spares most packets its lock.
    length: AtomicUsize,
    waiting: Mutex<BTreeMap<u64, Waiter>>,
}

struct Waiter {
    passed: u8,
    waker: Option<Waker>,
}

impl ArrivalOrder {
    #[inline]
    pub(super) fn next_ticket(&self) -> Ticket {
        Ticket { number: self.last_ticket.fetch_add(1, Ordering::Relaxed) + 1, passed: AtomicU8::new(0) }
    }

    /// Whether no packet waits, so that it is any packet's turn.
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.length.load(Ordering::Acquire) == 0
    }

    /// Makes later packets wait for this one, unless it has reached its handler.
    pub(crate) fn enqueue(&self, ticket: &Ticket) {
        let passed = ticket.passed.load(Ordering::Relaxed);
        if passed < Step::Handler as u8 {
            let mut waiting = self.waiting.lock();
            waiting.entry(ticket.number).or_insert(Waiter { passed, waker: None });
            self.length.store(waiting.len(), Ordering::Release);
        }
    }

    /// Is ready once every earlier packet has passed `step`, or if this one has left the order to wait for a limit.
    pub(crate) fn poll_turn(&self, ticket: &Ticket, step: Step, waker: &Waker) -> Poll<()> {
        if self.is_empty() || ticket.passed.load(Ordering::Relaxed) == Step::Handler as u8 {
            return Poll::Ready(());
        }
        let mut waiting = self.waiting.lock();
        // No packet overtakes another, so it is enough to look at the previous one.
        if waiting.range(..ticket.number).next_back().is_none_or(|(_, previous)| previous.passed >= step as u8) {
            return Poll::Ready(());
        }
        waiting.insert(
            ticket.number,
            Waiter { passed: ticket.passed.load(Ordering::Relaxed), waker: Some(waker.clone()) },
        );
        self.length.store(waiting.len(), Ordering::Release);
        Poll::Pending
    }

    /// Lets the next packet pass `step`. At the last step, this packet leaves the queue.
    #[inline]
    pub(crate) fn pass(&self, ticket: &Ticket, step: Step) {
        if ticket.passed.load(Ordering::Relaxed) < step as u8 {
            ticket.passed.store(step as u8, Ordering::Relaxed);
            if !self.is_empty() {
                self.wake_next(ticket.number, step);
            }
        }
    }

    #[inline(never)]
    fn wake_next(&self, number: u64, step: Step) {
        let mut waiting = self.waiting.lock();
        let Some(waiter) = waiting.get_mut(&number) else { return };
        waiter.passed = step as u8;
        if matches!(step, Step::Handler) {
            waiting.remove(&number);
            self.length.store(waiting.len(), Ordering::Release);
        }
        let next = waiting.range_mut(number + 1..).next().and_then(|(_, next)| next.waker.take());
        drop(waiting);
        if let Some(next) = next {
            next.wake();
        }
    }
}
