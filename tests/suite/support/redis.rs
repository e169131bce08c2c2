//! A `redis-server`, or a cluster of three, on loopback, for as long as the value lives.

use std::{
    process::{Command, Stdio},
    time::Duration,
};

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;
use wrpc::limit::RedisStore;

use super::{
    process::{Process, free_port},
    wait::eventually,
};

const SLOTS: usize = 16_384;

pub(crate) struct Redis {
    nodes: Vec<Node>,
}

struct Node {
    process: Process,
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
            query::<()>(node.port, &format!("CLUSTER ADDSLOTS{slots}")).await.unwrap();
            query::<()>(node.port, &format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1)).await.unwrap();
            for other in &nodes {
                query::<()>(node.port, &format!("CLUSTER MEET 127.0.0.1 {}", other.port)).await.unwrap();
            }
            nodes.push(node);
        }
        let cluster = Self { nodes };
        cluster.ready().await;
        cluster
    }

    pub(crate) fn url(&self) -> String {
        url(self.nodes[0].port)
    }

    /// A store that goes by the router's clock, with a deadline that a busy machine does not trip.
    pub(crate) async fn store(&self) -> RedisStore {
        RedisStore::builder(self.url()).router_clock().deadline(Duration::from_secs(30)).connect().await.unwrap()
    }

    /// Sends `command`, split at spaces, to the first node.
    pub(crate) async fn query<T: FromRedisValue>(&self, command: &str) -> T {
        query(self.nodes[0].port, command).await.unwrap()
    }

    /// Sends `command` to each node.
    pub(crate) async fn query_all<T: FromRedisValue>(&self, command: &str) -> Vec<T> {
        let mut answers = Vec::new();
        for node in &self.nodes {
            answers.push(query(node.port, command).await.unwrap());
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
        self.nodes.iter_mut().for_each(|node| node.process.kill());
    }

    /// Kills what still runs, and starts again on the same ports and files.
    pub(crate) async fn restart(&mut self) {
        for node in &mut self.nodes {
            node.process.kill();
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
            eventually(formed).await;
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
        let (port, own) = (self.port, format!("process_id:{}\r", self.process.id()));
        let is_ready = |info: String| info.contains(&own) && info.contains("\nloading:0");
        self.process.came_up(async || query(port, "INFO").await.is_ok_and(is_ready)).await
    }
}

fn url(port: u16) -> String {
    format!("redis://127.0.0.1:{port}")
}

async fn query<T: FromRedisValue>(port: u16, command: &str) -> RedisResult<T> {
    let config = redis::AsyncConnectionConfig::new().set_response_timeout(Some(Duration::from_secs(30)));
    let config = config.set_connection_timeout(Some(Duration::from_secs(30)));
    let client = redis::Client::open(url(port))?;
    let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
    redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).query_async(&mut connection).await
}

fn spawn(port: u16, directory: &TempDir, options: &[String]) -> Process {
    Process::spawn("redis-server", |command| {
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""]).args(options);
        command.current_dir(directory).stdout(Stdio::null())
    })
}
