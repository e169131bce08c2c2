//! A `nats-server` with JetStream on loopback, for as long as the value lives.

use std::process::Stdio;

use futures_util::future::BoxFuture;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpStream,
};
use wrpc::{
    Router,
    broker::{Binding, NatsBroker},
    client::dial::{self, Dial, Options, Wire},
    transport::ForwardingHeader,
};

use super::{
    LOCALHOST,
    process::{Process, free_port},
};

pub(crate) struct Nats {
    process: Process,
    port: u16,
    directory: TempDir,
}

impl Nats {
    pub(crate) async fn start() -> Self {
        Self::with_config("").await
    }

    /// `config` is the text of its configuration file.
    pub(crate) async fn with_config(config: &str) -> Self {
        // Another test may take the port first.
        for _ in 0..5 {
            let (port, directory) = (free_port(), TempDir::new().unwrap());
            std::fs::write(directory.path().join("config"), format!("host: 127.0.0.1\n{config}")).unwrap();
            let mut nats = Self { process: spawn(port, &directory), port, directory };
            if nats.came_up().await {
                return nats;
            }
        }
        panic!("nats-server does not start");
    }

    pub(crate) fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    /// A new connection.
    pub(crate) async fn broker(&self) -> NatsBroker {
        NatsBroker::connect(&self.url()).await.unwrap()
    }

    /// A new connection of the bare client library.
    pub(crate) async fn client(&self) -> async_nats::Client {
        async_nats::connect(self.url()).await.unwrap()
    }

    /// Serves `router` as the service `test`, and gives its session dialer and its stateless one. Both call as 127.0.0.1.
    pub(crate) async fn serve(&self, router: &Router) -> [Gateway; 2] {
        let binding = Binding::new(router, "test").trust_gateway(ForwardingHeader::XForwardedFor);
        binding.start(self.broker().await).await.unwrap();
        let broker = self.broker().await;
        [dial::Broker::session(broker.clone(), "test"), dial::Broker::stateless(broker, "test")].map(Gateway)
    }

    pub(crate) fn kill(&mut self) {
        self.process.kill();
    }

    /// Kills it if it still runs, and starts it again on the same port and files.
    pub(crate) async fn restart(&mut self) {
        self.kill();
        self.process = spawn(self.port, &self.directory);
        assert!(self.came_up().await, "nats-server did not start again on port {}", self.port);
    }

    async fn came_up(&mut self) -> bool {
        let (port, own) = (self.port, name(&self.directory));
        self.process.came_up(async || greeting(port).await.is_ok_and(|greeting| greeting.contains(&own))).await
    }
}

/// Dials on behalf of 127.0.0.1.
pub(crate) struct Gateway(dial::Broker);

impl Dial for Gateway {
    fn transport(&self) -> &'static str {
        self.0.transport()
    }

    fn dial<'a>(&'a self, options: &'a Options) -> BoxFuture<'a, wrpc::Result<Wire>> {
        let mut options = options.clone();
        options.headers.insert("x-forwarded-for", "127.0.0.1".parse().unwrap());
        Box::pin(async move { self.0.dial(&options).await })
    }
}

async fn greeting(port: u16) -> std::io::Result<String> {
    let mut line = String::new();
    BufReader::new(TcpStream::connect((LOCALHOST, port)).await?).read_line(&mut line).await?;
    Ok(line)
}

fn name(directory: &TempDir) -> String {
    directory.path().file_name().unwrap().to_string_lossy().replace('.', "")
}

fn spawn(port: u16, directory: &TempDir) -> Process {
    Process::spawn("nats-server", |command| {
        command.args(["-js", "-a", "127.0.0.1", "-p", &port.to_string(), "-n", &name(directory), "-sd"]);
        command.arg(directory.path()).arg("-c").arg(directory.path().join("config")).stderr(Stdio::null())
    })
}
