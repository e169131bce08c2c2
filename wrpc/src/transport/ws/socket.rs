//! The server's end of an open WebSocket, as the stream of frames and sink of packets that a link runs on.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{Sink, Stream};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::Sleep,
};
use tungstenite::protocol::{
    CloseFrame, Role,
    frame::coding::{Control, Data, OpCode},
};

use super::{LAST_PART, Message, PART, ReadError, Violation, Wire};
use crate::{
    protocol::binary::MAX_CHUNK_BYTES,
    transport::{Close, Frame, Packet, http::linger},
};

/// The most bytes of a packet in one part.
const MAX_PART_BYTES: usize = 16 << 10;
/// A long message that is not sent in parts is cut into frames of this size.
const FRAGMENT_BYTES: usize = 64 << 10;
const _: () = assert!(FRAGMENT_BYTES <= MAX_CHUNK_BYTES, "only a message that is longer than a chunk is cut");
/// How long the peer gets to take the close frame.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Socket<T> {
    wire: Wire<T>,
    /// The size that the link was last given for the next message.
    reported: usize,
    /// What is left of a large packet. It is framed piece by piece, or each slow reader of a broadcast would hold a copy.
    unqueued: Option<Box<Unqueued>>,
    /// A ping was read. Nothing more is read until its pong is written, or a peer could pile them up.
    owes_pong: bool,
    owes_ping: bool,
    /// Whether a large packet goes as several messages. A WebSocket shows nothing of a message until it is whole, so
    /// the peer can then see progress, and can skip a packet that is too large for it.
    sends_parts: bool,
    peer_close: Option<Box<CloseFrame>>,
    ping_interval: Duration,
    next_ping: Pin<Box<Sleep>>,
}

struct Unqueued {
    /// The opcode of the next frame, or of the last part.
    kind: Data,
    rest: Bytes,
    in_parts: bool,
}

impl<T: AsyncRead + AsyncWrite + Unpin> Socket<T> {
    pub(super) fn new(stream: T, max_message: usize, ping_interval: Duration, sends_parts: bool) -> Self {
        Self {
            wire: Wire::new(stream, Role::Server, max_message),
            reported: 0,
            unqueued: None,
            owes_pong: false,
            owes_ping: false,
            sends_parts,
            peer_close: None,
            ping_interval,
            next_ping: Box::pin(tokio::time::sleep(ping_interval)),
        }
    }

    /// Tells the peer why, or repeats what it said if it closed first, and waits briefly for it to close too.
    pub(super) async fn close(mut self, why: &Close) {
        match &self.peer_close {
            Some(frame) => self.wire.queue_close(frame.code.into(), &frame.reason),
            None => self.wire.queue_close(why.code(), why.reason()),
        }
        if tokio::time::timeout(CLOSE_TIMEOUT, poll_fn(|task| self.wire.poll_flush(task))).await.is_ok() {
            linger(self.wire.into_stream()).await;
        }
    }

    /// Queues the next piece of a large packet.
    fn queue_piece(&mut self, mut packet: Box<Unqueued>) {
        let (Unqueued { kind, rest, in_parts }, wire) = (&mut *packet, &mut self.wire);
        if rest.len() <= if *in_parts { MAX_PART_BYTES } else { MAX_CHUNK_BYTES } {
            let prefix = if *in_parts && *kind == Data::Binary { LAST_PART } else { &[] };
            return wire.queue(OpCode::Data(*kind), true, [prefix, rest]);
        } else if *in_parts {
            // The last part of text must be valid UTF-8, so no part ends before a continuation byte.
            let end = (MAX_PART_BYTES - 3..=MAX_PART_BYTES).rfind(|&end| rest[end] & 0xc0 != 0x80);
            wire.queue(OpCode::Data(Data::Binary), true, [PART, &rest.split_to(end.unwrap_or(MAX_PART_BYTES))]);
        } else {
            wire.queue(OpCode::Data(std::mem::replace(kind, Data::Continue)), false, [&rest.split_to(FRAGMENT_BYTES)]);
        }
        self.unqueued = Some(packet);
    }

    /// Writes until there is room for another packet.
    fn poll_room(&mut self, task: &mut Context<'_>) -> Poll<Result<(), Close>> {
        loop {
            if !self.wire.has_room() {
                ready!(self.poll_queued(task))?;
            }
            let Some(packet) = self.unqueued.take() else { return Poll::Ready(Ok(())) };
            self.queue_piece(packet);
        }
    }

    /// Writes the frames that are queued.
    fn poll_queued(&mut self, task: &mut Context<'_>) -> Poll<Result<(), Close>> {
        ready!(self.wire.poll_flush(task)).map_err(|_| Close::Gone)?;
        (self.owes_pong, self.owes_ping) = (false, false);
        Poll::Ready(Ok(()))
    }

    fn poll_written(&mut self, task: &mut Context<'_>) -> Poll<Result<(), Close>> {
        ready!(self.poll_room(task))?;
        self.poll_queued(task)
    }

    #[inline]
    fn poll_frame(&mut self, task: &mut Context<'_>) -> Poll<Result<Frame<Bytes>, Close>> {
        if self.owes_pong {
            ready!(self.poll_written(task))?;
        }
        let Poll::Ready(message) = self.wire.poll_message(task).map_err(close_for)? else {
            self.poll_heartbeat(task)?;
            let held = self.wire.unfinished();
            let has_changed = std::mem::replace(&mut self.reported, held) != held;
            return if has_changed { Poll::Ready(Ok(Frame::Partial(held))) } else { Poll::Pending };
        };
        if let Message::Text(_) | Message::Binary(_) = message {
            self.reported = 0;
        }
        Poll::Ready(match message {
            Message::Text(text) => Ok(Frame::Message(text)),
            Message::Binary(bytes) => Ok(Frame::Binary(bytes)),
            Message::Close(frame) => {
                self.peer_close = frame;
                Err(Close::Gone)
            }
            Message::Ping(payload) => {
                self.owes_pong = true;
                self.wire.queue(OpCode::Control(Control::Pong), true, [&payload]);
                Ok(Frame::Handled)
            }
            Message::Pong => Ok(Frame::Handled),
        })
    }

    /// Runs when there is nothing to read, and so never blames a peer for what the server has left unread.
    fn poll_heartbeat(&mut self, task: &mut Context<'_>) -> Result<(), Close> {
        while self.next_ping.as_mut().poll(task).is_ready() {
            if !std::mem::take(&mut self.wire.is_alive) {
                return Err(Close::Silent);
            }
            self.next_ping.set(tokio::time::sleep(self.ping_interval));
            self.owes_ping = true;
            self.wire.queue(OpCode::Control(Control::Ping), true, []);
        }
        if self.owes_ping {
            let _ = self.poll_written(task)?;
        }
        Ok(())
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for Socket<T> {
    type Item = Frame<Bytes>;

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_frame(task).map(|frame| Some(frame.unwrap_or_else(Frame::Closed)))
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> Sink<Packet> for Socket<T> {
    type Error = Close;

    #[inline]
    fn poll_ready(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<(), Close>> {
        if self.unqueued.is_none() && self.wire.has_room() { Poll::Ready(Ok(())) } else { self.poll_room(task) }
    }

    #[inline]
    fn start_send(mut self: Pin<&mut Self>, packet: Packet) -> Result<(), Close> {
        let kind = if packet.is_binary() { Data::Binary } else { Data::Text };
        if packet.as_bytes().len() <= MAX_PART_BYTES {
            self.wire.queue(OpCode::Data(kind), true, [packet.as_bytes()]);
        } else {
            let in_parts = self.sends_parts && !packet.is_chunk();
            self.queue_piece(Box::new(Unqueued { kind, rest: packet.into_bytes(), in_parts }));
        }
        Ok(())
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<(), Close>> {
        self.poll_written(task)
    }

    /// Only flushes: [`Socket::close`] knows the reason to give.
    fn poll_close(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<(), Close>> {
        self.poll_flush(task)
    }
}

fn close_for(error: ReadError) -> Close {
    match error {
        ReadError::Violation(Violation::TooLarge) => Close::TooLarge,
        ReadError::Violation(Violation::Protocol(_)) => Close::Protocol,
        ReadError::Io(_) => Close::Gone,
    }
}
