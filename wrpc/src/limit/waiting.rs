//! Holds a call that a limit with `wait` would refuse, if it can pass in time.

use std::{
    future::{pending, poll_fn},
    sync::Arc,
    time::Duration,
};

use super::{
    Charge, Decision, Outcome, Policy,
    charging::{Batch, StageCharge},
    concurrency::verdict,
    headers,
    keys::KeyInputs,
    line::{Lines, Place},
    plan::Check,
};
use crate::{
    Error, Result,
    bounds::{Pool, Reservation, bound},
    call::Disposition,
    connection::Step,
};

/// Half of the default bounds on the server's calls and on one connection's, which leaves room for other calls.
const MAX_HELD: usize = 50_000;
const MAX_HELD_PER_ADDRESS: usize = 500;
/// Timers fire late, and each call that passes late makes those behind it later. They are not refused for that.
const GRACE: Duration = Duration::from_millis(50);
/// Keeps a store that refuses with no wait from being asked without a pause.
const MIN_PAUSE: Duration = Duration::from_micros(1);

/// The calls that a limiter holds.
pub(super) struct Held {
    lines: Lines,
    bound: Pool,
}

impl Default for Held {
    fn default() -> Self {
        let bound = Pool::of_items((MAX_HELD, &bound::HELD), (MAX_HELD_PER_ADDRESS, &bound::HELD_PER_ADDRESS));
        Self { lines: Lines::default(), bound }
    }
}

impl Policy {
    /// Holds a call for up to this long instead of refusing it. One that cannot pass by then is refused as soon as
    /// that is known.
    ///
    /// A node lets the calls that wait for one bucket pass in the order of their arrival. Their connections' other
    /// calls go on meanwhile, and so overtake them. A call that is cancelled gives its place back, and is not charged.
    /// A node holds up to 500 calls of one address and 50,000 in all, and refuses further ones. A shadow holds none,
    /// and reports those that it would have held as refused.
    ///
    /// ```
    /// use std::time::Duration;
    /// use wrpc::limit::Policy;
    ///
    /// const SEARCH: Policy = Policy::new(10, Duration::from_secs(1)).wait(Duration::from_secs(2));
    /// assert_eq!(SEARCH.to_string(), "10 per 1s by ip, with a wait of up to 2s");
    /// ```
    pub const fn wait(mut self, wait: Duration) -> Self {
        self.wait = wait;
        self
    }
}

impl StageCharge<'_> {
    /// Charges a stage in which some limits wait. The call is in one line at a time, so that it holds up nobody at a
    /// bucket that has room for it.
    pub(super) async fn charge_in_turn(self, mut batch: Batch, local: usize) -> Result<()> {
        let (clock, lines) = (&self.core.clock, &self.core.held.lines);
        let (arrived, number) = (clock.now(), lines.next_number());
        let (mut place, mut reservation) = (None::<Place<'_>>, None);
        loop {
            // The call may have been waiting for a calendar's next period.
            batch.charges.iter_mut().for_each(|charge| *charge = charge.in_later_period(clock).unwrap_or(*charge));
            let entries = || batch.checks.iter().map(|index| &self.plan.checks[*index]).zip(&batch.charges);
            let (now, grace) = (clock.now(), if reservation.is_some() { GRACE } else { Duration::ZERO });
            let is_in_time = |check: &Check, due| due <= arrived + check.limit.policy.wait + grace;
            let is_behind =
                |(check, charge): &(&Check, &Charge)| can_wait(check, charge) && lines.has_earlier(charge.key, number);
            let (check, charge, due) = if let Some((check, charge)) = entries().find(is_behind) {
                (check, charge, now)
            } else {
                let verdicts = self.core.stores.charge(&batch.charges, local, now);
                // While the bucket has room, the next call follows at once. Else a line would move by one call in each
                // round trip, and might never end.
                let is_at = |place: &Place<'_>, charge: &Charge| place.bucket() == charge.key;
                place
                    .take_if(|place| batch.charges.iter().any(|it| is_at(place, it) && place.take_room(it.cost_u64())));
                let mut verdicts = self.shed_if_failed(verdicts.await)?;

                let judged = || entries().zip(&verdicts).filter(|((_, charge), _)| !charge.shadow);
                let refusals = || judged().filter(|(_, verdict)| !verdict.is_allowed());
                let will_pass = refusals().all(|((check, charge), verdict)| {
                    can_wait(check, charge)
                        && verdict.outcome == Outcome::Refused
                        && is_in_time(check, now + verdict.wait)
                });
                match refusals().max_by_key(|(_, verdict)| verdict.wait).filter(|_| will_pass) {
                    Some(((check, charge), verdict)) => (check, charge, now + verdict.wait.max(MIN_PAUSE)),
                    None => {
                        if let Some(place) = &place {
                            let own = judged().find(|((_, charge), _)| is_at(place, charge));
                            place.set_room(own.map_or(0, |(_, verdict)| verdict.remaining));
                        }
                        return self.conclude(&batch.checks, &batch.charges, &mut verdicts, now);
                    }
                }
            };

            place.take_if(|place| place.bucket() != charge.key);
            let place = place.get_or_insert_with(|| lines.join(charge.key, number, charge.cost_u64()));
            let behind = place.due_behind_others(due, &charge.rule);
            let due = behind.unwrap_or(due);
            if !is_in_time(check, due) || !self.reserve_hold(&mut reservation) {
                return Err(self.refuse(check, *charge, due.saturating_sub(now).max(MIN_PAUSE)));
            }
            // Those ahead have earlier deadlines, so a call behind them needs no timer.
            match behind {
                Some(_) => self.hold(place.turn()).await?,
                None => self.hold(clock.sleep_until(due)).await?,
            }
            // A check's own charge comes after its count of undecided ones, and is the one to report.
            entries().rev().try_for_each(|(check, charge)| self.check_ban(check, *charge))?;
        }
    }

    /// Counts the call among those that are held, unless there are too many.
    pub(super) fn reserve_hold(self, reservation: &mut Option<Reservation>) -> bool {
        *reservation = reservation.take().or_else(|| self.core.held.bound.acquire(Some(self.cx.caller().into())).ok());
        reservation.is_some()
    }

    /// Awaits `wait` unless the caller gives up, and lets the connection's later packets go on meanwhile.
    pub(super) async fn hold<T>(self, wait: impl Future<Output = T>) -> Result<T> {
        let (order, call) = (self.cx.connection().order(), self.cx.call_state());
        let step_aside = async {
            // The call leaves the order only once it can no longer overtake an earlier packet.
            poll_fn(|task| order.poll_turn(call.ticket(), Step::Handler, task.waker())).await;
            order.pass(call.ticket(), Step::Handler);
            pending().await
        };
        let cancelled = async {
            call.cancelled().await;
            call.cancellation().filter(|_| !self.plan.is_of_event)
        };
        tokio::select! {
            biased;
            Some(cause) = cancelled => {
                self.cx.mark(Disposition::Refused);
                Err(cause.error())
            }
            done = wait => Ok(done),
            never = step_aside => never,
        }
    }

    /// Reports a refusal that no counter has given, and returns its error.
    pub(super) fn refuse(self, check: &Check, charge: Charge, wait: Duration) -> Error {
        self.core.refusal(Some(self.cx), &self.report_refusal(check, charge, Outcome::Refused, wait))
    }

    pub(super) fn report_refusal(self, check: &Check, charge: Charge, outcome: Outcome, wait: Duration) -> Decision {
        let verdict = verdict(&charge, outcome, 0, wait);
        headers::record(self.cx, &check.limit.buckets, &charge, &verdict);
        let decision = Decision { buckets: Arc::clone(&check.limit.buckets), charge, verdict };
        let inputs = KeyInputs::of(self.cx, self.args);
        self.core.report_refused(&decision, check.limit.is_local, &inputs, self.core.clock.now());
        decision
    }
}

/// Whether the limit holds calls, and waiting could help this one.
pub(super) fn can_wait(check: &Check, charge: &Charge) -> bool {
    !check.limit.policy.wait.is_zero() && !charge.shadow && charge.cost_u64() <= charge.rule.capacity_u64()
}
