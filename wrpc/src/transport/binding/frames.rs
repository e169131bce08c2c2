//! The messages of the binding, for both of its ends.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;

pub(crate) use crate::broker::unique;
use crate::{
    Error, Result,
    broker::{
        Bus, Message,
        headers::{CORRELATION, KIND, SEQUENCE, TEXT},
    },
    protocol::{self, Codec, Envelope, Packet, PacketType, attachments},
};

pub(crate) const INBOX: &str = "wrpc-inbox";
pub(crate) const REASON: &str = "wrpc-reason";
pub(crate) const WINDOW: &str = "wrpc-window";
pub(crate) const READ: &str = "wrpc-read";

/// The longest reply address or correlation id.
const MAX_NAME: usize = 255;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Request,
    Response,
    Hello,
    Welcome,
    Packet,
    Bye,
    /// Tells how much a client has read, in a session that has agreed on a window.
    Credit,
    /// A binary message of any kind.
    Chunk,
}

impl Kind {
    const NAMES: [(Self, &str); 8] = [
        (Self::Request, "request"),
        (Self::Response, "response"),
        (Self::Hello, "hello"),
        (Self::Welcome, "welcome"),
        (Self::Packet, "packet"),
        (Self::Bye, "bye"),
        (Self::Credit, "credit"),
        (Self::Chunk, "chunk"),
    ];

    pub(crate) fn of(message: &Message) -> Option<Self> {
        let name = message.header(KIND)?;
        Self::NAMES.iter().find(|(_, own)| own.eq_ignore_ascii_case(name)).map(|(kind, _)| *kind)
    }
}

pub(crate) fn service_address(service: &str) -> String {
    format!("wrpc.{service}")
}

pub(crate) fn correlation(message: &Message) -> Option<&str> {
    message.header(CORRELATION).filter(|id| id.len() <= MAX_NAME)
}

pub(crate) fn number(message: &Message, header: &str) -> Option<u64> {
    message.header(header)?.parse().ok()
}

/// Returns what a packet counts against a window. Both ends must agree on this, so it is part of the protocol.
pub(crate) fn weight(packet: &[u8]) -> u64 {
    packet.len() as u64 + 256
}

/// One end of an exchange or a session: where its messages go, and under which id.
#[derive(Clone)]
pub(crate) struct Channel {
    pub(crate) bus: Arc<dyn Bus>,
    pub(crate) to: String,
    pub(crate) id: String,
    pub(crate) reply_to: Option<String>,
}

impl Channel {
    /// Returns the channel for replies to the sender of `message`.
    pub(crate) fn back(bus: &Arc<dyn Bus>, message: &mut Message) -> Option<Self> {
        let to = message.reply_to.take().filter(|address| address.len() <= MAX_NAME)?;
        Some(Self { bus: Arc::clone(bus), to, id: correlation(message).unwrap_or_default().to_owned(), reply_to: None })
    }

    pub(crate) fn send(&self, kind: Kind, message: Message) -> BoxFuture<'_, Result<()>> {
        let name = Kind::NAMES[kind as usize].1;
        let is_text = if kind == Kind::Chunk { "0" } else { "1" };
        let mut message = message.with_header(KIND, name).with_header(CORRELATION, &self.id).with_header(TEXT, is_text);
        message.reply_to.clone_from(&self.reply_to);
        self.bus.send(&self.to, message)
    }

    /// Sends a packet with the next number of `sent`, which advances only if the broker takes it.
    pub(crate) async fn send_packet(&self, sent: &mut Sequence, packet: Packet) -> Result<()> {
        let kind = if packet.is_binary() { Kind::Chunk } else { Kind::Packet };
        self.send(kind, Message::new(packet.into_bytes()).with_header(SEQUENCE, (sent.0 + 1).to_string())).await?;
        sent.0 += 1;
        Ok(())
    }

    /// Ends a session. If this does not reach the peer, the peer times out instead.
    pub(crate) async fn bye(&self, reason: &str, error: Option<&Error>) {
        let message =
            Message::new(error.map(|error| Codec::Json.error(error)).unwrap_or_default()).with_header(REASON, reason);
        if let Err(error) = self.send(Kind::Bye, message).await {
            tracing::debug!(?error, "could not say goodbye");
        }
    }
}

/// How many packets have gone in one direction of a session.
#[derive(Default)]
pub(crate) struct Sequence(u64);

impl Sequence {
    /// Counts `packet`, and tells whether it is the next one.
    pub(crate) fn follows(&mut self, packet: &Message) -> bool {
        self.0 += 1;
        number(packet, SEQUENCE) == Some(self.0)
    }
}

/// Returns callbacks that fail each call or callback in `message` with `error`.
pub(crate) fn fail_all(message: &[u8], error: &Error) -> Option<Bytes> {
    let attached = attachments::to_text(message);
    let text = attached.as_deref().unwrap_or(message);
    let fail = |packet: Envelope<'_>| {
        let id = packet.id().ok().filter(|_| matches!(packet.kind(), Ok(PacketType::Call | PacketType::Callback)))?;
        Some(Codec::Json.empty_callback(&id, Some(error)))
    };
    let callbacks = match Codec::Packed.parse(text).ok()? {
        protocol::Message::Single(packet) => fail(packet)?,
        protocol::Message::Batch(packets) => {
            let each: Vec<_> = packets.iter().filter_map(|packet| fail(Envelope::parse(packet).ok()?)).collect();
            Codec::batch(&each)
        }
    };
    Some(callbacks.into())
}

/// Replaces an `answer` that is too large for the broker with errors for its callers. Any other `error` is returned.
pub(crate) fn in_place_of(answer: &[u8], error: Error) -> Result<Bytes> {
    let too_large = Error::refusal(500, "answer_too_large", "The answer is larger than the broker carries");
    (error.code() == 413).then(|| fail_all(answer, &too_large)).flatten().ok_or(error)
}
