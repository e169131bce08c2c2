//! Runs a member's extractors and guards inside its own future, so that none of them needs a box.

use std::{future::ready, marker::PhantomData};

use crate::{Context, Error, FromContext, Result};

/// Fills an `#[extract]` parameter. With the type given as an argument, a wrong one is reported only once.
#[inline]
pub fn extract<T: FromContext>(_: PhantomData<T>, cx: &Context) -> impl Future<Output = Result<T>> + Send {
    T::from_context(cx)
}

/// Waits for what a guard returned, whether or not the guard is async.
#[inline]
pub fn guard<How>(output: impl GuardOutput<How>) -> impl Future<Output = Result<()>> + Send {
    output.into_future()
}

/// What a guard can return. `How` only keeps the implementations apart.
#[diagnostic::on_unimplemented(
    message = "a guard cannot return `{Self}`",
    label = "expected `wrpc::Result<()>`",
    note = "return `Ok(())` to let the call pass, or an error such as `Error::new(403, \"Forbidden\")`",
    note = "a guard may be async, and its error may be of any type that converts into `wrpc::Error`"
)]
pub trait GuardOutput<How> {
    type Error;

    fn into_future(self) -> impl Future<Output = Result<()>> + Send;
}

/// Marks the output of a plain function.
#[derive(Debug)]
pub enum Ready {}

/// Marks the output of an async function.
#[derive(Debug)]
pub enum Awaited {}

#[diagnostic::do_not_recommend]
impl<E: Into<Error>> GuardOutput<Ready> for Result<(), E> {
    type Error = E;

    #[inline]
    fn into_future(self) -> impl Future<Output = Result<()>> + Send {
        ready(self.map_err(Into::into))
    }
}

#[diagnostic::do_not_recommend]
impl<E: Into<Error>, F: Future<Output = Result<(), E>> + Send> GuardOutput<Awaited> for F {
    type Error = E;

    #[inline]
    fn into_future(self) -> impl Future<Output = Result<()>> + Send {
        futures_util::FutureExt::map(self, |outcome| outcome.map_err(Into::into))
    }
}
