//! Spells the paths of a report as the caller does.
//!
//! garde names fields as Rust does. serde tells a struct's keys only to a deserializer, so each path is led through the
//! arguments' own `Deserialize`, and every field takes the key that differs from it only in case and separators.

use std::iter::once;

use garde::{Path, Report, error::Kind};
use serde::{
    Deserializer,
    de::{
        DeserializeSeed, Error as _, IntoDeserializer, Visitor,
        value::{Error, MapDeserializer, SeqDeserializer},
    },
    forward_to_deserialize_any,
};
use serde_json::Value;

use crate::protocol::MAX_ISSUES;

/// Ends the way through a type that wraps itself.
const MAX_WRAPPERS: u8 = 32;

/// The keys and indices of `path`.
pub(super) fn steps(path: &Path) -> Vec<Value> {
    let step = |(kind, step): (Kind, &str)| match kind {
        Kind::None => None,
        Kind::Key => Some(Value::from(step)),
        Kind::Index => step.parse::<usize>().ok().map(Value::from),
    };
    path.__iter().rev().map(|(kind, name)| (kind, name.as_str())).filter_map(step).collect()
}

/// Respells the issues that a refusal can hold, and drops the rest. `arguments` decodes all of a call's.
#[cold]
pub(super) fn respell<'de>(arguments: impl DeserializeSeed<'de> + Copy, report: &mut Report) {
    rewrite(report, &|steps| drop(arguments.deserialize(Guide { steps, wrappers: 0 })));
}

fn rewrite(report: &mut Report, respell: &dyn Fn(&mut [Value])) {
    for (path, error) in std::mem::replace(report, Report::new()).into_inner().into_iter().take(MAX_ISSUES) {
        let mut steps = steps(&path);
        respell(&mut steps);
        let join = |path: Path, step: &Value| match step.as_u64() {
            Some(index) => path.join(index as usize),
            None => path.join(step.as_str().unwrap_or_default()),
        };
        report.append(steps.iter().fold(Path::empty(), join), error);
    }
}

/// Input that holds nothing but the way along `steps`. It fails where they end, or where it cannot follow them.
struct Guide<'a> {
    steps: &'a mut [Value],
    wrappers: u8,
}

impl<'a> Guide<'a> {
    fn unwrap(self) -> Result<Self, Error> {
        if self.wrappers < MAX_WRAPPERS { Ok(Self { wrappers: self.wrappers + 1, ..self }) } else { Err(end()) }
    }

    fn step(self) -> Result<(&'a mut Value, Self), Error> {
        let (first, steps) = self.steps.split_first_mut().ok_or_else(end)?;
        Ok((first, Self { steps, wrappers: 0 }))
    }

    fn entry(self, keys: &[&str]) -> Result<(Name<'a>, Self), Error> {
        let (Value::String(name), rest) = self.step()? else { return Err(end()) };
        if !keys.contains(&name.as_str())
            && let Some(key) = keys.iter().find(|key| letters(key).eq(letters(name.trim_start_matches("r#"))))
        {
            *name = (*key).to_owned();
        }
        Ok((Name(name), rest))
    }
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|letter| !matches!(letter, '_' | '-')).flat_map(char::to_lowercase)
}

fn end() -> Error {
    Error::custom("the path ends here")
}

impl<'de> Deserializer<'de> for Guide<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(end())
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self.unwrap()?)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self.unwrap()?)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(SeqDeserializer::new(once(self.step()?.1)))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_struct("", &[], visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_map(MapDeserializer::new(once(self.entry(keys)?)))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct tuple
        tuple_struct enum identifier ignored_any
    }
}

/// A key, which a map may want as a number.
struct Name<'a>(&'a str);

macro_rules! numbers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            // Any key leads to a value of the same type.
            visitor.visit_u64(1)
        }
    )*};
}

impl<'de> Deserializer<'de> for Name<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.0)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    numbers! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
    }

    forward_to_deserialize_any! {
        bool i128 u128 f32 f64 char str string bytes byte_buf option unit unit_struct seq tuple tuple_struct map struct
        enum identifier ignored_any
    }
}

impl IntoDeserializer<'_> for Guide<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl IntoDeserializer<'_> for Name<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
