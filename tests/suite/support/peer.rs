//! A client that sends and reads raw packets on a port, and gates that hold a handler until a test opens them.

use std::{net::IpAddr, sync::Arc};

use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};
use wrpc::{Caller, Router, transport::Port};

use super::soon;

/// On a runtime of one thread, lets every other task run until it has nothing left to do.
pub(crate) async fn settle() {
    for _ in 0..200 {
        tokio::task::yield_now().await;
    }
}

pub(crate) fn host(last: u8) -> Caller {
    Caller::from_address(IpAddr::from([192, 0, 2, last]))
}

pub(crate) fn call(id: impl Into<Value>, method: &str, args: Value) -> Value {
    json!({"type": "call", "id": id.into(), "method": method, "args": args})
}

pub(crate) fn subscribe(id: impl Into<Value>, method: &str, args: Value) -> Value {
    json!({"type": "subscribe", "id": id.into(), "method": method, "args": args})
}

/// The code and the reason of a packet's error.
pub(crate) fn refusal(packet: &Value) -> (u64, &str) {
    let error = &packet["error"];
    (
        error["code"].as_u64().unwrap_or_else(|| panic!("no error: {packet}")),
        error["details"]["reason"].as_str().unwrap_or(""),
    )
}

pub(crate) struct Peer(pub(crate) Port);

impl Peer {
    pub(crate) async fn new(router: &Router, caller: Caller) -> Self {
        Self(router.port(caller).await.unwrap())
    }

    pub(crate) async fn send(&self, packet: Value) {
        soon(self.0.send(packet.to_string())).await.unwrap();
    }

    pub(crate) async fn recv(&mut self) -> Value {
        serde_json::from_str(&soon(self.0.recv()).await.expect("the port is closed")).unwrap()
    }

    pub(crate) async fn ask(&mut self, packet: Value) -> Value {
        self.send(packet).await;
        self.recv().await
    }

    pub(crate) async fn call(&mut self, method: &str, args: Value) -> Value {
        self.ask(call("call", method, args)).await
    }

    /// Shows that the server has read all that was sent, and has nothing to say yet.
    pub(crate) async fn quiet(&mut self) {
        assert_eq!(self.ask(json!({"type": "ping"})).await, json!({"type": "pong"}));
    }
}

#[derive(Clone)]
pub(crate) struct Gate(Arc<Semaphore>);

impl Default for Gate {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(0)))
    }
}

impl Gate {
    pub(crate) async fn pass(&self) {
        self.0.acquire().await.unwrap().forget();
    }

    pub(crate) fn open(&self, times: usize) {
        self.0.add_permits(times);
    }
}

/// What handlers and hooks did, in order.
#[derive(Clone, Default)]
pub(crate) struct Journal(watch::Sender<Vec<String>>);

impl Journal {
    pub(crate) fn note(&self, line: impl ToString) {
        self.0.send_modify(|lines| lines.push(line.to_string()));
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        self.0.borrow().clone()
    }

    /// Waits for `count` lines, and takes all there are.
    pub(crate) async fn take(&self, count: usize) -> Vec<String> {
        drop(soon(self.0.subscribe().wait_for(|lines| lines.len() >= count)).await);
        self.0.send_replace(Vec::new())
    }
}
