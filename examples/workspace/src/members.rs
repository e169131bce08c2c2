//! Who belongs to an organisation, in which role, and who is online.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::{SqliteExecutor, SqlitePool};
use wrpc::{Context, PresenceEvent, State, Stream, unit};

use crate::{
    account::{User, canonical},
    activity::{Change, announce},
    db::Tx,
    error::{AppError, Result},
    orgs,
};

/// A viewer reads and asks, an editor also writes, and an owner also manages the members.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    Viewer = 0,
    Editor = 1,
    Owner = 2,
}

impl Role {
    pub(crate) fn of_rank(rank: u8) -> Self {
        match rank {
            2 => Self::Owner,
            1 => Self::Editor,
            _ => Self::Viewer,
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Member {
    name: String,
    role: Role,
}

/// The guard of all that belongs to an organisation. Roles are read at each call, so a change takes effect at once.
pub(crate) async fn has_role(cx: &Context, org: &u32, needed: Role) -> Result<()> {
    check_role(cx.state::<SqlitePool>()?, cx, *org, needed).await
}

/// The same check for a handler, which can make it within its transaction.
pub(crate) async fn check_role(db: impl SqliteExecutor<'_>, cx: &Context, org: u32, needed: Role) -> Result<()> {
    let select = sqlx::query_scalar("SELECT role FROM members WHERE org = ? AND user = ?");
    let rank = select.bind(org).bind(cx.require_session()?.user()).fetch_optional(db).await?;
    let role = Role::of_rank(rank.ok_or(AppError::NotAMember)?);
    if role >= needed { Ok(()) } else { Err(AppError::RoleTooLow { needed }) }
}

/// Fails the call, and so rolls it back, if it has left the organisation without an owner.
async fn keep_an_owner(tx: &mut Tx, org: u32) -> Result<()> {
    let select = sqlx::query("SELECT 1 FROM members WHERE org = ? AND role = ?").bind(org).bind(Role::Owner as u8);
    select.fetch_optional(&mut *tx.db).await?.map(drop).ok_or(AppError::LastOwner)
}

fn room(org: u32) -> String {
    format!("org:{org}")
}

pub(crate) struct Members;

/// The members of an organisation.
#[unit(schema, guard = has_role(org, Role::Viewer))]
impl Members {
    /// Lists the members by name.
    #[procedure(http = "GET /orgs/{org}/members")]
    async fn list(&self, #[extract] State(db): State<SqlitePool>, org: u32) -> Result<Vec<Member>> {
        let select = sqlx::query_as("SELECT user, role FROM members WHERE org = ? ORDER BY user").bind(org);
        let rows = select.fetch_all(&*db).await?;
        Ok(rows.into_iter().map(|(name, rank)| Member { name, role: Role::of_rank(rank) }).collect())
    }

    /// Adds a user, or gives a member another role. It is for owners.
    #[procedure(http = "PUT /orgs/{org}/members/{name}", rate_limit(limit = 100, window = "1h", key = "user"))]
    async fn set(&self, cx: &Context, org: u32, #[garde(length(max = 100))] name: &str, role: Role) -> Result<()> {
        let (name, mut tx) = (canonical(name), Tx::of(cx).await?);
        // A guard runs before the transaction, which would let an owner who is just being removed come back.
        check_role(&mut *tx.db, cx, org, Role::Owner).await?;
        let upsert = sqlx::query("INSERT OR REPLACE INTO members SELECT ?, name, ? FROM users WHERE name = ?");
        if upsert.bind(org).bind(role as u8).bind(&name).execute(&mut *tx.db).await?.rows_affected() == 0 {
            return Err(AppError::UnknownUser { name });
        }
        keep_an_owner(&mut tx, org).await?;
        orgs::notify(cx, &mut tx, &name);
        announce(cx, &mut tx, org, Change::RoleSet { name, role })
    }

    /// Removes a member, and ends their subscriptions to the organisation. An owner may, and so may that member.
    #[procedure(http = "DELETE /orgs/{org}/members/{name}")]
    async fn remove(&self, cx: &Context, #[extract] User(caller): User, org: u32, name: &str) -> Result<()> {
        let (name, mut tx) = (canonical(name), Tx::of(cx).await?);
        check_role(&mut *tx.db, cx, org, if name == caller { Role::Viewer } else { Role::Owner }).await?;
        let delete = sqlx::query("DELETE FROM members WHERE org = ? AND user = ?").bind(org).bind(&name);
        if delete.execute(&mut *tx.db).await?.rows_affected() == 0 {
            return Err(AppError::Missing);
        }
        keep_an_owner(&mut tx, org).await?;
        // On every node, this runs the guards of the user's subscriptions again, and those now fail.
        let (rooms, user) = (cx.rooms().clone(), name.clone());
        tx.after_commit(async move { rooms.to_user(&user).leave(&room(org)).await });
        orgs::notify(cx, &mut tx, &name);
        announce(cx, &mut tx, org, Change::Removed { name })
    }

    /// Shows the caller as online while it is open, and tells who else is.
    #[subscription(max_open = 20)]
    fn online(&self, cx: &Context, org: u32) -> Result<impl Stream<Item = PresenceEvent<()>>> {
        cx.track(&room(org), ())?;
        Ok(cx.rooms().watch_presence(&room(org)))
    }
}
