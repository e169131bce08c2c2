//! Takes queued messages through the pipeline. Where a call would be refused for a limit or for load, a message waits.

use std::{
    future::ready,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use http::{Extensions, HeaderMap};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::sync::CancellationToken;

use crate::{
    Bounds, Caller, Context, Eager, Error, Result, Router,
    bounds::{Amount, Reservation},
    call::{Args, MemberId},
    connection::Cancel,
    descriptor::Consumer,
    limit::{ArgValues, Ledger, Lines, Place, Stage, Throttle},
    pipeline::{Observer, Pacer, Pipeline},
    protocol::{check_depth, without_bom},
    util::LogThrottle,
};

/// How many throttled messages may be parked, so that others can run.
const MAX_PARKED: usize = 4096;
/// How long a message waits before it tries again when the server is full or the limit store is down.
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// The state that the messages of one `#[consumer]` share.
pub(super) struct ConsumerState {
    pub(super) router: Router,
    pub(super) consumer: Consumer,
    /// Once this is cancelled, no further handler starts.
    pub(super) stop: CancellationToken,
    /// This metric is registered at first use, since a recorder may be installed after the router is built.
    pub(super) handled: OnceLock<metrics::Counter>,
    pub(super) dead_letter_log: LogThrottle,
    member: MemberId,
    caller: Caller,
    concurrency: Arc<Semaphore>,
    lines: Lines,
    parked: watch::Sender<Parked>,
}

/// Counts the throttled messages that are parked, so that the worker can take others.
#[derive(Clone, Copy, Default)]
pub(super) struct Parked {
    pub(super) messages: usize,
    bytes: usize,
}

/// Counts one message as parked until it is dropped.
pub(super) struct ParkGuard {
    parked: watch::Sender<Parked>,
    bytes: usize,
}

/// What became of a message.
pub(super) enum Outcome {
    Handled,
    Failed(Error),
    /// It goes back to its queue through no fault of its own.
    Postponed,
}

/// One run of the pipeline for one message.
pub(super) struct Job<'a> {
    state: &'a ConsumerState,
    cx: Context,
    bytes: usize,
    may_wait: bool,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    permit: Option<OwnedSemaphorePermit>,
    parked: Option<ParkGuard>,
    is_postponed: bool,
}

impl ConsumerState {
    pub(super) fn new(router: Router, member: MemberId, consumer: Consumer) -> Self {
        Self {
            router,
            consumer,
            stop: CancellationToken::new(),
            handled: OnceLock::new(),
            dead_letter_log: LogThrottle::new(),
            member,
            caller: Caller::named(format!("queue:{}", consumer.queue)).with_transport("queue"),
            concurrency: Arc::new(Semaphore::new(consumer.concurrency as usize)),
            lines: Lines::default(),
            parked: watch::Sender::default(),
        }
    }

    /// Creates a job for a message. If a limit refuses it, it waits or else is postponed, as `may_wait` says.
    pub(super) fn job(&self, headers: HeaderMap, extensions: Extensions, bytes: usize, may_wait: bool) -> Job<'_> {
        let caller = self.caller.clone().with_headers(headers).with_extensions(extensions);
        Job {
            state: self,
            cx: self.router.context_for(caller, self.member),
            bytes,
            may_wait,
            progress: Mutex::default(),
        }
    }

    pub(super) fn watch_parked(&self) -> watch::Receiver<Parked> {
        self.parked.subscribe()
    }

    /// Parks a message of this size, unless too many are parked. It then holds up those behind it, as backpressure.
    pub(super) fn park(&self, bytes: usize) -> Option<ParkGuard> {
        // The other half of the queue's bytes stays free for messages that are not throttled.
        let max_bytes = self.router.bounds().bytes_per_address / 2;
        let fits = self.parked.send_if_modified(|parked| {
            let fits = parked.messages < MAX_PARKED && parked.bytes + bytes <= max_bytes;
            if fits {
                *parked = Parked { messages: parked.messages + 1, bytes: parked.bytes + bytes };
            }
            fits
        });
        fits.then(|| ParkGuard { parked: self.parked.clone(), bytes })
    }

    /// Awaits `wait` unless the consumer stops first. The box keeps the future of a message that never waits small.
    pub(super) fn until_stop<F: Future>(&self, wait: F) -> impl Future<Output = Option<F::Output>> {
        Box::pin(self.stop.run_until_cancelled(wait))
    }

    /// As [`until_stop`](Self::until_stop), but an answer that is at hand is returned in any case.
    async fn unless_stopped<T>(&self, answer: Eager<'_, T>) -> Option<T> {
        match answer.try_now() {
            Ok(answer) => Some(answer),
            Err(later) => self.until_stop(later).await,
        }
    }
}

impl Drop for ParkGuard {
    fn drop(&mut self) {
        self.parked
            .send_modify(|parked| *parked = Parked { messages: parked.messages - 1, bytes: parked.bytes - self.bytes });
    }
}

impl Job<'_> {
    /// Runs the pipeline with `body` as the arguments. An unreadable message fails inside it, so that hooks see that.
    pub(super) async fn run(self, body: Result<&[u8]>) -> Outcome {
        let Self { state, cx, bytes, progress, .. } = &self;
        let args = body.and_then(|body| arguments(body, *bytes, state.router.bounds()));
        let (amount, mut reservation) =
            (Amount::item(if args.is_ok() { *bytes } else { 0 }), Reservation::new(cx.clone()));
        // Unlike a call, a message is not refused during a shutdown: its worker says when to stop.
        loop {
            if state.stop.is_cancelled() {
                return Outcome::Postponed;
            } else if reservation.set(amount).is_ok() {
                break;
            }
            reservation.release();
            state.until_stop(tokio::time::sleep(RETRY_INTERVAL)).await;
        }
        let pipeline = Pipeline::new(cx, cx.member(), Some(&self));
        let mut running = match Observer::start(cx, cx.member()) {
            Some(observer) => observer.observe(pipeline.run(ready(args))).boxed(),
            None => pipeline.run(ready(args)).boxed(),
        };
        let (outcome, is_overdue) = tokio::select! {
            biased;
            outcome = &mut running => (outcome, false),
            () = async { Box::pin(state.router.overdue()).await } => {
                cx.call_state().cancel(Cancel::Disconnected);
                (running.await, true)
            }
        };
        let Progress { is_postponed, .. } = std::mem::take(&mut *progress.lock());
        match outcome {
            Ok(_) => Outcome::Handled,
            Err(_) if is_postponed || is_overdue => Outcome::Postponed,
            Err(error) => Outcome::Failed(error),
        }
    }
}

/// Reads the arguments of a message that takes `bytes` with its headers.
fn arguments(body: &[u8], bytes: usize, bounds: &Bounds) -> Result<Args> {
    // A message that can never fit the bounds must not wait for room.
    let max_size = bounds.bytes_per_connection.min(bounds.bytes_per_address).min(bounds.bytes);
    if body.len() > bounds.message_bytes || bytes > max_size {
        return Err(Error::too_large(bounds.message_bytes.min(max_size)));
    }
    let text = str::from_utf8(without_bom(body)).map_err(Error::malformed)?;
    check_depth(text)?;
    Ok(Args::json(text))
}

impl Pacer for Job<'_> {
    /// Waits until the message has its leases and a concurrency permit, and the rate limits admit it.
    fn admit<'a>(&'a self, ledger: &'a Ledger<'a>, values: &'a ArgValues) -> BoxFuture<'a, Result<()>> {
        Box::pin(async {
            let admitted = self.wait(ledger, values).await;
            let mut progress = self.progress.lock();
            progress.is_postponed = admitted.is_none();
            let postponed = || Err(Error::refusal(503, "postponed", "The message goes back to its queue"));
            progress.permit = Some(admitted.unwrap_or_else(postponed)?);
            Ok(())
        })
    }
}

impl Job<'_> {
    /// Returns `None` if the message is to go back to its queue.
    async fn wait(&self, ledger: &Ledger<'_>, values: &ArgValues) -> Option<Result<OwnedSemaphorePermit>> {
        let Self { state, cx, .. } = self;
        // The message may be in the lines of two buckets: one for a key of its own, and one for the whole queue.
        let [mut keyed, mut queue_wide]: [Option<Place<'_>>; 2] = [None, None];
        loop {
            let (refusal, charged_at) = match self.try_admit(ledger, values).await? {
                (Ok(permit), _) => return Some(Ok(permit)),
                (Err(refusal), charged_at) => (refusal, charged_at),
            };
            drop(ledger.take_leases());

            let throttle = ledger.take_throttle();
            if throttle.is_none()
                && !matches!(refusal.reason(), Some("limit_store_unavailable" | "concurrency_limited"))
            {
                return Some(Err(refusal));
            } else if !self.waits(throttle.is_some_and(|throttle| throttle.is_keyed)) {
                return None;
            }
            let due = charged_at.saturating_add(throttle.map_or(RETRY_INTERVAL, |throttle| throttle.wait));
            if let Some(Throttle { bucket, is_keyed, .. }) = throttle {
                // Waiting in a keyed line while first in the queue's could deadlock with another message.
                queue_wide.take_if(|_| is_keyed);
                let place = if is_keyed { &mut keyed } else { &mut queue_wide };
                place.take_if(|place| place.bucket() != bucket);
                let place = place.get_or_insert_with(|| state.lines.join(bucket, state.lines.next_number(), 1));
                state.until_stop(place.turn()).await?;
            }
            state.until_stop(cx.clock().sleep_until(due)).await?;
        }
    }

    /// Asks the limits once, and also returns when that was. Returns `None` if the consumer stops.
    async fn try_admit(
        &self,
        ledger: &Ledger<'_>,
        values: &ArgValues,
    ) -> Option<(Result<OwnedSemaphorePermit>, Duration)> {
        let Self { state, cx, .. } = self;
        if let Err(refusal) = state.unless_stopped(ledger.lease_for_message(values, &|it| self.waits(it))).await? {
            return Some((Err(refusal), cx.clock().now()));
        }
        // The permit comes before the charge, so that handlers start at the pace at which they are charged.
        let permit = match Arc::clone(&state.concurrency).try_acquire_owned() {
            Ok(permit) => permit,
            Err(_) => state.until_stop(Arc::clone(&state.concurrency).acquire_owned()).await?.ok()?,
        };
        // This is checked before the charge, which a message that goes back to its queue would have to pay again.
        if state.stop.is_cancelled() {
            return None;
        }
        let charged_at = cx.clock().now();
        let charged = state.unless_stopped(ledger.charge(Stage::Args, values)).await?;
        Some((charged.map(|()| permit), charged_at))
    }

    /// Whether the message may wait. One that waits for a key of its own is parked, so that others can run.
    fn waits(&self, is_keyed: bool) -> bool {
        if self.may_wait && is_keyed {
            let parked = &mut self.progress.lock().parked;
            *parked = parked.take().or_else(|| self.state.park(self.bytes));
        }
        self.may_wait
    }
}
