//! A call's arguments as they arrived, and their decoding.

use serde::de::DeserializeSeed;
use serde_json::Value;
use serde_path_to_error::{Segment, Track};

use crate::{Error, Result, protocol::Issue};

/// A call's arguments, not yet decoded.
#[derive(Debug)]
pub(crate) struct Args(Form);

#[derive(Debug)]
enum Form {
    Json(String),
}

impl Args {
    /// Arguments as JSON text. Empty text stands for none.
    pub(crate) fn json(text: impl Into<String>) -> Self {
        Self(Form::Json(text.into()))
    }

    /// The arguments of a packet for this member.
    #[inline]
    pub(super) fn of_packet(text: Option<&str>, _entry: &super::entry::Entry) -> Result<Self> {
        Ok(Self::json(text.unwrap_or_default()))
    }

    #[inline]
    pub(super) fn decode<'a, S: DeserializeSeed<'a> + Copy>(&'a self, seed: S) -> Result<S::Value> {
        let Form::Json(text) = &self.0;
        let text = if text.is_empty() { "{}" } else { text };
        let mut json = serde_json::Deserializer::from_str(text);
        seed.deserialize(&mut json).and_then(|value| json.end().map(|()| value)).map_err(|error| {
            // Tracking the path slows decoding, so it is done only to explain a failure.
            let mut track = Track::new();
            let mut json = serde_json::Deserializer::from_str(text);
            drop(seed.deserialize(serde_path_to_error::Deserializer::new(&mut json, &mut track)));
            explain(text, &error, track)
        })
    }
}

#[cold]
fn explain(text: &str, error: &serde_json::Error, track: Track) -> Error {
    if let Err(malformed) = serde_json::from_str::<serde::de::IgnoredAny>(text) {
        return Error::malformed(format_args!("{malformed} of the arguments"));
    }
    let step = |segment: &Segment| match segment {
        Segment::Seq { index } => Some(Value::from(*index)),
        Segment::Map { key } | Segment::Enum { variant: key } => Some(Value::from(key.as_str())),
        Segment::Unknown => None,
    };
    let message = error.to_string();
    let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _position)| message).to_owned();
    let mut path: Vec<Value> = track.path().iter().filter_map(step).collect();
    path.extend(message.strip_prefix("missing field `").and_then(|rest| rest.strip_suffix('`')).map(Value::from));
    Error::invalid_arguments([Issue { message, path }])
}
