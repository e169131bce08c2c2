//! SQLite, with one transaction for each call that writes.

use std::{error::Error, fs::File, path::Path};

use futures_util::future::BoxFuture;
use sqlx::{
    Sqlite, SqlitePool, Transaction,
    sqlite::{SqliteConnectOptions, SqliteJournalMode},
};
use tokio::sync::{OwnedMappedMutexGuard, OwnedMutexGuard};
use wrpc::{Context, Next, Reply, ResultExt};

use crate::error::Result;

pub(crate) async fn open(data: &Path) -> Result<SqlitePool, Box<dyn Error>> {
    // Of two copies that start together, only one may create the database.
    let turn = File::create(data.join("start.lock"))?;
    turn.lock()?;
    let options = SqliteConnectOptions::new().filename(data.join("workspace.db")).create_if_missing(true);
    let pool = SqlitePool::connect_with(options.journal_mode(SqliteJournalMode::Wal)).await?;
    match sqlx::query_scalar::<_, u32>("PRAGMA user_version").fetch_one(&pool).await? {
        0 => _ = sqlx::raw_sql(include_str!("schema.sql")).execute(&pool).await?,
        1 => {}
        version => return Err(format!("the database has the unknown version {version}").into()),
    }
    Ok(pool)
}

/// A call's transaction, and what is to happen only if it commits.
pub(crate) struct Tx {
    pub(crate) db: Transaction<'static, Sqlite>,
    effects: Vec<BoxFuture<'static, wrpc::Result<()>>>,
}

impl Tx {
    /// Borrows the call's transaction. It begins at first use, since SQLite has one writer at a time and nobody should
    /// wait for another's upload or password hash.
    pub(crate) async fn of(cx: &Context) -> Result<OwnedMappedMutexGuard<Option<Self>, Self>> {
        let mut slot = cx.borrow_mut::<Option<Self>>()?;
        let tx = match slot.take() {
            Some(tx) => tx,
            None => Self { db: cx.state::<SqlitePool>()?.begin_with("BEGIN IMMEDIATE").await?, effects: Vec::new() },
        };
        Ok(OwnedMutexGuard::map(slot, |slot| slot.insert(tx)))
    }

    /// Defers what tells others of a change, so that they neither read the old rows nor hear of a rollback.
    pub(crate) fn after_commit(&mut self, effect: impl Future<Output = wrpc::Result<()>> + Send + 'static) {
        self.effects.push(Box::pin(effect));
    }
}

/// Wraps every handler: commits if it succeeds, and rolls back if it fails, panics or is dropped.
pub(crate) async fn transaction(cx: &Context, next: Next<'_>) -> wrpc::Result<Reply> {
    let slot = cx.lend(None::<Tx>);
    let reply = next.run().await?;
    if let Some(Tx { db, effects }) = slot.into_inner()? {
        db.commit().await.or_internal()?;
        for effect in effects {
            // The change is made, so an error would only lead the caller to make it twice.
            effect.await.unwrap_or_else(|error| tracing::error!(?error, "a step after the commit failed"));
        }
    }
    Ok(reply)
}

/// Text that nobody can guess.
pub(crate) fn random_id() -> wrpc::Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| wrpc::Error::internal(error.to_string()))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}
