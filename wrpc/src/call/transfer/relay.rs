//! Transfers that pass on the bytes of another stream, such as one that a peer sends.

use bytes::Bytes;
use futures_util::Stream;

use super::{Download, Upload};
use crate::{Result, protocol::StreamHead};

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
        }
    )*};
}

relays!(Upload, Download);
