//! The server's process, its broker, and the ways to reach it.

use std::{
    net::{Ipv4Addr, SocketAddr},
    process::Stdio,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    task::JoinHandle,
};
use wrpc::{
    Client,
    broker::NatsBroker,
    client::dial::{self, Dial, Options, Wire},
    transport::Packet,
};

use crate::{Result, ensure, in_time, server::Vitals};

pub(crate) type Way = (&'static str, Arc<dyn Dial>);

pub(crate) struct Site {
    pub(crate) address: SocketAddr,
    pub(crate) nats_url: String,
    /// WebSocket first.
    pub(crate) persistent: Vec<Way>,
    pub(crate) stateless: Vec<Way>,
    /// A WebSocket that stays open throughout.
    pub(crate) observer: Client,
    server: Child,
    /// Gives the number of lines.
    log: JoinHandle<u64>,
    started: Instant,
    _nats: Child,
}

impl Site {
    pub(crate) async fn start(memory_mib: u64, workers: usize) -> Result<Self> {
        let (nats, url) = in_time("starting nats-server", nats()).await?;
        let mut server = Command::new("sh")
            .args(["-c", &format!("ulimit -d {} && exec \"$@\"", memory_mib << 10), "sh"])
            .arg(std::env::current_exe()?)
            .args(["--serve", &url, "--workers", &workers.to_string()])
            .env("RUST_BACKTRACE", "0")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let mut log = BufReader::new(server.stderr.take().ok_or("no log")?).lines();
        let log = tokio::spawn(async move {
            let mut count = 0;
            while let Ok(Some(line)) = log.next_line().await {
                count += 1;
                if !(line.is_empty() || ["on purpose", "INFO"].iter().any(|word| line.contains(word))) {
                    eprintln!("server: {line}");
                }
            }
            count
        });
        let address = BufReader::new(server.stdout.take().ok_or("no output")?).lines().next_line().await?;
        let address: SocketAddr = address.ok_or("the server did not start")?.parse()?;

        let (base, broker) = (format!("http://{address}/api"), NatsBroker::connect(&url).await?);
        let ws = || dial::WebSocket::new(&base);
        Ok(Self {
            persistent: vec![
                ("ws", Arc::new(ws())),
                ("sse", Arc::new(dial::Sse::new(&base))),
                ("webtransport", Arc::new(dial::WebTransport::discover(&base))),
                ("webrtc", Arc::new(dial::WebRtc::new(ws()).bind(Ipv4Addr::LOCALHOST.into()))),
                ("nats session", Arc::new(dial::Broker::session(broker.clone(), "soak"))),
            ],
            stateless: vec![
                ("http", Arc::new(dial::Http::new(&base))),
                ("nats stateless", Arc::new(dial::Broker::stateless(broker, "soak"))),
            ],
            observer: Client::builder().dial(ws()).reconnect(false).timeout(Duration::from_secs(60)).connect().await?,
            address,
            nats_url: url,
            server,
            log,
            started: Instant::now(),
            _nats: nats,
        })
    }

    pub(crate) async fn vitals(&self) -> Result<Vitals> {
        Ok(self.observer.call("soak/vitals", ()).await?)
    }

    /// Waits until the server holds no more than it did `before`, its memory aside.
    pub(crate) async fn back_to(&self, before: Vitals) -> Result<Vitals> {
        let counts = |vitals: Vitals| [vitals.tasks, vitals.descriptors, vitals.connections, vitals.rooms];
        let began = Instant::now();
        loop {
            let now = self.vitals().await?;
            if counts(now).into_iter().zip(counts(before)).all(|(now, before)| now <= before) {
                return Ok(now);
            }
            // A peer whose goodbye is lost is found out by its silence, which takes the broker's sessions longest.
            ensure(began.elapsed() < Duration::from_secs(100), || format!("{before:?} has become {now:?}"))?;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    pub(crate) async fn stop(mut self) -> Result {
        self.observer.close().await;
        // Waiting closes the server's input.
        let status = self.server.wait().await?;
        ensure(status.success(), || format!("the server ended with {status}"))?;
        let (lines, seconds) = (self.log.await?, self.started.elapsed().as_secs());
        println!("The server logged {lines} lines in {seconds} s, and held nothing at its shutdown.");
        ensure(lines <= 100 + seconds, || "the log is flooded".into())
    }
}

/// Starts a broker on a port of its own choice, and gives its URL.
async fn nats() -> Result<(Child, String)> {
    let spawn = |program| {
        Command::new(program).args(["-a", "127.0.0.1", "-p", "-1"]).stderr(Stdio::piped()).kill_on_drop(true).spawn()
    };
    // Debian puts it where only root's `PATH` looks.
    let mut nats = spawn("nats-server").or_else(|_| spawn("/usr/sbin/nats-server"))?;
    let mut log = BufReader::new(nats.stderr.take().ok_or("no log")?).lines();
    while let Some(line) = log.next_line().await? {
        if let Some((_, address)) = line.split_once("Listening for client connections on ") {
            let url = format!("nats://{address}");
            tokio::spawn(async move { while let Ok(Some(_)) = log.next_line().await {} });
            return Ok((nats, url));
        }
    }
    Err("it ended".into())
}

/// A wire without a client, which would hide a second answer.
pub(crate) struct Raw(pub(crate) Wire);

impl Raw {
    pub(crate) async fn open((_, dialer): &Way) -> Result<Self> {
        Ok(Self(dialer.dial(&Options::default()).await?))
    }

    pub(crate) async fn send(&mut self, message: &Value) -> Result {
        Ok(self.0.send(Packet::new(message.to_string())).await?)
    }

    /// The packets of the next message.
    pub(crate) async fn receive(&mut self) -> Result<Vec<Value>> {
        Ok(match serde_json::from_slice(&self.0.next().await.ok_or("the server closed the connection")??)? {
            Value::Array(packets) => packets,
            packet => vec![packet],
        })
    }
}

/// A call or a subscription to a member of `soak`.
pub(crate) fn packet(kind: &str, id: u64, member: &str, args: Value) -> Value {
    json!({"type": kind, "id": id, "method": format!("soak/{member}"), "args": args})
}
