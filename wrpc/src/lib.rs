//! wrpc
#![allow(dead_code, unused_imports)]

mod clock;
mod dispatch;
mod eager;
pub mod limit;
mod protocol;
pub mod session;
pub mod testing;
pub mod transport;

pub use clock::Clock;
pub use dispatch::{
    Bounds, BuildError, Caller, Connection, ConnectionId, Context, ErrorHook, Event, Hook, Hooks, Introspection,
    Router, RouterBuilder, Tracked, Unit,
};
pub use eager::Eager;
pub use protocol::{Error, Result, ResultExt};
pub use session::{Identity, Session};

/// What `#[unit]` records about a unit and its members.
pub mod descriptor {
    pub use crate::dispatch::{Access, Descriptor, Kind, Meta, Route, UnitDescriptor};
}

#[doc(hidden)]
pub mod __private {
    pub use crate::dispatch::{Admitted, Call, Feed, Output, QueueLimits};
}
