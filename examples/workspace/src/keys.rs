//! API keys, with which a program acts as their owner.

use schemars::JsonSchema;
use serde::Serialize;
use sha2::{Digest, Sha256};
use sqlx::SqlitePool;
use wrpc::{Context, Identity, ResultExt, State, unit};

use crate::{
    account::User,
    db::{Tx, random_id},
    error::{AppError, Result},
};

#[derive(Serialize, JsonSchema)]
pub(crate) struct Key {
    id: u32,
    label: String,
    /// In seconds since 1970.
    created: u32,
}

/// The router asks this about every token that is not a session's.
pub(crate) async fn authenticate(db: SqlitePool, key: String) -> wrpc::Result<Option<Identity>> {
    let select = sqlx::query_scalar::<_, String>("SELECT user FROM keys WHERE hash = ?").bind(hash(&key));
    Ok(select.fetch_optional(&db).await.or_internal()?.map(Identity::new))
}

/// A key is random, so unlike a password it needs no slow hash.
fn hash(key: &str) -> Vec<u8> {
    Sha256::digest(key).to_vec()
}

pub(crate) struct Keys;

/// The caller's API keys. Managing them needs a sign-in with the password.
#[unit(schema, role = "person")]
impl Keys {
    /// Lists the keys, without their secrets.
    #[procedure(http = "GET /keys")]
    async fn list(&self, #[extract] User(user): User, #[extract] State(db): State<SqlitePool>) -> Result<Vec<Key>> {
        let select = sqlx::query_as("SELECT id, label, created FROM keys WHERE user = ? ORDER BY id").bind(user);
        Ok(select.fetch_all(&*db).await?.into_iter().map(|(id, label, created)| Key { id, label, created }).collect())
    }

    /// Makes a key and returns it. Only its hash is kept, so it cannot be shown again.
    #[procedure(http = "POST /keys", status = 201, rate_limit(limit = 20, window = "1d", key = "user"))]
    async fn create(
        &self,
        cx: &Context,
        #[extract] User(user): User,
        #[garde(length(chars, min = 1, max = 40))] label: &str,
    ) -> Result<String> {
        let key = format!("wk_{}", random_id()?);
        let insert = sqlx::query("INSERT INTO keys (user, label, hash) VALUES (?, ?, ?)");
        insert.bind(user).bind(label).bind(hash(&key)).execute(&mut *Tx::of(cx).await?.db).await?;
        Ok(key)
    }

    /// Revokes a key. Requests fail at once, and its open connections are signed out within 30 seconds.
    #[procedure(http = "DELETE /keys/{id}")]
    async fn revoke(&self, cx: &Context, #[extract] User(user): User, id: u32) -> Result<()> {
        let delete = sqlx::query("DELETE FROM keys WHERE id = ? AND user = ?").bind(id).bind(user);
        let deleted = delete.execute(&mut *Tx::of(cx).await?.db).await?;
        if deleted.rows_affected() == 0 { Err(AppError::Missing) } else { Ok(()) }
    }
}
