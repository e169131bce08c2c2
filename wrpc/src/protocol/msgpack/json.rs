//! Turns MessagePack into the text that serde_json would have written for the same value.

use serde::{Serializer, de::IgnoredAny};
use serde_json::Result;

use super::reader::{Keys, Reader, Token, invalid};
use crate::protocol::{blob, json_writer};

/// Far deeper than anything decodes. It bounds the list of open containers.
const MAX_DEPTH: usize = 16 << 10;

enum Open {
    Array(usize),
    Object(Keys),
}

/// Appends the JSON text of the reader's only value.
pub(super) fn write(mut reader: Reader<'_>, json: &mut Vec<u8>) -> Result<()> {
    let mut open = Vec::new();
    loop {
        let depth = open.len();
        match reader.token()? {
            Token::Nil => json.extend_from_slice(b"null"),
            Token::Bool(value) => json_writer::write(json, &value)?,
            Token::Unsigned(number) => json_writer::write(json, &number)?,
            Token::Negative(number) => json_writer::write(json, &number)?,
            Token::F32(number) => json_writer::write(json, &number)?,
            Token::F64(number) => json_writer::write(json, &number)?,
            Token::Text(text) => json_writer::write(json, text)?,
            Token::Floats(numbers) => {
                let numbers = numbers.iter().map(|number| f32::from_le_bytes(*number));
                serde_json::Serializer::new(&mut *json).collect_seq(numbers)?;
            }
            Token::Blob(bytes) => json_writer::write(json, &blob::Content(bytes))?,
            Token::Json(text) => {
                serde_json::from_str::<IgnoredAny>(text)?;
                json.extend_from_slice(text.as_bytes());
            }
            Token::Array(_) | Token::Object(_) if depth == MAX_DEPTH => return Err(invalid("it is nested too deep")),
            Token::Array(len) => {
                json.push(b'[');
                open.push(Open::Array(len));
            }
            Token::Object(keys) => {
                json.push(b'{');
                open.push(Open::Object(keys));
            }
        }
        let mut is_first = open.len() > depth;
        while let Some(Open::Array(0) | Open::Object(Keys { left: 0, .. })) = open.last() {
            json.push(if let Some(Open::Array(_)) = open.pop() { b']' } else { b'}' });
            is_first = false;
        }
        let Some(innermost) = open.last_mut() else {
            return if reader.rest().is_empty() { Ok(()) } else { Err(invalid("bytes follow the value")) };
        };
        if !is_first {
            json.push(b',');
        }
        match innermost {
            Open::Array(left) => *left -= 1,
            Open::Object(keys) => {
                json_writer::write(json, reader.key(keys)?)?;
                json.push(b':');
            }
        }
    }
}
