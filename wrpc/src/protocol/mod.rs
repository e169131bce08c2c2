//! Packets, errors and their encoding, with no I/O and no clock.

pub(crate) mod attachments;
pub(crate) mod binary;
pub(crate) mod blob;
pub(crate) mod capabilities;
#[cfg(any(test, fuzzing))]
pub(crate) mod checks;
mod close;
pub(crate) mod codec;
#[cfg(feature = "http")]
pub(crate) mod content;
#[cfg(any(feature = "client", feature = "http"))]
pub(crate) mod disposition;
mod envelope;
mod error;
mod event;
#[cfg(any(feature = "client", feature = "http"))]
#[cfg_attr(not(feature = "http"), expect(dead_code, reason = "a client needs only the names"))]
pub(crate) mod event_stream;
mod json_writer;
pub(crate) mod msgpack;
mod packed;
mod packet;
mod payload;
mod refusals;
mod scan;
mod stream;
pub(crate) mod trace;

pub(crate) use binary::Binary;
pub use blob::Blob;
pub use capabilities::Capabilities;
pub use close::Close;
pub(crate) use codec::Codec;
pub(crate) use envelope::{Envelope, Field, Id, MAX_BATCH, MAX_META, Message, PacketType, Request, check_depth};
pub use error::{Error, Result, ResultExt};
pub(crate) use error::{LimitDetails, final_status};
pub(crate) use event::Encodings;
pub use event::{Event, Tracked};
pub(crate) use packed::{expanded_size, is_packed};
pub use packet::Packet;
pub(crate) use payload::{OwnedPayload, Payload};
pub(crate) use refusals::{Issue, MAX_ISSUES};
pub(crate) use stream::{StreamHead, StreamPacket, split_chunk, start_chunk};

/// The largest message that a server or a client takes by default.
pub(crate) const MESSAGE_BYTES: usize = 4 << 20;

/// The largest buffer that a codec keeps on a thread for its next packet.
const MAX_KEPT_BUFFER: usize = 128 << 10;

/// Says that a `POST` is for the procedure that its path names, whatever routes there are. Its body is then a file if it
/// has a `Content-Disposition`, and otherwise the arguments.
pub(crate) const CALL_HEADER: http::HeaderName = http::HeaderName::from_static("wrpc-call");

/// UTF-8 text without the byte order mark that some editors and Windows tools put first.
#[inline]
pub(crate) fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
