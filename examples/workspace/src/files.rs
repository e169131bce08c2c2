//! The files that are attached to notes. They stream to and from the disk, under names that no caller chose.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;
use sqlx::SqlitePool;
use wrpc::{Context, Download, ResultExt, State, Upload, unit};

use crate::{
    activity::{Change, announce},
    db::{Tx, random_id},
    error::{AppError, Result},
    members::{Role, check_role, has_role},
    notes,
};

#[derive(Serialize, JsonSchema)]
pub(crate) struct Attachment {
    id: String,
    name: String,
    /// In bytes.
    size: u32,
}

impl Attachment {
    pub(crate) async fn of_note(db: &SqlitePool, note: u32) -> Result<Vec<Self>> {
        let select = sqlx::query_as("SELECT id, name, size FROM files WHERE note = ? ORDER BY rowid").bind(note);
        Ok(select.fetch_all(db).await?.into_iter().map(|(id, name, size)| Self { id, name, size }).collect())
    }

    async fn record(&self, cx: &Context, org: u32, note: u32) -> Result<()> {
        let mut tx = Tx::of(cx).await?;
        // An upload can take long enough for its sender to be removed.
        check_role(&mut *tx.db, cx, org, Role::Editor).await?;
        let (title, _) = notes::find(&mut *tx.db, org, note).await?;
        let insert = sqlx::query("INSERT INTO files VALUES (?, ?, ?, ?)");
        insert.bind(&self.id).bind(note).bind(&self.name).bind(self.size).execute(&mut *tx.db).await?;
        announce(cx, &mut tx, org, Change::Attached { title, file: self.name.clone() })
    }
}

pub(crate) struct Files {
    pub(crate) directory: PathBuf,
}

/// The files of an organisation's notes.
#[unit(schema, guard = has_role(org, Role::Viewer))]
impl Files {
    /// Attaches a file of up to 50 MB to a note. It is for editors.
    #[procedure(
        http = "POST /orgs/{org}/notes/{note}/files",
        status = 201,
        max_upload = "50MB",
        guard = has_role(org, Role::Editor),
        rate_limit(name = "uploads", limit = 200, window = "1d", key = "user"),
        rate_limit(name = "upload-bytes", limit = "1GB", window = "1d", key = "user", cost = "bytes"),
    )]
    async fn attach(&self, cx: &Context, org: u32, note: u32, #[body] file: Upload) -> Result<Attachment> {
        let (id, name) = (random_id()?, file.name().unwrap_or("file").chars().take(200).collect());
        let size = file.save_in(&self.directory, &id).await?.try_into().or_internal()?;
        let attachment = Attachment { id, name, size };
        if let Err(error) = attachment.record(cx, org, note).await {
            tokio::fs::remove_file(self.directory.join(attachment.id)).await.or_internal()?;
            return Err(error);
        }
        Ok(attachment)
    }

    /// Downloads a file. A browser always saves it, so a page that someone uploaded never runs as this site.
    #[procedure(http = "GET /orgs/{org}/files/{id}")]
    async fn get(&self, #[extract] State(db): State<SqlitePool>, org: u32, id: &str) -> Result<Download> {
        let select = "SELECT name FROM files JOIN notes ON notes.id = note WHERE org = ? AND files.id = ?";
        let name: Option<String> = sqlx::query_scalar(select).bind(org).bind(id).fetch_optional(&*db).await?;
        let name = name.ok_or(AppError::Missing)?;
        Ok(Download::file_in(&self.directory, id).await?.with_name(name))
    }

    pub(crate) async fn delete_of_note(&self, tx: &mut Tx, note: u32) -> Result<()> {
        let delete = sqlx::query_scalar::<_, String>("DELETE FROM files WHERE note = ? RETURNING id").bind(note);
        for id in delete.fetch_all(&mut *tx.db).await? {
            let path = self.directory.join(id);
            tx.after_commit(async move { tokio::fs::remove_file(path).await.or_internal() });
        }
        Ok(())
    }
}
