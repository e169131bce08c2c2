//! Transfers that pass on the bytes of another stream, such as one that a peer sends.

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};

use super::{Download, Upload};
use crate::{Error, Result, protocol::StreamHead};

/// Progress is seen in steps of at most this many bytes.
pub(super) const PIECE_BYTES: usize = 256 << 10;

macro_rules! relays {
    ($($type:ident),*) => {$(
        impl $type {
            pub(crate) fn of(head: StreamHead, chunks: impl Stream<Item = Result<Bytes>> + Send + 'static) -> Self {
                let mut this = Self::stream(chunks);
                (this.0.name, this.0.content_type, this.0.size) = (head.name, head.content_type, head.size);
                this
            }

            pub(crate) fn head(&self) -> StreamHead {
                StreamHead { name: self.0.name.clone(), content_type: self.0.content_type.clone(), size: self.0.size }
            }

            /// The same bytes, with large chunks cut up.
            pub(crate) fn in_pieces(self) -> impl Stream<Item = Result<Bytes>> + Send + Unpin {
                self.map_ok(pieces).try_flatten()
            }
        }
    )*};
}

relays!(Upload, Download);

fn pieces(mut chunk: Bytes) -> impl Stream<Item = Result<Bytes, Error>> + Unpin {
    let next = move || (!chunk.is_empty()).then(|| chunk.split_to(chunk.len().min(PIECE_BYTES)));
    stream::iter(std::iter::from_fn(next)).map(Ok)
}
