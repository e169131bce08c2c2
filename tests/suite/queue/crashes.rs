//! Consumer processes and brokers that are killed in the middle of a backlog.
//!
//! The consumer's process is this test program, running the same test with the broker's URL in its environment.

use std::{collections::HashSet, env, future::pending, process::Stdio};

use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};
use wrpc::{Error, Result, Router, broker::Publisher, unit};

use super::{Server, connect, take};
use crate::support::{eventually, soon};

const MESSAGES: u32 = 10_000;
const BROKER_URL: &str = "WRPC_TEST_CONSUME_FROM";

fn is_poison(n: u32) -> bool {
    n % 1000 == 999
}

struct Jobs;

#[unit]
impl Jobs {
    #[consumer(queue = "jobs", concurrency = 64)]
    async fn run(&self, n: u32) -> Result<()> {
        tokio::task::yield_now().await;
        if is_poison(n) {
            return Err(Error::new(422, "Poison"));
        }
        println!("handled {n}");
        Ok(())
    }
}

#[tokio::test]
async fn jetstream_loses_nothing() {
    loses_nothing("jetstream_loses_nothing", Server::nats()).await;
}

#[tokio::test]
async fn redis_loses_nothing() {
    loses_nothing("redis_loses_nothing", Server::redis()).await;
}

async fn loses_nothing(test: &str, server: impl Future<Output = Server>) {
    if let Ok(url) = env::var(BROKER_URL) {
        Router::builder().queues(connect(&url).await).unit(Jobs).build().unwrap();
        return pending().await;
    }
    let mut server = server.await;
    let publisher = Publisher::new(connect(&server.url()).await);
    let publish = async |n| publisher.publish("jobs", &json!({ "n": n })).await.unwrap();
    stream::iter(0..MESSAGES).for_each_concurrent(100, publish).await;

    let mut handled = HashSet::new();
    for count in [1000, 3000] {
        let mut consumer = Consumer::start(test, &server);
        consumer.read_until(&mut handled, count).await;
        consumer.process.kill().await.unwrap();
        while consumer.read(&mut handled).await {}
    }
    let mut consumer = Consumer::start(test, &server);
    let count = handled.len() + 100;
    consumer.read_until(&mut handled, count).await;
    server.restart().await;
    let (poison, sound): (HashSet<_>, HashSet<_>) = (0..MESSAGES).partition(|n| is_poison(*n));
    consumer.read_until(&mut handled, sound.len()).await;
    assert!(handled == sound);

    let drain = async {
        while consumer.read(&mut handled).await {}
        panic!("the consumer ended");
    };
    tokio::select! { () = eventually(async || server.stored("jobs").await == 0) => {}, () = drain => {} }
    let mut dead_letters = connect(&server.url()).await.open("jobs.dlq").await.unwrap();
    let letters = take(&mut dead_letters, server.stored("jobs.dlq").await as usize).await;
    let number = |body: &[u8]| serde_json::from_slice::<serde_json::Value>(body).unwrap()["n"].as_u64().unwrap() as u32;
    assert_eq!(letters.iter().map(|letter| number(&letter.message().body)).collect::<HashSet<_>>(), poison);
}

struct Consumer {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Consumer {
    fn start(test: &str, server: &Server) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", &format!("queue::crashes::{test}"), "--nocapture"]).env(BROKER_URL, server.url());
        let mut process = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        Self { lines: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    /// Reads a line, if there is one to come.
    async fn read(&mut self, handled: &mut HashSet<u32>) -> bool {
        let Some(line) = soon(self.lines.next_line()).await.unwrap() else { return false };
        handled.extend(line.split_once("handled ").map(|(_, n)| n.parse::<u32>().unwrap()));
        true
    }

    async fn read_until(&mut self, handled: &mut HashSet<u32>, count: usize) {
        while handled.len() < count {
            assert!(self.read(handled).await, "the consumer ended");
        }
    }
}
