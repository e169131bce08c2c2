//! An open WebSocket, as the stream of frames and sink of packets that a link runs on.

use std::{
    future::poll_fn,
    io,
    mem::MaybeUninit,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{Sink, Stream};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::Sleep,
};
use tokio_tungstenite::tungstenite::{
    self, Message,
    error::ProtocolError,
    protocol::{
        CloseFrame, Role, WebSocketConfig, WebSocketContext,
        frame::{
            FrameHeader,
            coding::{Control, Data, OpCode},
        },
    },
};

use super::wire::{Polled, TrackedStream};
use crate::{
    protocol::binary::MAX_CHUNK_BYTES,
    transport::{
        Close, Frame, Packet,
        http::linger,
        http_names::{LAST_PART, MAX_PART_BYTES, PART},
    },
};

/// tungstenite zeroes this much before every read, so more costs time as well as memory.
const READ_BUFFER: usize = 4 << 10;
/// Replies gather up to this size before they are written without a flush, and a long message is cut into frames of it.
const WRITE_BUFFER: usize = 64 << 10;
/// How often between two pings a connection's buffers are freed the moment that it falls idle. One that is busier
/// keeps them until the next ping, unless they have grown large.
const RELEASES_PER_PING: u8 = 8;
/// A close frame holds 125 bytes, with its code.
const MAX_CLOSE_REASON: usize = 123;

pub(super) struct Socket<T> {
    wire: TrackedStream<T>,
    /// Reads frames, and answers pings and closes. Its buffers only grow, so an idle connection drops it.
    codec: Option<Box<WebSocketContext>>,
    config: WebSocketConfig,
    releases_left: u8,
    /// The largest message that has been read or written since the buffers were last freed.
    largest: usize,
    /// The size that the link was last given for the next message.
    reported: usize,
    /// The codec has handed over every whole message that it read.
    drained: bool,
    /// What is left of a large packet. It is framed piece by piece, or each slow reader of a broadcast would hold a copy.
    unqueued: Option<Box<Unqueued>>,
    /// A ping was read. Nothing more is read until its pong is written, or a peer could pile them up.
    owes_pong: bool,
    owes_ping: bool,
    sends_parts: bool,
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
    pub(super) fn new(stream: T, max_message: usize, ping_interval: Duration) -> Self {
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER)
            .max_frame_size(Some(max_message))
            .max_message_size(Some(max_message));
        Self {
            wire: TrackedStream::new(stream),
            codec: None,
            config,
            releases_left: RELEASES_PER_PING,
            largest: 0,
            reported: 0,
            drained: true,
            unqueued: None,
            owes_pong: false,
            owes_ping: false,
            sends_parts: false,
            ping_interval,
            next_ping: Box::pin(tokio::time::sleep(ping_interval)),
        }
    }

    /// Sends a large packet as several messages, since a WebSocket shows nothing of a message
    /// until it is whole. The peer can then see progress, and can skip a packet that is too large for it.
    pub(super) fn send_in_parts(&mut self, enabled: bool) {
        self.sends_parts = enabled;
    }

    /// Tells the peer why, unless it is gone, and waits briefly for it to close too.
    pub(super) async fn close(mut self, why: &Close) {
        let reason = &why.reason()[..why.reason().floor_char_boundary(MAX_CLOSE_REASON)];
        let frame = CloseFrame { code: why.code().into(), reason: reason.into() };
        // If the peer closed first, this queues the reply that tungstenite has ready.
        drop(self.drive(&mut Context::from_waker(Waker::noop()), |codec, io| codec.close(io, Some(frame))));
        if tokio::time::timeout(Duration::from_secs(5), poll_fn(|task| self.wire.poll_flush(task))).await.is_ok() {
            self.codec = None;
            linger(self.wire.stream).await;
        }
    }

    #[inline]
    fn drive<R>(
        &mut self,
        task: &mut Context<'_>,
        step: impl FnOnce(&mut WebSocketContext, &mut Polled<'_, '_, T>) -> tungstenite::Result<R>,
    ) -> Poll<Result<R, Close>> {
        let codec = self.codec.get_or_insert_with(|| Box::new(WebSocketContext::new(Role::Server, Some(self.config))));
        match step(codec, &mut Polled { wire: &mut self.wire, task }) {
            Ok(value) => Poll::Ready(Ok(value)),
            Err(tungstenite::Error::Io(error)) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
            Err(error) => Poll::Ready(Err(close_for(&error))),
        }
    }

    /// Queues a frame with these parts as its payload. A server masks nothing, so a frame needs no state of the codec's,
    /// and going around it halves the cost of a small one.
    #[inline(always)]
    fn queue<const N: usize>(&mut self, opcode: OpCode, is_final: bool, parts: [&[u8]; N]) {
        let header = FrameHeader { is_final, opcode, ..FrameHeader::default() };
        let (output, len) = (self.wire.output(), parts.iter().map(|part| part.len()).sum::<usize>());
        output.reserve(header.len(len as u64) + len);
        header.format(len as u64, output).expect("a `Vec` takes any bytes");
        parts.into_iter().for_each(|part| output.extend_from_slice(part));
    }

    /// Queues the next piece of a large packet.
    fn queue_piece(&mut self, mut packet: Box<Unqueued>) {
        let Unqueued { kind, rest, in_parts } = &mut *packet;
        if rest.len() <= if *in_parts { MAX_PART_BYTES } else { MAX_CHUNK_BYTES } {
            let prefix = if *in_parts && *kind == Data::Binary { LAST_PART } else { &[] };
            return self.queue(OpCode::Data(*kind), true, [prefix, rest]);
        } else if *in_parts {
            // The last part of text must be valid UTF-8, so no part ends before a continuation byte.
            let end = (MAX_PART_BYTES - 3..=MAX_PART_BYTES).rfind(|&end| rest[end] & 0xc0 != 0x80);
            self.queue(OpCode::Data(Data::Binary), true, [PART, &rest.split_to(end.unwrap_or(MAX_PART_BYTES))]);
        } else {
            self.queue(OpCode::Data(std::mem::replace(kind, Data::Continue)), false, [&rest.split_to(WRITE_BUFFER)]);
        }
        self.unqueued = Some(packet);
    }

    /// Writes until there is room for another packet.
    fn poll_room(&mut self, task: &mut Context<'_>) -> Poll<Result<(), Close>> {
        loop {
            if self.wire.output().len() >= WRITE_BUFFER {
                ready!(self.wire.poll_flush(task)).map_err(|_| Close::Gone)?;
                (self.owes_pong, self.owes_ping) = (false, false);
            }
            let Some(packet) = self.unqueued.take() else { return Poll::Ready(Ok(())) };
            self.queue_piece(packet);
        }
    }

    fn poll_written(&mut self, task: &mut Context<'_>) -> Poll<Result<(), Close>> {
        ready!(self.poll_room(task))?;
        ready!(self.wire.poll_flush(task)).map_err(|_| Close::Gone)?;
        (self.owes_pong, self.owes_ping) = (false, false);
        self.release_if_idle();
        Poll::Ready(Ok(()))
    }

    fn poll_frame(&mut self, task: &mut Context<'_>) -> Poll<Result<Frame<Bytes>, Close>> {
        if self.owes_pong {
            ready!(self.poll_written(task))?;
        }
        let Poll::Ready(message) = self.poll_message(task)? else {
            self.poll_heartbeat(task)?;
            self.release_if_idle();
            return self.partial().map_or(Poll::Pending, |partial| Poll::Ready(Ok(partial)));
        };
        if message.is_text() || message.is_binary() {
            (self.reported, self.largest) = (0, self.largest.max(message.len()));
        }
        Poll::Ready(match message {
            Message::Text(text) => Ok(Frame::Message(text.into())),
            Message::Binary(bytes) => Ok(Frame::Binary(bytes)),
            Message::Close(_) => Err(Close::Gone),
            Message::Ping(_) => {
                self.owes_pong = true;
                ready!(self.drive(task, |codec, io| codec.flush(io))).map(|()| Frame::Handled)
            }
            Message::Pong(_) | Message::Frame(_) => Ok(Frame::Handled),
        })
    }

    /// Reports what is held for an unfinished frame or message, if that has changed since the wire last ran dry.
    ///
    /// One byte keeps the codec alive, so its room for earlier messages counts too.
    #[inline]
    fn partial(&mut self) -> Option<Frame<Bytes>> {
        let kept = self.largest.min(self.config.max_message_size.unwrap_or(usize::MAX));
        let held = if self.wire.position.is_between_messages() { 0 } else { self.wire.position.unfinished + kept };
        (std::mem::replace(&mut self.reported, held) != held).then_some(Frame::Partial(held))
    }

    fn poll_message(&mut self, task: &mut Context<'_>) -> Poll<Result<Message, Close>> {
        if self.codec.is_none() {
            ready!(self.poll_revive(task))?;
        }
        let message = self.drive(task, |codec, io| codec.read(io));
        self.drained = message.is_pending();
        message
    }

    /// Waits for input with no buffer, and makes a codec when it comes.
    fn poll_revive(&mut self, task: &mut Context<'_>) -> Poll<Result<(), Close>> {
        let mut space = [MaybeUninit::uninit(); READ_BUFFER];
        let mut input = ReadBuf::uninit(&mut space);
        ready!(self.wire.poll_read(task, &mut input)).map_err(|_| Close::Gone)?;
        let codec = WebSocketContext::from_partially_read(input.filled().to_vec(), Role::Server, Some(self.config));
        self.codec = Some(Box::new(codec));
        Poll::Ready(Ok(()))
    }

    /// Runs when there is nothing to read, and so never blames a peer for what the server has left unread.
    fn poll_heartbeat(&mut self, task: &mut Context<'_>) -> Result<(), Close> {
        while self.next_ping.as_mut().poll(task).is_ready() {
            if !std::mem::take(&mut self.wire.alive) {
                return Err(Close::Silent);
            }
            self.next_ping.set(tokio::time::sleep(self.ping_interval));
            self.releases_left = RELEASES_PER_PING;
            self.owes_ping = true;
            self.queue(OpCode::Control(Control::Ping), true, []);
        }
        if self.owes_ping {
            let _ = self.poll_written(task)?;
        }
        Ok(())
    }

    #[inline]
    fn release_if_idle(&mut self) {
        let is_written = self.wire.output().is_empty() && self.unqueued.is_none();
        let is_idle = self.drained && is_written && self.wire.position.is_between_messages();
        let has_buffers = self.codec.is_some() || self.wire.output().capacity() > 0;
        if is_idle && has_buffers && (self.releases_left > 0 || self.largest > WRITE_BUFFER) {
            (self.codec, *self.wire.output()) = (None, Vec::new());
            (self.releases_left, self.largest) = (self.releases_left.saturating_sub(1), 0);
        }
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for Socket<T> {
    type Item = Frame<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_frame(task).map(|frame| Some(frame.unwrap_or_else(Frame::Closed)))
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> Sink<Packet> for Socket<T> {
    type Error = Close;

    #[inline]
    fn poll_ready(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<(), Close>> {
        let has_room = self.unqueued.is_none() && self.wire.output().len() < WRITE_BUFFER;
        if has_room { Poll::Ready(Ok(())) } else { self.poll_room(task) }
    }

    #[inline]
    fn start_send(mut self: Pin<&mut Self>, packet: Packet) -> Result<(), Close> {
        let kind = if packet.is_binary() { Data::Binary } else { Data::Text };
        self.largest = self.largest.max(packet.as_bytes().len());
        if packet.as_bytes().len() <= MAX_PART_BYTES {
            self.queue(OpCode::Data(kind), true, [packet.as_bytes()]);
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

fn close_for(error: &tungstenite::Error) -> Close {
    use tungstenite::Error::{Capacity, Protocol, Utf8};
    match error {
        Capacity(_) => Close::TooLarge,
        Protocol(ProtocolError::ResetWithoutClosingHandshake) => Close::Gone,
        Protocol(_) | Utf8(_) => Close::Protocol,
        _ => Close::Gone,
    }
}
