//! A node with a console, for the browser's tests. It counts in the Redis at its first argument.
//!
//! The token `operator-token` has the role `operator`. Any other that begins with `user-` names its user in hexadecimal.

use std::time::{Duration, UNIX_EPOCH};

use tokio::net::TcpListener;
use wrpc::{
    Context, Identity, Router, Server,
    limit::{Quota, RedisStore},
    policy, unit,
};

struct Shop;

#[unit(access = "public")]
impl Shop {
    #[procedure(rate_limit(name = "search", limit = 20, window = "10s"))]
    fn search(&self) {}

    #[procedure(rate_limit(name = "api-keys", limit = 3, window = "1h", key = header("x-api-key"), trust_key))]
    fn quote(&self) {}

    #[procedure(
        access = "session",
        rate_limit(name = "orders", limit = 1, window = "1h", key = "user"),
        concurrency_limit(name = "checkouts", limit = 2, key = "user")
    )]
    fn order(&self) {}

    #[procedure(rate_limit(name = "reviews", limit = 2, window = "1m", shadow))]
    fn review(&self) {}

    #[procedure(rate_limit(name = "billed", limit = 9, window = "1 month", algorithm = "calendar", limit_with = plan))]
    fn report(&self) {}
}

fn plan(_: &Context) -> Quota {
    Quota::between(5, UNIX_EPOCH, UNIX_EPOCH + Duration::from_secs(3650 * 24 * 60 * 60))
}

fn identify(token: &str) -> Option<Identity> {
    if token == "operator-token" {
        return Some(Identity::new("grace").with_role("operator"));
    }
    let digits = token.strip_prefix("user-")?.as_bytes().chunks(2);
    let bytes = digits.map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
    Some(Identity::new(String::from_utf8(bytes.collect::<Option<_>>()?).ok()?))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::args().nth(1).ok_or("usage: console-node REDIS_URL")?;
    // A busy test machine must not pass for an outage.
    let store = RedisStore::builder(url).deadline(Duration::from_secs(30)).connect().await?;
    let router = Router::builder()
        .unit(Shop)
        .console("operator")
        .authenticator(async |token: String| Ok(identify(&token)))
        .ceiling_limit(policy!(name = "ceiling", limit = 6000, window = "1m"))
        .limit_store(store)
        .build()?;

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("Listening on http://{}", listener.local_addr()?);
    Ok(Server::new(router).trust_proxy("127.0.0.1/32".parse()?).serve(listener).await?)
}
