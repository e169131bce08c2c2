//! Runs garde's rules on decoded arguments.

use std::{marker::PhantomData, ops::Deref};

use garde::{Path, Report, Validate, error::Kind};
use serde_json::Value;

use super::containers::{Container, Walk};
use crate::{
    Error, Result,
    protocol::{Issue, MAX_ISSUES},
};

/// Runs `rules`, and refuses the call if they report anything.
#[inline]
pub fn validate(rules: impl FnOnce(&mut Report)) -> Result<()> {
    let mut report = Report::new();
    rules(&mut report);
    if report.is_empty() { Ok(()) } else { Err(refusal(&report)) }
}

/// Adds the outcome of one rule to the report.
#[inline]
pub fn note(outcome: garde::Result, path: &mut dyn FnMut() -> Path, report: &mut Report) {
    // A list of two million bad numbers must not make as many issues.
    if let Err(error) = outcome
        && report.iter().nth(MAX_ISSUES - 1).is_none()
    {
        report.append(path(), error);
    }
}

#[cold]
fn refusal(report: &Report) -> Error {
    Error::invalid_arguments(report.iter().map(|(path, error)| {
        let steps = path.__iter().rev().filter_map(|(kind, step)| match kind {
            Kind::None => None,
            Kind::Key => Some(Value::from(step.as_str())),
            Kind::Index => step.parse::<usize>().ok().map(Value::from),
        });
        Issue { message: error.message().to_owned(), path: steps.collect() }
    }))
}

/// Tells by type where a `T` has rules. Each `wrpc_kind` exists only if they are at its depth of containers, and method
/// lookup goes on through `Deref` to the next depth, and at last to [`NoRules`].
#[derive(Debug)]
pub struct Inspect<T: ?Sized, const DEPTH: u8 = 0>(PhantomData<T>);

/// Inspects a type.
#[inline]
pub fn inspect<T: ?Sized>() -> Inspect<T> {
    Inspect(PhantomData)
}

/// Inspects the type of a value.
#[inline]
pub fn inspect_value<T: ?Sized>(_: &T) -> Inspect<T> {
    inspect()
}

macro_rules! depths {
    ($($depth:literal: [$($bound:tt)*] => $kind:ty, else $next:ty = $value:expr;)*) => {$(
        impl<T: ?Sized + $($bound)*> Inspect<T, $depth> {
            /// The rules are at this depth.
            pub fn wrpc_kind(&self) -> $kind {
                Default::default()
            }
        }

        impl<T: ?Sized> Deref for Inspect<T, $depth> {
            type Target = $next;

            fn deref(&self) -> &$next {
                &$value
            }
        }
    )*};
}

depths! {
    0: [Validate] => HasRules, else Inspect<T, 1> = Inspect(PhantomData);
    1: [Container<Item: Validate>] => Within<HasRules>, else Inspect<T, 2> = Inspect(PhantomData);
    2: [Container<Item: Container<Item: Validate>>] => Within<Within<HasRules>>, else Inspect<T, 3> = Inspect(PhantomData);
    3: [Container<Item: Container<Item: Container<Item: Validate>>>] => Within<Within<Within<HasRules>>>, else NoRules = NoRules;
}

/// A type that implements [`Validate`].
#[derive(Debug, Default)]
pub struct HasRules;

impl HasRules {
    /// Applies the rules. The bound on their context is here, so that lacking it is an error and not a silent pass.
    #[inline]
    pub fn validate<T>(self, value: &T, path: &mut dyn FnMut() -> Path, report: &mut Report)
    where
        T: Validate<Context: RuleContext>,
    {
        value.validate_into(&RuleContext::make(), path, report);
    }

    /// The rules of a type that this one names are its own affair.
    pub fn covers<K>(&self, _: K) {}
}

/// A container that garde does not look into, with rules further in.
#[derive(Debug, Default)]
pub struct Within<K>(PhantomData<K>);

impl<K> Within<K> {
    /// Applies the rules to each item.
    #[inline]
    pub fn validate<T>(self, value: &T, path: &mut dyn FnMut() -> Path, report: &mut Report)
    where
        Self: Checks<T>,
    {
        Self::check(value, path, report);
    }

    /// The items are validated.
    pub fn covers<Inner>(&self, _: Inner) {}
}

/// Follows containers down to their rules.
pub trait Checks<T: ?Sized> {
    /// Applies the rules.
    fn check(value: &T, path: &mut dyn FnMut() -> Path, report: &mut Report);
}

impl<T: ?Sized + Validate<Context: RuleContext>> Checks<T> for HasRules {
    fn check(value: &T, path: &mut dyn FnMut() -> Path, report: &mut Report) {
        value.validate_into(&RuleContext::make(), path, report);
    }
}

impl<T: ?Sized + Walk, K: Checks<T::Item>> Checks<T> for Within<K> {
    fn check(value: &T, path: &mut dyn FnMut() -> Path, report: &mut Report) {
        value.walk(path, |item, path| K::check(item, path, report));
    }
}

/// Any other type.
#[derive(Debug)]
pub struct NoRules;

impl NoRules {
    /// The value has no rules.
    pub fn wrpc_kind(&self) -> Self {
        Self
    }

    /// Does nothing.
    #[inline]
    pub fn validate<T>(self, _: &T, _: &mut dyn FnMut() -> Path, _: &mut Report) {}

    /// Compiles only if a type that this one names has no rules either.
    pub fn covers<K: NothingToCheck>(&self, _: K) {}
}

/// The kind of a type whose rules cannot be missed, since it has none.
#[diagnostic::on_unimplemented(
    message = "this type has validation rules, but the type around it would skip them",
    label = "these rules would never be applied",
    note = "take a struct that derives `garde::Validate`, and mark the field that holds this with `#[garde(dive)]`",
    note = "if there is nothing to validate, or the method does it, put `#[garde(skip)]` on the parameter"
)]
pub trait NothingToCheck {}

#[diagnostic::do_not_recommend]
impl NothingToCheck for NoRules {}

/// The context of a type's rules.
#[diagnostic::on_unimplemented(
    message = "the rules of this argument need a `{Self}`, and there is none to give them",
    label = "this type has `#[garde(context({Self}))]`",
    note = "implement `Default` for `{Self}`, or give one with `#[garde(dive(value))]` on the parameter",
    note = "to validate it in the method instead, put `#[garde(skip)]` on the parameter"
)]
pub trait RuleContext {
    /// Makes one.
    fn make() -> Self;
}

#[diagnostic::do_not_recommend]
impl<T: Default> RuleContext for T {
    fn make() -> Self {
        Self::default()
    }
}
