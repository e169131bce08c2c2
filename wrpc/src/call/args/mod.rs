//! A call's arguments as they arrived, and their decoding.

mod binder;
mod fields;
mod infer;
mod mismatch;
mod parts;
mod text;
mod tree;
mod whole;

use std::{collections::BTreeMap, fmt::Display, marker::PhantomData, sync::OnceLock};

use parking_lot::Mutex;
use serde::de::{DeserializeSeed, IgnoredAny};
use serde_json::Value;
use serde_path_to_error::{Segment, Track};

pub(crate) use self::fields::{Fields, Location};
use self::{
    binder::Binder,
    fields::parent,
    infer::Inference,
    mismatch::recording,
    parts::Parts,
    tree::{Node, Plan, Probe},
};
use super::Upload;
use crate::{
    Error, Result,
    bounds::Reservation,
    protocol::{Issue, OwnedPayload, Payload, check_depth},
};

/// A call's arguments, not yet decoded.
#[derive(Debug)]
pub(crate) struct Args {
    /// Empty text stands for none.
    payload: OwnedPayload,
    rare: OnceLock<Box<Rare>>,
}

/// What few calls have. It is boxed, since arguments are moved several times.
#[derive(Debug, Default)]
struct Rare {
    /// The arguments from a path, a query or a form.
    fields: Fields,
    /// The JSON text that binary arguments stand for, which decoded values may borrow from.
    unpacked: OnceLock<String>,
    /// The text with `21.0` as `21`, likewise.
    whole: OnceLock<Option<String>>,
    /// Counts a body that came after its call had its slot.
    _counted: Mutex<Option<Reservation>>,
    /// What the `#[body]` parameter takes.
    upload: Mutex<Option<Upload>>,
}

impl Args {
    /// The arguments in a packet.
    #[inline]
    pub(crate) fn of(payload: Payload<'_>) -> Self {
        Self::new(payload.copied())
    }

    #[inline]
    fn new(payload: OwnedPayload) -> Self {
        Self { payload, rare: OnceLock::new() }
    }

    fn rare(&self) -> &Rare {
        self.rare.get_or_init(Box::default)
    }

    /// Arguments as JSON text. Empty text stands for none.
    pub(crate) fn json(text: impl Into<String>) -> Self {
        Self::new(OwnedPayload::Json(text.into()))
    }

    /// The arguments of a REST call: its fields, and its JSON body if it has one.
    #[inline]
    pub(crate) fn bound(fields: Fields, body: &str) -> Self {
        let json = if matches!(body.trim_ascii(), "" | "null") { "" } else { body };
        let args = Self::of(Payload::Json(json));
        if fields.is_empty() {
            args
        } else {
            Self { rare: Box::new(Rare { fields, ..Rare::default() }).into(), ..args }
        }
    }

    #[inline]
    pub(crate) fn counted_by(self, counted: Option<Reservation>) -> Self {
        if counted.is_some() {
            *self.rare()._counted.lock() = counted;
        }
        self
    }

    pub(crate) fn with_upload(self, upload: Upload) -> Self {
        self.set_upload(upload);
        self
    }

    pub(crate) fn set_upload(&self, upload: Upload) {
        *self.rare().upload.lock() = Some(upload);
    }

    pub(crate) fn take_upload(&self) -> Option<Upload> {
        self.rare.get()?.upload.lock().take()
    }

    /// Reads these arguments as `{params, query, body}`.
    pub(crate) fn join_parts(&self) -> Result<Self> {
        let (fields, body) = self.decode(PhantomData::<Parts<'_>>)?.split()?;
        Ok(Self::bound(fields, body.unwrap_or_default()))
    }

    #[inline]
    pub(crate) fn decode<'a, S: DeserializeSeed<'a> + Copy>(&'a self, seed: S) -> Result<S::Value> {
        let text = match self.payload.get() {
            Payload::Json("") => "{}",
            Payload::Json(text) => text,
            Payload::Packed(packed) if packed.is_nil() => "{}",
            Payload::Packed(packed) => match packed.decode(seed) {
                Some(value) => return Ok(value),
                None => self.unpacked()?,
            },
        };
        self.decode_text(text, seed).or_else(|error| match self.with_whole_numbers(text) {
            Some(text) => self.decode_text(text, seed),
            None => Err(error),
        })
    }

    pub(crate) fn has_json_key(&self, is_wanted: impl Fn(&str) -> bool) -> bool {
        let entries = self.payload.get().decode::<BTreeMap<String, Option<IgnoredAny>>>();
        entries.iter().flatten().any(|(key, value)| value.is_some() && is_wanted(key))
    }

    #[cold]
    fn unpacked(&self) -> Result<&str> {
        let text = match self.rare().unpacked.get() {
            Some(text) => text,
            None => {
                let text = self.payload.get().to_json()?.into_owned();
                check_depth(&text)?;
                self.rare().unpacked.get_or_init(|| text)
            }
        };
        Ok(if text == "null" { "{}" } else { text })
    }

    #[cold]
    fn with_whole_numbers(&self, text: &str) -> Option<&str> {
        self.rare().whole.get_or_init(|| whole::without_zero_fractions(text)).as_deref()
    }

    #[inline]
    fn decode_text<'a, S: DeserializeSeed<'a> + Copy>(&'a self, text: &'a str, seed: S) -> Result<S::Value> {
        if let Some(fields) = self.rare.get().map(|rare| &rare.fields).filter(|fields| !fields.is_empty()) {
            return bind(fields, text, seed);
        }
        let mut json = serde_json::Deserializer::from_str(text);
        seed.deserialize(&mut json).and_then(|value| json.end().map(|()| value)).map_err(|error| {
            // Tracking the path slows decoding, so it is done only to explain a failure.
            let mut track = Track::new();
            let mut json = serde_json::Deserializer::from_str(text);
            drop(seed.deserialize(serde_path_to_error::Deserializer::new(&mut json, &mut track)));
            explain(text, &error, path_of(track))
        })
    }
}

/// Decodes the fields together with a JSON body.
fn bind<'a, S: DeserializeSeed<'a> + Copy>(fields: &'a Fields, text: &'a str, seed: S) -> Result<S::Value> {
    let decode = |fields: &Node<'a>| seed.deserialize(Binder { fields, text });
    // Where every name is plain and every type says what it wants, one pass is enough.
    if fields.iter().all(|(name, _)| parent(name).is_none())
        && let (Ok(value), mismatches) = recording(|| decode(&Node::root(fields, &Plan::default(), Probe::None)))
        && mismatches.is_empty()
    {
        return Ok(value);
    }
    let succeeds = |fields: &Node<'a>| decode(fields).is_ok();
    let mut inference = Inference::new(fields, text, &succeeds);
    let plan = inference.plan()?;
    let (root, mut track) = (Node::root(fields, &plan, Probe::None), Track::new());
    let tracked = serde_path_to_error::Deserializer::new(Binder { fields: &root, text }, &mut track);
    recording(|| seed.deserialize(tracked)).0.map_err(|error| {
        // The track ends where serde began to buffer.
        let tracked = path_of(track);
        let failing = inference.failing_path(&plan).filter(|path| path.starts_with(&tracked));
        explain(text, &fields.with_advice(&error), failing.unwrap_or(tracked))
    })
}

fn path_of(track: Track) -> Vec<Value> {
    let step = |segment: &Segment| match segment {
        Segment::Seq { index } => Some(Value::from(*index)),
        Segment::Map { key } | Segment::Enum { variant: key } => Some(Value::from(key.as_str())),
        Segment::Unknown => None,
    };
    track.path().iter().filter_map(step).collect()
}

#[cold]
fn explain(text: &str, error: &dyn Display, mut path: Vec<Value>) -> Error {
    if let Err(malformed) = serde_json::from_str::<IgnoredAny>(text) {
        return Error::malformed(format_args!("{malformed} of the arguments"));
    }
    let message = error.to_string();
    let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _position)| message).to_owned();
    path.extend(message.strip_prefix("missing field `").and_then(|rest| rest.rsplit_once('`')).map(|it| it.0.into()));
    Error::invalid_arguments([Issue { message, path }])
}
