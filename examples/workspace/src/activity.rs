//! An organisation's feed of what has happened in it.

use std::time::UNIX_EPOCH;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wrpc::{Context, Feed, Stream, Tracked, unit};

use crate::{
    db::Tx,
    error::Result,
    members::{Role, has_role},
};

pub(crate) const FEED: Feed<Entry> = Feed::new("activity");

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Entry {
    /// In seconds since 1970.
    at: f64,
    by: String,
    change: Change,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Change {
    Posted { title: String },
    Deleted { title: String },
    Attached { title: String, file: String },
    Reminded { title: String },
    RoleSet { name: String, role: Role },
    Removed { name: String },
}

impl Entry {
    pub(crate) fn now(by: &str, change: Change) -> Self {
        Self { at: UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64(), by: by.into(), change }
    }
}

/// Adds the caller's change to the feed, once it is committed.
pub(crate) fn announce(cx: &Context, tx: &mut Tx, org: u32, change: Change) -> Result<()> {
    let (log, entry) = (cx.event_log(FEED, org), Entry::now(cx.require_session()?.user(), change));
    tx.after_commit(async move { log.push(&entry).await.map(drop) });
    Ok(())
}

pub(crate) struct Activity;

/// What has happened in an organisation.
#[unit(schema, guard = has_role(org, Role::Viewer))]
impl Activity {
    /// Gives the latest entries, and then each new one. A client that reconnects, to any node, gets what it missed.
    #[subscription(http = "GET /orgs/{org}/activity", max_open = 20)]
    async fn follow(&self, cx: &Context, org: u32) -> Result<impl Stream<Item = wrpc::Result<Tracked<Entry>>>> {
        Ok(cx.event_log(FEED, org).follow_with_history(cx, 20).await?)
    }
}
