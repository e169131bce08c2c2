//! Signing in and out. There is one account, and its password is no secret.

use std::time::Duration;

use futures_util::{Stream, stream};
use serde::Serialize;
use wrpc::{Context, Error, Identity, Result, unit};

pub(crate) const USER: &str = "ada";
pub(crate) const PASSWORD: &str = "lovelace";
/// The role that opens the limiter's console.
pub(crate) const OPERATOR: &str = "operator";

/// How often a watcher's bucket is looked at.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct Auth;

#[derive(Serialize)]
struct SignedIn {
    user: String,
    token: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Bucket {
    limit: u64,
    remaining: u64,
    window_ms: u128,
    /// Until the next attempt comes back.
    wait_ms: u128,
}

#[unit]
impl Auth {
    /// Checks a password and starts a session.
    #[procedure(access = "public", rate_limit(limit = 5, window = "60s"), http = "POST /login")]
    async fn login(&self, cx: &Context, user: String, password: String) -> Result<SignedIn> {
        if user != USER || password != PASSWORD {
            return Err(Error::new(401, "Wrong user or password"));
        }
        let token = cx.sign_in(Identity::new(&user).with_role(OPERATOR)).await?;
        Ok(SignedIn { user, token })
    }

    /// Shows the caller's bucket of `auth/login`, and takes nothing from it.
    #[subscription(access = "public", rate_limit(limit = 60, window = "1m"), max_open = 20)]
    fn bucket(&self, cx: &Context) -> Result<impl Stream<Item = Result<Bucket>>> {
        let login = cx.limiter().limit_named("auth/login")?;
        Ok(stream::unfold((login, Duration::ZERO), move |(login, pause)| async move {
            cx.clock().sleep(pause).await;
            let bucket = login.peek(cx).await.map(|seen| Bucket {
                limit: seen.limit(),
                remaining: seen.remaining(),
                window_ms: seen.window().as_millis(),
                wait_ms: seen.wait().as_millis(),
            });
            Some((bucket, (login, POLL_INTERVAL)))
        }))
    }

    /// Tells who is signed in.
    #[procedure(rate_limit(limit = 60, window = "1m", key = "user"), http = "GET /me")]
    async fn me(&self, cx: &Context) -> Result<String> {
        Ok(cx.require_session()?.user().to_owned())
    }

    /// Sends nothing, and ends when the session does.
    #[subscription(rate_limit(limit = 60, window = "1m"))]
    fn session(&self) -> impl Stream<Item = ()> {
        stream::pending()
    }

    /// Ends the session.
    #[procedure(rate_limit(limit = 10, window = "1m", key = "user"), http = "POST /logout", status = 204)]
    async fn logout(&self, cx: &Context) -> Result<()> {
        cx.sign_out().await
    }
}
