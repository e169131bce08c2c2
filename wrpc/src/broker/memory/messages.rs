//! The messages of one queue in memory, in each of their states.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    mem,
    time::Duration,
};

use crate::broker::{Delivery, Message, Settlement};

#[derive(Default)]
pub(super) struct Messages {
    /// Messages with their ids, which grow.
    ready: VecDeque<(u64, Message)>,
    /// Messages that were published with a delay, ordered by when they are due.
    scheduled: BTreeMap<(Duration, u64), Message>,
    /// Messages with the number of their next attempt, ordered by when they are due.
    retries: BTreeMap<(Duration, u64), (Message, u32)>,
    /// Deliveries by receipt, each with the id of its reader. A lease lasts as long as its reader does.
    leased: HashMap<u64, (u64, Delivery)>,
    bytes: usize,
    /// Counts ids and receipts alike.
    last_id: u64,
}

impl Messages {
    pub(super) fn len(&self) -> usize {
        self.ready.len() + self.scheduled.len() + self.retries.len() + self.leased.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether all that is left was published for a later time.
    pub(super) fn is_drained(&self, now: Duration) -> bool {
        self.len() == self.scheduled.len() && self.next_due().is_none_or(|due| due > now)
    }

    pub(super) fn next_due(&self) -> Option<Duration> {
        self.retries.keys().take(1).chain(self.scheduled.keys().take(1)).map(|(due, _)| *due).min()
    }

    pub(super) fn push(&mut self, message: Message) {
        let stored = self.accept(message);
        self.ready.push_back(stored);
    }

    pub(super) fn schedule(&mut self, message: Message, due: Duration) {
        let (id, message) = self.accept(message);
        self.scheduled.insert((due, id), message);
    }

    fn accept(&mut self, message: Message) -> (u64, Message) {
        self.bytes += message.size();
        self.last_id += 1;
        (self.last_id, Message { reply_to: None, ..message })
    }

    /// Takes the oldest message that is ready out of the queue.
    pub(super) fn pop(&mut self) -> Option<Message> {
        self.ready.pop_front().map(|(_, message)| message).inspect(|message| self.bytes -= message.size())
    }

    pub(super) fn peek(&self, first: u64, count: usize) -> Vec<(String, Message)> {
        let messages = self.ready.range(self.ready.partition_point(|(id, _)| *id < first)..);
        messages.take(count).map(|(id, message)| (id.to_string(), message.clone())).collect()
    }

    pub(super) fn remove(&mut self, id: u64) {
        let index = self.ready.binary_search_by_key(&id, |(id, _)| *id).ok();
        if let Some((_, message)) = index.and_then(|index| self.ready.remove(index)) {
            self.bytes -= message.size();
        }
    }

    /// Drops every message, and returns how many there were.
    pub(super) fn clear(&mut self) -> usize {
        mem::replace(self, Self { last_id: self.last_id, ..Self::default() }).len()
    }

    pub(super) fn lease(&mut self, reader: u64, now: Duration) -> Option<Delivery> {
        let (message, attempt) = match take_due(&mut self.retries, now) {
            Some(retry) => retry,
            None => (take_due(&mut self.scheduled, now).or_else(|| Some(self.ready.pop_front()?.1))?, 1),
        };
        self.last_id += 1;
        let delivery = Delivery::new(message, attempt, self.last_id.to_string());
        self.leased.insert(self.last_id, (reader, delivery.clone()));
        Some(delivery)
    }

    pub(super) fn settle(&mut self, receipt: u64, settlement: Settlement, now: Duration) {
        let leased = (settlement != Settlement::Extend).then(|| self.leased.remove(&receipt));
        let Some((_, delivery)) = leased.flatten() else { return };
        let (due, attempt) = match settlement {
            Settlement::Retry(wait) => (now.saturating_add(wait), delivery.attempt().saturating_add(1)),
            Settlement::Release { attempt } => (Duration::ZERO, attempt),
            Settlement::Done | Settlement::Extend => return self.bytes -= delivery.message().size(),
        };
        self.retries.insert((due, receipt), (delivery.message().clone(), attempt));
    }

    pub(super) fn end_leases_of(&mut self, reader: u64) {
        let own = self.leased.iter().filter(|(_, (holder, _))| *holder == reader);
        for receipt in own.map(|(receipt, _)| *receipt).collect::<Vec<_>>() {
            self.settle(receipt, Settlement::Retry(Duration::ZERO), Duration::ZERO);
        }
    }
}

fn take_due<T>(waiting: &mut BTreeMap<(Duration, u64), T>, now: Duration) -> Option<T> {
    waiting.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
}
