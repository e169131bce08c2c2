//! wrpc
#![allow(dead_code)]

mod clock;
mod eager;
pub mod limit;
mod protocol;

pub use clock::Clock;
pub use eager::Eager;
pub use protocol::{Error, Result, ResultExt};
