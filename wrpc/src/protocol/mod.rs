//! The wire: bytes in, bytes out, with no I/O and no clock.

mod error;

pub use error::{Error, Result, ResultExt};
