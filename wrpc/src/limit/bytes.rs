//! Charges the bytes of a call's transfers as they move.

use std::{
    sync::Arc,
    task::{self, Poll, ready},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

use super::{
    ArgValues, Charge, Decision, Plan, Verdict64, headers,
    keys::KeyInputs,
    limiter::LimiterCore,
    registry::{Buckets, Registered},
};
use crate::{Context, Error, Result, call::Meter};

/// A shared store is told after this many bytes or this much time, so that its round trips do not slow a transfer down.
const STEP_BYTES: u64 = 1 << 20;
const STEP_TIME: Duration = Duration::from_secs(1);

/// This much moves at once however little quota is left, so that a small answer is not cut short.
const MIN_PIECE: u64 = 64 << 10;

/// A transfer asks again after one part in this many of the quota that is left, since others may be using it too.
const SHARES: u64 = 16;

/// A transfer pauses for quota if the wait or the window is this short. Such a limit is one on bandwidth.
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// The least pause. A token bucket has another byte to give after microseconds.
const MIN_PAUSE: Duration = Duration::from_millis(10);

/// The bytes that one call has moved, in both directions, and the limits that count them.
pub(super) struct ByteCount {
    core: Arc<LimiterCore>,
    cx: Context,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    moved: u64,
    accounts: Vec<Account>,
    error: Option<Error>,
}

#[derive(Clone)]
struct Account {
    buckets: Arc<Buckets>,
    is_local: bool,
    /// The call's charge, with a cost of 0.
    charge: Charge,
    /// How many of the call's bytes the store has been told of, and when.
    charged: u64,
    charged_at: Duration,
    /// The count of bytes at which the call has used its share of what the store last had left.
    ceiling: u64,
}

/// One transfer's way to the count. Dropping it charges what is still owed.
struct ByteMeter {
    count: Arc<ByteCount>,
    taking: Option<BoxFuture<'static, Result<usize>>>,
}

impl ByteCount {
    pub(super) fn new(plan: &Plan, cx: &Context) -> Arc<Self> {
        Arc::new(Self { core: Arc::clone(plan.core()), cx: cx.clone(), state: Mutex::default() })
    }

    /// Whether the call is admitted for nothing. A limit on bandwidth is always used up while a transfer runs, so it
    /// admits a further call and makes its bytes wait, unless they have moved already.
    pub(super) fn admits_freely(&self, charge: &Charge) -> bool {
        let paces = charge.rule.window() <= MAX_PAUSE && charge.rule.capacity_u64() > 0 && !charge.shadow;
        paces && self.state.lock().moved == 0
    }

    /// Adds a limit that has admitted the call. An upload may have been read by then.
    pub(super) fn add(&self, limit: &Registered, charge: Charge, remaining: u64) {
        let charged = charge.cost_u64();
        // A shadow that could not make its key has a charge of nothing.
        if charged == 0 && charge.shadow {
            return;
        }
        self.state.lock().accounts.push(Account {
            buckets: Arc::clone(&limit.buckets),
            is_local: limit.is_local,
            charge: charge.with_cost(0),
            charged,
            charged_at: self.core.clock.now(),
            ceiling: if charge.shadow { u64::MAX } else { charged.saturating_add(share(remaining)) },
        });
        self.flush();
    }

    pub(super) fn meter(self: Arc<Self>) -> Box<dyn Meter> {
        Box::new(ByteMeter { count: self, taking: None })
    }

    pub(super) fn error(&self) -> Option<Error> {
        self.state.lock().error.clone()
    }

    /// Waits until some of `wanted` bytes may move, counts them, and returns how many they are.
    async fn take(&self, wanted: usize) -> Result<usize> {
        while let Some(index) = self.used_up() {
            // The wait counts from the question, or each pause would be longer by a round trip to the store.
            let asked_at = self.core.clock.now();
            let (account, verdict) = self.charge(index).await?;
            if verdict.is_allowed() {
                continue;
            } else if verdict.wait.min(account.charge.rule.window()) > MAX_PAUSE {
                return Err(self.refuse(account, verdict));
            }
            self.core.clock.sleep_until(asked_at + verdict.wait.max(MIN_PAUSE)).await;
        }
        let taken = {
            let mut state = self.state.lock();
            let room = state.accounts.iter().map(|account| account.ceiling.saturating_sub(state.moved)).min();
            let taken = room.unwrap_or(u64::MAX).max(MIN_PIECE).min(wanted as u64);
            state.moved += taken;
            taken as usize
        };
        while let Some(index) = self.due() {
            self.charge(index).await?;
        }
        Ok(taken)
    }

    fn used_up(&self) -> Option<usize> {
        let state = self.state.lock();
        state.accounts.iter().position(|account| state.moved >= account.ceiling)
    }

    fn due(&self) -> Option<usize> {
        let state = self.state.lock();
        state.accounts.iter().position(|account| match state.moved.saturating_sub(account.charged) {
            0 => false,
            _ if account.is_local || !self.core.stores.is_shared() => true,
            owed => owed >= STEP_BYTES || self.core.clock.now() >= account.charged_at + STEP_TIME,
        })
    }

    /// Tells the store what an account owes, and learns what is left.
    async fn charge(&self, index: usize) -> Result<(Account, Verdict64)> {
        let (account, owed) = self.take_owed(index);
        let verdict = self.core.stores.settle(account.charge, None, owed, account.is_local, &self.core.clock).await?;
        if !account.charge.shadow {
            let room = share(verdict.remaining).max(verdict.is_allowed().into());
            self.state.lock().accounts[index].ceiling = account.charged.saturating_add(room);
        }
        Ok((account, verdict))
    }

    /// Tells the stores all that is owed, without waiting for them.
    fn flush(&self) {
        let accounts = self.state.lock().accounts.len();
        for (account, owed) in (0..accounts).map(|index| self.take_owed(index)).filter(|(_, owed)| *owed > 0) {
            self.core.stores.settle_unawaited(account.charge, None, owed, account.is_local, &self.core.clock);
        }
    }

    /// Marks an account as paid up, and returns it with what the store must now be told.
    fn take_owed(&self, index: usize) -> (Account, u64) {
        let (account, owed) = {
            let State { moved, accounts, .. } = &mut *self.state.lock();
            let account = &mut accounts[index];
            let owed = moved.saturating_sub(account.charged);
            (account.charged, account.charged_at) = (account.charged + owed, self.core.clock.now());
            (account.clone(), owed)
        };
        headers::record_cost(&self.cx, &account.buckets, &account.charge, owed);
        (account, owed)
    }

    fn refuse(&self, Account { buckets, is_local, charge, .. }: Account, verdict: Verdict64) -> Error {
        let (decision, args) = (Decision { buckets, charge: charge.with_cost(1), verdict }, ArgValues::new());
        headers::record(&self.cx, &decision.buckets, &decision.charge, &decision.verdict);
        self.core.report_refused(&decision, is_local, &KeyInputs::of(&self.cx, &args), self.core.clock.now());
        self.core.refusal(Some(&self.cx), &decision)
    }
}

/// How much of what is `left` one transfer may move before it asks again.
fn share(left: u64) -> u64 {
    (left / SHARES).max(2 * MIN_PIECE).min(left)
}

impl Meter for ByteMeter {
    fn poll_take(&mut self, task: &mut task::Context<'_>, wanted: usize) -> Poll<Result<usize>> {
        let taking = self.taking.get_or_insert_with(|| {
            let count = Arc::clone(&self.count);
            async move { count.take(wanted).await }.boxed()
        });
        let taken = ready!(taking.poll_unpin(task));
        self.taking = None;
        Poll::Ready(taken.inspect_err(|error| self.count.state.lock().error = Some(error.clone())))
    }
}

impl Drop for ByteMeter {
    fn drop(&mut self) {
        self.count.flush();
    }
}
