//! One node of a cluster, for the tests of concurrency limits. Its arguments are a Redis URL and a directory.
//!
//! Each running handler has a file in `running/`, and leaves one in `seen/` that is named for how many it found there.
//! The node prints its port, and ends when its standard input closes.

use std::{
    fs, io,
    path::PathBuf,
    process,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use futures_util::{Stream, StreamExt, stream};
use tokio::net::TcpListener;
use wrpc::{
    Router, Server,
    limit::{Policy, RedisStore},
    policy, unit,
};

const WORK: Policy = policy!(name = "work", concurrency = 3, wait = "100ms");

struct Node {
    directory: PathBuf,
    calls: AtomicU64,
}

struct Running(PathBuf);

#[unit(access = "public", concurrency_limit(policy = WORK))]
impl Node {
    #[procedure]
    async fn work(&self, millis: u64) {
        let _running = self.enter();
        tokio::time::sleep(Duration::from_millis(millis)).await;
    }

    #[procedure(abort_on_cancel)]
    async fn abortable(&self, millis: u64) {
        self.work(millis).await;
    }

    #[subscription]
    fn hold(&self) -> impl Stream<Item = ()> {
        let running = self.enter();
        stream::iter([()]).chain(stream::pending()).inspect(move |()| {
            let _running = &running;
        })
    }

    fn enter(&self) -> Running {
        let (running, seen) = (self.directory.join("running"), self.directory.join("seen"));
        let file = running.join(format!("{}-{}", process::id(), self.calls.fetch_add(1, Relaxed)));
        fs::write(&file, "").unwrap();
        fs::write(seen.join(fs::read_dir(running).unwrap().count().to_string()), "").unwrap();
        Running(file)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        fs::remove_file(&self.0).unwrap();
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = std::env::args().skip(1);
    let (url, directory) = args.next().zip(args.next()).ok_or("usage: leasing-node REDIS_URL DIRECTORY")?;
    // A busy test machine must not pass for an outage.
    let store = RedisStore::builder(url).deadline(Duration::from_secs(30)).connect().await?;
    let node = Node { directory: directory.into(), calls: AtomicU64::new(0) };
    let router = Router::builder().unit(node).limit_store(store).build()?;

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?.port());
    let input = tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink()));
    Ok(Server::new(router).shutdown_on(async { drop(input.await) }).serve(listener).await?)
}
