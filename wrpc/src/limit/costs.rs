//! Costs that are known only after a call was charged.

use std::{mem, sync::Arc};

use super::{
    Charge, Feature, Lease, Plan, Receipt, headers,
    ledger::OpenCharge,
    limiter::LimiterCore,
    plan::Check,
    registry::{Buckets, Registered},
};
use crate::{Context, Error, Result};

/// The costs that a call has set, each under the name of its limit.
type Costs = [(Arc<str>, u64)];

/// What is left of a ledger while its call's answer is still being sent. Dropping it ends the call.
pub(crate) struct Tail {
    core: Arc<LimiterCore>,
    cx: Context,
    charges: Vec<Reserved>,
    _leases: Vec<Lease>,
}

/// A charge whose cost may still change.
struct Reserved {
    buckets: Arc<Buckets>,
    is_local: bool,
    charge: Charge,
    receipt: Option<Receipt>,
}

/// [`Context::set_cost`], for a call under `plan`. A layer's context brings its own plan, and may lead to an outer one's.
pub(crate) fn set_cost(cx: &Context, plan: &Plan, name: &str, cost: u64) -> Result<()> {
    let mut costs = cx.costs();
    let of_layer = costs.layer_plan.clone();
    let own: &Plan = of_layer.as_ref().and_then(|plan| plan.downcast_ref()).unwrap_or(plan);
    let Some(check) = own.checks().find(|check| check.limit.policy.name == Some(name)) else {
        drop(costs);
        let unknown = || Error::internal(format!("`set_cost` found no limit with `name = {name:?}` on this call"));
        return set_cost(&cx.get().ok_or_else(unknown)?, plan, name, cost);
    };
    let buckets = &check.limit.buckets;
    own.core().check_settling(&check.limit)?;
    if check.counts_bytes() || buckets.is_concurrency {
        return Err(buckets.fault("it counts bytes or open calls by itself, so `set_cost` does not apply"));
    } else if costs.is_final {
        return Err(buckets.fault("`set_cost` came after the call had ended"));
    }
    match costs.set.iter_mut().find(|(known, _)| **known == *name) {
        Some((_, known)) => *known = cost,
        None => costs.set.push((Arc::clone(&buckets.name), cost)),
    }
    Ok(())
}

impl LimiterCore {
    pub(super) fn check_settling(&self, limit: &Registered) -> Result<()> {
        let supported = if limit.is_local { Ok(()) } else { self.stores.require(Feature::Settling) };
        supported.map_err(|mistake| limit.buckets.fault(&mistake))
    }
}

impl Tail {
    /// There is none without a lease to hold.
    pub(super) fn new(plan: &Plan, cx: &Context, leases: Vec<Lease>) -> Option<Self> {
        (!leases.is_empty()).then(|| Self::holding(plan, cx, leases))
    }

    /// Puts the costs that were set into the answer's headers. Settles them too or, if they `may_change`, leaves that to
    /// `tail`.
    pub(super) fn settle_or_keep<'a>(
        tail: &mut Option<Self>,
        plan: &Plan,
        cx: &Context,
        charges: impl Iterator<Item = (&'a Check, &'a mut OpenCharge)>,
        may_change: bool,
    ) {
        let costs = if may_change { cx.costs().set.clone() } else { take_costs(cx) };
        if costs.is_empty() && !may_change {
            return;
        }
        for (Check { limit, .. }, open) in charges {
            let (buckets, receipt) = (Arc::clone(&limit.buckets), open.verdict.receipt.take());
            let reserved = Reserved { buckets, is_local: limit.is_local, charge: open.charge, receipt };
            if let Some(cost) = reserved.new_cost(&costs) {
                headers::record_cost(cx, &reserved.buckets, &reserved.charge, cost);
            }
            match may_change {
                true => tail.get_or_insert_with(|| Self::holding(plan, cx, Vec::new())).charges.push(reserved),
                false => reserved.settle(plan.core(), &costs),
            }
        }
    }

    fn holding(plan: &Plan, cx: &Context, leases: Vec<Lease>) -> Self {
        Self { core: Arc::clone(plan.core()), cx: cx.clone(), charges: Vec::new(), _leases: leases }
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        let costs = take_costs(&self.cx);
        self.charges.drain(..).for_each(|reserved| reserved.settle(&self.core, &costs));
    }
}

impl Reserved {
    fn new_cost(&self, costs: &Costs) -> Option<u64> {
        let (_, cost) = costs.iter().find(|(name, _)| *name == self.buckets.name)?;
        Some(*cost).filter(|cost| *cost != self.charge.cost_u64())
    }

    fn settle(self, core: &LimiterCore, costs: &Costs) {
        if let Some(cost) = self.new_cost(costs) {
            core.stores.settle_unawaited(self.charge, self.receipt, cost, self.is_local, &core.clock);
        }
    }
}

/// The last costs that were set. None can be set afterwards.
fn take_costs(cx: &Context) -> Vec<(Arc<str>, u64)> {
    let mut costs = cx.costs();
    costs.is_final = true;
    mem::take(&mut costs.set)
}
