//! Keeps a mistake in JSON from turning a flattened `Option` of a struct into `None`, as it does in serde.

use serde::{
    Deserialize, Deserializer,
    de::{Error as _, Visitor, value::Error},
    forward_to_deserialize_any,
};

use super::{Whole, param};
use crate::{Result, pipeline::Call};

/// Decodes the struct by itself if it came out as `None` although the JSON has one of its fields, which gives the error
/// that serde has discarded. `siblings` are the keys of the other parameters.
#[inline]
pub fn flattened_option<'a, T: Deserialize<'a>>(
    decoded: Option<T>,
    call: &Call<'a>,
    siblings: &[&str],
) -> Result<Option<T>> {
    if decoded.is_some() {
        return Ok(decoded);
    }
    let mut fields: &[&str] = &[];
    drop(T::deserialize(FieldNames(&mut fields)));
    let is_given = call.has_json_key(|key| fields.contains(&key) && !siblings.contains(&key));
    is_given.then(|| call.decode(Whole(param::<T>().wrpc_field("")))).transpose()
}

/// Notes the fields that a struct asks for, and fails.
struct FieldNames<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for FieldNames<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("there is no value"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
