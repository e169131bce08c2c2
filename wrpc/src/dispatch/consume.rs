//! Takes queued messages through the pipeline. Where a call would be refused for a limit or for load, a message waits.

use std::{
    collections::HashMap,
    future::ready,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use http::{Extensions, HeaderMap};
use parking_lot::Mutex;
use tokio::sync::{Mutex as Line, OwnedMutexGuard, OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::sync::CancellationToken;

use super::{
    Args, Bounds, Caller, Connection, Consumer, Context, Descriptor, Router, Target, UnitDescriptor,
    context::Cancel,
    limits::{ArgValues, Stage},
    load::{Amount, Slot},
    pipeline,
};
use crate::{Error, Result, ResultExt, counters::Key, protocol::check_depth, sparse::SparseLog};

/// How many messages may wait for a key of their own while those behind them go on.
const MAX_ASIDE: usize = 4096;
/// How long a message waits where nobody says for how long: the server is full, or the limits' store is down.
const PAUSE: Duration = Duration::from_millis(250);

/// What the limiter leaves in the context of a message that it refuses for now.
#[derive(Clone, Copy)]
pub(crate) struct Throttle {
    pub(crate) bucket: Key,
    pub(crate) wait: Duration,
    /// Whether other messages of the queue may have other buckets.
    pub(crate) is_keyed: bool,
}

/// One `#[consumer]` of a router.
pub(crate) struct Intake {
    pub(crate) router: Router,
    pub(crate) consumer: Consumer,
    /// Once this is cancelled, no further handler starts.
    pub(crate) stop: CancellationToken,
    /// Registered at first use, since a recorder may be installed after the router is built.
    pub(crate) handled: OnceLock<metrics::Counter>,
    pub(crate) burials: SparseLog,
    target: Target,
    caller: Caller,
    handlers: Arc<Semaphore>,
    /// The messages that wait for one bucket stand in line, and only the first of them asks the limiter.
    lines: Mutex<HashMap<Key, Weak<Line<()>>>>,
    aside: watch::Sender<Aside>,
}

/// The messages that wait for a key of their own, and so take no other message's place.
#[derive(Clone, Copy, Default)]
pub(crate) struct Aside {
    pub(crate) messages: usize,
    bytes: usize,
}

/// What became of a message.
pub(crate) enum Outcome {
    Handled,
    Failed(Error),
    /// Its handler did not start, through no fault of its own.
    Postponed,
}

/// One message on its way to the handler.
pub(crate) struct Job {
    cx: Context,
    turn: Arc<Turn>,
}

struct Turn {
    intake: Arc<Intake>,
    bytes: usize,
    may_wait: bool,
    state: Mutex<State>,
}

/// The front of one bucket's line.
type Front = Option<(Key, OwnedMutexGuard<()>)>;

#[derive(Default)]
struct State {
    place: Option<OwnedSemaphorePermit>,
    is_aside: bool,
    is_postponed: bool,
}

/// Keeps a [shutdown](Router::shutdown) from ending until this is dropped.
pub(crate) struct Unfinished(#[expect(dead_code, reason = "held for its drop")] Slot);

/// What is wrong with the consumers among these members.
pub(super) fn mistakes(members: &[(&UnitDescriptor, &Descriptor)]) -> Vec<String> {
    let (mut mistakes, mut taken) = (Vec::new(), HashMap::new());
    for (member, consumer) in members.iter().filter_map(|(_, member)| Some((member, member.consumer()?))) {
        let place = format!("{} ({})", member.method(), member.location());
        let mistake = Consumer::mistake_in_name(consumer.queue).or(consumer.mistake_in_numbers());
        mistakes.extend(mistake.map(|mistake| format!("{place}: {mistake}")));
        if let Some(first) = taken.insert(consumer.queue, place.clone()) {
            let advice = "each would get only some of its messages, so give each a queue of its own";
            mistakes.push(format!("{first} and {place} both consume `{}`: {advice}", consumer.queue));
        }
    }
    mistakes
}

impl Router {
    /// An intake for each consumer.
    pub(crate) fn intakes(&self) -> impl Iterator<Item = Arc<Intake>> + '_ {
        self.0.entries.iter().enumerate().filter_map(|(index, entry)| {
            let consumer = entry.descriptor.consumer()?;
            Some(Arc::new(Intake {
                router: self.clone(),
                consumer,
                stop: CancellationToken::new(),
                handled: OnceLock::new(),
                burials: SparseLog::new(),
                target: Target(index),
                caller: Caller::named(format!("queue:{}", consumer.queue)).with_transport("queue"),
                handlers: Arc::new(Semaphore::new(consumer.concurrency as usize)),
                lines: Mutex::default(),
                aside: watch::Sender::default(),
            }))
        })
    }

    /// Makes a shutdown wait for work that outlasts its calls, such as telling a broker of their outcomes.
    pub(crate) fn unfinished(&self) -> Unfinished {
        Unfinished(Slot::force(&Connection::alone(self, Caller::named("wrpc")), Amount::bytes(1)).0)
    }

    /// Waits until a shutdown has begun and no call is in flight.
    pub(crate) async fn calls_drained(&self) {
        self.draining().await;
        self.0.load.without_calls().await;
    }
}

impl Intake {
    /// A job for a message. Unless it `may_wait`, a limit postpones it.
    pub(crate) fn job(
        self: &Arc<Self>,
        headers: HeaderMap,
        mut extensions: Extensions,
        bytes: usize,
        may_wait: bool,
    ) -> Job {
        let turn = Arc::new(Turn { intake: Arc::clone(self), bytes, may_wait, state: Mutex::default() });
        extensions.insert(Arc::clone(&turn));
        let caller = self.caller.clone().with_headers(headers).with_extensions(extensions);
        Job { cx: Context::new(&Connection::alone(&self.router, caller), self.target, None, None), turn }
    }

    pub(crate) fn aside(&self) -> watch::Receiver<Aside> {
        self.aside.subscribe()
    }

    /// Boxed, so that a message which waits for nothing needs little room.
    fn until_stop<F: Future>(&self, wait: F) -> impl Future<Output = Option<F::Output>> {
        Box::pin(self.stop.run_until_cancelled(wait))
    }

    async fn stand_in_line(&self, bucket: Key) -> OwnedMutexGuard<()> {
        let line = {
            let mut lines = self.lines.lock();
            if lines.len() == lines.capacity() {
                lines.retain(|_, line| line.strong_count() > 0);
            }
            let known = lines.entry(bucket).or_default();
            let line = known.upgrade().unwrap_or_default();
            *known = Arc::downgrade(&line);
            line
        };
        line.lock_owned().await
    }
}

impl Job {
    pub(crate) fn context(&self) -> &Context {
        &self.cx
    }

    /// Runs the pipeline with `body` as the arguments. A message that is unreadable fails in it like any other.
    pub(crate) async fn run(self, body: Result<&[u8]>) -> Outcome {
        let (cx, intake) = (self.cx, &self.turn.intake);
        let args = body.and_then(|body| arguments(body, self.turn.bytes, intake.router.bounds()));
        let amount = Amount::call(if args.is_ok() { self.turn.bytes } else { 0 });
        // A shutdown does not refuse it: the worker says when to stop.
        let _slot = loop {
            if intake.stop.is_cancelled() {
                return Outcome::Postponed;
            }
            if let (slot, true) = Slot::force(cx.connection(), amount) {
                break slot;
            }
            intake.until_stop(tokio::time::sleep(PAUSE)).await;
        };
        let outcome = pipeline::run(cx, ready(args)).await;
        let state = std::mem::take(&mut *self.turn.state.lock());
        if state.is_aside {
            let left = |aside: &mut Aside| {
                aside.messages -= 1;
                aside.bytes -= self.turn.bytes;
            };
            intake.aside.send_modify(left);
        }
        match outcome {
            Ok(_) => Outcome::Handled,
            Err(_) if state.is_postponed => Outcome::Postponed,
            Err(error) => Outcome::Failed(error),
        }
    }
}

impl Context {
    /// Tells a message's handler that the shutdown can wait no longer.
    pub(crate) fn give_up(&self) {
        self.cancel(Cancel::Disconnected);
    }
}

/// The arguments of a message that takes `bytes` with its headers.
fn arguments(body: &[u8], bytes: usize, bounds: &Bounds) -> Result<Args> {
    // One that can never have a slot must not wait for one.
    let room = bounds.bytes_per_connection.min(bounds.bytes_per_address).min(bounds.bytes);
    if body.len() > bounds.message_bytes || bytes > room {
        return Err(Error::too_large(bounds.message_bytes.min(room)));
    }
    let text = str::from_utf8(crate::protocol::without_bom(body)).map_err(Error::malformed)?;
    check_depth(text)?;
    Ok(Args::json(text))
}

/// Waits until a message has both a handler's place and its limits' leave.
pub(super) async fn pace(cx: &Context, values: &ArgValues) -> Result<()> {
    let turn = cx.caller().extensions().get::<Arc<Turn>>().ok_or("a consumer without a queue").or_internal()?;
    let admitted = turn.wait(cx, values).await.transpose();
    let mut state = turn.state.lock();
    state.place = admitted?;
    state.is_postponed = state.place.is_none();
    if state.is_postponed {
        Err(Error::refusal(503, "postponed", "The message goes back to its queue"))
    } else {
        Ok(())
    }
}

impl Turn {
    /// Gives nothing if the message is to go back to its queue.
    async fn wait(&self, cx: &Context, values: &ArgValues) -> Option<Result<OwnedSemaphorePermit>> {
        // Where it stands first: in the line for a key of its own, and in one for the whole queue.
        let (mut keyed, mut shared): (Front, Front) = (None, None);
        loop {
            // The place comes first, so that handlers start at the pace at which they are charged.
            let place = match Arc::clone(&self.intake.handlers).try_acquire_owned() {
                Ok(place) => place,
                Err(_) => match self.intake.until_stop(Arc::clone(&self.intake.handlers).acquire_owned()).await? {
                    Ok(place) => place,
                    closed => return Some(closed.or_internal()),
                },
            };
            // Before the charge, which a message that goes back to its queue would have to pay again.
            if self.intake.stop.is_cancelled() {
                return None;
            }
            let asked = cx.clock().glance();
            let charged = match cx.plan().charge(Stage::Args, cx, values).try_now() {
                Ok(charged) => charged,
                Err(charging) => self.intake.until_stop(charging).await?,
            };
            let Err(refusal) = charged else { return Some(Ok(place)) };
            drop(place);

            let throttle = cx.get::<Option<Throttle>>().flatten();
            cx.insert(None::<Throttle>);
            if throttle.is_none() && refusal.reason() != Some("limit_store_unavailable") {
                return Some(Err(refusal));
            } else if !self.may_wait {
                return None;
            }
            let due = asked.saturating_add(throttle.map_or(PAUSE, |throttle| throttle.wait));
            if let Some(Throttle { bucket, is_keyed, .. }) = throttle {
                // It waits for a keyed line only while it holds up no other, so no two messages wait for each other.
                if is_keyed {
                    self.step_aside();
                    shared = None;
                }
                let line = if is_keyed { &mut keyed } else { &mut shared };
                line.take_if(|(held, _)| *held != bucket);
                if line.is_none() {
                    *line = Some((bucket, self.intake.until_stop(self.intake.stand_in_line(bucket)).await?));
                }
            }
            self.intake.until_stop(cx.clock().sleep_until(due)).await?;
        }
    }

    fn step_aside(&self) {
        // The rest of the queue's bytes stay free for the messages that pass.
        let most_bytes = self.intake.router.bounds().bytes_per_address / 2;
        let mut state = self.state.lock();
        state.is_aside = state.is_aside
            || self.intake.aside.send_if_modified(|aside| {
                let fits = aside.messages < MAX_ASIDE && aside.bytes + self.bytes <= most_bytes;
                if fits {
                    *aside = Aside { messages: aside.messages + 1, bytes: aside.bytes + self.bytes };
                }
                fits
            });
    }
}

impl Throttle {
    /// Leaves this where [`pace`] finds it.
    pub(crate) fn leave_in(self, cx: &Context) {
        cx.insert(Some(self));
    }
}
