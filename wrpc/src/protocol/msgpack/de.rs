//! Deserializes MessagePack with the calls that serde_json would make to the visitor for the same value as JSON.
//!
//! It gives up on whatever it cannot do in just that way, and at the first error. The value is then turned into JSON
//! text, and serde_json decides.

use std::any::type_name;

use serde::de::{self, DeserializeSeed, IgnoredAny, Visitor, value::BorrowedStrDeserializer};
use serde_json::{Error, Result};

use super::{
    BLOB, SERDE_JSON_PREFIX,
    floats::{self, narrow, widen},
    key::{Key, visit_text},
    marker::{F32, F64, FALSE, FIXARRAY},
    reader::{Block, Keys, Reader, Token, invalid},
};

/// As deep as serde_json decodes.
const MAX_DEPTH: u8 = 127;

pub(super) struct Deserializer<'de> {
    reader: Reader<'de>,
    depth_left: u8,
    /// A type may swallow an error and go on, from a place in the input that JSON would not have left it at.
    has_failed: bool,
}

impl<'de> Deserializer<'de> {
    #[inline(always)]
    pub(super) fn new(input: &'de [u8], omitted: usize) -> Self {
        Self { reader: Reader::new(input, omitted), depth_left: MAX_DEPTH, has_failed: false }
    }

    /// Whether all of the input has been read with no error.
    #[inline]
    pub(super) fn has_succeeded(&self) -> bool {
        !self.has_failed && self.reader.rest().is_empty()
    }

    #[cold]
    fn give_up(&mut self) -> Error {
        self.has_failed = true;
        invalid("this is left to JSON")
    }

    #[inline(always)]
    fn watch<T>(&mut self, result: Result<T>) -> Result<T> {
        if result.is_err() {
            self.has_failed = true;
        }
        result
    }

    #[inline(always)]
    fn token(&mut self) -> Result<Token<'de>> {
        let token = self.reader.token();
        self.watch(token)
    }

    #[inline(always)]
    fn text(&mut self) -> Result<&'de str> {
        let text = self.reader.text();
        self.watch(text)
    }

    /// Visits the contents of a container. `visit` also tells whether it has read them all.
    #[inline(always)]
    fn nested<T>(&mut self, visit: impl FnOnce(&mut Self) -> (Result<T>, bool)) -> Result<T> {
        let depth_left = self.depth_left;
        self.depth_left = depth_left.checked_sub(1).ok_or_else(|| self.give_up())?;
        let (value, is_read) = visit(self);
        self.depth_left = depth_left;
        if value.is_err() || !is_read {
            self.has_failed = true;
        }
        value
    }

    #[inline(always)]
    fn array<V: Visitor<'de>>(&mut self, len: usize, visitor: V) -> Result<V::Value> {
        self.nested(|deserializer| {
            let mut items = Items { deserializer, left: len };
            (visitor.visit_seq(&mut items), items.left == 0)
        })
    }

    #[inline]
    fn floats<V: Visitor<'de>>(&mut self, numbers: &[[u8; 4]], visitor: V) -> Result<V::Value> {
        self.nested(|_| floats::visit(numbers, visitor))
    }

    #[inline]
    fn object<V: Visitor<'de>>(&mut self, keys: Keys, visitor: V) -> Result<V::Value> {
        self.nested(|deserializer| {
            let mut entries = Entries { deserializer, keys };
            (visitor.visit_map(&mut entries), entries.keys.left == 0)
        })
    }

    #[inline(never)]
    fn number<V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value> {
        match self.token()? {
            Token::Unsigned(number) => visitor.visit_u64(number),
            Token::Negative(number) => visitor.visit_i64(number),
            Token::F32(number) => visitor.visit_f64(widen(number)?),
            Token::F64(number) => visitor.visit_f64(number),
            _ => Err(self.give_up()),
        }
    }

    #[inline(never)]
    fn number_as_f32<V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value> {
        match self.token()? {
            Token::Unsigned(number) => visitor.visit_u64(number),
            Token::Negative(number) => visitor.visit_i64(number),
            Token::F64(number) => visitor.visit_f64(narrow(number).ok_or_else(|| self.give_up())?.into()),
            _ => Err(self.give_up()),
        }
    }
}

macro_rules! integers {
    ($($method:ident)*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            match self.reader.unsigned() {
                Some(number) => visitor.visit_u64(number),
                None => self.number(visitor),
            }
        }
    )*};
}

macro_rules! aliases {
    ($($method:ident($($input:ty),*) = $target:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $(_: $input,)* visitor: V) -> Result<V::Value> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &mut Deserializer<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.token()? {
            Token::Nil => visitor.visit_unit(),
            Token::Bool(value) => visitor.visit_bool(value),
            Token::Unsigned(number) => visitor.visit_u64(number),
            Token::Negative(number) => visitor.visit_i64(number),
            Token::F32(number) => visitor.visit_f64(widen(number)?),
            Token::F64(number) => visitor.visit_f64(number),
            Token::Text(text) => visit_text(text, visitor),
            Token::Floats(numbers) => self.floats(numbers, visitor),
            Token::Array(len) => self.array(len, visitor),
            Token::Object(keys) => self.object(keys, visitor),
            Token::Blob(_) | Token::Json(_) => Err(self.give_up()),
        }
    }

    integers! {
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
    }

    aliases! {
        deserialize_char() = deserialize_str
        deserialize_identifier() = deserialize_str
        deserialize_bytes() = deserialize_seq
        deserialize_byte_buf() = deserialize_seq
        deserialize_unit_struct(Name) = deserialize_unit
        deserialize_tuple(usize) = deserialize_seq
        deserialize_tuple_struct(Name, usize) = deserialize_seq
    }

    fn deserialize_u128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let Token::Unsigned(number) = self.token()? else { return Err(self.give_up()) };
        visitor.visit_u128(number.into())
    }

    fn deserialize_i128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.token()? {
            Token::Unsigned(number) => visitor.visit_i128(number.into()),
            Token::Negative(number) => visitor.visit_i128(number.into()),
            _ => Err(self.give_up()),
        }
    }

    #[inline(always)]
    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.reader.marked(F32, |bytes| Some(f32::from_be_bytes(bytes)).filter(|number| number.is_finite())) {
            Some(number) => visitor.visit_f64(number.into()),
            None => self.number_as_f32(visitor),
        }
    }

    #[inline(always)]
    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.reader.marked(F64, |bytes| Some(f64::from_be_bytes(bytes)).filter(|number| number.is_finite())) {
            Some(number) => visitor.visit_f64(number),
            None => self.number(visitor),
        }
    }

    #[inline]
    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let value = self.reader.fix(FALSE, 2).ok_or_else(|| self.give_up())?;
        visitor.visit_bool(value == 1)
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visit_text(self.text()?, visitor)
    }

    /// A type that asks for an owned string has no use for a borrowed one, so nothing is scanned for escapes.
    #[inline(always)]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let mut block = Block::default();
        let text = match self.reader.short_text(&mut block) {
            Some(text) => text,
            None => self.text()?,
        };
        visitor.visit_str(text)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.reader.nil() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    #[inline]
    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.reader.nil() { visitor.visit_unit() } else { Err(self.give_up()) }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: Name, visitor: V) -> Result<V::Value> {
        match name {
            BLOB => match self.token()? {
                Token::Blob(bytes) => visitor.visit_borrowed_bytes(bytes),
                _ => Err(self.give_up()),
            },
            _ if name.starts_with(SERDE_JSON_PREFIX) => Err(self.give_up()),
            _ => visitor.visit_newtype_struct(self),
        }
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let len = match self.reader.fix(FIXARRAY, 16) {
            Some(len) => self.reader.items(len).map_err(|_| self.give_up())?,
            None => match self.token()? {
                Token::Array(len) => len,
                Token::Floats(numbers) => return self.floats(numbers, visitor),
                _ => return Err(self.give_up()),
            },
        };
        self.array(len, visitor)
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let Token::Object(keys) = self.token()? else { return Err(self.give_up()) };
        self.object(keys, visitor)
    }

    /// Where a record's keys are a derived struct's own fields in their order, the values are given by position.
    #[inline(always)]
    fn deserialize_struct<V: Visitor<'de>>(self, _: Name, fields: &'static [Name], visitor: V) -> Result<V::Value> {
        if !is_derived::<V>() {
            return self.deserialize_map(visitor);
        }
        if self.reader.record_of(fields).or_else(|| self.reader.definition_of(fields)).is_none() {
            match self.token()? {
                Token::Object(keys) if self.reader.are_fields(keys, fields) => {}
                Token::Object(keys) => return self.object(keys, visitor),
                _ => return Err(self.give_up()),
            }
        }
        self.array(fields.len(), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: Name, _: &'static [Name], visitor: V) -> Result<V::Value> {
        match self.token()? {
            Token::Text(variant) => visitor.visit_enum(BorrowedStrDeserializer::new(variant)),
            Token::Object(keys) if keys.left == 1 => {
                self.nested(|deserializer| (visitor.visit_enum(Entries { deserializer, keys }), true))
            }
            _ => Err(self.give_up()),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.token()? {
            Token::Array(len) => self.array(len, IgnoredAny).map(drop)?,
            Token::Object(keys) => self.object(keys, IgnoredAny).map(drop)?,
            Token::Floats(_) => self.nested(|_| (Ok(()), true))?,
            Token::Json(_) => return Err(self.give_up()),
            _ => {}
        }
        visitor.visit_unit()
    }
}

type Name = &'static str;

/// Whether serde's derive has written this visitor, which then makes the same of a struct's values in their order as of
/// its object. One written by hand may give an array another meaning, such as `[longitude, latitude]`.
///
/// This is known at compile time. A visitor that is not recognized, such as a generic one, is only a little slower.
#[inline(always)]
pub(super) fn is_derived<V>() -> bool {
    let name = type_name::<V>();
    name.ends_with("::__Visitor<'_>") || name.ends_with("::__Visitor<'_, '_>")
}

struct Items<'a, 'de> {
    deserializer: &'a mut Deserializer<'de>,
    left: usize,
}

impl<'de> de::SeqAccess<'de> for Items<'_, 'de> {
    type Error = Error;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(&mut *self.deserializer).map(Some)
    }

    #[inline(always)]
    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}

struct Entries<'a, 'de> {
    deserializer: &'a mut Deserializer<'de>,
    keys: Keys,
}

impl<'de> Entries<'_, 'de> {
    #[inline(always)]
    fn key<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let key = self.deserializer.reader.key(&mut self.keys).and_then(|key| seed.deserialize(Key(key)));
        self.deserializer.watch(key)
    }
}

impl<'de> de::MapAccess<'de> for Entries<'_, 'de> {
    type Error = Error;

    #[inline(always)]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.keys.left == 0 { Ok(None) } else { self.key(seed).map(Some) }
    }

    #[inline(always)]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(&mut *self.deserializer)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        Some(self.keys.left)
    }
}

impl<'a, 'de> de::EnumAccess<'de> for Entries<'a, 'de> {
    type Error = Error;
    type Variant = &'a mut Deserializer<'de>;

    #[inline]
    fn variant_seed<S: DeserializeSeed<'de>>(mut self, seed: S) -> Result<(S::Value, Self::Variant)> {
        Ok((self.key(seed)?, self.deserializer))
    }
}

impl<'de> de::VariantAccess<'de> for &mut Deserializer<'de> {
    type Error = Error;

    fn unit_variant(self) -> Result<()> {
        de::Deserialize::deserialize(self)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        de::Deserializer::deserialize_seq(self, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: &'static [Name], visitor: V) -> Result<V::Value> {
        de::Deserializer::deserialize_struct(self, "", fields, visitor)
    }
}
