//! The byte stream under a WebSocket, and what passing bytes tell about the peer.

use std::{
    io::{self, Cursor, Read, Write},
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Buf;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::io::poll_read_buf;

use super::frames::Position;

/// The most that is read from the socket at once.
const READ_AHEAD: usize = 64 << 10;

pub(super) struct TrackedStream<T> {
    pub(super) stream: T,
    pub(super) position: Position,
    /// The peer has shown life since this was last cleared.
    pub(super) alive: bool,
    congested: bool,
    /// tungstenite asks for a few KiB at a time, which would make many system calls of a large frame or a burst. So this
    /// buffer is set from a read that fills tungstenite's until the socket runs dry.
    ahead: Option<Cursor<Vec<u8>>>,
    /// Whole frames, and how far they have been written. They stay until the stream is flushed.
    output: Cursor<Vec<u8>>,
}

impl<T: AsyncRead + AsyncWrite + Unpin> TrackedStream<T> {
    pub(super) fn new(stream: T) -> Self {
        Self {
            stream,
            position: Position::default(),
            alive: true,
            congested: false,
            ahead: None,
            output: Cursor::default(),
        }
    }

    /// The frames that wait for a [flush](Self::poll_flush).
    #[inline]
    pub(super) fn output(&mut self) -> &mut Vec<u8> {
        self.output.get_mut()
    }

    pub(super) fn poll_flush(&mut self, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.output.has_remaining() {
            let written = Pin::new(&mut self.stream).poll_write(task, self.output.chunk());
            // A peer that makes room is alive, though a ping may be waiting behind all that it has yet to read.
            self.alive |= self.congested && written.is_ready();
            self.congested = written.is_pending();
            match ready!(written)? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                bytes => self.output.advance(bytes),
            }
        }
        ready!(Pin::new(&mut self.stream).poll_flush(task))?;
        self.output.set_position(0);
        self.output().clear();
        Poll::Ready(Ok(()))
    }

    /// Reads into an empty buffer.
    pub(super) fn poll_read(&mut self, task: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if let Some(mut ahead) = self.ahead.take() {
            if !ahead.has_remaining() {
                ahead.set_position(0);
                ahead.get_mut().clear();
                ahead.get_mut().reserve_exact(READ_AHEAD);
                ready!(poll_read_buf(Pin::new(&mut self.stream), task, ahead.get_mut()))?;
            }
            ready!(Pin::new(self.ahead.insert(ahead)).poll_read(task, buffer))?;
        } else {
            ready!(Pin::new(&mut self.stream).poll_read(task, buffer))?;
            self.ahead = (buffer.remaining() == 0).then(Cursor::default);
        }
        self.position.advance(buffer.filled());
        self.alive = true;
        Poll::Ready(Ok(()))
    }
}

/// A wire during one poll, as the non-blocking `Read` and `Write` that tungstenite works on.
pub(super) struct Polled<'a, 'task, T> {
    pub(super) wire: &'a mut TrackedStream<T>,
    pub(super) task: &'a mut Context<'task>,
}

impl<T: AsyncRead + AsyncWrite + Unpin> Read for Polled<'_, '_, T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut buffer = ReadBuf::new(buffer);
        let Poll::Ready(()) = self.wire.poll_read(self.task, &mut buffer)? else {
            return Err(io::ErrorKind::WouldBlock.into());
        };
        Ok(buffer.filled().len())
    }
}

/// tungstenite's own frames, which are pongs and closes, queue behind the others.
impl<T> Write for Polled<'_, '_, T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.wire.output.get_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
