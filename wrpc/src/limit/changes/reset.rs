//! Resets, which reach what other nodes hold of a bucket in their own memory too.

use std::time::Duration;

use super::{Entry, Standing};
use crate::{
    Result,
    limit::{Charge, Limit, identity::CallerId, limiter::LimiterCore, registry::Registered, stores::unavailable},
};

/// Long enough for every node that is in touch with the store to hear of a reset.
const KEEP_RESET: Duration = Duration::from_secs(5);

impl Limit {
    /// Resets the caller's bucket, and those others of the policy that have refused it on any node: the buckets for
    /// denied calls and unknown tokens, and that of its billing period.
    pub(in crate::limit) async fn reset_whole(&self, caller: CallerId) -> Result<()> {
        let (core, limit) = (&self.limiter.0, &self.registered);
        let mut buckets = core.recent.buckets_of(&limit.buckets.name, caller);
        buckets.push((core.charge_of(limit, caller).0, limit.is_local));
        core.reset(&limit.buckets.name, &buckets, true).await
    }
}

impl LimiterCore {
    /// A charge on the bucket that `caller` has under `limit`, unless its `limit_with` says otherwise.
    pub(in crate::limit) fn charge_of(&self, limit: &Registered, caller: CallerId) -> (Charge, Standing) {
        let mut charge = Charge::new(limit.buckets.space.key_of(caller.0), limit.policy.rule);
        charge.shadow = limit.policy.shadow;
        let standing = self.adjust(limit, None, &mut charge);
        // A charge that the store cannot count still names its bucket.
        let _ = self.place(limit, None, &mut charge);
        (charge, standing)
    }

    /// Resets some of one caller's buckets. Each comes with whether it is counted in this node's memory.
    pub(in crate::limit) async fn reset(&self, policy: &str, buckets: &[(Charge, bool)], is_whole: bool) -> Result<()> {
        let Some(caller) = buckets.first().map(|(charge, _)| CallerId::of(&charge.key)) else { return Ok(()) };
        for (charge, is_local) in buckets {
            self.stores.pick(*is_local).reset(charge, self.clock.now()).await.map_err(unavailable)?;
            self.recent.remove(&charge.key);
        }
        let (node, period) = (self.replica.node.clone(), buckets.iter().find_map(|(charge, _)| charge.period_number()));
        let entry = Entry::Reset { node, policy: policy.to_owned(), caller, period, is_whole };
        self.announce(&format!("reset:{caller}:{policy}"), &entry, KEEP_RESET).await;
        Ok(())
    }

    /// Follows another node's reset.
    pub(super) fn forget(&self, policy: &str, caller: CallerId, period: Option<u32>, is_whole: bool) {
        let Ok(limit) = self.registry.find(policy) else { return };
        let (own, now) = (self.charge_of(&limit, caller).0, self.clock.now());
        let own = period.map_or(own, |number| own.in_period_number(number));
        self.stores.forget(&own, now);
        self.recent.remove(&own.key);
        for (charge, is_local) in if is_whole { self.recent.buckets_of(policy, caller) } else { Vec::new() } {
            self.stores.detach(is_local, move |store| store.reset(&charge, now));
            self.recent.remove(&charge.key);
        }
    }
}
