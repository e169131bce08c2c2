//! Runs garde's rules on decoded arguments.

use std::ops::Deref;

use garde::{Path, Report, Validate, error::Kind};
use serde_json::Value;

use crate::{Error, Result, protocol::Issue};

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
    if let Err(error) = outcome {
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

/// Tells by type whether a value has rules: `wrpc_kind` is its own method if so, and else is found through `Deref`.
#[derive(Debug)]
pub struct Inspect<'a, T>(pub &'a T);

impl<T: Validate> Inspect<'_, T> {
    /// The value has rules.
    pub fn wrpc_kind(&self) -> HasRules {
        HasRules
    }
}

impl<T> Deref for Inspect<'_, T> {
    type Target = NoRules;

    fn deref(&self) -> &NoRules {
        &NoRules
    }
}

/// A type that implements [`Validate`].
#[derive(Debug)]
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
}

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
