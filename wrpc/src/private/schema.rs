//! What `#[unit(schema)]` names.
//!
//! The type that a method returns may have no name, so it is taken from a closure that calls the method and never
//! runs. As in `outcome`, method lookup through `Deref` then tells a `Result` from anything else.

use std::{marker::PhantomData, ops::Deref};

use futures_util::Stream;
use garde::rules::{inner::Inner, range::Bounds};
pub use serde_json::Value;

use crate::Tracked;
pub use crate::schema::{
    Describe,
    arguments::{Arguments, Parameter},
    declared::{Declared, Described, Emitted, Source, source},
    rules::Rule,
    spelling::{Found, Read, Spy},
};

/// Stands for an argument in a closure that never runs.
pub fn absent<T>() -> T {
    unreachable!("only the type of this closure is used")
}

/// A list of rules.
pub fn rules<const N: usize>(rules: [Rule; N]) -> Vec<Rule> {
    rules.into()
}

/// The text of a rule.
pub fn text(text: &str) -> String {
    text.into()
}

/// The type that `call` returns.
pub fn returned<T>(_call: impl FnOnce() -> T) -> Of<T> {
    Of::new()
}

/// A type. The methods here are for particular ones; for any other, lookup goes on to [`Other`].
#[derive(Debug)]
pub struct Of<T>(Other<T>);

/// A type that is none of the particular ones.
#[derive(Debug)]
pub struct Other<T>(PhantomData<fn() -> T>);

impl<T> Deref for Of<T> {
    type Target = Other<T>;

    fn deref(&self) -> &Other<T> {
        &self.0
    }
}

impl<T> Of<T> {
    /// The type `T`.
    #[expect(clippy::new_without_default, reason = "only generated code makes one")]
    pub fn new() -> Self {
        Self(Other(PhantomData))
    }

    /// The output of a future.
    pub fn awaited(&self) -> Of<T::Output>
    where
        T: Future,
    {
        Of::new()
    }

    /// The item of a stream.
    pub fn item(&self) -> Of<T::Item>
    where
        T: Stream,
    {
        Of::new()
    }

    /// The rule `range`, whose bounds have the type that garde gives them.
    pub fn range(&self, least: Option<T::Size>, most: Option<T::Size>) -> Rule
    where
        T: Bounds,
    {
        let number = |bound: Option<T::Size>| bound?.to_string().parse().ok();
        Rule::Range(number(least), number(most))
    }

    /// The rule `inner`.
    pub fn inner<U>(&self, rules: impl FnOnce(Of<U>) -> Vec<Rule>) -> Rule
    where
        T: Inner<U>,
    {
        Rule::Inner(rules(Of::new()))
    }
}

impl<T, E> Of<Result<T, E>> {
    /// What a success holds.
    pub fn wrpc_success(&self) -> Of<T> {
        Of::new()
    }
}

impl<T> Of<Tracked<T>> {
    /// The value without its event id.
    pub fn wrpc_untracked(&self) -> Of<T> {
        Of::new()
    }
}

impl Of<()> {
    /// Nothing has no schema.
    pub fn wrpc_source(&self) -> Option<Source> {
        None
    }
}

impl<T> Other<T> {
    /// The type itself.
    pub fn wrpc_success(&self) -> Of<T> {
        Of::new()
    }

    /// The type itself.
    pub fn wrpc_untracked(&self) -> Of<T> {
        Of::new()
    }

    /// Its schema.
    pub fn wrpc_source(&self) -> Option<Source>
    where
        T: Described,
    {
        Some(source::<T>())
    }
}
