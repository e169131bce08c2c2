//! Reads MessagePack token by token, and holds the sender to the sizes that it has declared.

use std::ptr;

use serde::de::Error as _;
use serde_json::{Error, Result};
use smallvec::SmallVec;

use super::marker::*;

/// A scalar, or the header of a container.
#[derive(Clone, Copy)]
pub(super) enum Token<'a> {
    /// Also a float that is not finite, for which JSON has `null`.
    Nil,
    Bool(bool),
    Unsigned(u64),
    Negative(i64),
    F32(f32),
    F64(f64),
    Text(&'a str),
    Blob(&'a [u8]),
    /// Text that may yet prove not to be JSON.
    Json(&'a str),
    Floats(&'a [[u8; 4]]),
    Array(usize),
    Object(Keys),
}

/// The keys of a map or a record that are still to come.
#[derive(Clone, Copy)]
pub(super) struct Keys {
    pub(super) left: usize,
    /// For a record, where in [`Reader::keys`] its keys end. Those of a map are in the input.
    end: Option<usize>,
}

#[derive(Clone, Copy)]
struct Record {
    /// Where in [`Reader::keys`] its keys begin. If they are `fields`, they are put there only once they are needed.
    start: Option<usize>,
    len: usize,
    key_bytes: usize,
    /// The fields of a struct that have been found to equal the keys.
    fields: &'static [&'static str],
}

/// Room for a short string, aligned as `from_utf8` likes it.
#[derive(Default)]
#[repr(align(16))]
pub(super) struct Block([u8; 16]);

pub(super) struct Reader<'a> {
    input: &'a [u8],
    /// How many more items the input's arrays and maps can have in all. A type may allocate for as many as one claims.
    items_left: usize,
    /// How many more bytes of keys the sender has said that its records leave out.
    omitted_left: usize,
    /// The records by their ids.
    records: SmallVec<[Option<Record>; 4]>,
    keys: SmallVec<[&'a str; 16]>,
}

impl<'a> Reader<'a> {
    #[inline(always)]
    pub(super) fn new(input: &'a [u8], omitted: usize) -> Self {
        Self { input, items_left: input.len(), omitted_left: omitted, records: SmallVec::new(), keys: SmallVec::new() }
    }

    #[inline(always)]
    pub(super) fn rest(&self) -> &'a [u8] {
        self.input
    }

    /// Takes the next value's bytes, if it has this marker and they pass the test.
    #[inline(always)]
    pub(super) fn marked<const N: usize, T>(
        &mut self,
        marker: u8,
        read: impl FnOnce([u8; N]) -> Option<T>,
    ) -> Option<T> {
        let (value, rest) = self.input.split_at_checked(1 + N)?;
        let value = read(*value.last_chunk().filter(|_| value[0] == marker)?)?;
        self.input = rest;
        Some(value)
    }

    /// Takes the next byte if it is one of `count` from `first` on, and tells which.
    #[inline(always)]
    pub(super) fn fix(&mut self, first: u8, count: u8) -> Option<usize> {
        let (marker, rest) = self.input.split_first()?;
        let index = Some(marker.wrapping_sub(first)).filter(|index| *index < count)?;
        self.input = rest;
        Some(index.into())
    }

    /// Takes an unsigned integer in one of its usual forms.
    #[inline(always)]
    pub(super) fn unsigned(&mut self) -> Option<u64> {
        let (number, rest) = split_unsigned(self.input)?;
        self.input = rest;
        Some(number as u64)
    }

    /// Takes the next value if JSON has `null` for it.
    #[inline(always)]
    pub(super) fn nil(&mut self) -> bool {
        match self.input.first() {
            Some(&NIL) => self.fix(NIL, 1).is_some(),
            Some(&F32) => self.marked(F32, |it| (!f32::from_be_bytes(it).is_finite()).then_some(())).is_some(),
            Some(&F64) => self.marked(F64, |it| (!f64::from_be_bytes(it).is_finite()).then_some(())).is_some(),
            _ => false,
        }
    }

    /// Takes the id of a record whose keys are known to be just these fields.
    #[inline(always)]
    pub(super) fn record_of(&mut self, fields: &'static [&'static str]) -> Option<()> {
        let (marker, rest) = self.input.split_first()?;
        let record = self.records.get(usize::from(marker.wrapping_sub(RECORD)))?.as_ref()?;
        ptr::eq(record.fields, fields).then_some(())?;
        self.omitted_left = self.omitted_left.checked_sub(record.key_bytes)?;
        self.input = rest;
        Some(())
    }

    /// Takes the definition of a record whose keys are just these fields, which spares checking them for UTF-8. Inlining
    /// makes the fields constants.
    #[inline(always)]
    pub(super) fn definition_of(&mut self, fields: &'static [&'static str]) -> Option<()> {
        let (&[FIXEXT1, EXT_RECORD, id @ RECORD..FIXMAP, header @ FIXARRAY..FIXSTR], mut rest) =
            self.input.split_first_chunk()?
        else {
            return None;
        };
        let keys = rest;
        (usize::from(header - FIXARRAY) == fields.len()).then_some(())?;
        for field in fields {
            let [marker @ FIXSTR..NIL, key @ ..] = rest else { return None };
            (usize::from(marker - FIXSTR) == field.len()).then_some(())?;
            rest = key.strip_prefix(field.as_bytes())?;
        }
        let record = Record { start: None, len: fields.len(), key_bytes: keys.len() - rest.len(), fields };
        self.set_record((id - RECORD).into(), record);
        self.input = rest;
        Some(())
    }

    /// Whether these are the keys of a record, and equal to a struct's fields. That is remembered for the record.
    pub(super) fn are_fields(&mut self, keys: Keys, fields: &'static [&'static str]) -> bool {
        let Some(start) = keys.end.map(|end| end - keys.left) else { return false };
        let are_equal = self.keys[start..][..keys.left] == *fields;
        let is_it = |record: &&mut Record| are_equal && (record.start, record.len) == (Some(start), keys.left);
        self.records.iter_mut().flatten().filter(is_it).for_each(|record| record.fields = fields);
        are_equal
    }

    /// Takes the next of an object's keys, of which at least one is left.
    #[inline(always)]
    pub(super) fn key(&mut self, keys: &mut Keys) -> Result<&'a str> {
        keys.left -= 1;
        match keys.end {
            Some(end) => Ok(self.keys[end - keys.left - 1]),
            None => self.text(),
        }
    }

    #[inline(always)]
    pub(super) fn text(&mut self) -> Result<&'a str> {
        let (text, rest) = split_text(self.input)?;
        self.input = rest;
        Ok(text)
    }

    /// Takes a string of under 16 bytes, and lends a copy of it. `from_utf8` goes byte by byte through short text, unless it
    /// is given whole aligned blocks.
    #[inline(always)]
    pub(super) fn short_text<'b>(&mut self, block: &'b mut Block) -> Option<&'b str> {
        let [marker, bytes @ ..]: &[u8; 17] = self.input.first_chunk()?;
        let len = Some(usize::from(marker.wrapping_sub(FIXSTR))).filter(|len| *len < bytes.len())?;
        const MASK: [u8; 32] =
            *b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
        let mask = &MASK[16 - len..][..16];
        block.0 = std::array::from_fn(|at| bytes[at] & mask[at]);
        let text = str::from_utf8(&block.0).ok()?.get(..len)?;
        self.input = &self.input[1 + len..];
        Some(text)
    }

    pub(super) fn token(&mut self) -> Result<Token<'a>> {
        if let Some(FIXSTR..NIL | STR8..=STR32) = self.input.first() {
            return self.text().map(Token::Text);
        }
        let [marker] = self.bytes()?;
        let signed = |number: i64| number.try_into().map_or(Token::Negative(number), Token::Unsigned);
        Ok(match marker {
            ..RECORD => Token::Unsigned(marker.into()),
            RECORD..FIXMAP => match self.records.get_mut(usize::from(marker - RECORD)) {
                Some(Some(record)) => {
                    let omitted_left = self.omitted_left.checked_sub(record.key_bytes);
                    self.omitted_left =
                        omitted_left.ok_or_else(|| invalid("records leave out more than was declared"))?;
                    let start = *record.start.get_or_insert_with(|| {
                        self.keys.extend_from_slice(record.fields);
                        self.keys.len() - record.len
                    });
                    Token::Object(Keys { left: record.len, end: Some(start + record.len) })
                }
                _ => Token::Unsigned(marker.into()),
            },
            FIXMAP..FIXARRAY => self.map((marker - FIXMAP).into())?,
            FIXARRAY..FIXSTR => Token::Array(self.items((marker - FIXARRAY).into())?),
            NIL => Token::Nil,
            FALSE | TRUE => Token::Bool(marker == TRUE),
            BIN8..=BIN32 => Token::Blob(self.length(marker - BIN8).and_then(|len| self.slice(len))?),
            EXT8..=EXT32 => self.length(marker - EXT8).and_then(|len| self.extension(len))?,
            F32 => Some(f32::from_be_bytes(self.bytes()?)).filter(|it| it.is_finite()).map_or(Token::Nil, Token::F32),
            F64 => Some(f64::from_be_bytes(self.bytes()?)).filter(|it| it.is_finite()).map_or(Token::Nil, Token::F64),
            U8..=U32 => Token::Unsigned(self.length(marker - U8)? as u64),
            U64 => Token::Unsigned(u64::from_be_bytes(self.bytes()?)),
            I8 => signed(i8::from_be_bytes(self.bytes()?).into()),
            I16 => signed(i16::from_be_bytes(self.bytes()?).into()),
            I32 => signed(i32::from_be_bytes(self.bytes()?).into()),
            I64 => signed(i64::from_be_bytes(self.bytes()?)),
            FIXEXT1..=FIXEXT16 => self.extension(1 << (marker - FIXEXT1))?,
            ARRAY16 | ARRAY32 => Token::Array(self.length(marker - ARRAY16 + 1).and_then(|len| self.items(len))?),
            MAP16 | MAP32 => self.length(marker - MAP16 + 1).and_then(|len| self.map(len))?,
            NEGATIVE_FIXINT.. => Token::Negative((marker as i8).into()),
            _ => return Err(invalid("a value begins with an unused byte")),
        })
    }

    #[inline(always)]
    pub(super) fn items(&mut self, len: usize) -> Result<usize> {
        self.items_left = self.items_left.checked_sub(len).ok_or_else(cut_short)?;
        Ok(len)
    }

    fn map(&mut self, len: usize) -> Result<Token<'a>> {
        Ok(Token::Object(Keys { left: self.items(len)?, end: None }))
    }

    fn extension(&mut self, len: usize) -> Result<Token<'a>> {
        match (self.bytes()?, self.slice(len)?) {
            ([EXT_RECORD], &[id @ RECORD..FIXMAP]) => self.define((id - RECORD).into()),
            ([EXT_TYPED_ARRAY], [FLOAT32_ARRAY, numbers @ ..]) if numbers.len() % 4 == 0 => {
                Ok(Token::Floats(numbers.as_chunks().0))
            }
            ([EXT_JSON], text) => utf8(text).map(Token::Json),
            _ => Err(invalid("an extension is of an unknown type")),
        }
    }

    fn define(&mut self, index: usize) -> Result<Token<'a>> {
        let len = match self.bytes()? {
            [marker @ FIXARRAY..FIXSTR] => (marker - FIXARRAY).into(),
            [marker @ (ARRAY16 | ARRAY32)] => self.length(marker - ARRAY16 + 1)?,
            _ => return Err(invalid("a record's definition has no array of keys")),
        };
        // No struct has these fields, whose address would otherwise be that of any empty list.
        static UNMATCHED: [&str; 1] = [""];
        let mut record =
            Record { start: Some(self.keys.len()), len: self.items(len)?, key_bytes: 0, fields: &UNMATCHED };
        for _ in 0..len {
            let key = self.text()?;
            record.key_bytes += key.len() + 1;
            self.keys.push(key);
        }
        self.set_record(index, record);
        Ok(Token::Object(Keys { left: len, end: Some(self.keys.len()) }))
    }

    #[inline]
    fn set_record(&mut self, index: usize, record: Record) {
        while self.records.len() <= index {
            self.records.push(None);
        }
        self.records[index] = Some(record);
    }

    #[inline(always)]
    fn length(&mut self, width: u8) -> Result<usize> {
        let (len, rest) = split_length(self.input, width).ok_or_else(cut_short)?;
        self.input = rest;
        Ok(len)
    }

    #[inline(always)]
    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.input.split_first_chunk().ok_or_else(cut_short)?;
        self.input = rest;
        Ok(*bytes)
    }

    #[inline(always)]
    fn slice(&mut self, len: usize) -> Result<&'a [u8]> {
        self.input.split_off(..len).ok_or_else(cut_short)
    }
}

/// Splits a string from the front of `input`.
#[inline(always)]
pub(crate) fn split_text(input: &[u8]) -> Result<(&str, &[u8])> {
    let (len, rest) = match input {
        [FIXSTR, rest @ ..] => return Ok(("", rest)),
        [marker @ FIXSTR..NIL, rest @ ..] => ((marker - FIXSTR).into(), rest),
        [marker @ STR8..=STR32, rest @ ..] => split_length(rest, marker - STR8).ok_or_else(cut_short)?,
        _ => return Err(invalid("a string is missing")),
    };
    let (text, rest) = rest.split_at_checked(len).ok_or_else(cut_short)?;
    Ok((utf8(text)?, rest))
}

/// Splits an unsigned integer of up to 32 bits from the front of `input`.
#[inline(always)]
fn split_unsigned(input: &[u8]) -> Option<(usize, &[u8])> {
    match input {
        [marker @ ..RECORD, rest @ ..] => Some(((*marker).into(), rest)),
        [marker @ U8..=U32, rest @ ..] => split_length(rest, marker - U8),
        _ => None,
    }
}

/// Splits a number of `2^width` bytes from the front of `input`.
#[inline(always)]
fn split_length(input: &[u8], width: u8) -> Option<(usize, &[u8])> {
    match width {
        0 => input.split_first().map(|(len, rest)| ((*len).into(), rest)),
        1 => input.split_first_chunk().map(|(len, rest)| (u16::from_be_bytes(*len).into(), rest)),
        _ => input.split_first_chunk().map(|(len, rest)| (u32::from_be_bytes(*len) as usize, rest)),
    }
}

#[inline(always)]
fn utf8(bytes: &[u8]) -> Result<&str> {
    let text = if bytes.len() < 64 { str::from_utf8(bytes).ok() } else { simdutf8::basic::from_utf8(bytes).ok() };
    text.ok_or_else(|| invalid("a string is not UTF-8"))
}

#[cold]
fn cut_short() -> Error {
    invalid("it is cut short")
}

#[cold]
pub(super) fn invalid(cause: &'static str) -> Error {
    Error::custom(cause)
}
