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

/// A type that a parameter may have.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be read from a call's arguments",
    label = "this type does not implement `Deserialize`",
    note = "add `#[derive(serde::Deserialize)]` to it",
    note = "a member's parameters are `&self`, then perhaps `&Context`, then what the caller sends"
)]
pub trait Argument<'de>: Sized {
    /// Decodes a value.
    fn decode<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error>;
}

#[diagnostic::do_not_recommend]
impl<'de, T: Deserialize<'de>> Argument<'de> for T {
    #[inline]
    fn decode<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer)
    }
}

/// One parameter: its key, and its type. It is also the seed of that key's value.
pub struct Field<T>(&'static str, PhantomData<fn() -> T>);

/// The parameter of type `T` that has this key.
pub fn field<T>(key: &'static str) -> Field<T> {
    Field(key, PhantomData)
}

impl<T> fmt::Debug for Field<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl<T> Clone for Field<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Field<T> {}

impl<'de, T: Argument<'de>> DeserializeSeed<'de> for Field<T> {
    type Value = T;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<T, D::Error> {
        T::decode(deserializer)
    }
}

/// A list of [`Field`]s.
pub trait Fields<'de>: Copy {
    /// The values, nested like the list.
    type Values;
    /// The values that have been seen so far.
    type Slots: Default;

    /// The position of the field that has this key.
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

impl<'de, T: Argument<'de>, Rest: Fields<'de>> Fields<'de> for (Field<T>, Rest) {
    type Values = (T, Rest::Values);
    type Slots = (Option<T>, Rest::Slots);

    #[inline]
    fn position(&self, key: &str) -> Option<usize> {
        if self.0.0 == key { Some(0) } else { Some(self.1.position(key)? + 1) }
    }

    #[inline]
    fn fill<M: MapAccess<'de>>(self, slots: &mut Self::Slots, position: usize, map: &mut M) -> Result<(), M::Error> {
        match (position, &mut slots.0) {
            (0, Some(_)) => Err(de::Error::duplicate_field(self.0.0)),
            (0, slot) => map.next_value_seed(self.0).map(|value| *slot = Some(value)),
            _ => self.1.fill(&mut slots.1, position - 1, map),
        }
    }

    #[inline]
    fn finish<E: de::Error>(self, (slot, rest): Self::Slots) -> Result<Self::Values, E> {
        let value = match slot {
            Some(value) => value,
            None => T::decode(Absent(self.0.0, PhantomData::<E>))?,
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

/// The seed of a type that is the whole argument object.
#[derive(Clone, Copy, Debug)]
pub struct Whole<F>(pub F);

impl<'de, T: Argument<'de>> DeserializeSeed<'de> for Whole<Field<T>> {
    type Value = T;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<T, D::Error> {
        T::decode(OnlyObject(deserializer))
    }
}

/// Keeps a derived struct from taking an array's items as its fields, by position.
struct OnlyObject<D>(D);

impl<'de, D: Deserializer<'de>> Deserializer<'de> for OnlyObject<D> {
    type Error = D::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_map(ObjectVisitor(visitor))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value, D::Error> {
        // No struct is named with `$`: that is how `RawValue` and its like speak to their own format.
        if name.starts_with('$') {
            return self.0.deserialize_newtype_struct(name, visitor);
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.0.deserialize_enum(name, variants, visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map struct identifier ignored_any
    }
}

/// Words the refusal of other values for the caller, who does not know the type's name.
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

/// What a `&str` parameter is lent from: the packet itself, or a copy if the text has escapes.
#[derive(Debug, Default)]
pub struct Text<'de>(Cow<'de, str>);

impl Deref for Text<'_> {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        &self.0
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(TextVisitor).map(Text)
    }
}

struct TextVisitor;

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Cow<'de, str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    #[inline]
    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(text.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(text.to_owned().into())
    }

    fn visit_string<E>(self, text: String) -> Result<Self::Value, E> {
        Ok(text.into())
    }
}
