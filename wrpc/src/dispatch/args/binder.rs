//! Presents a path, a query and a body as one object of arguments.

use std::{
    borrow::Cow,
    collections::{BTreeSet, btree_map},
    fmt,
};

use serde::{
    Deserialize, Deserializer,
    de::{
        self, DeserializeSeed, IgnoredAny, MapAccess, Visitor,
        value::{BorrowedStrDeserializer, StringDeserializer},
    },
    forward_to_deserialize_any,
};

use super::{
    fields::{Field, Fields, Place},
    text::Text,
};

/// Reads the members of a JSON body as they come, and then the fields that it did not override.
pub(super) struct Binder<'de> {
    pub(super) fields: &'de Fields,
    pub(super) text: &'de str,
}

impl<'de> Deserializer<'de> for Binder<'de> {
    type Error = serde_json::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> serde_json::Result<V::Value> {
        let mut json = serde_json::Deserializer::from_str(self.text);
        let value = json.deserialize_map(Merge { fields: self.fields, visitor })?;
        json.end().map(|()| value)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> serde_json::Result<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> serde_json::Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map struct enum identifier ignored_any
    }
}

struct Merge<'de, V> {
    fields: &'de Fields,
    visitor: V,
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Merge<'de, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of arguments")
    }

    fn visit_map<A: MapAccess<'de>>(self, body: A) -> Result<V::Value, A::Error> {
        let Self { fields, visitor } = self;
        visitor.visit_map(Members {
            body: Some(body),
            fields,
            overridden: BTreeSet::new(),
            rest: fields.iter(),
            next: None,
        })
    }
}

struct Members<'de, A> {
    /// Until its last member is read.
    body: Option<A>,
    fields: &'de Fields,
    overridden: BTreeSet<&'de str>,
    rest: btree_map::Iter<'de, String, Field>,
    next: Option<&'de Field>,
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Members<'de, A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        while let Some(body) = &mut self.body {
            let Some(Name(name)) = body.next_key()? else {
                self.body = None;
                break;
            };
            if let Some((name, field)) = self.fields.get(&name) {
                if field.place < Place::Body {
                    body.next_value::<IgnoredAny>()?;
                    continue;
                }
                self.overridden.insert(name);
            }
            return match name {
                Cow::Borrowed(name) => seed.deserialize(BorrowedStrDeserializer::new(name)).map(Some),
                Cow::Owned(name) => seed.deserialize(StringDeserializer::new(name)).map(Some),
            };
        }
        let Some((name, field)) = self.rest.find(|(name, _)| !self.overridden.contains(name.as_str())) else {
            return Ok(None);
        };
        self.next = Some(field);
        seed.deserialize(BorrowedStrDeserializer::new(name)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        match (&mut self.body, self.next.take()) {
            (Some(body), _) => body.next_value_seed(seed),
            (None, Some(field)) => seed.deserialize(Text::new(&field.values)),
            (None, None) => Err(de::Error::custom("a value was asked for before its name")),
        }
    }
}
