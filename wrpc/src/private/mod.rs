//! Everything that generated code refers to. This is not public API: it changes with the macros, which are
//! pinned to this version.

pub mod api_error;
mod args;
pub mod client;
mod containers;
mod contract;
mod flattened;
mod guards;
mod meta;
mod outcome;
mod paths;
pub mod queue;
#[cfg(feature = "schema")]
pub mod schema;
mod skipped;
mod transfer;
mod validation;

pub use std::{boxed::Box, string::String, sync::Arc, time::Duration, vec::Vec};

use futures_util::future::BoxFuture;
pub use garde;
pub use serde;
pub use wrpc_macros::policy;

pub use self::{
    args::{Object, Text, Whole, param},
    contract::{ContractMember, Declaration, Limits},
    flattened::flattened_option,
    guards::{extract, guard},
    meta::MetaValue,
    outcome::{Empty, given, returned, send, stream},
    skipped::{Finds, none_skipped},
    transfer::{FromUpload, body},
    validation::{HasRules, Kind as RuleKind, NoRules, Pattern, compile, has_rules, inspect, record, validate},
};
pub use crate::{
    __if_schema as if_schema, __with_schema as with_schema, Context, Event, Hooks, Result, Unit,
    descriptor::{Access, BodyParam, Consumer, Descriptor, Kind, Meta, QueueLimits, Route, UnitDescriptor},
    limit::{self, ArgValues},
    pipeline::{Admitted, Call, Feed, Output},
};

/// The future of one call, from its raw arguments to its encoded answer.
pub type Handling<'a> = BoxFuture<'a, Result<Output>>;

/// The generated function of one member.
pub type Handler<U> = for<'a> fn(&'a Arc<U>, Call<'a>) -> Handling<'a>;

/// What a contract hands to its implementation: the call, what the contract's limits count by, and the arguments.
pub type Decoded<'a, Arguments> = Result<(Call<'a>, ArgValues, Arguments)>;

/// [`Call::admit`], with `Send` in its signature. Otherwise the user's build would prove that again for every member,
/// through all of the pipeline's futures.
#[inline]
pub fn admit(call: Call<'_>, values: ArgValues) -> impl Future<Output = Result<Admitted<'_>>> + Send {
    call.admit(values)
}

/// Calls a function of the context. The bound gives a closure's parameter its type.
#[inline]
pub fn apply<'a, T>(cx: &'a Context, function: impl FnOnce(&'a Context) -> T) -> T {
    function(cx)
}

/// What the descriptor of a `#[unit(schema)]` keeps, so that a router can be described.
#[cfg(feature = "schema")]
pub fn describe<U: schema::Describe>(declared: &mut dyn std::any::Any) {
    U::describe(declared.downcast_mut().expect("only `Api` calls this, with a `Declared`"));
}

/// Stands in for that function, so that a missing feature gives only one error.
#[cfg(not(feature = "schema"))]
pub fn describe<U: Unit>(_: &mut dyn std::any::Any) {}

/// Keeps the code of `#[unit(schema)]`.
#[cfg(feature = "schema")]
#[doc(hidden)]
#[macro_export]
macro_rules! __with_schema {
    ($($code:tt)*) => { $($code)* };
}

/// Replaces the code of `#[unit(schema)]`, and the many errors that it would give, by one.
#[cfg(not(feature = "schema"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __with_schema {
    ($($code:tt)*) => {
        ::core::compile_error!("`#[unit(schema)]` needs a feature: run `cargo add wrpc --features schema`");
    };
}

/// Keeps the code by which a derived error describes itself.
#[cfg(feature = "schema")]
#[doc(hidden)]
#[macro_export]
macro_rules! __if_schema {
    ($($code:tt)*) => { $($code)* };
}

/// Drops that code, since nothing can ask for the description.
#[cfg(not(feature = "schema"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __if_schema {
    ($($code:tt)*) => {};
}

/// Lets through the types that `as u64` converts without loss. A `const fn` cannot call `into`.
pub const fn unsigned<T: Unsigned>(number: T) -> T {
    number
}

/// The types of constant that a limit or a cost may have.
#[diagnostic::on_unimplemented(message = "a limit, burst or cost is an unsigned whole number, not `{Self}`")]
pub trait Unsigned: Copy {}

impl Unsigned for u16 {}
impl Unsigned for u32 {}
impl Unsigned for u64 {}
impl Unsigned for usize {}
