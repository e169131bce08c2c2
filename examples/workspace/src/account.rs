//! Signing up and in.

use argon2::{Argon2, PasswordHasher, PasswordVerifier};
use schemars::JsonSchema;
use serde::Serialize;
use sqlx::SqlitePool;
use tokio::task::spawn_blocking;
use wrpc::{Context, FromContext, Identity, ResultExt, State, unit};

use crate::{
    db::Tx,
    error::{AppError, Result},
};

/// The name of the caller, who has signed in or sent an API key.
pub(crate) struct User(pub(crate) String);

impl FromContext for User {
    async fn from_context(cx: &Context) -> wrpc::Result<Self> {
        Ok(Self(cx.require_session()?.user().into()))
    }
}

/// A name as it is stored. The limiter folds an `arg(..)` key in the same way.
pub(crate) fn canonical(name: &str) -> String {
    name.trim().to_lowercase()
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Me {
    name: String,
    /// Whether the user may open the limiter's console.
    is_operator: bool,
}

pub(crate) struct Account;

/// Accounts and their sessions.
#[unit(schema, access = "public")]
impl Account {
    /// Makes an account. The first one is the operator's.
    #[procedure(http = "POST /users", status = 201, queue(concurrency = 2), rate_limit(limit = 20, window = "1h"))]
    async fn sign_up(
        &self,
        cx: &Context,
        #[garde(pattern("^ *[A-Za-z0-9-]{2,20} *$"))] name: &str,
        #[garde(length(chars, min = 10, max = 200))] password: String,
    ) -> Result<()> {
        let hashing = spawn_blocking(move || Argon2::default().hash_password(password.as_bytes()));
        let (name, hash) = (canonical(name), hashing.await.or_internal()?.or_internal()?.to_string());
        let insert = "INSERT INTO users VALUES (?, ?, NOT EXISTS (SELECT 1 FROM users)) ON CONFLICT DO NOTHING";
        let inserted = sqlx::query(insert).bind(&name).bind(hash).execute(&mut *Tx::of(cx).await?.db).await?;
        if inserted.rows_affected() == 0 { Err(AppError::NameTaken { name }) } else { Ok(()) }
    }

    /// Starts a session, and over HTTP sets its cookie.
    #[procedure(
        http = "POST /session",
        queue(concurrency = 2),
        rate_limit(name = "sign-in", limit = 200, window = "1h"),
        rate_limit(name = "wrong-password", limit = 5, window = "15m", count = "failures", key = ["ip", arg(name)]),
    )]
    async fn sign_in(
        &self,
        cx: &Context,
        #[extract] State(db): State<SqlitePool>,
        #[garde(length(max = 100))] name: &str,
        #[garde(length(chars, max = 200))] password: String,
    ) -> Result<()> {
        let name = canonical(name);
        let select = sqlx::query_as("SELECT password_hash, is_operator FROM users WHERE name = ?").bind(&name);
        // An unknown name is answered sooner, which gives nothing away: signing up tells which names are taken.
        let (hash, is_operator): (String, bool) = select.fetch_optional(&*db).await?.ok_or(AppError::WrongPassword)?;
        let verifying = spawn_blocking(move || Argon2::default().verify_password(password.as_bytes(), hash.as_str()));
        verifying.await.or_internal()?.map_err(|_| AppError::WrongPassword)?;

        // An API key has neither role, so one that leaks can neither make more keys nor open the console.
        let identity = Identity::new(name).with_role("person");
        cx.sign_in(if is_operator { identity.with_role("operator") } else { identity }).await?;
        Ok(())
    }

    /// Ends the session, in every tab that has it.
    #[procedure(http = "DELETE /session")]
    async fn sign_out(&self, cx: &Context) -> wrpc::Result<()> {
        cx.sign_out().await
    }

    /// Tells who is calling, if anyone.
    #[procedure(http = "GET /me")]
    fn me(&self, cx: &Context) -> Option<Me> {
        cx.session().map(|session| Me { name: session.user().into(), is_operator: session.has_role("operator") })
    }
}
