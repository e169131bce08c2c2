//! Feeds one consumer from its queue, and tells the broker the outcomes in batches.

use std::{collections::HashMap, mem, pin::pin, sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Fuse, FusedFuture},
};
use tokio::{
    task::{self, JoinError, JoinSet},
    time::{Instant, MissedTickBehavior, interval_at, sleep, sleep_until, timeout},
};

use super::{Delivery, Queues, Settlement, Source, attempt};
use crate::{Clock, Context, Error, dispatch::consume::Intake};

/// How long handlers get to notice that a shutdown's deadline has passed.
const LAST_CALL: Duration = Duration::from_millis(100);
/// How long the broker then gets to take their messages back.
const HANDOVER: Duration = Duration::from_secs(1);

/// A handler that computes for longer than this before it first waits is worth a task, and so another core.
const BRIEF: Duration = Duration::from_micros(200);
/// How many messages then get a task at once, before one is tried in place again.
const SPAWNS: u32 = 128;

/// Takes messages until `stop`, which is at a shutdown's start or later.
pub(super) fn spawn(intake: Arc<Intake>, queues: Arc<dyn Queues>, stop: impl Future<Output = ()> + Send + 'static) {
    let unfinished = intake.router.unfinished();
    tokio::spawn(async move {
        let (_unfinished, mut stop) = (unfinished, pin!(stop));
        let source = tokio::select! {
            source = open(&*queues, intake.consumer.queue) => source,
            () = &mut stop => return,
        };
        let (lease, settling) = (source.lease(), Fuse::terminated());
        let (held, attempts, settled) = Default::default();
        Worker {
            intake,
            queues,
            lease,
            held,
            attempts,
            settled,
            settling,
            must_extend: false,
            spawns: 0,
            was_slow: false,
        }
        .run(source, stop)
        .await;
    });
}

async fn open(queues: &dyn Queues, queue: &'static str) -> Box<dyn Source> {
    let mut outage = Outage::default();
    loop {
        match queues.open(queue).await {
            Ok(source) => return source,
            Err(error) => sleep(outage.note(queue, &error)).await,
        }
    }
}

struct Worker {
    intake: Arc<Intake>,
    queues: Arc<dyn Queues>,
    lease: Duration,
    held: HashMap<task::Id, (Delivery, Context), foldhash::fast::RandomState>,
    attempts: JoinSet<Settlement>,
    /// What the broker is told next. One batch is on its way at a time, so an extension never follows an outcome.
    settled: Vec<(Delivery, Settlement)>,
    settling: Fuse<BoxFuture<'static, ()>>,
    must_extend: bool,
    /// How many of the next messages get a task without being tried in place.
    spawns: u32,
    was_slow: bool,
}

impl Worker {
    async fn run(mut self, mut source: Box<dyn Source>, stop: impl Future<Output = ()>) {
        let router = self.intake.router.clone();
        self.work(Some(&mut *source), stop).await;
        self.intake.stop.cancel();

        let mut strays = Vec::new();
        let mut overdue = pin!(router.overdue().fuse());
        let finish = async {
            tokio::select! {
                on_their_way = source.finish() => strays = on_their_way,
                () = &mut overdue => {}
            }
        };
        tokio::join!(finish, self.work(None, router.overdue()));
        self.settled.extend(strays.into_iter().map(release));
        self.work(None, router.overdue()).await;

        self.held.values().for_each(|(_, cx)| cx.give_up());
        self.work(None, sleep(LAST_CALL)).await;
        // These handlers go on, but the process is about to end.
        self.attempts.detach_all();
        self.settled.extend(self.held.drain().map(|(_, (delivery, _))| release(delivery)));
        self.work(None, sleep(HANDOVER)).await;
    }

    /// Works until `stop`, or, without a source, until nothing is left to do.
    async fn work(&mut self, mut source: Option<&mut (dyn Source + 'static)>, stop: impl Future<Output = ()>) {
        let (mut stop, mut aside) = (pin!(stop), self.intake.aside());
        let period = (self.lease / 3).max(Duration::from_millis(1));
        let mut extension = interval_at(Instant::now() + period, period);
        extension.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut outage, mut paused_until) = (Outage::default(), None);
        self.must_extend = true;
        loop {
            self.settle();
            if source.is_none() && self.held.is_empty() && self.settling.is_terminated() {
                return;
            }
            let room = self.room(aside.borrow_and_update().messages);
            let fetch = async {
                let source = source.as_mut()?;
                if let Some(until) = paused_until {
                    sleep_until(until).await;
                }
                Some(source.fetch(room).await)
            };
            tokio::select! {
                biased;
                () = &mut stop => return,
                () = &mut self.settling => {}
                _ = extension.tick() => self.must_extend = true,
                Some(ended) = self.attempts.join_next_with_id() => self.conclude(ended),
                Some(fetched) = fetch, if room > 0 => match fetched {
                    Ok(deliveries) => {
                        (outage, paused_until) = Default::default();
                        deliveries.into_iter().for_each(|delivery| self.start(delivery));
                    }
                    Err(error) => paused_until = Some(Instant::now() + outage.note(self.intake.consumer.queue, &error)),
                },
                _ = aside.changed() => {}
            }
            // A broker in memory never makes this wait.
            task::coop::consume_budget().await;
            while let Some(ended) = self.attempts.try_join_next_with_id() {
                self.conclude(ended);
            }
        }
    }

    /// How many more messages to take.
    fn room(&self, aside: usize) -> usize {
        let window = self.intake.consumer.prefetch.max(self.intake.consumer.concurrency) as usize;
        let is_behind = self.settled.len() > window.saturating_mul(4);
        if is_behind { 0 } else { window.saturating_add(aside).saturating_sub(self.held.len()) }
    }

    fn start(&mut self, delivery: Delivery) {
        let (cx, attempt) = attempt::prepare(&self.intake, &self.queues, delivery.clone());
        let mut attempt = Box::pin(attempt);
        if let Some(spawns) = self.spawns.checked_sub(1) {
            self.spawns = spawns;
        } else {
            let (start, settlement) = (Clock::system().glance(), attempt.as_mut().now_or_never());
            // One that seems slow may only have had its thread put aside.
            let is_slow = Clock::system().glance() > start + BRIEF;
            self.spawns = if mem::replace(&mut self.was_slow, is_slow) && is_slow { SPAWNS } else { 0 };
            if let Some(settlement) = settlement {
                return self.settled.push((delivery, settlement));
            }
        }
        self.held.insert(self.attempts.spawn(attempt).id(), (delivery, cx));
    }

    fn conclude(&mut self, ended: Result<(task::Id, Settlement), JoinError>) {
        // The pipeline contains a handler's panics, so this one was the broker's own.
        let (id, settlement) = ended.unwrap_or_else(|panic| (panic.id(), Settlement::Retry(self.lease)));
        self.settled.extend(self.held.remove(&id).map(|(delivery, _)| (delivery, settlement)));
    }

    /// Sends the next batch, unless one is on its way.
    fn settle(&mut self) {
        if !self.settling.is_terminated() {
            return;
        }
        if mem::take(&mut self.must_extend) {
            self.settled.extend(self.held.values().map(|(delivery, _)| (delivery.clone(), Settlement::Extend)));
        }
        if self.settled.is_empty() {
            return;
        }
        let (queues, batch) = (Arc::clone(&self.queues), mem::take(&mut self.settled));
        let (queue, lease) = (self.intake.consumer.queue, self.lease);
        let settle = async move {
            let mut outage = Outage::default();
            while let Err(error) = queues.settle(queue, &batch).await {
                sleep(outage.note(queue, &error)).await;
            }
        };
        // Once the lease has run out, the broker delivers these again whatever it is told.
        self.settling = timeout(lease, settle).map(drop).boxed().fuse();
    }
}

fn release(delivery: Delivery) -> (Delivery, Settlement) {
    let attempt = delivery.attempt();
    (delivery, Settlement::Release { attempt })
}

/// Failures of the broker in a row.
#[derive(Default)]
struct Outage(u32);

impl Outage {
    /// Logs ever fewer of them, and tells how long to wait.
    fn note(&mut self, queue: &'static str, error: &Error) -> Duration {
        self.0 = self.0.saturating_add(1);
        metrics::counter!("wrpc_queue_broker_errors_total", "queue" => queue).increment(1);
        if self.0.is_power_of_two() {
            tracing::error!(queue, ?error, failures = self.0, "the queue's broker fails; trying again");
        }
        Duration::from_millis(25 << self.0.min(6))
    }
}
