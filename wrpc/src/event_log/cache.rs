//! The entries of one log that were lately read from the broker.

use std::{collections::HashMap, mem, sync::Arc};

use crate::{
    broker::logs::{Entry, Position},
    util::HeapSize,
};

const GENERATION_BYTES: usize = 2 << 20;

/// The two ways to ask for an entry.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Link {
    At(Position),
    After(Position),
}

/// Keeps two generations, and drops the older whenever a new one begins.
#[derive(Default)]
pub(super) struct Cache {
    young: HashMap<Link, Arc<Entry>, foldhash::fast::RandomState>,
    old: HashMap<Link, Arc<Entry>, foldhash::fast::RandomState>,
    young_bytes: usize,
}

impl Cache {
    pub(super) fn get(&self, link: Link) -> Option<Arc<Entry>> {
        self.young.get(&link).or_else(|| self.old.get(&link)).cloned()
    }

    /// A batch goes into one generation, so all of it can be found afterwards.
    pub(super) fn insert(&mut self, batch: impl IntoIterator<Item = Entry>) {
        if self.young_bytes >= GENERATION_BYTES {
            self.age();
        }
        for entry in batch.into_iter().map(Arc::new) {
            if self.young.insert(Link::At(entry.position), Arc::clone(&entry)).is_none() {
                self.young_bytes += Entry::weight(&entry) + 2 * size_of::<(Link, Arc<Entry>)>();
            }
            self.young.insert(Link::After(entry.previous), entry);
        }
    }

    /// Begins a new generation.
    pub(super) fn age(&mut self) {
        (self.old, self.young_bytes) = (mem::take(&mut self.young), 0);
    }
}
