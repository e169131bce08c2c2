//! Dials a WebSocket.

use std::{
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::{Sink, Stream, future::BoxFuture};
use http::{
    HeaderValue, Method, StatusCode,
    header::{
        CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION, UPGRADE,
    },
};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tungstenite::{
    handshake::{client::generate_key, derive_accept_key},
    protocol::{
        CloseFrame, Role,
        frame::coding::{CloseCode, Control, Data, OpCode},
    },
};

use super::{Dial, Options, Wire, http_client::HttpClient, misconfigured, size_limit::SizeLimit, unreachable};
use crate::{
    Error, Result,
    protocol::{Capabilities, Packet},
    transport::ws::{self, LAST_PART, Message, PART, PARTS_OFFER, ReadError, Violation},
};

/// Opens a WebSocket.
#[derive(Clone, Debug)]
pub struct WebSocket {
    url: String,
}

impl WebSocket {
    /// Dials the server's base URL, such as `wss://example.com/api`. `https` and `http` are taken for `wss` and `ws`.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into() }
    }

    /// The handshake goes through the HTTP client, which reads a refusal's body to its end.
    async fn upgrade(&self, options: &Options) -> Result<(Upgraded, Capabilities)> {
        let (client, key) = (HttpClient::new(&self.url, options)?, generate_key());
        let mut request = client.request(Method::GET, "", Bytes::new())?;
        let offers = format!("{}, {PARTS_OFFER}", options.capabilities.subprotocols().join(", "));
        request.headers_mut().extend([
            (CONNECTION, HeaderValue::from_static("Upgrade")),
            (UPGRADE, HeaderValue::from_static("websocket")),
            (SEC_WEBSOCKET_VERSION, HeaderValue::from_static("13")),
            (SEC_WEBSOCKET_PROTOCOL, offers.try_into().map_err(misconfigured)?),
            (SEC_WEBSOCKET_KEY, HeaderValue::from_str(&key).map_err(misconfigured)?),
        ]);
        let response = client.send(request).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(client.refusal(response).await);
        }
        if response
            .headers()
            .get(SEC_WEBSOCKET_ACCEPT)
            .is_none_or(|accept| *accept != derive_accept_key(key.as_bytes()))
        {
            return Err(unreachable("the answer is no WebSocket handshake"));
        }
        let selected = response.headers().get(SEC_WEBSOCKET_PROTOCOL).and_then(|selected| selected.to_str().ok());
        let agreed = options.offer() & selected.and_then(Capabilities::of_subprotocol).unwrap_or(Capabilities::BINARY);
        Ok((hyper::upgrade::on(response).await.map_err(unreachable)?, agreed))
    }
}

impl Dial for WebSocket {
    fn transport(&self) -> &'static str {
        "ws"
    }

    fn dial<'a>(&'a self, options: &'a Options) -> BoxFuture<'a, Result<Wire>> {
        Box::pin(async move {
            let (stream, agreed) = self.upgrade(options).await?;
            Ok(Wire::binary(Socket::new(stream, SizeLimit(options.message_bytes)), agreed))
        })
    }
}

/// The client's end of an open WebSocket.
struct Socket {
    wire: ws::Wire<TokioIo<Upgraded>>,
    limit: SizeLimit,
    /// A large packet comes as several messages, which gather here.
    parts: Vec<u8>,
    /// The latest ping's payload. It is queued only when all else is written, so that pongs cannot pile up.
    ping: Option<Vec<u8>>,
    /// Whether the reader has a frame of its own to write.
    owes_reply: bool,
    /// Whether a flush waits. The reader leaves its frames to that one, whose task may be another.
    is_flushing: bool,
    has_sent_close: bool,
}

impl Socket {
    fn new(stream: Upgraded, limit: SizeLimit) -> Self {
        let wire = ws::Wire::new(TokioIo::new(stream), Role::Client, limit.bytes_to_keep());
        Self {
            wire,
            limit,
            parts: Vec::new(),
            ping: None,
            owes_reply: false,
            is_flushing: false,
            has_sent_close: false,
        }
    }

    fn poll_written(&mut self, task: &mut Context<'_>) -> Poll<Result<()>> {
        loop {
            ready!(self.wire.poll_flush(task)).map_err(unreachable)?;
            let Some(payload) = self.ping.take().filter(|_| !self.has_sent_close) else { break };
            self.wire.queue(OpCode::Control(Control::Pong), true, [&payload]);
        }
        self.owes_reply = false;
        Poll::Ready(Ok(()))
    }

    /// Writes a pong or a close as far as it can. If the write fails, so will the next read.
    #[inline]
    fn reply(&mut self, task: &mut Context<'_>) {
        if self.owes_reply && !self.is_flushing {
            let _ = self.poll_written(task);
        }
    }

    fn queue_close(&mut self, code: CloseCode) {
        if !mem::replace(&mut self.has_sent_close, true) {
            self.wire.queue_close(code.into(), "");
        }
    }

    fn reply_with_close(&mut self, code: CloseCode, task: &mut Context<'_>) {
        self.queue_close(code);
        self.owes_reply = true;
        self.reply(task);
    }

    /// Tells the server why its frames are not read further, and returns the same as an error.
    #[cold]
    fn refuse(&mut self, violation: Violation, task: &mut Context<'_>) -> Error {
        let (code, error) = match violation {
            Violation::TooLarge => (CloseCode::Size, self.limit.error()),
            Violation::Protocol(cause) => (CloseCode::Protocol, unreachable(cause)),
        };
        self.reply_with_close(code, task);
        error
    }

    #[inline]
    fn text(&mut self, mut text: Bytes) -> Result<Packet> {
        if !self.parts.is_empty() {
            self.limit.append(&mut self.parts, &text);
            text = mem::take(&mut self.parts).into();
        }
        self.limit.check(text).map(Packet::new)
    }

    #[inline]
    fn binary(&mut self, mut message: Bytes) -> Result<Packet> {
        if let Some(part) = message.strip_prefix(PART) {
            self.limit.append(&mut self.parts, part);
            return Ok(Packet::new(""));
        } else if let Some(part) = message.strip_prefix(LAST_PART) {
            self.limit.append(&mut self.parts, part);
            message = mem::take(&mut self.parts).into();
        }
        self.limit.check_binary(message)
    }

    /// Answers the server's close frame, and returns the reason in it if there is one.
    #[cold]
    fn closed(&mut self, frame: Option<Box<CloseFrame>>, task: &mut Context<'_>) -> Option<Error> {
        self.reply_with_close(frame.as_ref().map_or(CloseCode::Normal, |frame| frame.code), task);
        let CloseFrame { code, reason } = *frame.filter(|frame| !frame.reason.is_empty())?;
        Some(
            Error::new(503, reason.to_string())
                .with_details(json!({ "closeCode": u16::from(code) }))
                .with_reason("closed"),
        )
    }
}

impl Stream for Socket {
    type Item = Result<Packet>;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            self.reply(task);
            let packet = match ready!(self.wire.poll_message(task)) {
                Ok(Message::Text(text)) => self.text(text),
                Ok(Message::Binary(message)) => self.binary(message),
                Ok(Message::Ping(payload)) => {
                    (self.ping, self.owes_reply) = (Some(payload.to_vec()), true);
                    continue;
                }
                Ok(Message::Pong) => continue,
                Ok(Message::Close(frame)) => return Poll::Ready(self.closed(frame, task).map(Err)),
                Err(ReadError::Violation(violation)) => Err(self.refuse(violation, task)),
                Err(ReadError::Io(error)) => Err(unreachable(error)),
            };
            return Poll::Ready(Some(packet));
        }
    }
}

impl Sink<Packet> for Socket {
    type Error = Error;

    fn poll_ready(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<()>> {
        if self.wire.has_room() && !self.is_flushing { Poll::Ready(Ok(())) } else { self.poll_flush(task) }
    }

    fn start_send(mut self: Pin<&mut Self>, packet: Packet) -> Result<()> {
        if self.has_sent_close {
            return Err(Error::disconnected());
        }
        let kind = if packet.is_binary() { Data::Binary } else { Data::Text };
        self.wire.queue(OpCode::Data(kind), true, [packet.as_bytes()]);
        Ok(())
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<()>> {
        let written = self.poll_written(task);
        self.is_flushing = written.is_pending();
        written
    }

    fn poll_close(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<()>> {
        self.queue_close(CloseCode::Normal);
        self.poll_flush(task)
    }
}
