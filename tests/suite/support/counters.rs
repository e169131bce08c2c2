//! A recorder for one metric's counters.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};

pub(crate) struct Counters {
    name: &'static str,
    by_labels: Mutex<HashMap<String, Arc<AtomicU64>>>,
}

impl Counters {
    pub(crate) fn of(name: &'static str) -> Self {
        Self { name, by_labels: Mutex::default() }
    }

    /// The count for these values of the labels, separated by spaces.
    pub(crate) fn get(&self, labels: &str) -> u64 {
        self.by_labels.lock().unwrap().get(labels).map_or(0, |count| count.load(Relaxed))
    }
}

impl Recorder for Counters {
    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        if key.name() != self.name {
            return Counter::noop();
        }
        let labels: Vec<_> = key.labels().map(|label| label.value()).collect();
        Counter::from_arc(Arc::<AtomicU64>::clone(self.by_labels.lock().unwrap().entry(labels.join(" ")).or_default()))
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }

    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
}
