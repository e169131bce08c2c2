//! What takes a process of its own: signals, file descriptors and memory.

use std::{net::SocketAddr, process::Stdio};

use futures_util::future::join_all;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    net::TcpListener,
    process::{Child, ChildStderr, Command},
};
use wrpc::Server;

use crate::{
    http::shop,
    support::{
        LOCALHOST, dial, eventually,
        http::{Request, call},
        soon,
        ws::Ws,
    },
};

const BE_THE_SERVER: &str = "WRPC_TEST_SERVER";

struct Process {
    child: Child,
    address: SocketAddr,
    _log: Lines<BufReader<ChildStderr>>,
}

impl Process {
    /// Runs the current test again in a child, where this call serves instead of returning.
    async fn start(descriptors: u32) -> Self {
        if std::env::var_os(BE_THE_SERVER).is_some() {
            let listener = TcpListener::bind((LOCALHOST, 0)).await.unwrap();
            eprintln!("{}", listener.local_addr().unwrap());
            Server::new(shop::router()).serve(listener).await.unwrap();
            std::process::exit(0);
        }
        let mut command = Command::new("sh");
        command
            .args(["-c", &format!("ulimit -n {descriptors} && exec \"$@\""), "sh"])
            .arg(std::env::current_exe().unwrap());
        command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]).env(BE_THE_SERVER, "1");
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
        let address = soon(log.next_line()).await.unwrap().unwrap().parse().unwrap();
        Self { child, address, _log: log }
    }

    async fn ws(&self) -> Ws {
        Ws::open(LOCALHOST, self.address, "/api", &[]).await.unwrap()
    }

    async fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id().unwrap());
        assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
    }

    fn own_file(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.child.id().unwrap())
    }

    fn heap_kib(&self) -> usize {
        let status = std::fs::read_to_string(self.own_file("status")).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        line.trim().trim_end_matches(" kB").parse().unwrap()
    }
}

#[tokio::test]
async fn a_signal_drains_and_a_second_one_stops_at_once() {
    let mut server = Process::start(256).await;
    let (mut busy, mut quiet) = (server.ws().await, server.ws().await);
    busy.send(call("shop/wait", json!({}))).await;
    busy.send(json!({ "type": "ping" })).await;
    busy.receive().await;

    server.signal("TERM").await;
    assert_eq!(quiet.close_code().await, 1001);
    assert!(server.child.try_wait().unwrap().is_none());
    server.signal("INT").await;
    let exit = tokio::time::timeout(std::time::Duration::from_secs(15), server.child.wait());
    assert!(exit.await.expect("it waited for its deadline").unwrap().success());
}

#[tokio::test]
async fn service_returns_after_running_out_of_file_descriptors() {
    let server = Process::start(32).await;
    let mut early = server.ws().await;
    let crowd = join_all((0..48).map(|_| dial(LOCALHOST, server.address))).await;
    eventually(async || std::fs::read_dir(server.own_file("fd")).unwrap().count() >= 32).await;
    assert_eq!(early.call("shop/echo", json!({ "text": "a" })).await["result"], "a");
    drop(crowd);
    assert_eq!(Request::new(server.address, "GET", "/api/who").await.status, 200);
}

#[tokio::test]
async fn a_websocket_that_is_idle_after_a_large_call_holds_little_memory() {
    const SOCKETS: usize = 200;
    let server = Process::start(512).await;
    let open = async || {
        let mut socket = server.ws().await;
        assert!(socket.call("shop/echo", json!({ "text": "x".repeat(16 << 10) })).await["result"].is_string());
        socket
    };
    let mut sockets = vec![open().await];
    let before = server.heap_kib();
    for _ in 0..SOCKETS {
        sockets.push(open().await);
    }
    let grown = server.heap_kib().saturating_sub(before);
    assert!(grown < 10 * SOCKETS, "{grown} KiB for {SOCKETS} sockets");
}
