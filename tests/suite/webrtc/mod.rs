//! What is particular to WebRTC. Everything stays on loopback.

mod bad_input;
mod elsewhere;
mod handshakes;
mod links;
pub(crate) mod raw;
mod signaling;

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use futures_util::{SinkExt, Stream, StreamExt, stream};
use serde_json::{Value, json};
use wrpc::{
    Context, Identity, Result, Router, RouterBuilder,
    client::dial::{Dial, Options, Wire},
    transport::{Packet, webrtc::Signaling},
    unit,
};

use crate::support::{
    peer::{Gate, Journal, call},
    soon,
};

#[derive(Default)]
struct App {
    gate: Gate,
    journal: Journal,
    produced: Arc<AtomicUsize>,
}

#[unit(access = "public")]
impl App {
    #[procedure]
    fn echo(&self, text: String) -> String {
        text
    }

    #[procedure]
    fn who(&self, cx: &Context) -> Value {
        let user = cx.session().map(|session| session.user().to_owned());
        json!({ "address": cx.caller().address(), "transport": cx.caller().transport(), "user": user })
    }

    #[procedure]
    async fn sign_in(&self, cx: &Context, user: String) -> Result<String> {
        cx.sign_in(Identity::new(user)).await
    }

    #[procedure]
    async fn sign_out(&self, cx: &Context) -> Result<()> {
        cx.sign_out().await
    }

    #[procedure(rate_limit(limit = 1, window = "1h"))]
    fn once_per_address(&self) {}

    #[procedure(access = "session", rate_limit(limit = 1, window = "1h", key = "session"))]
    fn once_per_session(&self) {}

    #[procedure]
    async fn slow(&self) -> String {
        self.journal.note("started");
        self.gate.pass().await;
        "x".repeat(500_000)
    }

    #[subscription]
    fn flood(&self) -> impl Stream<Item = String> {
        stream::repeat_with(|| {
            self.produced.fetch_add(1, Ordering::Relaxed);
            "x".repeat(4000)
        })
    }
}

fn builder() -> RouterBuilder {
    Router::builder().unit(Signaling::any_room().public()).unit(App::default())
}

fn app(router: &Router) -> &App {
    router.state().unwrap()
}

fn links(router: &Router) -> usize {
    router.connections().iter().filter(|connection| connection.caller().transport() == "webrtc").count()
}

fn tasks() -> usize {
    tokio::runtime::Handle::current().metrics().num_alive_tasks()
}

async fn open(dialer: &impl Dial, token: Option<&str>) -> Result<Wire> {
    let options = Options::default();
    options.set_token(token.map(String::from));
    soon(dialer.dial(&options)).await
}

async fn send(wire: &mut Wire, packet: Value) {
    soon(wire.send(Packet::new(packet.to_string()))).await.unwrap();
}

async fn next(wire: &mut Wire) -> Option<Value> {
    Some(serde_json::from_slice(&soon(wire.next()).await?.unwrap()).unwrap())
}

async fn ask(wire: &mut Wire, method: &str, args: Value) -> Value {
    send(wire, call(1, method, args)).await;
    next(wire).await.expect("the link is closed")
}
