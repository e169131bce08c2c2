//! Organisations.

use schemars::JsonSchema;
use serde::Serialize;
use sqlx::SqlitePool;
use wrpc::{Context, State, unit};

use crate::{account::User, db::Tx, error::Result, members::Role};

#[derive(Serialize, JsonSchema)]
pub(crate) struct Org {
    id: u32,
    name: String,
    /// The caller's role in it.
    role: Role,
}

/// Tells all of a user's tabs, on every node, to list their organisations again.
pub(crate) fn notify(cx: &Context, tx: &mut Tx, user: &str) {
    let (rooms, user) = (cx.rooms().clone(), user.to_owned());
    tx.after_commit(async move { rooms.to_user(&user).emit(Orgs::CHANGED, ()).map(drop) });
}

pub(crate) struct Orgs;

/// The caller's organisations. The event `changed` says that their list, or a role in it, has changed.
#[unit(schema, emits(changed = ()))]
impl Orgs {
    /// Lists the organisations that the caller is a member of.
    #[procedure(http = "GET /orgs")]
    async fn list(&self, #[extract] User(user): User, #[extract] State(db): State<SqlitePool>) -> Result<Vec<Org>> {
        let select = "SELECT id, name, role FROM orgs JOIN members ON org = id WHERE user = ? ORDER BY id";
        let rows = sqlx::query_as(select).bind(user).fetch_all(&*db).await?;
        Ok(rows.into_iter().map(|(id, name, rank)| Org { id, name, role: Role::of_rank(rank) }).collect())
    }

    /// Founds an organisation with the caller as its owner, and returns its id.
    #[procedure(http = "POST /orgs", status = 201, rate_limit(limit = 5, window = "1d", key = "user"))]
    async fn create(
        &self,
        cx: &Context,
        #[extract] User(user): User,
        #[garde(length(chars, min = 1, max = 40))] name: &str,
    ) -> Result<u32> {
        let mut tx = Tx::of(cx).await?;
        let insert = sqlx::query_scalar("INSERT INTO orgs (name) VALUES (?) RETURNING id").bind(name);
        let org: u32 = insert.fetch_one(&mut *tx.db).await?;
        let insert = sqlx::query("INSERT INTO members VALUES (?, ?, ?)").bind(org).bind(&user).bind(Role::Owner as u8);
        insert.execute(&mut *tx.db).await?;
        notify(cx, &mut tx, &user);
        Ok(org)
    }
}
