//! Feeds and delayed jobs on three processes, while one of them and the broker are killed.
//!
//! Each node is this test program, running the same test with the broker's URL in its environment.

use std::{
    collections::HashSet,
    env,
    future::pending,
    net::SocketAddr,
    process::Stdio,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    sync::mpsc,
};
use wrpc::{Router, broker::Publisher, unit};

use super::{Server, connect, feeds::Numbers};
use crate::support::{LOCALHOST, eventually, peer::subscribe, serve, soon, ws::Ws};

const JOBS: u32 = 10_000;
const BROKER_URL: &str = "WRPC_TEST_NODE_OF";

struct Reminders;

#[unit]
impl Reminders {
    #[consumer(queue = "reminders", concurrency = 64)]
    fn remind(&self, n: u32, due: Duration) {
        println!("job {n} {}", if now() >= due { "due" } else { "early" });
    }
}

fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap()
}

#[tokio::test]
async fn on_redis() {
    survives("on_redis", Server::redis()).await;
}

#[tokio::test]
async fn on_jetstream() {
    survives("on_jetstream", Server::nats()).await;
}

async fn survives(test: &str, server: impl Future<Output = Server>) {
    if let Ok(url) = env::var(BROKER_URL) {
        let router = Router::builder().queues(connect(&url).await).unit(Numbers).unit(Reminders).build().unwrap();
        let served = serve(&router).await;
        println!("serving {}", served.address);
        return pending().await;
    }
    let mut server = server.await;
    let (sender, mut jobs) = mpsc::unbounded_channel();
    let start = || Node::start(test, &server, sender.clone());
    let (mut doomed, mut second, mut third) = tokio::join!(start(), start(), start());

    let publisher = Publisher::new(connect(&server.url()).await);
    let publish = async |n: u32| {
        // The jobs are due before, between and after the two crashes.
        let delay = Duration::from_millis(u64::from(1 + n % 40 * 100));
        Reminders::remind_queue(&publisher).publish_after(delay, n, now() + delay).await.unwrap();
    };
    stream::iter(0..JOBS).for_each_concurrent(100, publish).await;

    let (mut pushed, mut seen) = (Vec::new(), Vec::new());
    let mut follower = doomed.follow(None).await;
    for node in [&mut doomed, &mut second, &mut third] {
        node.push(&mut pushed, 10).await;
    }
    read(&mut follower, &mut seen, 20).await;
    doomed.process.kill().await.unwrap();
    third.push(&mut pushed, 10).await;

    // It resumes on a node that has never read the feed, and stays subscribed while the broker is down.
    let mut follower = second.follow(seen.last()).await;
    read(&mut follower, &mut seen, pushed.len()).await;
    server.restart().await;
    for node in [&mut second, &mut third] {
        eventually(async || node.try_push("is the broker back", 0).await.is_string()).await;
        node.push(&mut pushed, 10).await;
    }
    read(&mut follower, &mut seen, pushed.len()).await;
    assert_eq!(seen, pushed);
    let mut replayed = vec![pushed[0].clone()];
    read(&mut third.follow(pushed.first()).await, &mut replayed, pushed.len()).await;
    assert_eq!(replayed, pushed);

    let mut handled = HashSet::new();
    while handled.len() < JOBS as usize {
        let job = soon(jobs.recv()).await.unwrap();
        handled.insert(job.strip_suffix(" due").unwrap_or_else(|| panic!("job {job}")).parse::<u32>().unwrap());
    }
    assert!((0..JOBS).all(|n| handled.contains(&n)));
}

/// An event id and its value.
type Event = (Value, Value);

async fn read(follower: &mut Ws, seen: &mut Vec<Event>, total: usize) {
    while seen.len() < total {
        let packet = follower.receive().await;
        assert_eq!(packet["type"], "data", "{packet}");
        seen.push((packet["eventId"].clone(), packet["data"].clone()));
    }
}

struct Node {
    process: Child,
    address: SocketAddr,
    writer: Ws,
}

impl Node {
    async fn start(test: &str, server: &Server, jobs: mpsc::UnboundedSender<String>) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", &format!("queue::nodes::{test}"), "--nocapture"]).env(BROKER_URL, server.url());
        let mut process = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let address = loop {
            let line = soon(lines.next_line()).await.unwrap().expect("the node ended");
            if let Some((_, address)) = line.split_once("serving ") {
                break address.parse().unwrap();
            }
        };
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                line.strip_prefix("job ").into_iter().for_each(|job| drop(jobs.send(job.to_owned())));
            }
        });
        Self { process, address, writer: Ws::open(LOCALHOST, address, "/api", &[]).await.unwrap() }
    }

    async fn follow(&self, last: Option<&Event>) -> Ws {
        let mut socket = Ws::open(LOCALHOST, self.address, "/api", &[]).await.unwrap();
        let mut packet = subscribe(1, "numbers/follow", json!({ "key": "acme", "history": 100 }));
        if let Some((id, _)) = last {
            packet["lastEventId"] = id.clone();
        }
        socket.send(packet).await;
        socket
    }

    /// Returns the event id, or null after an error.
    async fn try_push(&mut self, key: &str, n: usize) -> Value {
        self.writer.call("numbers/push", json!({ "key": key, "n": n })).await["result"].take()
    }

    async fn push(&mut self, pushed: &mut Vec<Event>, count: usize) {
        for n in pushed.len()..pushed.len() + count {
            let id = self.try_push("acme", n).await;
            assert!(id.is_string());
            pushed.push((id, n.into()));
        }
    }
}
