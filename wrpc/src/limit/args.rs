//! Key values and costs that come from a call's arguments or an application's function.

use std::fmt;

use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::Quota;
use crate::{Error, Result, ResultExt};

/// A digest of a value that a limit counts by. [`resolve`](super::resolve) makes one of a key function's result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct KeyValue([u8; 16]);

impl KeyValue {
    /// Values with the same JSON are one key, in whatever order a map gives its entries.
    pub(super) fn exact(value: &(impl Serialize + ?Sized)) -> Result<Self> {
        Self::of(&mut serde_json::to_value(value).or_internal()?)
    }

    fn of(value: &mut Value) -> Result<Self> {
        value.sort_all_objects();
        let mut hasher = Sha256::new();
        serde_json::to_writer(&mut hasher, &value).or_internal()?;
        Ok(Self(*hasher.finalize().first_chunk().expect("SHA-256 has 32 bytes")))
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for KeyValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KeyValue(..)")
    }
}

/// An argument's digest in both of the forms that a limit may count by.
#[derive(Clone, Copy, Debug)]
struct ArgKey {
    exact: KeyValue,
    /// Makes ` Ada` and `ada` one key.
    normalized: KeyValue,
}

impl ArgKey {
    fn of(value: &(impl Serialize + ?Sized)) -> Result<Self> {
        let mut value = serde_json::to_value(value).or_internal()?;
        let exact = KeyValue::of(&mut value)?;
        Ok(Self { exact, normalized: if normalize(&mut value) { KeyValue::of(&mut value)? } else { exact } })
    }
}

/// Trims and lower-cases all text, and tells whether that changed any.
fn normalize(value: &mut Value) -> bool {
    match value {
        Value::String(text) => {
            let normalized = text.trim().to_lowercase();
            std::mem::replace(text, normalized) != *text
        }
        Value::Array(items) => items.iter_mut().fold(false, |changed, item| changed | normalize(item)),
        Value::Object(fields) => fields.values_mut().fold(false, |changed, field| changed | normalize(field)),
        _ => false,
    }
}

/// What generated code hands to the limiter once the arguments are decoded, under the labels that its policies use.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ArgValues(Vec<(&'static str, ArgValue)>);

#[derive(Clone, Debug)]
enum ArgValue {
    Key(Result<ArgKey>),
    Cost(u64),
    Exempt(Result<bool>),
    Quota(Result<Option<Quota>>),
    FunctionKey(Result<Option<KeyValue>>),
}

impl ArgValues {
    /// No values.
    #[inline]
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Adds an argument to count by. Text is trimmed and lower-cased, unless a guard names the argument.
    pub fn key(self, label: &'static str, value: &(impl Serialize + ?Sized)) -> Self {
        self.with(label, ArgValue::Key(ArgKey::of(value)))
    }

    /// Adds a value to count by, as it is.
    pub fn exact_key(self, label: &'static str, value: &(impl Serialize + ?Sized)) -> Self {
        self.with(label, ArgValue::Key(KeyValue::exact(value).map(|exact| ArgKey { exact, normalized: exact })))
    }

    /// Adds a cost. One that is out of range is as high as can be, and a call never costs less than 1.
    pub fn cost(self, label: &'static str, cost: impl TryInto<u64>) -> Self {
        self.with(label, ArgValue::Cost(cost.try_into().unwrap_or(u64::MAX).max(1)))
    }

    /// Adds the answer of an `exempt` function that takes arguments.
    pub fn exempt(self, label: &'static str, answer: Result<bool>) -> Self {
        self.with(label, ArgValue::Exempt(answer))
    }

    /// Adds the answer of a `limit_with` function that takes arguments.
    pub fn quota(self, label: &'static str, answer: Result<Option<Quota>>) -> Self {
        self.with(label, ArgValue::Quota(answer))
    }

    /// Adds the answer of a key function that takes arguments.
    pub fn function_key(self, label: &'static str, answer: Result<Option<KeyValue>>) -> Self {
        self.with(label, ArgValue::FunctionKey(answer))
    }

    /// Whether this `exempt` function left the call counted, so that its policy's other functions must be asked.
    pub fn is_counted(&self, label: &str) -> bool {
        matches!(self.exempt_for(label), Ok(false))
    }

    fn with(mut self, label: &'static str, value: ArgValue) -> Self {
        self.0.push((label, value));
        self
    }

    pub(super) fn key_for(&self, label: &str, is_exact: bool) -> Result<&KeyValue> {
        let key = self.find(label, |value| if let ArgValue::Key(key) = value { Some(key) } else { None })?;
        key.as_ref().map(|key| if is_exact { &key.exact } else { &key.normalized }).map_err(Error::clone)
    }

    pub(super) fn cost_for(&self, label: &str) -> Result<u64> {
        self.find(label, |value| if let ArgValue::Cost(cost) = value { Some(*cost) } else { None })
    }

    pub(super) fn exempt_for(&self, label: &str) -> Result<bool> {
        self.find(label, |value| if let ArgValue::Exempt(answer) = value { Some(answer.clone()) } else { None })?
    }

    pub(super) fn quota_for(&self, label: &str) -> Result<Option<Quota>> {
        self.find(label, |value| if let ArgValue::Quota(answer) = value { Some(answer.clone()) } else { None })?
    }

    pub(super) fn function_key_for(&self, label: &str) -> Result<Option<KeyValue>> {
        self.find(label, |value| if let ArgValue::FunctionKey(answer) = value { Some(answer.clone()) } else { None })?
    }

    fn find<'a, T>(&'a self, label: &str, select: impl Fn(&'a ArgValue) -> Option<T>) -> Result<T> {
        let found = self.0.iter().filter(|(own, _)| *own == label).find_map(|(_, value)| select(value));
        found.ok_or_else(|| not_given(label))
    }
}

pub(super) fn not_given(label: &str) -> Error {
    Error::internal(format!("a limit needs the value of `{label}`, which was not given"))
}
