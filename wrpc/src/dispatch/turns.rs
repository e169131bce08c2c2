//! Keeps one connection's packets in arrival order while a store or a hook makes some of them wait.
//!
//! A packet that reaches its handler without waiting never enters the line. One that waits takes a place, and later
//! packets take each [`Step`] only after it has. A step counts as taken once it is begun, so calls to a remote store
//! still overlap.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU8, AtomicUsize, Ordering},
    task::{Poll, Waker},
};

use parking_lot::Mutex;

/// The points of the pipeline that packets pass in order. The first limits need none: they are charged on arrival.
#[derive(Clone, Copy)]
pub(super) enum Step {
    Session = 1,
    Args,
    Handler,
}

/// A packet's number on its connection, and the last step that it took.
pub(super) struct Ticket {
    number: u64,
    taken: AtomicU8,
}

impl Ticket {
    pub(super) fn new(number: u64) -> Self {
        Self { number, taken: AtomicU8::new(0) }
    }

    pub(super) fn number(&self) -> u64 {
        self.number
    }
}

#[derive(Default)]
pub(super) struct Turns {
    length: AtomicUsize,
    line: Mutex<BTreeMap<u64, Place>>,
}

struct Place {
    taken: u8,
    waker: Option<Waker>,
}

impl Turns {
    /// Makes later packets wait for this one, unless it has reached its handler.
    pub(super) fn hold(&self, ticket: &Ticket) {
        let taken = ticket.taken.load(Ordering::Relaxed);
        if taken < Step::Handler as u8 {
            let mut line = self.line.lock();
            line.entry(ticket.number).or_insert(Place { taken, waker: None });
            self.length.store(line.len(), Ordering::Release);
        }
    }

    /// Ready once every earlier packet has taken `step`.
    #[inline]
    pub(super) fn poll_turn(&self, ticket: &Ticket, step: Step, waker: &Waker) -> Poll<()> {
        if self.length.load(Ordering::Acquire) == 0 {
            return Poll::Ready(());
        }
        let mut line = self.line.lock();
        // Nobody is ahead of the one before it, so only that one needs a look.
        if line.range(..ticket.number).next_back().is_none_or(|(_, before)| before.taken >= step as u8) {
            return Poll::Ready(());
        }
        line.insert(ticket.number, Place { taken: ticket.taken.load(Ordering::Relaxed), waker: Some(waker.clone()) });
        self.length.store(line.len(), Ordering::Release);
        Poll::Pending
    }

    /// Lets the next packet take `step`. The last step leaves the line.
    #[inline]
    pub(super) fn take(&self, ticket: &Ticket, step: Step) {
        if ticket.taken.load(Ordering::Relaxed) < step as u8 {
            ticket.taken.store(step as u8, Ordering::Relaxed);
            if self.length.load(Ordering::Acquire) != 0 {
                self.move_up(ticket.number, step);
            }
        }
    }

    fn move_up(&self, number: u64, step: Step) {
        let mut line = self.line.lock();
        let Some(place) = line.get_mut(&number) else { return };
        place.taken = step as u8;
        if matches!(step, Step::Handler) {
            line.remove(&number);
            self.length.store(line.len(), Ordering::Release);
        }
        let next = line.range_mut(number + 1..).next().and_then(|(_, next)| next.waker.take());
        drop(line);
        if let Some(next) = next {
            next.wake();
        }
    }
}
