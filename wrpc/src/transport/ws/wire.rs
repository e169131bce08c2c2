//! The byte stream under a WebSocket, and what passing bytes tell about the peer.

use std::{
    io::{self, Read, Write},
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::io::poll_read_buf;

use super::frames::Position;

/// The most of a large frame that is read at once.
const AHEAD: usize = 64 << 10;

pub(super) struct Wire<T> {
    pub(super) stream: T,
    pub(super) position: Position,
    /// The peer has shown life since this was last cleared.
    pub(super) alive: bool,
    congested: bool,
}

impl<T: AsyncRead + Unpin> Wire<T> {
    pub(super) fn new(stream: T) -> Self {
        Self { stream, position: Position::default(), alive: true, congested: false }
    }

    /// Reads into an empty buffer.
    pub(super) fn poll_read(&mut self, task: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_read(task, buffer))?;
        self.passed(buffer.filled());
        Poll::Ready(Ok(()))
    }

    fn passed(&mut self, bytes: &[u8]) {
        self.position.advance(bytes);
        self.alive = true;
    }
}

/// A wire during one poll, as the non-blocking `Read` and `Write` that tungstenite works on.
pub(super) struct Polled<'a, 'task, T> {
    pub(super) wire: &'a mut Wire<T>,
    pub(super) task: &'a mut Context<'task>,
    /// tungstenite asks for a little at a time. This never reaches past the frame, so it is all taken within the poll.
    pub(super) ahead: BytesMut,
}

impl<T: AsyncRead + Unpin> Polled<'_, '_, T> {
    fn read_ahead(&mut self) -> io::Result<()> {
        let size = self.wire.position.left_of_frame().min(AHEAD);
        self.ahead.reserve(size);
        let mut room = (&mut self.ahead).limit(size);
        or_would_block(poll_read_buf(Pin::new(&mut self.wire.stream), self.task, &mut room))?;
        self.wire.passed(&self.ahead);
        Ok(())
    }
}

impl<T: AsyncRead + Unpin> Read for Polled<'_, '_, T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ahead.is_empty() {
            if self.wire.position.left_of_frame() <= buffer.len() {
                let mut buffer = ReadBuf::new(buffer);
                or_would_block(self.wire.poll_read(self.task, &mut buffer))?;
                return Ok(buffer.filled().len());
            }
            self.read_ahead()?;
        }
        let size = buffer.len().min(self.ahead.len());
        self.ahead.copy_to_slice(&mut buffer[..size]);
        Ok(size)
    }
}

impl<T: AsyncWrite + Unpin> Write for Polled<'_, '_, T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = Pin::new(&mut self.wire.stream).poll_write(self.task, bytes);
        // A peer that makes room is alive, though a ping may be waiting behind all that it has yet to read.
        self.wire.alive |= self.wire.congested && written.is_ready();
        self.wire.congested = written.is_pending();
        or_would_block(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        or_would_block(Pin::new(&mut self.wire.stream).poll_flush(self.task))
    }
}

fn or_would_block<T>(poll: Poll<io::Result<T>>) -> io::Result<T> {
    match poll {
        Poll::Ready(result) => result,
        Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
    }
}
