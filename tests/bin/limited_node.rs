//! One node of a cluster, for the tests: it counts in the Redis at its first argument, and prints its port.
//! It ends when its standard input closes.

use std::{
    io,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use futures_util::{Stream, StreamExt, stream};
use tokio::net::TcpListener;
use wrpc::{Context, Error, Result, Router, Server, limit::RedisStore, unit};

#[derive(Default)]
struct Node {
    logins: AtomicUsize,
}

#[unit(access = "public")]
impl Node {
    #[procedure(rate_limit(limit = 1000, window = "1h"))]
    fn sliding(&self) {}

    #[procedure(rate_limit(limit = 1000, window = "1h", algorithm = "fixed"))]
    fn fixed(&self) {}

    #[procedure(rate_limit(limit = 1, window = "1h", algorithm = "token_bucket", burst = 1000))]
    fn bucket(&self) {}

    #[procedure(rate_limit(limit = 2, window = "60s", count = "failures"))]
    async fn login(&self) -> Result<()> {
        self.logins.fetch_add(1, Relaxed);
        tokio::time::sleep(Duration::from_millis(200)).await;
        Err(Error::new(401, "Wrong password"))
    }

    /// Sets its cost, and says so. With `waits`, it then ends only when its caller gives up.
    #[subscription(rate_limit(name = "tokens", limit = 1_000_000_000_000_000, window = "1h", cost = 1000))]
    fn generate(&self, cx: &Context, tokens: u64, waits: bool) -> Result<impl Stream<Item = u64> + use<>> {
        cx.set_cost("tokens", tokens)?;
        Ok(stream::iter([tokens]).chain(stream::pending()).take(if waits { 2 } else { 1 }))
    }

    #[procedure]
    fn logins(&self) -> usize {
        self.logins.load(Relaxed)
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::args().nth(1).ok_or("usage: limited-node REDIS_URL")?;
    // A busy test machine must not pass for an outage.
    let store = RedisStore::builder(url).deadline(Duration::from_secs(30)).connect().await?;
    let router = Router::builder().unit(Node::default()).limit_store(store).build()?;

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?.port());
    let input = tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink()));
    Ok(Server::new(router).shutdown_on(async { drop(input.await) }).serve(listener).await?)
}
