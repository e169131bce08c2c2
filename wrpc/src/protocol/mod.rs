//! The wire: bytes in, bytes out, with no I/O and no clock.

mod close;
pub(crate) mod encode;
mod envelope;
mod error;
mod event;
mod refusals;
mod scan;

pub use close::Close;
pub use encode::Packet;
pub(crate) use envelope::{Envelope, Field, Id, MAX_BATCH, MAX_META, Message, PacketType, check_depth};
pub use error::{Error, Result, ResultExt};
pub use event::{Event, Tracked};
pub(crate) use refusals::{Issue, MAX_ISSUES};
