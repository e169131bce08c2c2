//! A small team workspace: organisations whose members share notes and files, and ask questions of them.

mod account;
mod activity;
mod answers;
mod db;
mod error;
mod files;
mod keys;
mod members;
mod notes;
mod orgs;
mod reminders;

use std::{error::Error, fs::DirBuilder, path::Path};

use wrpc::{Hooks, Router, broker::MemoryBroker, policy, schema::Api};

/// Puts the application together. Copies that have the same directory and the same Redis work as one.
pub async fn router(data: &Path, redis_url: Option<&str>) -> Result<Router, Box<dyn Error>> {
    let mut directory = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut directory, 0o700);
    directory.recursive(true).create(data)?;
    let pool = db::open(data).await?;

    let builder = match redis_url {
        Some(url) => Router::builder().redis(url, "workspace").await?,
        None => Router::builder().queues(MemoryBroker::new()),
    };
    let builder = builder
        .unit(account::Account)
        .unit(activity::Activity)
        .unit(answers::Answers)
        .unit(files::Files { directory: data.join("files") })
        .unit(keys::Keys)
        .unit(members::Members)
        .unit(notes::Notes)
        .unit(orgs::Orgs)
        .unit(reminders::Reminders)
        .console("operator")
        .state(pool.clone())
        .hooks(Hooks::new().around(db::transaction))
        .authenticator(move |key| keys::authenticate(pool.clone(), key))
        .ceiling_limit(policy!(name = "address", limit = 6000, window = "1m"))
        .ceiling_limit(policy!(name = "user", limit = 1200, window = "1m", key = "user"))
        .connect_limit(policy!(name = "connect", limit = 300, window = "1m"));
    Ok(builder.build()?)
}

/// What the front end's types and the documentation are made from.
pub fn api(router: &Router) -> Api {
    Api::new("Workspace API", env!("CARGO_PKG_VERSION"))
        .description("Make an API key in the workspace, and send it as `Authorization: Bearer <key>`.")
        .units_of(router)
}
