//! The delayed job. Its message waits in the broker, and one node takes it when it is due.

use sqlx::SqlitePool;
use wrpc::{Context, State, unit};

use crate::{
    activity::{Change, Entry, FEED},
    error::Result,
};

pub(crate) struct Reminders;

#[unit]
impl Reminders {
    #[consumer(queue = "reminders")]
    async fn deliver(
        &self,
        cx: &Context,
        #[extract] State(db): State<SqlitePool>,
        org: u32,
        note: u32,
        by: &str,
    ) -> Result<()> {
        // The note may have been deleted meanwhile, or the member removed.
        let select = "SELECT title FROM notes JOIN members USING (org) WHERE org = ? AND id = ? AND user = ?";
        if let Some(title) = sqlx::query_scalar(select).bind(org).bind(note).bind(by).fetch_optional(&*db).await? {
            cx.event_log(FEED, org).push(&Entry::now(by, Change::Reminded { title })).await?;
        }
        Ok(())
    }
}
