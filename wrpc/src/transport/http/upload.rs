//! Reads a request's body within a size and a time.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Poll,
    time::Duration,
};

use axum::{BoxError, body::Body};
use bytes::{Bytes, BytesMut};
use http::{HeaderMap, header::EXPECT};
use http_body_util::BodyExt;
use hyper::body::Body as HttpBody;
use tokio::time::timeout;

use crate::{Error, Result};

/// A small body is read before the call begins, if it comes promptly. A refusal then leaves the connection fit for
/// the next request, and a body of unknown length is counted at its true size.
const SMALL: usize = 64 << 10;
const PROMPTLY: Duration = Duration::from_millis(100);
/// A body of unknown length is worth a longer wait: if it is late, it counts as the largest that it could be.
const PROMPTLY_IF_UNSIZED: Duration = Duration::from_secs(5);

/// A request's body, of which little or nothing has been read.
pub(crate) enum Upload {
    Whole(Result<Bytes>),
    Arriving(Box<Arriving>),
}

pub(crate) struct Arriving {
    reader: Reader<Body>,
    patience: Duration,
    unread: Unread,
}

/// Whether part of a body is still on the wire, so that no request can follow it there.
#[derive(Clone, Default)]
pub(crate) struct Unread(Option<Arc<AtomicBool>>);

impl Unread {
    pub(crate) fn is_left(&self) -> bool {
        self.0.as_ref().is_some_and(|left| left.load(Relaxed))
    }
}

impl Upload {
    pub(crate) async fn begin<B>(body: B, headers: &HeaderMap, most: usize, patience: Duration) -> (Self, Unread)
    where
        B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        let mut reader = Reader { body, first: Bytes::new(), joined: BytesMut::new(), most };
        let left = || Unread(Some(Arc::new(AtomicBool::new(true))));
        if reader.least_size() > most {
            return (Self::Whole(Err(Error::too_large(most))), left());
        }
        // A client that expects `100 Continue` wants to hear of a refusal before it sends anything.
        if reader.body.is_end_stream() || (reader.least_size() <= SMALL && !headers.contains_key(EXPECT)) {
            let is_sized = reader.body.size_hint().exact().is_some();
            let wait = if is_sized { PROMPTLY } else { PROMPTLY_IF_UNSIZED.min(patience) };
            match within(wait, reader.read_past(SMALL)).await {
                Some(Ok(true)) => return (Self::Whole(Ok(reader.finish())), Unread::default()),
                Some(Err(error)) => return (Self::Whole(Err(error)), left()),
                Some(Ok(false)) | None => {}
            }
        }
        let (Reader { body, first, joined, .. }, unread) = (reader, left());
        let reader = Reader { body: Body::new(body), first, joined, most };
        (Self::Arriving(Box::new(Arriving { reader, patience, unread: unread.clone() })), unread)
    }

    /// The most bytes that [`read`](Self::read) can give.
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Whole(body) => body.as_ref().map_or(0, Bytes::len),
            Self::Arriving(arriving) if arriving.reader.body.size_hint().exact().is_some() => {
                arriving.reader.least_size()
            }
            Self::Arriving(arriving) => arriving.reader.most,
        }
    }

    pub(crate) async fn read(self) -> Result<Bytes> {
        match self {
            Self::Whole(body) => body,
            Self::Arriving(arriving) => Box::pin(arriving.read()).await,
        }
    }
}

impl Arriving {
    async fn read(mut self: Box<Self>) -> Result<Bytes> {
        let late = || Error::refusal(408, "body_timeout", "The request's body did not arrive in time");
        within(self.patience, self.reader.read_past(usize::MAX)).await.ok_or_else(late)??;
        self.unread.0.inspect(|left| left.store(false, Relaxed));
        Ok(self.reader.finish())
    }
}

struct Reader<B> {
    body: B,
    /// Most bodies are one chunk, which is never copied.
    first: Bytes,
    /// Grows as bytes come, not by what `Content-Length` promises.
    joined: BytesMut,
    most: usize,
}

impl<B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Unpin> Reader<B> {
    /// Reads until the body ends, which gives `true`, or more than `enough` is read.
    async fn read_past(&mut self, enough: usize) -> Result<bool> {
        while !self.body.is_end_stream() {
            if self.len() > enough {
                return Ok(false);
            }
            let Some(frame) = self.body.frame().await else { break };
            let frame = frame.map_err(|error| broken(&error.into()))?;
            let Ok(chunk) = frame.into_data() else { continue };
            if self.len() + chunk.len() > self.most {
                return Err(Error::too_large(self.most));
            } else if self.len() == 0 {
                self.first = chunk;
            } else {
                self.joined.extend_from_slice(&std::mem::take(&mut self.first));
                self.joined.extend_from_slice(&chunk);
            }
        }
        Ok(true)
    }

    fn len(&self) -> usize {
        self.first.len() + self.joined.len()
    }

    fn least_size(&self) -> usize {
        usize::try_from(self.body.size_hint().lower()).unwrap_or(usize::MAX).saturating_add(self.len())
    }

    fn finish(self) -> Bytes {
        if self.joined.is_empty() { self.first } else { self.joined.freeze() }
    }
}

fn broken(cause: &BoxError) -> Error {
    Error::refusal(400, "broken_body", format!("The request's body cannot be read: {cause}"))
}

/// A timeout that sets no timer for a future that is ready.
async fn within<T>(patience: Duration, future: impl Future<Output = T>) -> Option<T> {
    let mut future: Pin<&mut _> = pin!(future);
    match poll_fn(|task| Poll::Ready(future.as_mut().poll(task))).await {
        Poll::Ready(value) => Some(value),
        Poll::Pending => Box::pin(timeout(patience, future)).await.ok(),
    }
}
