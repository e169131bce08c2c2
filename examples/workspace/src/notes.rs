//! The notes that members write.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use sqlx::{SqliteExecutor, SqlitePool};
use wrpc::{Context, State, unit};

use crate::{
    account::User,
    activity::{Change, announce},
    db::Tx,
    error::{AppError, Result},
    files::{Attachment, Files},
    members::{Role, check_role, has_role},
    reminders::Reminders,
};

#[derive(Serialize, JsonSchema)]
pub(crate) struct Note {
    id: u32,
    author: String,
    title: String,
    body: String,
    /// In seconds since 1970.
    created: u32,
    files: Vec<Attachment>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Page {
    notes: Vec<Note>,
    /// The `before` of the next page, if there is one.
    next: Option<u32>,
}

const PAGE_SIZE: u8 = 20;

/// Finds a note's title and author. A note of another organisation is missing, whatever its id.
pub(crate) async fn find(db: impl SqliteExecutor<'_>, org: u32, note: u32) -> Result<(String, String)> {
    let select = sqlx::query_as("SELECT title, author FROM notes WHERE org = ? AND id = ?").bind(org).bind(note);
    select.fetch_optional(db).await?.ok_or(AppError::Missing)
}

pub(crate) struct Notes;

/// The notes of an organisation.
#[unit(schema, guard = has_role(org, Role::Viewer))]
impl Notes {
    /// Lists the notes a page at a time, newest first.
    #[procedure(http = "GET /orgs/{org}/notes")]
    async fn list(&self, #[extract] State(db): State<SqlitePool>, org: u32, before: Option<u32>) -> Result<Page> {
        let select =
            "SELECT id, author, title, body, created FROM notes WHERE org = ? AND id < ? ORDER BY id DESC LIMIT ?";
        let select = sqlx::query_as(select).bind(org).bind(before.unwrap_or(u32::MAX)).bind(PAGE_SIZE + 1);
        let mut rows = select.fetch_all(&*db).await?.into_iter();
        let mut notes = Vec::new();
        for (id, author, title, body, created) in rows.by_ref().take(PAGE_SIZE.into()) {
            notes.push(Note { id, author, title, body, created, files: Attachment::of_note(&db, id).await? });
        }
        Ok(Page { next: rows.next().and(notes.last()).map(|last| last.id), notes })
    }

    /// Posts a note, and returns its id. It is for editors.
    #[procedure(
        http = "POST /orgs/{org}/notes",
        status = 201,
        guard = has_role(org, Role::Editor),
        rate_limit(limit = 200, window = "1h", key = "user"),
    )]
    async fn post(
        &self,
        cx: &Context,
        #[extract] User(user): User,
        org: u32,
        #[garde(length(chars, min = 1, max = 100))] title: String,
        #[garde(length(chars, min = 1, max = 10_000))] body: &str,
    ) -> Result<u32> {
        let mut tx = Tx::of(cx).await?;
        let insert =
            sqlx::query_scalar("INSERT INTO notes (org, author, title, body) VALUES (?, ?, ?, ?) RETURNING id");
        let note = insert.bind(org).bind(user).bind(&title).bind(body).fetch_one(&mut *tx.db).await?;
        announce(cx, &mut tx, org, Change::Posted { title })?;
        Ok(note)
    }

    /// Deletes a note with its files. An editor may delete their own, and an owner any.
    #[procedure(http = "DELETE /orgs/{org}/notes/{note}")]
    async fn delete(&self, cx: &Context, #[extract] User(user): User, org: u32, note: u32) -> Result<()> {
        let mut tx = Tx::of(cx).await?;
        let (title, author) = find(&mut *tx.db, org, note).await?;
        check_role(&mut *tx.db, cx, org, if author == user { Role::Editor } else { Role::Owner }).await?;
        cx.state::<Files>()?.delete_of_note(&mut tx, note).await?;
        sqlx::query("DELETE FROM notes WHERE id = ?").bind(note).execute(&mut *tx.db).await?;
        announce(cx, &mut tx, org, Change::Deleted { title })
    }

    /// Reminds the organisation of a note, in its feed, after a delay of up to a week. It is for editors.
    #[procedure(
        http = "POST /orgs/{org}/notes/{note}/reminders",
        status = 202,
        guard = has_role(org, Role::Editor),
        rate_limit(limit = 50, window = "1d", key = "user"),
    )]
    async fn remind(
        &self,
        cx: &Context,
        #[extract] User(user): User,
        org: u32,
        note: u32,
        #[garde(range(max = 604_800))] seconds: u32,
    ) -> Result<()> {
        find(cx.state::<SqlitePool>()?, org, note).await?;
        let delay = Duration::from_secs(seconds.into());
        Ok(Reminders::deliver_queue(cx.publisher()).publish_after(delay, org, note, &user).await?)
    }
}
