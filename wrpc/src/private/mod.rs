//! All that generated code names. Not public API: it changes with the macros, which are pinned to this version.

mod args;
mod meta;
mod outcome;
mod validation;

pub use std::{boxed::Box, string::String, sync::Arc, time::Duration, vec::Vec};

use futures_util::future::BoxFuture;
pub use garde;
pub use serde;
pub use wrpc_macros::policy;

pub use self::{
    args::{Object, Text, Whole, field},
    meta::MetaValue,
    outcome::{Empty, given, returned, send, stream},
    validation::{HasRules, Inspect, note, validate},
};
use crate::{Context, Result};
pub use crate::{
    Event, Hooks, Unit,
    descriptor::{Access, Descriptor, Kind, Meta, Route, UnitDescriptor},
    dispatch::{Admitted, Call, Feed, Output, QueueLimits, limits::ArgValues},
    limit,
};

/// One call, from its raw arguments to its encoded answer.
pub type Handling<'a> = BoxFuture<'a, Result<Output>>;

/// The generated function of one member.
pub type Handler<U> = for<'a> fn(&'a Arc<U>, Call<'a>) -> Handling<'a>;

/// Calls a function of the context. The bound gives a closure's parameter its type.
#[inline]
pub fn apply<'a, T>(cx: &'a Context, function: impl FnOnce(&'a Context) -> T) -> T {
    function(cx)
}
