//! Writes the same JSON as serde_json, and leaves all but strings and punctuation to it.
//!
//! serde_json looks for escapes one byte at a time, in every string and in every struct's keys, and its `Formatter`
//! cannot replace that loop. This looks at 16 bytes at a time, and lets the compiler check the keys.

use std::fmt::{self, Display, Write};

use serde::{Serialize, Serializer, ser};
use serde_json::{Error, Result};

use super::scan::{for_each_special, is_ordinary};

/// How the names begin of the structs by which `RawValue` and `Number` hand over finished JSON.
pub(super) const SERDE_JSON_PREFIX: &str = "$serde_json::private::";

/// Appends `value` to `out`.
#[inline]
pub(super) fn write(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) -> Result<()> {
    value.serialize(JsonWriter::<false>(out))
}

struct JsonWriter<'a, const IS_VERBATIM: bool>(&'a mut Vec<u8>);

/// An open array or object. Each item is followed by a comma, and `close` replaces the last one.
struct Compound<'a> {
    out: &'a mut Vec<u8>,
    close: &'static str,
}

impl<'a, const IS_VERBATIM: bool> JsonWriter<'a, IS_VERBATIM> {
    #[inline(always)]
    fn open(self, open: u8, close: &'static str) -> Result<Compound<'a>> {
        self.0.push(open);
        Ok(Compound { out: self.0, close })
    }

    #[inline(always)]
    fn variant(self, variant: &'static str) -> Self {
        self.0.push(b'{');
        write_key(self.0, variant);
        self
    }
}

macro_rules! leave_to_serde_json {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method(self, $($name: $type),*) -> Result<()> {
            serde_json::Serializer::new(self.0).$method($($name),*)
        }
    )*};
}

impl<'a, const IS_VERBATIM: bool> Serializer for JsonWriter<'a, IS_VERBATIM> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Compound<'a>;
    type SerializeTuple = Compound<'a>;
    type SerializeTupleStruct = Compound<'a>;
    type SerializeTupleVariant = Compound<'a>;
    type SerializeMap = Compound<'a>;
    type SerializeStruct = Compound<'a>;
    type SerializeStructVariant = Compound<'a>;

    leave_to_serde_json! {
        serialize_i8(value: i8) serialize_i16(value: i16) serialize_i32(value: i32) serialize_i64(value: i64)
        serialize_u8(value: u8) serialize_u16(value: u16) serialize_u32(value: u32) serialize_u64(value: u64)
        serialize_i128(value: i128) serialize_u128(value: u128) serialize_f32(value: f32) serialize_f64(value: f64)
        serialize_bool(value: bool) serialize_char(value: char) serialize_bytes(value: &[u8])
        serialize_none() serialize_unit() serialize_unit_struct(name: &'static str)
        serialize_unit_variant(name: &'static str, index: u32, variant: &'static str)
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Result<()> {
        if IS_VERBATIM {
            self.0.extend_from_slice(text.as_bytes());
        } else {
            write_string(self.0, text);
        }
        Ok(())
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<()> {
        self.0.push(b'"');
        write!(Contents(self.0), "{value}").map_err(ser::Error::custom)?;
        self.0.push(b'"');
        Ok(())
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        value.serialize(self)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Result<()> {
        value.serialize(self)
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<()> {
        let Self(out) = self.variant(variant);
        write(out, value).map(|()| out.push(b'}'))
    }

    #[inline]
    fn serialize_seq(self, _: Option<usize>) -> Result<Compound<'a>> {
        self.open(b'[', "]")
    }

    #[inline]
    fn serialize_tuple(self, _: usize) -> Result<Compound<'a>> {
        self.open(b'[', "]")
    }

    #[inline]
    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Result<Compound<'a>> {
        self.open(b'[', "]")
    }

    #[inline]
    fn serialize_tuple_variant(self, _: &'static str, _: u32, variant: &'static str, _: usize) -> Result<Compound<'a>> {
        self.variant(variant).open(b'[', "]}")
    }

    #[inline]
    fn serialize_map(self, _: Option<usize>) -> Result<Compound<'a>> {
        self.open(b'{', "}")
    }

    #[inline(always)]
    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Compound<'a>> {
        if name.starts_with(SERDE_JSON_PREFIX) { Ok(Compound { out: self.0, close: "" }) } else { self.open(b'{', "}") }
    }

    #[inline]
    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Compound<'a>> {
        self.variant(variant).open(b'{', "}}")
    }
}

impl Compound<'_> {
    #[inline(always)]
    fn item(&mut self, value: &(impl Serialize + ?Sized)) -> Result<()> {
        write(self.out, value).map(|()| self.out.push(b','))
    }

    #[inline(always)]
    fn field(&mut self, key: &'static str, value: &(impl Serialize + ?Sized)) -> Result<()> {
        if self.close.is_empty() {
            return value.serialize(JsonWriter::<true>(self.out));
        }
        write_key(self.out, key);
        self.item(value)
    }

    #[inline(always)]
    fn close(self) -> Result<()> {
        self.out.pop_if(|last| *last == b',');
        self.out.extend_from_slice(self.close.as_bytes());
        Ok(())
    }
}

macro_rules! compound {
    ($($trait:ident::$method:ident($($key:ident)?) => $write:ident;)*) => {$(
        impl ser::$trait for Compound<'_> {
            type Ok = ();
            type Error = Error;

            #[inline(always)]
            fn $method<T: Serialize + ?Sized>(&mut self, $($key: &'static str,)? value: &T) -> Result<()> {
                self.$write($($key,)? value)
            }

            #[inline(always)]
            fn end(self) -> Result<()> {
                self.close()
            }
        }
    )*};
}

compound! {
    SerializeSeq::serialize_element() => item;
    SerializeTuple::serialize_element() => item;
    SerializeTupleStruct::serialize_field() => item;
    SerializeTupleVariant::serialize_field() => item;
    SerializeStruct::serialize_field(key) => field;
    SerializeStructVariant::serialize_field(key) => field;
}

impl ser::SerializeMap for Compound<'_> {
    type Ok = ();
    type Error = Error;

    /// serde_json knows which types can be keys, so it writes `{"key":null}`, of which the key and its colon are kept.
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        let (separator, at) = (self.out.pop().expect("a map is open"), self.out.len());
        serde_json::Serializer::new(&mut *self.out).collect_map([(key, ())])?;
        self.out[at] = separator;
        self.out.truncate(self.out.len() - "null}".len());
        Ok(())
    }

    #[inline]
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.item(value)
    }

    #[inline]
    fn end(self) -> Result<()> {
        self.close()
    }
}

/// Once this is inlined, the key is a constant, and the check costs nothing.
#[inline(always)]
fn write_key(out: &mut Vec<u8>, key: &'static str) {
    if key.bytes().fold(true, |all, byte| all & is_ordinary(byte)) {
        out.reserve(key.len() + 3);
        out.push(b'"');
        out.extend_from_slice(key.as_bytes());
        out.extend_from_slice(b"\":");
    } else {
        write_string(out, key);
        out.push(b':');
    }
}

fn write_string(out: &mut Vec<u8>, text: &str) {
    out.push(b'"');
    write_contents(out, text.as_bytes());
    out.push(b'"');
}

/// Appends a string without its quotes.
#[inline]
fn write_contents(out: &mut Vec<u8>, bytes: &[u8]) {
    let mut copied = 0;
    for_each_special(bytes, |at| {
        out.extend_from_slice(&bytes[copied..at]);
        copied = at + 1;
        match bytes[at] {
            byte @ (b'"' | b'\\') => out.extend_from_slice(&[b'\\', byte]),
            byte @ (b'\x08'..=b'\n' | b'\x0c' | b'\r') => {
                out.extend_from_slice(&[b'\\', b"btn fr"[usize::from(byte - 8)]]);
            }
            byte => {
                let digit = |value: u8| b"0123456789abcdef"[usize::from(value)];
                out.extend_from_slice(&[b'\\', b'u', b'0', b'0', digit(byte >> 4), digit(byte & 0xf)]);
            }
        }
    });
    out.extend_from_slice(&bytes[copied..]);
}

/// An open string, which takes the pieces of a `Display` value.
struct Contents<'a>(&'a mut Vec<u8>);

impl fmt::Write for Contents<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        write_contents(self.0, text.as_bytes());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, net::Ipv4Addr};

    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::value::RawValue;

    use super::*;

    #[derive(Serialize)]
    enum Shape {
        Unit,
        Newtype(Option<char>),
        Tuple(i128, f32),
        EmptyTuple(),
        #[serde(rename = "a \"b\"")]
        Struct {
            #[serde(rename = "line\nbreak")]
            raw: Box<RawValue>,
            #[serde(skip_serializing_if = "Option::is_none")]
            skipped: Option<()>,
        },
        EmptyStruct {},
    }

    #[derive(Serialize)]
    struct Pair((), &'static str);

    #[derive(Serialize)]
    struct Flattened {
        first: Ipv4Addr,
        #[serde(flatten)]
        rest: BTreeMap<&'static str, Pair>,
    }

    fn assert_same(value: impl Serialize) {
        let mut out = b"before,".to_vec();
        let ours = write(&mut out, &value).map(|()| String::from_utf8(out).unwrap());
        let theirs = serde_json::to_string(&value).map(|text| format!("before,{text}"));
        assert_eq!(ours.map_err(|error| error.to_string()), theirs.map_err(|error| error.to_string()));
    }

    #[test]
    fn every_kind_of_value_is_written_as_serde_json_writes_it() {
        let raw = || RawValue::from_string(r#"{"a": [1, "\n,"]}"#.into()).unwrap();
        assert_same([
            Shape::Unit,
            Shape::Newtype(Some('"')),
            Shape::Tuple(i128::MIN, f32::NAN),
            Shape::EmptyTuple(),
            Shape::Struct { raw: raw(), skipped: None },
            Shape::EmptyStruct {},
        ]);
        assert_same(raw());
        assert_same(Flattened {
            first: Ipv4Addr::LOCALHOST,
            rest: [("a\t", Pair((), ",")), ("b", Pair((), ""))].into(),
        });
        assert_same((
            BTreeMap::from([(1, [0; 0]), (-2, [])]),
            BTreeMap::from([(true, 0.1)]),
            BTreeMap::<u8, u8>::new(),
        ));
        assert_same(BTreeMap::from([((1, 2), 3)]));
        assert_same((c"bytes", format_args!("{}\n", 1), serde_json::json!({"n": 1e100, "m": {"k": []}})));
        assert_same((0..=255).map(char::from).collect::<String>());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn text_is_escaped_as_serde_json_escapes_it(text in r#"([a-zé😀 ]{0,40}["\\\x00-\x1f\x7f]{0,2}){0,5}"#) {
            assert_same((&text, format_args!("{text}{text}")));
        }
    }
}
