//! Reads an argument that came as text, in a path, a query or a form, as whatever type its parameter has.

use std::{marker::PhantomData, slice, str::FromStr};

use serde::{
    Deserializer,
    de::{self, IntoDeserializer, Unexpected, Visitor, value},
    forward_to_deserialize_any,
};

/// Every value that was given for one name. `None` is a name with no `=`.
pub(super) struct Text<'de, E> {
    values: &'de [Option<String>],
    /// Whether it is one item of a list, and so cannot stand for a list of itself.
    is_item: bool,
    error: PhantomData<E>,
}

impl<'de, E: de::Error> Text<'de, E> {
    pub(super) fn new(values: &'de [Option<String>]) -> Self {
        Self { values, is_item: false, error: PhantomData }
    }

    fn only(&self) -> Result<&'de str, E> {
        match self.values {
            [value] => Ok(value.as_deref().unwrap_or_default()),
            values => Err(E::custom(format_args!("expected one value, but {} were given", values.len()))),
        }
    }

    fn parse<T: FromStr>(&self) -> Option<T> {
        self.only().ok()?.trim().parse().ok()
    }

    fn mismatch<T>(&self, expected: &dyn de::Expected) -> Result<T, E> {
        Err(E::invalid_value(Unexpected::Str(self.only()?), expected))
    }

    /// Structures have no spelling of their own in a URL, so they are written as JSON.
    fn json<T>(&self, read: impl FnOnce(&mut Json<'de>) -> serde_json::Result<T>) -> Result<T, E> {
        let mut json = Json::from_str(self.only()?);
        read(&mut json).and_then(|value| json.end().map(|()| value)).map_err(E::custom)
    }
}

type Json<'de> = serde_json::Deserializer<serde_json::de::StrRead<'de>>;

macro_rules! forward {
    ($target:ident: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
            self.$target(visitor)
        }
    )*};
}

impl<'de, E: de::Error> Deserializer<'de> for Text<'de, E> {
    type Error = E;

    forward!(deserialize_str: deserialize_string deserialize_char deserialize_identifier deserialize_bytes);
    forward!(deserialize_str: deserialize_byte_buf);
    forward!(deserialize_i128: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    forward!(deserialize_i128: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128);
    forward!(deserialize_f64: deserialize_f32);
    forward!(deserialize_unit: deserialize_ignored_any);
    forward_to_deserialize_any!(unit_struct);

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        if self.values.len() == 1 { self.deserialize_str(visitor) } else { self.deserialize_seq(visitor) }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        visitor.visit_borrowed_str(self.only()?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        let text = self.only()?.trim();
        let is_any = |words: [&str; 4]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
        // A ticked checkbox sends `on`.
        if self.values == [None] || is_any(["true", "1", "on", "yes"]) {
            visitor.visit_bool(true)
        } else if is_any(["false", "0", "off", "no"]) {
            visitor.visit_bool(false)
        } else {
            self.mismatch(&visitor)
        }
    }

    // Visitors take any width of integer, and check its range themselves.
    fn deserialize_i128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        if let Some(number) = self.parse() {
            visitor.visit_u64(number)
        } else if let Some(number) = self.parse() {
            visitor.visit_i64(number)
        } else if let Some(number) = self.parse() {
            visitor.visit_u128(number)
        } else if let Some(number) = self.parse() {
            visitor.visit_i128(number)
        } else {
            self.mismatch(&visitor)
        }
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        // JSON has no NaN or infinity, so handlers do not expect them.
        match self.parse().filter(|number: &f64| number.is_finite()) {
            Some(number) => visitor.visit_f64(number),
            None => self.mismatch(&visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        match self.values {
            // What a form sends for a field that was left blank.
            [Some(value)] if value.is_empty() => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, E> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        if self.is_item {
            return self.json(|json| json.deserialize_seq(visitor));
        }
        let item = |value| Self { is_item: true, ..Self::new(slice::from_ref(value)) };
        value::SeqDeserializer::new(self.values.iter().map(item)).deserialize_any(visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, E> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &'static str, _: usize, visitor: V) -> Result<V::Value, E> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        if !self.only()?.trim_start().starts_with('{') {
            return self.mismatch(&"a JSON object");
        }
        self.json(|json| json.deserialize_map(visitor))
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &'static str, _: Names, visitor: V) -> Result<V::Value, E> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, name: &'static str, variants: Names, visitor: V) -> Result<V::Value, E> {
        match self.only()? {
            text if text.starts_with(['{', '"']) => self.json(|json| json.deserialize_enum(name, variants, visitor)),
            text => visitor.visit_enum(value::BorrowedStrDeserializer::new(text)),
        }
    }
}

type Names = &'static [&'static str];

impl<'de, E: de::Error> IntoDeserializer<'de, E> for Text<'de, E> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
