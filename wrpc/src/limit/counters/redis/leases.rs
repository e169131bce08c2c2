//! Calls `leases.lua`, whose header describes its arguments.

use std::{sync::LazyLock, time::Duration};

use super::script::Runner;
use crate::{
    limit::counters::{Claim, StoreError, rule::micros},
    redis::Script,
};

/// A Lua number holds every whole number up to this one.
const MAX_EXACT: u64 = 1 << 53;

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("leases.lua")));

impl Runner {
    /// A claim that a hung Redis reaches late does no lasting harm, since the node goes on to repeat its latest one.
    pub(super) async fn lease(&self, claim: Claim, now: Duration) -> Result<u64, StoreError> {
        let time = |time: Option<Duration>| time.map_or_else(|| "-1".to_owned(), |time| micros(time).to_string());
        let args = [
            format!("{:x}", claim.node),
            claim.limit.min(MAX_EXACT).to_string(),
            claim.held.to_string(),
            claim.wanted.to_string(),
            time(claim.waited),
            time(Some(Claim::LIFETIME)),
            time(Some(Claim::PLACE_LIFETIME)),
            time(self.router_clock.then_some(now)),
        ];
        let keys = [format!("{}:{}:leases", self.prefix, claim.key)];
        self.connection().eval(&SCRIPT, &keys, &args.each_ref().map(String::as_bytes)).await.map_err(StoreError::new)
    }
}
