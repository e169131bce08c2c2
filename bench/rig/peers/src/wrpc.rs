//! A hand-written loop in the wrpc dialect, with no limiter, dispatch table or concurrent handlers. It handles calls in
//! the connection's task, decodes an echo in one pass, and flushes when no more input is ready.

use std::sync::Mutex;

use axum::{Router, extract::Request, http::StatusCode, routing::get};
use futures_util::{FutureExt, SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        handshake::derive_accept_key,
        protocol::{Role, WebSocketConfig},
    },
};
use workload::{Document, Embedding, Method, Payload, Result};

use crate::{
    Count,
    protocol::{self, Codec, Envelope},
};

type Socket = WebSocketStream<TokioIo<Upgraded>>;
type Outbox = mpsc::Sender<Message>;

/// The name of binary packets in a subprotocol.
const PACKED: &str = "packed";
const QUEUE: usize = 1024;
static ROOM: Mutex<Vec<Outbox>> = Mutex::new(Vec::new());

#[derive(Deserialize)]
struct Packet<'a, Args> {
    #[serde(rename = "type")]
    kind: &'a str,
    id: &'a str,
    method: &'a str,
    args: Args,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Reply<'a, T> {
    Callback { id: &'a str, result: T },
    Data { id: &'a str, data: T },
    End { id: &'a str },
    Event { name: &'a str, data: T },
}

fn encode(reply: Reply<impl Serialize>, size_hint: usize) -> Result<Message> {
    let mut out = Vec::with_capacity(size_hint);
    serde_json::to_writer(&mut out, &reply)?;
    Ok(Message::text(String::from_utf8(out)?))
}

enum Answer<'a> {
    Reply(Message),
    Feed { id: &'a str, to: u64 },
}

fn values(id: &str, to: u64) -> impl Iterator<Item = Result<Message>> {
    let end: Reply<()> = Reply::End { id };
    (0..to).map(move |data| encode(Reply::Data { id, data }, 64)).chain([encode(end, 64)])
}

fn handle<'a>(text: &'a str, outbox: &Outbox) -> Result<Answer<'a>> {
    if let Ok(Packet::<Payload> { kind: "call", id, method: "bench/echo", args }) = serde_json::from_str(text) {
        return encode(Reply::Callback { id, result: args }, text.len()).map(Answer::Reply);
    }
    let Packet::<&RawValue> { kind, id, method, args } = serde_json::from_str(text)?;
    let echo = || serde_json::from_str::<Payload>(args.get());
    let reply = match (kind, method) {
        ("call", "bench/echo") => encode(Reply::Callback { id, result: echo()? }, text.len()),
        ("call", "bench/join") => {
            ROOM.lock().unwrap().push(outbox.clone());
            encode(Reply::Callback { id, result: true }, 64)
        }
        ("call", "bench/publish") => {
            let event = encode(Reply::Event { name: "bench/message", data: echo()? }, text.len())?;
            ROOM.lock().unwrap().retain(|member| member.try_send(event.clone()).is_ok());
            encode(Reply::Callback { id, result: true }, 64)
        }
        ("subscribe", "bench/count") => {
            return Ok(Answer::Feed { id, to: serde_json::from_str::<Count>(args.get())?.to });
        }
        _ => Err("unknown method".into()),
    };
    reply.map(Answer::Reply)
}

/// Echoes a binary packet with wrpc's own codec.
fn handle_packed(message: &[u8]) -> Result<Message> {
    fn echo<T: Method>(packet: &Envelope<'_>) -> Result<Message> {
        let value: T = packet.args()?.ok_or("no arguments")?.decode()?;
        Ok(Message::binary(Codec::Packed.callback(&packet.id()?, &value)?))
    }
    let protocol::Message::Single(packet) = Codec::Packed.parse(message)? else { return Err("a batch".into()) };
    match &*packet.method()? {
        Document::NAME => echo::<Document>(&packet),
        Embedding::NAME => echo::<Embedding>(&packet),
        _ => echo::<Payload>(&packet),
    }
}

enum Input {
    Client(Option<Message>),
    Event(Message),
}

async fn next(socket: &mut Socket, events: &mut mpsc::Receiver<Message>) -> Input {
    tokio::select! {
        biased;
        Some(event) = events.recv() => Input::Event(event),
        message = socket.next() => Input::Client(message.and_then(|message| message.ok())),
    }
}

async fn serve(mut socket: Socket) -> Result {
    let (outbox, mut events) = mpsc::channel(QUEUE);
    loop {
        let input = match next(&mut socket, &mut events).now_or_never() {
            Some(input) => input,
            None => {
                socket.flush().await?;
                next(&mut socket, &mut events).await
            }
        };
        match input {
            Input::Event(event) => socket.feed(event).await?,
            Input::Client(Some(Message::Text(text))) => match handle(&text, &outbox)? {
                Answer::Reply(reply) => socket.feed(reply).await?,
                Answer::Feed { id, to } => {
                    for value in values(id, to) {
                        socket.feed(value?).await?;
                    }
                }
            },
            Input::Client(Some(Message::Binary(bytes))) => socket.feed(handle_packed(&bytes)?).await?,
            Input::Client(_) => return Ok(()),
        }
    }
}

pub fn app() -> Router {
    // tungstenite zeroes its whole read buffer before every read, and the default is 128 KiB.
    let config = Some(WebSocketConfig::default().read_buffer_size(4096));
    let upgrade = move |mut request: Request| async move {
        let key = request.headers().get("sec-websocket-key").ok_or(StatusCode::BAD_REQUEST)?;
        let accept = [("sec-websocket-accept", derive_accept_key(key.as_bytes()))];
        let offers = request.headers().get("sec-websocket-protocol").and_then(|offers| offers.to_str().ok());
        let offers = offers.unwrap_or_default().split(',').map(str::trim);
        let packed = offers.filter(|offer| offer.contains(PACKED)).max_by_key(|offer| offer.len());
        let subprotocol = [("sec-websocket-protocol", packed.unwrap_or("wrpc.v1").to_owned())];
        let upgraded = hyper::upgrade::on(&mut request);
        tokio::spawn(async move {
            let socket = Socket::from_raw_socket(TokioIo::new(upgraded.await?), Role::Server, config).await;
            serve(socket).await
        });
        let fixed = [("connection", "upgrade"), ("upgrade", "websocket")];
        Ok::<_, StatusCode>((StatusCode::SWITCHING_PROTOCOLS, fixed, subprotocol, accept))
    };
    Router::new().route("/api", get(upgrade))
}
