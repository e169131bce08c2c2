//! A `redis-server`, or a cluster of three, on loopback, for as long as the value lives.

use std::{
    hash::{BuildHasher, RandomState},
    net::{Ipv4Addr, TcpListener},
    process::{Child, Command, Stdio},
    time::Duration,
};

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;
use wrpc::limit::RedisStore;

const SLOTS: usize = 16_384;

/// Redis's cluster bus listens this far above its port.
const BUS_OFFSET: u16 = 10_000;

pub(crate) struct Redis {
    nodes: Vec<Node>,
}

struct Node {
    process: Child,
    port: u16,
    directory: TempDir,
    options: Vec<String>,
}

impl Redis {
    pub(crate) async fn start() -> Self {
        Self::with_options(&[]).await
    }

    /// One server with these extra command-line options.
    pub(crate) async fn with_options(options: &[&str]) -> Self {
        Self { nodes: vec![Node::start(options).await] }
    }

    pub(crate) async fn cluster() -> Self {
        let mut nodes: Vec<Node> = Vec::new();
        for index in 0..3 {
            let node = Node::start(&["--cluster-enabled", "yes"]).await;
            let slots: String = (index * SLOTS / 3..(index + 1) * SLOTS / 3).map(|slot| format!(" {slot}")).collect();
            node.query::<()>(&format!("CLUSTER ADDSLOTS{slots}")).await.unwrap();
            node.query::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1)).await.unwrap();
            for other in &nodes {
                node.query::<()>(&format!("CLUSTER MEET 127.0.0.1 {}", other.port)).await.unwrap();
            }
            nodes.push(node);
        }
        let cluster = Self { nodes };
        cluster.ready().await;
        cluster
    }

    pub(crate) fn url(&self) -> String {
        self.nodes[0].url()
    }

    /// A store that goes by the router's clock, with a deadline that a busy machine does not trip.
    pub(crate) async fn store(&self) -> RedisStore {
        RedisStore::builder(self.url()).router_clock().deadline(Duration::from_secs(30)).connect().await.unwrap()
    }

    /// Sends `command`, split at spaces, to the first node.
    pub(crate) async fn query<T: FromRedisValue>(&self, command: &str) -> T {
        self.nodes[0].query(command).await.unwrap()
    }

    /// Sends `command` to each node.
    pub(crate) async fn query_all<T: FromRedisValue>(&self, command: &str) -> Vec<T> {
        let mut answers = Vec::new();
        for node in &self.nodes {
            answers.push(node.query(command).await.unwrap());
        }
        answers
    }

    pub(crate) async fn flush(&self) {
        self.query_all::<()>("FLUSHALL").await;
    }

    /// From now on, connections are accepted but nothing is answered.
    pub(crate) fn pause(&self) {
        self.signal("STOP");
    }

    pub(crate) fn resume(&self) {
        self.signal("CONT");
    }

    pub(crate) fn kill(&mut self) {
        self.nodes.iter_mut().for_each(Node::kill);
    }

    /// Kills what still runs, and starts again on the same ports and files.
    pub(crate) async fn restart(&mut self) {
        for node in &mut self.nodes {
            node.kill();
            node.process = spawn(node.port, &node.directory, &node.options);
            assert!(node.came_up().await, "redis-server did not start again on port {}", node.port);
        }
        self.ready().await;
    }

    fn signal(&self, name: &str) {
        for node in &self.nodes {
            // The shell's own `kill`, since a minimal system has no other.
            let status = Command::new("sh").args(["-c", &format!("kill -{name} {}", node.process.id())]).status();
            assert!(status.unwrap().success());
        }
    }

    async fn ready(&self) {
        if self.nodes.len() > 1 {
            let formed = async || {
                self.query_all::<String>("CLUSTER INFO").await.iter().all(|info| info.contains("cluster_state:ok"))
            };
            eventually("the cluster forms", formed).await;
        }
    }
}

impl Node {
    async fn start(options: &[&str]) -> Self {
        let options: Vec<String> = options.iter().map(ToString::to_string).collect();
        // Another test may take the port first.
        for _ in 0..5 {
            let (port, directory) = (free_port(), TempDir::new().unwrap());
            let process = spawn(port, &directory, &options);
            let mut node = Self { process, port, directory, options: options.clone() };
            if node.came_up().await {
                return node;
            }
        }
        panic!("redis-server does not start with {options:?}");
    }

    async fn came_up(&mut self) -> bool {
        let own = format!("process_id:{}\r", self.process.id());
        let mut running = true;
        eventually("redis-server starts", async || {
            running = self.process.try_wait().unwrap().is_none();
            let info = self.query::<String>("INFO").await;
            !running || info.is_ok_and(|info| info.contains(&own) && info.contains("\nloading:0"))
        })
        .await;
        running
    }

    fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    async fn query<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        let config = redis::AsyncConnectionConfig::new().set_response_timeout(Some(Duration::from_secs(30)));
        let config = config.set_connection_timeout(Some(Duration::from_secs(30)));
        let client = redis::Client::open(self.url())?;
        let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
        redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).query_async(&mut connection).await
    }

    fn kill(&mut self) {
        // It may have ended already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(port: u16, directory: &TempDir, options: &[String]) -> Child {
    Command::new("redis-server")
        .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""])
        .args(options)
        .current_dir(directory)
        .stdout(Stdio::null())
        .spawn()
        .expect("these tests need `redis-server`, which `tests/run` installs")
}

/// A port below those that the system hands out, so that nothing takes it while its server restarts.
pub(crate) fn free_port() -> u16 {
    let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
    let random = RandomState::new();
    let mut ports = (0..1000).map(|attempt| 10_000 + (random.hash_one(attempt) % 10_000) as u16);
    ports.find(|&port| is_free(port) && is_free(port + BUS_OFFSET)).expect("no free port")
}

/// Waits for something that another process brings about.
pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait)
        .await
        .unwrap_or_else(|_| panic!("gave up waiting until {what}"));
}
