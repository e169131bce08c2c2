//! Keeps presence and evictions in step with the other nodes, over a backplane that may lose any message.
//!
//! Each second a node sends a heartbeat that says how far it has come: with the changes to its own presence records, and
//! with every node's evictions. Whoever finds itself behind asks the sender for what it lacks: its records page by page,
//! or the evictions that it keeps. If that does not help for [`PATIENCE`] ticks, the node takes the safe side:
//!
//! - it forgets the records of a node that has been silent, and
//! - it closes its connections that are in rooms if it lacks an eviction, or hears nobody, not even itself.
//!
//! Another node's silence closes nothing, or one crash would disconnect every client. That node's last evictions reach
//! this one through any other that has them, and a node that is cut off reports its evictions as failed. The exception
//! is a node that fell silent while this one was missing messages, if no third node was there to hear it.
//!
//! Time is counted in ticks, so that a process that was paused reads what has arrived before it judges anyone. But one that
//! was paused for that long closes those connections at once, or it would send them the latest of each feed meanwhile.

mod log;

use std::{
    collections::HashMap,
    mem,
    ops::Range,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use self::log::Logs;
use super::{
    Registry,
    eviction::Eviction,
    message::{Message, NodeId, Outlet},
};
use crate::{
    Error, Result,
    bounds::bound,
    cluster::{Topic, TopicHandler},
    util::Task,
};

const TICK: Duration = Duration::from_secs(1);
const PATIENCE: u32 = 15;
/// After this many ticks in a row, every node that is alive should have been heard.
const ROUND: u32 = 3;
const MAX_NODES: usize = 4096;
/// How long a caller waits for the other nodes.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// How long an eviction has to come back from the backplane.
const ECHO_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a new node, which cannot know how many others there are, waits for them to greet it.
const GREETING_TIME: Duration = Duration::from_millis(100);

/// This node's view of the others.
pub(super) struct Peers {
    registry: Arc<Registry>,
    outlet: Outlet,
    started: Duration,
    state: Mutex<State>,
    /// Is notified when a peer has confirmed evictions, or its records have been copied.
    progress: Notify,
    /// Asks for a heartbeat before the next tick.
    beat: Notify,
    met: CancellationToken,
}

#[derive(Default)]
struct State {
    peers: HashMap<NodeId, Peer>,
    logs: Logs,
    /// Where the last page that was sent in this tick began.
    last_page: u64,
    /// How many of this node's own entries had come back at the last tick.
    echoed: u64,
    /// The ticks at which an eviction may have been missing, since the last [`ROUND`] at which none was.
    unsure_ticks: u32,
    sure_ticks: u32,
    /// The ticks since this node last heard nobody, or found that it had missed messages.
    hearing_ticks: u32,
}

#[derive(Default)]
struct Peer {
    known_ticks: u32,
    silent_ticks: u32,
    /// The version that its next message should have.
    version: u64,
    /// While its records are being copied, the id at which the next page begins.
    next_page: Option<u64>,
    /// Whether a change was lost that the pages copied so far may lack.
    must_copy_again: bool,
    /// How many of this node's evictions it has carried out.
    confirmed: u64,
}

impl Peers {
    /// Must be called inside a Tokio runtime. The node takes part until the task is dropped.
    pub(super) fn start(registry: Arc<Registry>, outlet: Outlet) -> (Arc<Self>, Task) {
        let (started, (state, progress, beat, met)) = (registry.clock.now(), Default::default());
        let peers = Arc::new(Self { registry, outlet, started, state, progress, beat, met });
        peers.outlet.0.listen(Topic::Rooms, Arc::downgrade(&peers) as Weak<dyn TopicHandler>);
        let running = Arc::clone(&peers);
        let task = Task::spawn(async move {
            tokio::join!(running.meet(), running.keep_beating());
        });
        (peers, task)
    }

    /// Waits until a node that has just started has the others' records.
    pub(super) async fn has_met(&self) {
        self.met.cancelled().await;
    }

    /// Sends an eviction of this node's to the others, and waits for those that seem alive to confirm it.
    pub(super) async fn announce(&self, eviction: Arc<Eviction>) -> Result<()> {
        let (origin, now) = (self.outlet.node(), self.registry.clock.now());
        let number = {
            let mut state = self.state.lock();
            let log = state.logs.of(origin, now);
            let number = log.next_number();
            log.insert(number, now, &eviction);
            self.outlet.send(&Message::Eviction { origin, number, age_ms: None, eviction: Eviction::clone(&eviction) });
            number
        };
        let confirmed = async {
            self.has_met().await;
            self.until_all(|peer| peer.confirmed > number || peer.silent_ticks >= ROUND).await;
        };
        let (echo, _) = tokio::join!(timeout(ECHO_TIMEOUT, self.outlet.0.echo()), timeout(ANSWER_TIMEOUT, confirmed));
        echo.map_err(|_| Error::retry_later(503, "backplane_unavailable", "The other nodes cannot be reached"))
    }

    async fn until_all(&self, condition: impl Fn(&Peer) -> bool) {
        loop {
            let progress = self.progress.notified();
            if self.state.lock().peers.values().all(&condition) {
                return;
            }
            progress.await;
        }
    }

    async fn meet(&self) {
        let greeted = async {
            self.outlet.0.subscribed().await;
            self.send_heartbeat();
            self.outlet.0.echo().await;
            sleep(GREETING_TIME).await;
            self.until_all(|peer| peer.next_page.is_none()).await;
        };
        drop(timeout(ANSWER_TIMEOUT, greeted).await);
        self.met.cancel();
    }

    async fn keep_beating(&self) {
        let (clock, mut due) = (&self.registry.clock, self.started + TICK);
        loop {
            let asleep = Instant::now();
            tokio::select! {
                biased;
                () = clock.sleep_until(due) => {
                    // Real time must have passed too, since a test may move the clock by any amount.
                    if clock.now().saturating_sub(due).min(asleep.elapsed()) >= PATIENCE * TICK {
                        self.registry.assume_evictions();
                    }
                    due = clock.now() + TICK;
                    self.tick();
                }
                () = self.beat.notified() => {}
            }
            self.send_heartbeat();
        }
    }

    fn send_heartbeat(&self) {
        let mut state = self.state.lock();
        let evictions = state.logs.offers(self.outlet.node(), self.registry.clock.now());
        self.outlet.send(&Message::Heartbeat { version: self.registry.roster.version(), evictions });
    }

    fn tick(&self) {
        let state = &mut *self.state.lock();
        let echoed = self.outlet.0.echoed();
        let mut has_heard = mem::replace(&mut state.echoed, echoed) != echoed;
        let peers_before = state.peers.len();
        state.peers.retain(|node, peer| {
            peer.known_ticks = peer.known_ticks.saturating_add(1);
            has_heard |= peer.silent_ticks == 0;
            peer.silent_ticks += 1;
            if peer.silent_ticks > PATIENCE {
                self.registry.roster.replace(*node, 0..u64::MAX, []);
                return false;
            }
            self.copy_from(*node, peer, peer.next_page);
            true
        });
        state.last_page = 0;
        state.logs.tick(self.registry.clock.now());

        let is_sure = has_heard && state.logs.are_complete();
        state.sure_ticks = if is_sure { state.sure_ticks.saturating_add(1) } else { 0 };
        state.unsure_ticks = if state.sure_ticks >= ROUND { 0 } else { state.unsure_ticks + u32::from(!is_sure) };
        state.hearing_ticks = if has_heard { state.hearing_ticks.saturating_add(1) } else { 0 };
        let may_have_missed_the_last = state.peers.len() < peers_before
            && state.hearing_ticks <= PATIENCE
            && state.peers.values().all(|peer| peer.known_ticks <= PATIENCE);
        if state.unsure_ticks >= PATIENCE || may_have_missed_the_last {
            state.unsure_ticks = 0;
            state.logs.give_up();
            self.registry.assume_evictions();
        }
    }

    /// Asks for the page that begins at `next_page`, or notes that all have been copied.
    fn copy_from(&self, node: NodeId, peer: &mut Peer, next_page: Option<u64>) {
        peer.next_page = next_page;
        if let Some(from) = next_page {
            self.outlet.send(&Message::SendPage { node, from });
        }
    }

    /// Begins to copy a peer's records if a message with this `version` shows that changes were lost.
    fn check_version(&self, node: NodeId, peer: &mut Peer, version: u64) {
        if version > peer.version {
            peer.version = version;
            match peer.next_page {
                None => self.copy_from(node, peer, Some(0)),
                Some(next_page) => peer.must_copy_again |= next_page > 0,
            }
        }
    }

    /// Goes on with the copy of a peer's records after a page, which any node may have asked for.
    fn turn_page(&self, node: NodeId, peer: &mut Peer, ids: &Range<u64>) {
        if peer.next_page.is_some_and(|next_page| ids.contains(&next_page)) {
            let is_last = ids.end == u64::MAX;
            let next_page = if is_last { mem::take(&mut peer.must_copy_again).then_some(0) } else { Some(ids.end) };
            self.copy_from(node, peer, next_page);
            self.progress.notify_waiters();
        }
    }

    /// The lock is held throughout, so that no heartbeat confirms an eviction before it is carried out.
    fn receive(&self, sender: NodeId, message: Message) {
        let (own, now, roster) = (self.outlet.node(), self.registry.clock.now(), &self.registry.roster);
        let State { peers, logs, last_page, .. } = &mut *self.state.lock();
        if peers.len() >= MAX_NODES && !peers.contains_key(&sender) {
            return bound::NODES.report();
        }
        let peer = peers.entry(sender).or_insert_with(|| {
            self.beat.notify_one();
            Peer::default()
        });
        peer.silent_ticks = 0;
        match message {
            Message::Heartbeat { version, evictions } => {
                self.check_version(sender, peer, version);
                for (origin, offer) in evictions {
                    if origin == own {
                        peer.confirmed = offer.end;
                        self.progress.notify_waiters();
                    } else if let Some(from) = logs.of(origin, now).consider(&offer) {
                        self.outlet.send(&Message::SendEvictions { node: sender, origin, from });
                    }
                }
            }
            Message::Change { version, id, record } => {
                self.check_version(sender, peer, version);
                peer.version = version.saturating_add(1);
                roster.replace(sender, id..id.saturating_add(1), record);
            }
            Message::Page { version, ids, records } => {
                self.check_version(sender, peer, version);
                roster.replace(sender, ids.clone(), records);
                self.turn_page(sender, peer, &ids);
            }
            // Nodes that copy at the same time ask for the same pages, and one answer serves them all.
            Message::SendPage { node, from } if node == own && (from == 0 || from != *last_page) => {
                *last_page = from;
                roster.send_page(from);
            }
            Message::Eviction { origin, number, age_ms, eviction } if origin != own => {
                let (eviction, age) = (Arc::new(eviction), Duration::from_millis(age_ms.unwrap_or(0)));
                let made = now.saturating_sub(age);
                if logs.of(origin, now).insert(number, made, &eviction) {
                    // Every guard on this node has run after an eviction that is older than the node.
                    if age <= now.saturating_sub(self.started) {
                        self.registry.evict(&eviction, age_ms.map(|_| made));
                    }
                    self.beat.notify_one();
                }
            }
            Message::SendEvictions { node, origin, from } if node == own => {
                for (number, made, eviction) in logs.of(origin, now).since(from) {
                    let age_ms = Some(now.saturating_sub(made).as_millis() as u64);
                    self.outlet.send(&Message::Eviction { origin, number, age_ms, eviction: eviction.clone() });
                }
            }
            Message::SendPage { .. } | Message::Eviction { .. } | Message::SendEvictions { .. } => {}
        }
    }
}

impl TopicHandler for Peers {
    fn handle(&self, head: &[u8], _: &[u8]) -> Option<()> {
        let (sender, message) = serde_json::from_slice(head).ok()?;
        self.receive(sender, message);
        Some(())
    }

    fn missed(&self) {
        self.state.lock().hearing_ticks = 0;
    }
}
