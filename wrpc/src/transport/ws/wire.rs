//! Reads messages from a byte stream and writes frames to it, for either end of a WebSocket.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, BufMut};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::poll_read_buf;
use tungstenite::protocol::{
    Role,
    frame::{
        FrameHeader,
        coding::{Control, OpCode},
    },
};

use super::{
    Message, Violation,
    buffer::{self, Buffer},
    decoder::{Decoder, MAX_CONTROL_BYTES, mask},
};

/// The least room that a read is given.
const MIN_READ: usize = buffer::SIZE / 2;
/// The most bytes of one read. What it brings past a message's end is not counted against any bound until the link
/// reads on, which it may not do for long.
const MAX_READ: usize = 2 * buffer::SIZE;

pub(crate) struct Wire<T> {
    stream: T,
    /// The peer has shown life since this was last cleared.
    pub(super) is_alive: bool,
    is_congested: bool,
    decoder: Decoder,
    input: Buffer,
    /// What is left to write of the queued frames.
    output: Buffer,
}

pub(crate) enum ReadError {
    Violation(Violation),
    /// The stream has failed, or has ended without a close frame.
    Io(#[cfg_attr(not(feature = "client"), expect(dead_code, reason = "only a client reports it"))] io::Error),
}

impl<T: AsyncRead + AsyncWrite + Unpin> Wire<T> {
    pub(crate) fn new(stream: T, role: Role, max_message: usize) -> Self {
        let (decoder, (input, output)) = (Decoder::new(role, max_message), Default::default());
        Self { stream, is_alive: true, is_congested: false, decoder, input, output }
    }

    #[cfg(feature = "ws")]
    pub(super) fn into_stream(self) -> T {
        self.stream
    }

    #[inline]
    pub(crate) fn poll_message(&mut self, task: &mut Context<'_>) -> Poll<Result<Message, ReadError>> {
        loop {
            if let Some(message) = self.decoder.decode(&mut self.input.bytes).map_err(ReadError::Violation)? {
                if self.input.bytes.is_empty() || self.input.is_oversized() {
                    self.input.trim();
                }
                return Poll::Ready(Ok(message));
            }
            ready!(self.poll_read(task)).map_err(ReadError::Io)?;
        }
    }

    fn poll_read(&mut self, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.input.reserve(MIN_READ);
        let mut room = (&mut self.input.bytes).limit(MAX_READ);
        let Poll::Ready(read) = poll_read_buf(Pin::new(&mut self.stream), task, &mut room)? else {
            self.input.trim();
            return Poll::Pending;
        };
        self.is_alive = true;
        let ended = || io::Error::new(io::ErrorKind::UnexpectedEof, "the connection ended without a close frame");
        Poll::Ready(if read == 0 { Err(ended()) } else { Ok(()) })
    }

    /// While it waits for input, how many bytes it holds of the next message.
    #[cfg(feature = "ws")]
    pub(super) fn unfinished(&self) -> usize {
        self.decoder.unfinished().saturating_add(self.input.bytes.len())
    }

    /// Queues a frame with these parts as its payload, until the next [flush](Self::poll_flush).
    #[inline(always)]
    pub(crate) fn queue<const N: usize>(&mut self, opcode: OpCode, is_final: bool, parts: [&[u8]; N]) {
        let key = (self.decoder.role == Role::Client).then(rand::random);
        let header = FrameHeader { is_final, opcode, mask: key, ..FrameHeader::default() };
        let len = parts.iter().map(|part| part.len()).sum::<usize>();
        self.output.reserve(header.len(len as u64) + len);
        let output = &mut self.output.bytes;
        header.format(len as u64, &mut output.writer()).expect("a buffer takes any bytes");
        let start = output.len();
        parts.into_iter().for_each(|part| output.extend_from_slice(part));
        if let Some(key) = key {
            mask(&mut output[start..], key);
        }
    }

    /// Queues the last frame, with as much of `reason` as fits.
    pub(crate) fn queue_close(&mut self, code: u16, reason: &str) {
        let reason = &reason[..reason.floor_char_boundary(MAX_CONTROL_BYTES - size_of_val(&code))];
        self.queue(OpCode::Control(Control::Close), true, [&code.to_be_bytes(), reason.as_bytes()]);
    }

    /// Whether so little is queued that it is better to gather more than to write.
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.output.bytes.len() < buffer::SIZE
    }

    pub(crate) fn poll_flush(&mut self, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        let written = self.poll_write(task);
        self.output.trim();
        ready!(written)?;
        Pin::new(&mut self.stream).poll_flush(task)
    }

    fn poll_write(&mut self, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.bytes.is_empty() {
            let written = Pin::new(&mut self.stream).poll_write(task, &self.output.bytes);
            // A peer that makes room is alive, though a ping may be waiting behind all that it has yet to read.
            self.is_alive |= self.is_congested && written.is_ready();
            self.is_congested = written.is_pending();
            match ready!(written)? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                bytes => self.output.bytes.advance(bytes),
            }
        }
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    #[test]
    fn what_follows_a_large_message_does_not_keep_its_buffer() {
        const LARGE: usize = 3 << 20;
        for following in [1, LARGE] {
            let header = [&[0x82, 0x7f][..], &(LARGE as u64).to_be_bytes()].concat();
            let stream = io::Cursor::new([header, vec![0; LARGE + following]].concat());
            let mut wire = Wire::new(stream, Role::Client, LARGE);
            let message = wire.poll_message(&mut Context::from_waker(Waker::noop()));
            assert!(matches!(message, Poll::Ready(Ok(Message::Binary(bytes))) if bytes.len() == LARGE));
            assert!(!wire.input.is_oversized());
        }
    }
}
