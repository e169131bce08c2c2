//! Signing in and out. There is one account, and its password is no secret.

use serde::Serialize;
use wrpc::{Context, Error, Identity, Result, unit};

pub(crate) const USER: &str = "ada";
pub(crate) const PASSWORD: &str = "lovelace";

pub(crate) struct Auth;

#[derive(Serialize)]
struct SignedIn {
    user: String,
    token: String,
}

#[unit]
impl Auth {
    /// Checks a password and starts a session.
    #[procedure(access = "public", rate_limit(limit = 5, window = "60s"), http = "POST /login")]
    async fn login(&self, cx: &Context, user: String, password: String) -> Result<SignedIn> {
        if user != USER || password != PASSWORD {
            return Err(Error::new(401, "Wrong user or password"));
        }
        let token = cx.sign_in(Identity::new(&user)).await?;
        Ok(SignedIn { user, token })
    }

    /// Tells who is signed in.
    #[procedure(rate_limit(limit = 60, window = "1m", key = "user"), http = "GET /me")]
    async fn me(&self, cx: &Context) -> Result<String> {
        Ok(cx.require_session()?.user().to_owned())
    }

    /// Ends the session.
    #[procedure(http = "POST /logout", status = 204)]
    async fn logout(&self, cx: &Context) -> Result<()> {
        cx.sign_out().await
    }
}
