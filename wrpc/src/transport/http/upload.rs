//! Reads a request's body within a size and a time.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{BoxError, body::Body};
use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::body::Body as HttpBody;
use tokio::time::timeout;

use crate::{Connection, Eager, Error, Result, dispatch::Buffered};

/// A small body is read before the call begins, if it comes promptly. A refusal then leaves the connection fit for
/// the next request.
const SMALL: usize = 64 << 10;
const PROMPTLY: Duration = Duration::from_millis(100);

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

/// A whole body.
pub(crate) struct Received {
    pub(crate) bytes: Bytes,
    /// Counts one that was not [at hand](Upload::size_at_hand) against its caller's bounds.
    pub(crate) counted: Option<Buffered>,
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
    /// A client that `expects` a `100 Continue` wants to hear of a refusal before it sends anything.
    #[inline]
    pub(crate) fn begin<B>(
        body: B,
        expects: bool,
        most: usize,
        patience: Duration,
    ) -> impl Future<Output = (Self, Unread)>
    where
        B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        let mut reader = Reader { body, first: Bytes::new(), joined: BytesMut::new(), most };
        async move {
            let left = || Unread(Some(Arc::new(AtomicBool::new(true))));
            if reader.least_size() > most {
                return (Self::Whole(Err(Error::too_large(most))), left());
            }
            if reader.body.is_end_stream() || (reader.least_size() <= SMALL && !expects) {
                let mut ended = reader.read_past(SMALL, None).now_or_never();
                if ended.is_none() {
                    ended = Box::pin(timeout(PROMPTLY, reader.read_past(SMALL, None))).await.ok();
                }
                match ended {
                    Some(Ok(true)) => return (Self::Whole(Ok(reader.finish())), Unread::default()),
                    Some(Err(error)) => return (Self::Whole(Err(error)), left()),
                    Some(Ok(false)) | None => {}
                }
            }
            let (Reader { body, first, joined, .. }, unread) = (reader, left());
            let reader = Reader { body: Body::new(body), first, joined, most };
            (Self::Arriving(Box::new(Arriving { reader, patience, unread: unread.clone() })), unread)
        }
    }

    /// The size of a body that has come whole already. Any other counts itself as it is read.
    pub(crate) fn size_at_hand(&self) -> usize {
        if let Self::Whole(Ok(body)) = self { body.len() } else { 0 }
    }

    #[inline]
    pub(crate) fn read(self, connection: &Connection) -> Eager<'static, Result<Received>> {
        match self {
            Self::Whole(body) => Eager::now(body.map(|bytes| Received { bytes, counted: None })),
            Self::Arriving(arriving) => Eager::later(arriving.read(Buffered::new(connection))),
        }
    }
}

impl Arriving {
    async fn read(mut self: Box<Self>, mut counted: Buffered) -> Result<Received> {
        // One that cannot fit is refused at once. But only what comes is held, or headers alone could fill the server.
        counted.set(self.reader.least_size())?;
        let late = |_| Error::refusal(408, "body_timeout", "The request's body did not arrive in time");
        timeout(self.patience, self.reader.read_past(usize::MAX, Some(&mut counted))).await.map_err(late)??;
        self.unread.0.inspect(|left| left.store(false, Relaxed));
        counted.set(self.reader.len())?;
        Ok(Received { bytes: self.reader.finish(), counted: Some(counted) })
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
    async fn read_past(&mut self, enough: usize, mut counted: Option<&mut Buffered>) -> Result<bool> {
        while !self.body.is_end_stream() {
            if self.len() > enough {
                return Ok(false);
            } else if let Some(counted) = &mut counted {
                counted.set(self.len())?;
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
