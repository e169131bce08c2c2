//! What each node reports while a console is open on any of them. Otherwise nothing is counted or sent.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::{
    Outcome, StoreError,
    changes::{Entry, unix_millis},
    limiter::LimiterCore,
    recent::Limited,
    stores::Health,
};
use crate::util::Task;

const TABLE: &str = "nodes";

/// How long nodes go on reporting after a console has asked them to.
const WATCH: Duration = Duration::from_secs(60);
/// How long a node that has stopped reporting stays listed.
const KEEP_REPORT: Duration = Duration::from_secs(5);
/// How many seconds of counts a report has. The page keeps the earlier ones.
const SECONDS: usize = 10;
const MAX_LIMITED: usize = 100;

/// The calls that were allowed, that were refused, and that a shadow would have refused.
type Counts = [u64; 3];

/// One policy's decisions in the current second.
#[derive(Debug, Default)]
pub(super) struct Tally {
    is_on: AtomicBool,
    counts: [AtomicU64; 3],
}

#[derive(Default)]
pub(super) struct Activity(Mutex<State>);

#[derive(Default)]
struct State {
    /// The task that reports, and the time at which it stops.
    reporter: Option<(Task, Instant)>,
    /// When this node last asked the others to report.
    asked_at: Option<Instant>,
    seconds: VecDeque<Second>,
}

/// The counts of the policies that decided anything in one second since 1970.
type Second = (u64, BTreeMap<String, Counts>);

#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    node: String,
    host: Option<String>,
    store: Health,
    seconds: Vec<Second>,
    limited: Vec<Limited>,
}

impl Tally {
    #[inline]
    pub(super) fn count(&self, outcome: Outcome, is_shadow: bool) {
        if self.is_on.load(Relaxed) {
            self.counts[if outcome == Outcome::Allowed { 0 } else { 1 + usize::from(is_shadow) }].fetch_add(1, Relaxed);
        }
    }

    fn take(&self, is_on: bool) -> Counts {
        self.is_on.store(is_on, Relaxed);
        self.counts.each_ref().map(|count| count.swap(0, Relaxed))
    }
}

impl LimiterCore {
    /// Has every node report for a while, and returns the other nodes' latest reports.
    pub(super) async fn watch_nodes(&self) -> Result<Vec<Report>, StoreError> {
        self.report_activity();
        let (_, mut reports) = self.read::<Report>(TABLE, 0).await?;
        reports.retain(|report| report.node != self.replica.node);
        reports.sort_unstable_by(|one, other| (&one.host, &one.node).cmp(&(&other.host, &other.node)));
        if self.activity.0.lock().should_ask() {
            self.announce("watch", &Entry::Watch, WATCH).await;
        }
        Ok(reports)
    }

    /// Makes this node count and report for a while.
    pub(super) fn report_activity(&self) {
        let until = Instant::now() + WATCH;
        match &mut self.activity.0.lock().reporter {
            Some((_, end)) => *end = until,
            idle => {
                self.take_counts(true);
                *idle = Some((Task::spawn(report_each_second(self.replica.core.clone())), until));
            }
        }
    }

    pub(super) fn report(&self) -> Report {
        Report {
            node: self.replica.node.clone(),
            host: std::env::var("HOSTNAME").ok(),
            store: self.stores.health(),
            seconds: self.activity.0.lock().seconds.iter().cloned().collect(),
            limited: self.recent.latest(MAX_LIMITED, &self.clock),
        }
    }

    /// Closes the counts of `second`, and tells whether this node goes on reporting.
    fn end_second(&self, second: u64) -> bool {
        let mut state = self.activity.0.lock();
        let is_watched = state.reporter.as_ref().is_some_and(|(_, end)| Instant::now() < *end);
        state.seconds.push_back((second, self.take_counts(is_watched)));
        if state.seconds.len() > SECONDS {
            state.seconds.pop_front();
        }
        if !is_watched {
            *state = State::default();
        }
        is_watched
    }

    fn take_counts(&self, is_on: bool) -> BTreeMap<String, Counts> {
        let counts =
            self.registry.all().into_iter().map(|it| (it.buckets.name.to_string(), it.buckets.tally.take(is_on)));
        counts.filter(|(_, counts)| *counts != [0; 3]).collect()
    }
}

impl State {
    fn should_ask(&mut self) -> bool {
        self.asked_at.take_if(|at| at.elapsed() > WATCH / 4);
        let is_due = self.asked_at.is_none();
        self.asked_at.get_or_insert_with(Instant::now);
        is_due
    }
}

/// Goes by the system's clock, so that the nodes' seconds line up.
async fn report_each_second(core: Weak<LimiterCore>) {
    loop {
        let now = unix_millis(SystemTime::now());
        sleep(Duration::from_millis(1000 - now % 1000)).await;
        let Some(core) = core.upgrade().filter(|core| core.end_second(now / 1000)) else { return };
        if core.stores.is_shared() {
            // A slow store must not stretch the next second. The console shows a failure as a missing node.
            let put = async move { core.put(TABLE, &core.replica.node, &core.report(), Some(KEEP_REPORT)).await };
            tokio::spawn(put);
        }
    }
}
