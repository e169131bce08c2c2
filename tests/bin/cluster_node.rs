//! One node behind a proxy on 127.0.0.1, for the tests. It prints a line when it listens, and then the number of each
//! call that it runs.

use std::time::Duration;

use tokio::net::TcpListener;
use wrpc::{Context, Identity, Result, Router, Server, limit::RedisStore, session::RedisSessions, unit};

struct Node;

#[unit]
impl Node {
    #[procedure(access = "public")]
    async fn sign_in(&self, cx: &Context) -> Result<String> {
        cx.sign_in(Identity::new("ada")).await
    }

    #[procedure]
    async fn sign_out(&self, cx: &Context) -> Result<()> {
        cx.sign_out().await
    }

    #[procedure]
    fn me(&self) {}

    /// Slow enough that a shutdown always finds some under way.
    #[procedure(rate_limit(limit = 100_000, window = "1h", algorithm = "fixed", key = "user"))]
    async fn work(&self, number: u64) -> u32 {
        println!("{number}");
        tokio::time::sleep(Duration::from_millis(30)).await;
        std::process::id()
    }

    #[procedure(rate_limit(limit = 5, window = "1h"))]
    fn scarce(&self) {}
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, url, address] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: cluster-node REDIS_URL ADDRESS".into());
    };
    // A busy test machine must not pass for an outage.
    let limits = RedisStore::builder(url).deadline(Duration::from_secs(30)).connect().await?;
    let sessions = RedisSessions::connect(url, "wrpc").await?;
    let router = Router::builder().unit(Node).limit_store(limits).session_store(sessions).build()?;

    let listener = TcpListener::bind(address).await?;
    println!("listening");
    Ok(Server::new(router).trust_proxy("127.0.0.1/32".parse()?).serve(listener).await?)
}
