//! Two node processes behind nginx, restarted in turn under load.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    process::Stdio,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
};

use futures_util::{SinkExt, StreamExt, future::join_all};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    task::JoinHandle,
};
use tokio_tungstenite::tungstenite::Message;

use crate::support::{
    LOCALHOST, eventually,
    http::{Reply, Request, call},
    nginx::Nginx,
    process::free_port,
    redis::Redis,
    soon,
    ws::Ws,
};

const CLIENT: [u8; 4] = [127, 0, 0, 9];

struct Node {
    child: Child,
    /// The numbers of the calls that it ran.
    ran: JoinHandle<Vec<u64>>,
}

impl Node {
    async fn start(redis: &Redis, address: SocketAddr) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cluster-node"));
        command.args([redis.url(), address.to_string()]).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        assert_eq!(soon(lines.next_line()).await.unwrap().as_deref(), Some("listening"));
        let ran = tokio::spawn(async move {
            let mut numbers = Vec::new();
            while let Some(line) = lines.next_line().await.unwrap() {
                numbers.push(line.parse().unwrap());
            }
            numbers
        });
        Self { child, ran }
    }

    async fn stop(mut self) -> Vec<u64> {
        let kill = format!("kill -TERM {}", self.child.id().unwrap());
        assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
        assert!(soon(self.child.wait()).await.unwrap().success());
        self.ran.await.unwrap()
    }
}

struct Load {
    proxy: SocketAddr,
    bearer: String,
    next: AtomicU64,
    /// Which process answered each call.
    answered: Mutex<BTreeMap<u64, u64>>,
    is_over: AtomicBool,
}

impl Load {
    async fn post(&self, method: &str, args: Value) -> Reply {
        let request = Request::new(self.proxy, "POST", "/api").from(CLIENT);
        request.header("authorization", &self.bearer).json(call(method, args)).await
    }

    async fn socket(&self) -> Result<Ws, Box<Reply>> {
        Ws::open(IpAddr::from(CLIENT), self.proxy, "/api", &[("authorization", &self.bearer)]).await
    }

    fn note(&self, number: u64, callback: &Value) {
        match callback["result"].as_u64() {
            Some(process) => drop(self.answered.lock().unwrap().insert(number, process)),
            None => assert_eq!(callback["error"]["code"], 503, "{callback}"),
        }
    }

    async fn over_http(&self) {
        while !self.is_over.load(SeqCst) {
            let number = self.next.fetch_add(1, SeqCst);
            let reply = self.post("node/work", json!({"number": number})).await;
            if reply.status != 502 {
                self.note(number, &reply.json());
            }
        }
    }

    async fn over_websockets(&self) {
        while !self.is_over.load(SeqCst) {
            match self.socket().await {
                Ok(socket) => self.until_closed(socket).await,
                Err(reply) => assert!(matches!(reply.status, 502 | 503), "{reply:?}"),
            }
        }
    }

    async fn until_closed(&self, mut socket: Ws) {
        while !self.is_over.load(SeqCst) {
            let number = self.next.fetch_add(1, SeqCst);
            // If it has closed, reading says so.
            drop(socket.stream.send(call("node/work", json!({"number": number})).to_string().into()).await);
            match soon(socket.stream.next()).await.unwrap().unwrap() {
                Message::Text(text) => self.note(number, &serde_json::from_str(&text).unwrap()),
                Message::Close(Some(frame)) => return assert_eq!(u16::from(frame.code), 1001),
                other => panic!("unexpected {other:?}"),
            }
        }
    }

    async fn reaches(&self, node: &Node) {
        let process = u64::from(node.child.id().unwrap());
        eventually(async || self.answered.lock().unwrap().values().filter(|by| **by == process).count() >= 20).await;
    }
}

#[tokio::test]
async fn no_accepted_call_is_lost_and_limits_and_sessions_hold() {
    let redis = Redis::start().await;
    let addresses = [(); 2].map(|()| SocketAddr::new(LOCALHOST, free_port()));
    let mut nodes = join_all(addresses.map(|address| Node::start(&redis, address))).await;
    let nginx = Nginx::start(addresses).await;
    let token = Request::new(nginx.address, "POST", "/api").json(call("node/sign_in", json!({}))).await.json();
    let (next, answered, is_over) = Default::default();
    let bearer = format!("Bearer {}", token["result"].as_str().unwrap());
    let load = Load { proxy: nginx.address, bearer, next, answered, is_over };

    let (mut ran, mut scarce) = (Vec::new(), Vec::new());
    let restart = async {
        join_all(nodes.iter().map(|node| load.reaches(node))).await;
        for address in addresses {
            scarce.push(load.post("node/scarce", json!({})).await.status);
            ran.extend(nodes.remove(0).stop().await);
            scarce.push(load.post("node/scarce", json!({})).await.status);
            nodes.push(Node::start(&redis, address).await);
            load.reaches(&nodes[1]).await;
            for _ in 0..2 {
                scarce.push(load.post("node/scarce", json!({})).await.status);
            }
        }
        load.is_over.store(true, SeqCst);
    };
    tokio::join!(
        restart,
        join_all([(); 6].map(|()| load.over_http())),
        join_all([(); 4].map(|()| load.over_websockets()))
    );
    assert_eq!(scarce, [200, 200, 200, 200, 200, 429, 429, 429]);

    // Every call that was answered has been charged once, to the one counter of both generations of nodes.
    let number = load.next.fetch_add(1, SeqCst);
    let last = load.post("node/work", json!({"number": number})).await;
    load.note(number, &last.json());
    let answered: Vec<u64> = load.answered.lock().unwrap().keys().copied().collect();
    assert_eq!(last.header("x-ratelimit-remaining"), Some(&*(100_000 - answered.len()).to_string()));

    let sockets = [load.socket().await.unwrap(), load.socket().await.unwrap()];
    assert_eq!(load.post("node/sign_out", json!({})).await.status, 200);
    for mut socket in sockets {
        eventually(async || socket.call("node/me", json!({})).await["error"]["code"] == 403).await;
    }

    ran.extend(join_all(nodes.into_iter().map(Node::stop)).await.concat());
    ran.sort_unstable();
    assert_eq!(ran, answered, "each call that ran was answered, and ran once");
}
