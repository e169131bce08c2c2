//! A bound on something in all, and for each caller.

use std::{
    net::IpAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Account, Amount, Bound, Capacity, Reservation};
use crate::{Clock, Result, util::network};

/// Whom a per-caller bound counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CallerKey {
    Host(IpAddr),
    Name(Arc<str>),
}

impl From<IpAddr> for CallerKey {
    fn from(address: IpAddr) -> Self {
        Self::Host(network::of_host(address))
    }
}

/// An [`Account`] for each caller, under one for them all.
pub(crate) struct Pool {
    total: Arc<Account>,
    per_caller: Capacity,
    callers: Mutex<HashMap<CallerKey, Arc<Account>>>,
    clock: Clock,
}

impl Pool {
    pub(crate) fn new(total: Capacity, per_caller: Capacity) -> Self {
        Self {
            total: Arc::new(Account::new(total, None)),
            per_caller,
            callers: Mutex::default(),
            clock: Clock::system(),
        }
    }

    /// A pool that bounds the number of items alone.
    pub(crate) fn of_items(total: (usize, &'static Bound), per_caller: (usize, &'static Bound)) -> Self {
        Self::new(Capacity::items(total.0, total.1), Capacity::items(per_caller.0, per_caller.1))
    }

    /// Sets the clock by which the callers' flood debts end.
    pub(crate) fn with_clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    pub(crate) fn used(&self) -> Amount {
        self.total.used()
    }

    /// Takes a permit for one item of this caller. Without a caller, it counts in the total alone.
    pub(crate) fn acquire(&self, caller: Option<CallerKey>) -> Result<Reservation> {
        self.acquire_or(caller, || false)
    }

    /// Like [`acquire`](Self::acquire), but if the total is full, `make_room` may evict another holder.
    pub(crate) fn acquire_or(
        &self,
        caller: Option<CallerKey>,
        make_room: impl FnOnce() -> bool,
    ) -> Result<Reservation> {
        let mut permit =
            Reservation::new(caller.map_or_else(|| Arc::clone(&self.total), |caller| self.account(caller)));
        let Err(exceeded) = permit.set(Amount::item(0)) else { return Ok(permit) };
        if std::ptr::eq(exceeded, self.total.capacity.items.1) && make_room() {
            exceeded.report();
            return Ok(permit);
        }
        Err(exceeded.refuse())
    }

    pub(crate) fn account(&self, caller: CallerKey) -> Arc<Account> {
        let mut callers = self.callers.lock();
        if let Some(account) = callers.get(&caller) {
            return Arc::clone(account);
        }
        // Idle accounts are dropped only when the table is full, which takes constant time for each new caller.
        if callers.len() == callers.capacity() {
            let now = self.clock.now();
            let is_in_debt = |account: &Account| Duration::from_micros(account.debt_until.load(Relaxed)) > now;
            callers.retain(|_, account| Arc::strong_count(account) > 1 || is_in_debt(account));
            let live = callers.len();
            callers.shrink_to(2 * live);
            callers.reserve(live);
        }
        let account = Arc::new(Account::new(self.per_caller, Some(Arc::clone(&self.total))));
        callers.insert(caller, Arc::clone(&account));
        account
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bounds::bound;

    #[test]
    fn callers_that_hold_nothing_are_forgotten_and_the_others_keep_their_count() {
        let pool = Pool::of_items((9, &bound::CALLS), (1, &bound::CALLS_PER_ADDRESS));
        let acquire = |host: u32| pool.acquire(Some(IpAddr::from(host.to_be_bytes()).into()));
        let _held = acquire(0).unwrap();
        (1..10_000).for_each(|host| drop(acquire(host).unwrap()));
        assert_eq!(acquire(0).unwrap_err().code(), 429);
        assert!(pool.callers.lock().len() < 16);
    }
}
