//! Files and other bytes that travel beside a call instead of inside its packet.

mod disk;
mod download;
mod relay;
mod upload;
mod watch;

use std::{
    io, mem,
    path::Path,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Bytes, BytesMut};
use futures_util::{Stream, StreamExt, TryStreamExt, stream, stream::BoxStream};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, ReadBuf};

pub(crate) use self::watch::{Meter, Watch};
pub use self::{download::Download, upload::Upload};
use super::panics;
use crate::{Error, Result};

type BoxError = Box<dyn std::error::Error + Send + Sync>;
type OnEnd = Box<dyn FnOnce(&Result<()>) + Send + Sync>;

/// What an upload and a download have in common: a stream that ends well only if all of its bytes have come.
struct Transfer {
    /// The lock is never taken. It makes the transfer `Sync`, so that an async guard can borrow it.
    source: Mutex<BoxStream<'static, Result<Bytes>>>,
    name: Option<String>,
    content_type: Option<String>,
    size: Option<u64>,
    max_size: u64,
    received: u64,
    /// The code of the error for a wrong size, which says whose fault that is.
    wrong_size_code: u16,
    /// The chunk that completes the declared size. It is held back until the source has ended well, since a reader
    /// that counts bytes would not see a later error.
    last: Bytes,
    /// What a call of `poll_read` had no room for.
    unread: Bytes,
    outcome: Option<Result<()>>,
    on_end: Vec<OnEnd>,
    /// This lock is never taken either.
    watch: Mutex<Option<Watch>>,
    file: Option<disk::OpenFile>,
    disposition: Option<download::Disposition>,
}

impl Transfer {
    fn new(source: BoxStream<'static, Result<Bytes>>, wrong_size_code: u16) -> Box<Self> {
        Box::new(Self {
            source: Mutex::new(source),
            name: None,
            content_type: None,
            size: None,
            max_size: u64::MAX,
            received: 0,
            wrong_size_code,
            last: Bytes::new(),
            unread: Bytes::new(),
            outcome: None,
            on_end: Vec::new(),
            watch: Mutex::default(),
            file: None,
            disposition: Some(download::Disposition::Attachment),
        })
    }

    fn poll_chunk(&mut self, task: &mut Context<'_>) -> Poll<Option<Result<Bytes>>> {
        if !self.unread.is_empty() {
            return Poll::Ready(Some(Ok(mem::take(&mut self.unread))));
        }
        let chunk = ready!(self.poll_watched(task));
        let is_drained =
            self.last.is_empty() && self.watch.get_mut().as_ref().is_none_or(|watch| watch.rest.is_empty());
        if let Some(outcome) = self.outcome.as_ref().filter(|outcome| is_drained || outcome.is_err()) {
            *self.watch.get_mut() = None;
            self.on_end.drain(..).for_each(|on_end| on_end(outcome));
        }
        Poll::Ready(chunk)
    }

    fn poll_watched(&mut self, task: &mut Context<'_>) -> Poll<Option<Result<Bytes>>> {
        loop {
            if let Some(watch) = self.watch.get_mut().as_mut().filter(|watch| !watch.rest.is_empty()) {
                return watch
                    .poll_piece(task)
                    .map(|piece| Some(piece.inspect_err(|error| self.end(Err(error.clone())))));
            }
            match (ready!(self.poll_source(task)), self.watch.get_mut()) {
                (Some(Ok(chunk)), Some(watch)) => watch.rest = chunk,
                (chunk, _) => return Poll::Ready(chunk),
            }
        }
    }

    fn poll_source(&mut self, task: &mut Context<'_>) -> Poll<Option<Result<Bytes>>> {
        while self.outcome.is_none() {
            let polled = panics::catch(|| self.source.get_mut().poll_next_unpin(task));
            let chunk = ready!(polled.unwrap_or_else(|panic| Poll::Ready(Some(Err(panic)))));
            match chunk.map(|chunk| self.count(chunk?)) {
                Some(Ok(chunk)) if chunk.is_empty() => {}
                Some(Ok(chunk)) if self.size == Some(self.received) => self.last = chunk,
                Some(Ok(chunk)) => return Poll::Ready(Some(Ok(chunk))),
                Some(Err(error)) => self.end(Err(error)),
                None if self.size.is_none_or(|size| size == self.received) => self.end(Ok(())),
                None => self.end(Err(self.wrong_size())),
            }
        }
        Poll::Ready(match &self.outcome {
            Some(Err(error)) => Some(Err(error.clone())),
            _ => (!self.last.is_empty()).then(|| Ok(mem::take(&mut self.last))),
        })
    }

    fn count(&mut self, chunk: Bytes) -> Result<Bytes> {
        self.received += chunk.len() as u64;
        match self.size {
            Some(size) if self.received > size => Err(self.wrong_size()),
            _ if self.received > self.max_size => Err(Error::upload_too_large(self.max_size)),
            _ => Ok(chunk),
        }
    }

    fn end(&mut self, outcome: Result<()>) {
        // Dropping the source is what stops its sender.
        *self.source.get_mut() = stream::empty().boxed();
        self.outcome = Some(outcome);
    }

    fn wrong_size(&self) -> Error {
        let message = format!("{} bytes were declared, and {} came", self.size.unwrap_or_default(), self.received);
        Error::refusal(self.wrong_size_code, "wrong_size", message.clone()).with_cause(message)
    }
}

/// Implements what a server and a client need of both types, since each sends one and receives the other.
macro_rules! transfers {
    ($($type:ident, $wrong_size_code:literal;)*) => {$(
        impl $type {
            /// Makes one of a stream's chunks. An error item fails the transfer, as a 500 unless it is an [`Error`].
            pub fn stream<S, B, E>(chunks: S) -> Self
            where
                S: Stream<Item = Result<B, E>> + Send + 'static,
                B: Into<Bytes>,
                E: Into<BoxError>,
            {
                let chunks = chunks.map(|chunk| chunk.map(Into::into).map_err(|error| own_or_internal(error.into())));
                Self(Transfer::new(chunks.boxed(), $wrong_size_code))
            }

            /// Makes one of bytes that are in memory.
            pub fn bytes(bytes: impl Into<Bytes>) -> Self {
                let (mut transfer, bytes) = (Transfer::new(stream::empty().boxed(), $wrong_size_code), bytes.into());
                (transfer.size, transfer.received) = (Some(bytes.len() as u64), bytes.len() as u64);
                transfer.last = bytes;
                Self(transfer)
            }

            /// Makes one of a file, with its name, its size and the type that its extension stands for.
            ///
            /// If there is no such file, that is a 404. The path is trusted: never build it from a caller's text.
            pub async fn file(path: impl AsRef<Path>) -> Result<Self> {
                disk::open(path.as_ref(), $wrong_size_code).await.map(Self)
            }

            /// Declares how many bytes there are. If more or fewer come, the transfer fails.
            #[must_use]
            pub fn with_size(mut self, size: u64) -> Self {
                self.0.size = Some(size);
                self
            }

            /// Sets the file's name, which may be in any script.
            #[must_use]
            pub fn with_name(mut self, name: impl Into<String>) -> Self {
                self.0.name = Some(name.into());
                self
            }

            /// Sets the media type, such as `text/csv; charset=utf-8`.
            #[must_use]
            pub fn with_content_type(mut self, content_type: impl Into<String>) -> Self {
                self.0.content_type = Some(content_type.into());
                self
            }

            /// The number of bytes, if the sender declared it.
            pub fn size(&self) -> Option<u64> {
                self.0.size
            }

            /// The file's name, as the sender gave it.
            pub fn name(&self) -> Option<&str> {
                self.0.name.as_deref()
            }

            /// The media type that the sender claims.
            pub fn content_type(&self) -> Option<&str> {
                self.0.content_type.as_deref()
            }

            /// Reads all of it into memory.
            pub async fn into_bytes(self) -> Result<Bytes> {
                self.try_collect::<BytesMut>().await.map(BytesMut::freeze)
            }

            /// Writes all of it to a file, and returns its size. The file appears, or is replaced, only once it is whole.
            ///
            /// The path is trusted: never build it from a caller's text.
            pub async fn save(self, path: impl AsRef<Path>) -> Result<u64> {
                disk::save(self, path.as_ref()).await
            }
        }

        /// No chunk is empty. After an error, each further item is that error again.
        impl Stream for $type {
            type Item = Result<Bytes>;

            fn poll_next(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Self::Item>> {
                self.0.poll_chunk(task)
            }
        }

        impl AsyncRead for $type {
            fn poll_read(
                mut self: Pin<&mut Self>,
                task: &mut Context<'_>,
                buffer: &mut ReadBuf<'_>,
            ) -> Poll<io::Result<()>> {
                if let Some(mut chunk) = ready!(self.0.poll_chunk(task)).transpose().map_err(io::Error::other)? {
                    buffer.put_slice(&chunk.split_to(chunk.len().min(buffer.remaining())));
                    self.0.unread = chunk;
                }
                Poll::Ready(Ok(()))
            }
        }

        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let mut fields = f.debug_struct(stringify!($type));
                fields.field("name", &self.name()).field("content_type", &self.content_type());
                fields.field("size", &self.size()).finish_non_exhaustive()
            }
        }
    )*};
}

transfers! {
    Upload, 400;
    Download, 500;
}

fn own_or_internal(error: BoxError) -> Error {
    error.downcast().map_or_else(Error::internal, |error| *error)
}
