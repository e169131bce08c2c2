//! The reading end of an incoming stream.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::Stream;

use super::Streams;
use crate::{
    Result,
    protocol::{Payload, StreamHead},
};

/// The bytes of a stream. It ends only after all of them, or after an error. Dropping it stops the sender.
pub(crate) struct Reader {
    /// Is `None` once the stream is over, and its id may name another.
    streams: Option<Streams>,
    id: Box<str>,
}

impl Streams {
    /// Takes the stream with this id.
    pub(crate) fn claim(&self, id: &str) -> Result<(StreamHead, Reader)> {
        let head = self.0.incoming.lock().claim(id)?;
        Ok((head, Reader { streams: Some(self.clone()), id: id.into() }))
    }

    /// Takes the stream that a result names, if it names one.
    pub(crate) fn claim_result(&self, result: Payload<'_>) -> Option<Result<(StreamHead, Reader)>> {
        // A stream is announced just before its result, so nearly all other results need not be decoded.
        self.0.incoming.lock().unclaimed().next()?;
        let id = result.decode::<String>().ok()?;
        let is_stream = self.0.incoming.lock().unclaimed().any(|unclaimed| unclaimed == id);
        is_stream.then(|| self.claim(&id))
    }

    /// Whether a reader needs more from the peer.
    pub(crate) fn is_receiving(&self) -> bool {
        self.0.incoming.lock().is_receiving()
    }

    /// Is ready when the connection's next message may be read. The driver polls this before each one, which also ends
    /// streams that nothing claims, and those whose sender has sent nothing for `timeout`.
    pub(crate) fn poll_readable(&self, timeout: Duration, task: &mut Context<'_>) -> Poll<()> {
        self.0.incoming.lock().poll_readable(&self.0.side, timeout, task)
    }
}

impl Reader {
    fn release(&mut self) {
        if let Some(Streams(shared)) = self.streams.take() {
            shared.incoming.lock().release(&shared.side, &self.id);
        }
    }
}

impl Stream for Reader {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(Streams(shared)) = &self.streams else { return Poll::Ready(None) };
        let item = ready!(shared.incoming.lock().poll_chunk(&shared.side, &self.id, task));
        if !matches!(item, Some(Ok(_))) {
            self.release();
        }
        Poll::Ready(item)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.release();
    }
}
