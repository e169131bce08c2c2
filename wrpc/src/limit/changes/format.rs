//! A change, and the other entries of the table that every node reads.

use std::{fmt, time::SystemTime};

use serde::{Deserialize, Serialize};

use super::Target;
use crate::{
    limit::{
        Keyspace, Override,
        identity::{CallerId, Counted},
    },
    util::unix_time,
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(in crate::limit) enum Entry {
    Change(Change),
    /// Tells the other nodes to forget what they hold of a bucket themselves.
    Reset {
        node: String,
        policy: String,
        caller: CallerId,
        /// The number of the bucket's period. Only the caller's own quota tells a billing period.
        period: Option<u32>,
        /// Whether they also reset the other buckets of the policy that have refused the caller.
        is_whole: bool,
    },
    /// Asks every node to report its activity, since a console is open.
    Watch,
}

/// Times are in milliseconds since 1970. A change is lifted by one with the same target that has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Change {
    /// `None` stands for every policy that counts the caller.
    pub(crate) policy: Option<String>,
    /// `None` stands for all of the policy's callers.
    pub(crate) caller: Option<Counted>,
    pub(crate) effect: Effect,
    pub(crate) at: u64,
    pub(crate) until: Option<u64>,
    /// The operator, if it was made in the console.
    pub(crate) by: Option<String>,
    pub(crate) note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Effect {
    Override(Override),
    Ban,
    Exempt,
}

impl Change {
    pub(in crate::limit) fn holds_at(&self, now: u64) -> bool {
        self.until.is_none_or(|until| now < until)
    }

    pub(super) fn target(&self) -> Target {
        Target {
            policy: self.policy.as_deref().map(|name| Keyspace::new(name).id()),
            caller: self.caller.as_ref().map(|caller| caller.id),
            is_override: matches!(self.effect, Effect::Override(_)),
        }
    }
}

/// The name of the target's record.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let policy = self.policy.map(|id| format!("{id:016x}")).unwrap_or_default();
        let caller = self.caller.map(String::from).unwrap_or_default();
        write!(f, "{}:{policy}:{caller}", if self.is_override { "override" } else { "standing" })
    }
}

pub(in crate::limit) fn unix_millis(time: SystemTime) -> u64 {
    unix_time(time).as_millis() as u64
}
