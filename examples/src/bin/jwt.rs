//! An application's own tokens: JWTs, verified by an authenticator, with a limit per verified user.
//!
//! ```sh
//! JWT_SECRET=$(openssl rand -hex 32) cargo run -p wrpc-examples --bin jwt    # prints a token
//! curl 127.0.0.1:8000/api/plan -H "Authorization: Bearer $TOKEN"
//! ```

use std::time::{Duration, UNIX_EPOCH};

use jsonwebtoken::{DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};
use wrpc::{Context, Identity, Result, Router, Server, unit};

#[derive(Serialize, Deserialize)]
struct Claims {
    sub: String,
    exp: u32,
    plan: String,
}

struct Account;

#[unit]
impl Account {
    #[procedure(rate_limit(limit = 5, window = "60s", key = "user"), http = "GET /plan")]
    fn plan(&self, cx: &Context) -> Result<String> {
        Ok(cx.require_session()?.data::<Claims>()?.plan)
    }
}

/// A token that does not verify leaves its caller anonymous.
fn verify(token: &str, key: &DecodingKey) -> Result<Option<Identity>> {
    let Ok(token) = jsonwebtoken::decode::<Claims>(token, key, &Validation::default()) else { return Ok(None) };
    let expiry = UNIX_EPOCH + Duration::from_secs(token.claims.exp.into());
    Identity::new(&token.claims.sub).with_expiry(expiry).with_data(&token.claims).map(Some)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let secret = std::env::var("JWT_SECRET").map_err(|_| "set JWT_SECRET to the key that signs tokens")?;
    let key = DecodingKey::from_secret(secret.as_bytes());
    let router = Router::builder().unit(Account).authenticator(move |token| std::future::ready(verify(&token, &key)));
    let listener = wrpc_examples::listen().await?;

    let in_an_hour = u32::try_from(jsonwebtoken::get_current_timestamp() + 3600)?;
    let claims = Claims { sub: "ada".into(), exp: in_an_hour, plan: "pro".into() };
    println!(
        "TOKEN={}",
        jsonwebtoken::encode(&Header::default(), &claims, &EncodingKey::from_secret(secret.as_bytes()))?
    );

    Server::new(router.build()?).serve(listener).await?;
    Ok(())
}
