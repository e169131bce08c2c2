//! What the code of `#[unit(schema)]` refers to.
//!
//! The type that a method returns may have no name, so it is taken from a closure that calls the method and never
//! runs. As in `outcome`, method lookup through `Deref` then tells a `Result` from anything else.

use std::{marker::PhantomData, ops::Deref};

use futures_util::Stream;
use garde::rules::{inner::Inner, range::Bounds};
pub use serde_json::Value;

use super::guards::GuardOutput;
pub use crate::schema::{
    Describe,
    arguments::{Arguments, Described, Parameter, SchemaFn, schema_fn},
    declared::Declared,
    errors::{DerivedError, DescribeError, Detail, ErrorFn, Variant},
    rules::Rule,
};
use crate::{
    Context, Download, Tracked,
    schema::{errors::ErrorType, transfers::Transfer},
};

/// Stands for an argument in a closure that never runs.
pub fn absent<T>() -> T {
    unreachable!("only the type of this closure is used")
}

/// Stands for the error of a guard that returned `_output`, in a closure that never runs.
pub fn guard_error<How, G: GuardOutput<How>>(_output: G) -> G::Error {
    absent()
}

/// Stands for the context in a closure that never runs.
pub fn absent_context() -> &'static Context {
    absent()
}

/// What a contract keeps of its schema: a function if it has the option `schema`, and otherwise `()`.
#[diagnostic::on_unimplemented(
    message = "the contract has no schema",
    label = "this needs `schema` on the contract too",
    note = "write `#[unit(schema)]` on the trait"
)]
pub trait ContractSchema {
    fn describe(self, declared: &mut Declared);
}

#[diagnostic::do_not_recommend]
impl ContractSchema for fn(&mut Declared) {
    fn describe(self, declared: &mut Declared) {
        self(declared);
    }
}

/// Copies the text of a rule, from anything that dereferences to `str`.
pub fn text(text: &str) -> String {
    text.into()
}

/// Captures the type that `call` returns.
pub fn returned<T>(_call: impl FnOnce() -> T) -> Of<T> {
    Of::new()
}

/// Stands for the type `T`. Where no method here applies to `T`, lookup goes on to [`Other`].
#[derive(Debug)]
pub struct Of<T>(Other<T>);

/// Has the fallbacks for the methods of [`Of`].
#[derive(Debug)]
pub struct Other<T>(PhantomData<fn() -> T>);

impl<T> Deref for Of<T> {
    type Target = Other<T>;

    fn deref(&self) -> &Other<T> {
        &self.0
    }
}

impl<T> Of<T> {
    #[expect(clippy::new_without_default, reason = "only generated code makes one")]
    pub fn new() -> Self {
        Self(Other(PhantomData))
    }

    pub fn awaited(&self) -> Of<T::Output>
    where
        T: Future,
    {
        Of::new()
    }

    pub fn item(&self) -> Of<T::Item>
    where
        T: Stream,
    {
        Of::new()
    }

    /// Makes the rule `range`, whose bounds have the type that garde gives them.
    pub fn range(&self, min: Option<T::Size>, max: Option<T::Size>) -> Rule
    where
        T: Bounds,
    {
        let number = |bound: Option<T::Size>| bound?.to_string().parse().ok();
        Rule::Range(number(min), number(max))
    }

    pub fn inner<U>(&self, rules: impl FnOnce(Of<U>) -> Vec<Rule>) -> Rule
    where
        T: Inner<U>,
    {
        Rule::Inner(rules(Of::new()))
    }
}

impl<T, E> Of<Result<T, E>> {
    pub fn wrpc_success(&self) -> Of<T> {
        Of::new()
    }

    pub fn wrpc_error(&self) -> Of<E> {
        Of::new()
    }
}

impl<E: DerivedError> Of<E> {
    /// The bound is on the method, so that a field with no schema is a compile error and does not select the fallback.
    pub fn wrpc_variants(&self) -> Option<ErrorFn>
    where
        E: DescribeError,
    {
        Some(ErrorType::of::<E>)
    }
}

impl<T> Of<Tracked<T>> {
    pub fn wrpc_untracked(&self) -> Of<T> {
        Of::new()
    }
}

impl Of<()> {
    /// A method that returns nothing has no result schema.
    pub fn wrpc_schema(&self) -> Option<SchemaFn> {
        None
    }
}

impl Of<Download> {
    pub fn wrpc_schema(&self) -> Option<SchemaFn> {
        Some(|_| Transfer::Download.schema())
    }
}

#[cfg(feature = "http")]
impl Of<crate::Redirect> {
    pub fn wrpc_schema(&self) -> Option<SchemaFn> {
        Some(|_| Transfer::Redirect.schema())
    }
}

impl<B> Of<http::Response<B>> {
    pub fn wrpc_schema(&self) -> Option<SchemaFn> {
        Some(|_| Transfer::Response.schema())
    }
}

impl<T> Other<T> {
    pub fn wrpc_error(&self) -> Of<()> {
        Of::new()
    }

    pub fn wrpc_variants(&self) -> Option<ErrorFn> {
        None
    }

    pub fn wrpc_success(&self) -> Of<T> {
        Of::new()
    }

    pub fn wrpc_untracked(&self) -> Of<T> {
        Of::new()
    }

    pub fn wrpc_schema(&self) -> Option<SchemaFn>
    where
        T: Described,
    {
        Some(schema_fn::<T>())
    }
}
