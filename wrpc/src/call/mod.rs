//! One call, as the application sees it: its context, its input and its hooks.

mod args;
mod around;
mod body;
mod context;
mod extract;
mod head;
mod hooks;
mod loan;
mod metadata;
pub(crate) mod panics;
mod reply;
mod session;
mod transfer;

pub(crate) use args::{Args, Fields, Location};
pub(crate) use around::Handler;
pub use around::{AroundHook, Next};
pub use body::Body;
pub use context::Context;
pub(crate) use context::{Disposition, MemberId};
pub use extract::{FromContext, State};
pub(crate) use hooks::Phase;
pub use hooks::{ErrorHook, Hook, Hooks};
pub use loan::Loan;
pub(crate) use metadata::Metadata;
pub use reply::Reply;
pub(crate) use transfer::Meter;
#[cfg(feature = "http")]
pub(crate) use transfer::Watch;
pub use transfer::{Download, Upload};
