//! Decodes an argument object straight into a method's parameters.
//!
//! The parameters are described by a list of [`Field`]s, nested as `(first, (second, ()))`. Unlike a derived struct it
//! costs the user's build no new type or impl, and methods whose parameters have the same types share one decoder.

use std::{borrow::Cow, fmt, marker::PhantomData, ops::Deref};

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, IgnoredAny, MapAccess, Visitor},
    forward_to_deserialize_any,
};

use crate::protocol::msgpack;

/// One parameter: its key, and the seed of its value.
#[derive(Clone, Copy, Debug)]
pub struct Field<S> {
    key: &'static str,
    seed: S,
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Field<S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        self.seed.deserialize(deserializer)
    }
}

#[inline]
pub fn param<T>() -> Param<T> {
    Param(Undecodable(PhantomData))
}

/// Makes the [`Field`] of a type that is `Deserialize`. For any other, method lookup goes on to [`Undecodable`].
#[derive(Debug)]
pub struct Param<T>(Undecodable<T>);

impl<'de, T: Deserialize<'de>> Param<T> {
    #[inline]
    pub fn wrpc_field(&self, key: &'static str) -> Field<PhantomData<T>> {
        Field { key, seed: PhantomData }
    }
}

impl<T> Deref for Param<T> {
    type Target = Undecodable<T>;

    fn deref(&self) -> &Undecodable<T> {
        &self.0
    }
}

/// Stands in for the seed of a type that has none, so that the mistake is reported once and not at each later bound.
#[derive(Debug)]
pub struct Undecodable<T>(PhantomData<T>);

impl<T> Undecodable<T> {
    /// Cannot be called: its bound is the error message.
    pub fn wrpc_field(&self, key: &'static str) -> Field<&Self>
    where
        T: Argument,
    {
        Field { key, seed: self }
    }
}

impl<'de, T> DeserializeSeed<'de> for &Undecodable<T> {
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, _: D) -> Result<T, D::Error> {
        Err(de::Error::custom("this type cannot be decoded"))
    }
}

/// No type implements this: it exists for its error message.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be read from a call's arguments",
    label = "this type does not implement `Deserialize`",
    note = "add `#[derive(serde::Deserialize)]` to it, or to the type of yours that it holds",
    note = "a member's parameters are `&self`, then perhaps `&Context`, then what the caller sends; an `Upload` needs `#[body]`"
)]
pub trait Argument {}

/// A list of [`Field`]s.
pub trait Fields<'de>: Copy {
    /// The values, nested like the list.
    type Values;
    /// The values that have been seen so far.
    type Slots: Default;

    /// Returns the position of the field that has this key.
    fn position(&self, key: &str) -> Option<usize>;

    /// Reads the map's next value into the slot at `position`.
    fn fill<M: MapAccess<'de>>(self, slots: &mut Self::Slots, position: usize, map: &mut M) -> Result<(), M::Error>;

    /// Gives the values, if none that is required is missing.
    fn finish<E: de::Error>(self, slots: Self::Slots) -> Result<Self::Values, E>;
}

impl<'de> Fields<'de> for () {
    type Values = ();
    type Slots = ();

    #[inline]
    fn position(&self, _: &str) -> Option<usize> {
        None
    }

    fn fill<M: MapAccess<'de>>(self, (): &mut (), _: usize, map: &mut M) -> Result<(), M::Error> {
        map.next_value().map(|IgnoredAny| ())
    }

    fn finish<E: de::Error>(self, (): ()) -> Result<(), E> {
        Ok(())
    }
}

impl<'de, S: DeserializeSeed<'de> + Copy, Rest: Fields<'de>> Fields<'de> for (Field<S>, Rest) {
    type Values = (S::Value, Rest::Values);
    type Slots = (Option<S::Value>, Rest::Slots);

    #[inline]
    fn position(&self, key: &str) -> Option<usize> {
        if self.0.key == key { Some(0) } else { Some(self.1.position(key)? + 1) }
    }

    #[inline]
    fn fill<M: MapAccess<'de>>(self, slots: &mut Self::Slots, position: usize, map: &mut M) -> Result<(), M::Error> {
        match (position, &mut slots.0) {
            (0, Some(_)) => Err(de::Error::duplicate_field(self.0.key)),
            (0, slot) => map.next_value_seed(self.0.seed).map(|value| *slot = Some(value)),
            _ => self.1.fill(&mut slots.1, position - 1, map),
        }
    }

    #[inline]
    fn finish<E: de::Error>(self, (slot, rest): Self::Slots) -> Result<Self::Values, E> {
        let value = match slot {
            Some(value) => value,
            None => self.0.seed.deserialize(Absent(self.0.key, PhantomData::<E>))?,
        };
        Ok((value, self.1.finish(rest)?))
    }
}

/// The seed of an object that has these fields. Other keys are ignored.
#[derive(Clone, Copy, Debug)]
pub struct Object<F>(pub F);

impl<'de, F: Fields<'de>> DeserializeSeed<'de> for Object<F> {
    type Value = F::Values;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<F::Values, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de, F: Fields<'de>> Visitor<'de> for Object<F> {
    type Value = F::Values;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(EXPECTED)
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<F::Values, M::Error> {
        let mut slots = F::Slots::default();
        while let Some(key) = map.next_key::<Text<'de>>()? {
            match self.0.position(&key) {
                Some(position) => self.0.fill(&mut slots, position, &mut map)?,
                None => ().fill(&mut (), 0, &mut map)?,
            }
        }
        self.0.finish(slots)
    }
}

const EXPECTED: &str = "an object of named arguments";

/// The value of a key that is not there: `None` for an `Option`, and an error for anything else.
struct Absent<E>(&'static str, PhantomData<E>);

impl<'de, E: de::Error> Deserializer<'de> for Absent<E> {
    type Error = E;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, E> {
        Err(E::missing_field(self.0))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        visitor.visit_none()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

/// The seed of a type that is all of the arguments.
#[derive(Clone, Copy, Debug)]
pub struct Whole<S>(pub Field<S>);

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Whole<S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        self.0.seed.deserialize(NotByPosition(deserializer))
    }
}

/// Keeps a derived struct from taking an array's items as its fields, by position. Other types are not affected.
struct NotByPosition<D>(D);

macro_rules! forward {
    ($($method:ident($($input:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($input: $type,)* visitor: V) -> Result<V::Value, D::Error> {
            self.0.$method($($input,)* visitor)
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for NotByPosition<D> {
    type Error = D::Error;

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: Name,
        fields: &'static [Name],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        // That decoder takes no array for a struct either, and is faster when it knows the fields.
        if msgpack::is_deserializer::<D>() {
            return self.0.deserialize_struct(name, fields, visitor);
        }
        self.0.deserialize_map(ObjectVisitor(visitor))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        // Arguments are never null: absent ones arrive as an empty object.
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: Name, visitor: V) -> Result<V::Value, D::Error> {
        // No struct is named with `$`: such a name is a signal to the format, as from `RawValue`.
        if name.starts_with('$') {
            return self.0.deserialize_newtype_struct(name, visitor);
        }
        visitor.visit_newtype_struct(self)
    }

    forward! {
        deserialize_any() deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_seq() deserialize_map() deserialize_identifier() deserialize_ignored_any()
        deserialize_unit() deserialize_unit_struct(name: Name)
        deserialize_tuple(length: usize) deserialize_tuple_struct(name: Name, length: usize)
        deserialize_enum(name: Name, variants: &'static [Name])
    }
}

type Name = &'static str;

/// Keeps the Rust type's name, which the caller does not know, out of the error for a value that is no object.
struct ObjectVisitor<V>(V);

impl<'de, V: Visitor<'de>> Visitor<'de> for ObjectVisitor<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(EXPECTED)
    }

    fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<V::Value, M::Error> {
        self.0.visit_map(map)
    }
}

/// Backs a `&str` parameter. It borrows from the packet, unless the text has escapes.
#[derive(Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        &self.0
    }
}
