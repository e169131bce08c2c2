//! A client on a port.

use std::{
    collections::HashMap,
    marker::PhantomData,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::{
    Error, Result, ResultExt,
    transport::{Packet, Port},
};

type Waiting = Mutex<HashMap<u64, mpsc::Sender<Value>>>;

/// A connection to a router, from [`connect`](super::connect). Dropping it and its subscriptions disconnects.
#[derive(Debug)]
pub struct Client {
    to_server: mpsc::Sender<Packet>,
    waiting: Arc<Waiting>,
    last_id: AtomicU64,
}

impl Client {
    pub(super) fn new(port: Port) -> Self {
        let Port { to_server, mut from_server } = port;
        let waiting = Arc::<Waiting>::default();
        let client = Self { to_server, waiting: Arc::clone(&waiting), last_id: AtomicU64::new(0) };
        tokio::spawn(async move {
            while let Some(packet) = from_server.recv().await {
                let packet: Value = serde_json::from_slice(packet.as_bytes()).unwrap_or_default();
                let Some(id) = packet["id"].as_u64() else { continue };
                let is_last = packet["type"] != "data";
                let asker = if is_last { waiting.lock().remove(&id) } else { waiting.lock().get(&id).cloned() };
                if let Some(asker) = asker {
                    drop(asker.send(packet).await);
                }
            }
            waiting.lock().clear();
        });
        client
    }

    /// Calls a procedure. `()` stands for no arguments.
    pub async fn call<T: DeserializeOwned>(&self, method: &str, args: impl Serialize) -> Result<T> {
        let (_, mut answers) = self.open("call", method, args).await?;
        read(answers.recv().await.ok_or_else(Error::disconnected)?, "result")
    }

    /// Opens a subscription. A refusal is its first and only item.
    pub async fn subscribe<T: DeserializeOwned>(&self, method: &str, args: impl Serialize) -> Result<Subscription<T>> {
        let (id, packets) = self.open("subscribe", method, args).await?;
        Ok(Subscription { id, packets, to_server: self.to_server.clone(), item: PhantomData })
    }

    /// Sends an event. Its handler starts before that of anything sent later.
    pub async fn emit(&self, name: &str, data: impl Serialize) -> Result<()> {
        self.send(json!({ "type": "event", "name": name, "data": data })).await
    }

    async fn open(&self, kind: &str, method: &str, args: impl Serialize) -> Result<(u64, mpsc::Receiver<Value>)> {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let (sender, packets) = mpsc::channel(1024);
        self.waiting.lock().insert(id, sender);
        self.send(json!({ "type": kind, "id": id, "method": method, "args": args })).await?;
        Ok((id, packets))
    }

    async fn send(&self, packet: Value) -> Result<()> {
        self.to_server.send(Packet::new(packet.to_string())).await.map_err(|_| Error::disconnected())
    }
}

/// The values of a subscription. Dropping it unsubscribes.
#[derive(Debug)]
pub struct Subscription<T> {
    id: u64,
    packets: mpsc::Receiver<Value>,
    to_server: mpsc::Sender<Packet>,
    item: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Subscription<T> {
    /// The next value, the error that ended the subscription, or `None` after its end.
    pub async fn next(&mut self) -> Option<Result<T>> {
        let packet = self.packets.recv().await?;
        (packet["type"] == "data" || packet.get("error").is_some()).then(|| read(packet, "data"))
    }
}

impl<T> Drop for Subscription<T> {
    fn drop(&mut self) {
        drop(self.to_server.try_send(Packet::new(json!({ "type": "unsubscribe", "id": self.id }).to_string())));
    }
}

fn read<T: DeserializeOwned>(mut packet: Value, field: &str) -> Result<T> {
    match packet["error"].take() {
        Value::Null => serde_json::from_value(packet[field].take()).or_internal(),
        error => Err(serde_json::from_value(error).or_internal()?),
    }
}
