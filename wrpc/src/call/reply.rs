//! A successful answer, as an `around` hook sees it.

use std::{borrow::Cow, fmt, sync::OnceLock};

use http::{HeaderName, HeaderValue, StatusCode};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::{Context, head::ReplyHead};
use crate::{
    Error, Result, ResultExt,
    protocol::{Codec, Id, Packet, is_packed},
};

/// What a handler answered: its value, and the HTTP status and headers that it set.
///
/// An [`around`](crate::Hooks::around) hook can keep a reply, as a clone or [as bytes](Self::to_bytes), and return it
/// for any later call on any transport. Cookies are never part of a reply: they go to the first caller alone.
///
/// ```
/// use wrpc::Reply;
///
/// let stored = Reply::new(&["ada", "grace"])?.to_bytes()?;
/// assert_eq!(Reply::from_bytes(&stored)?.value::<Vec<String>>()?, ["ada", "grace"]);
/// # Ok::<_, wrpc::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "the caller gets only the reply that the hook returns; end the hook with `Ok(reply)`"]
pub struct Reply {
    content: Content,
    head: Option<Box<ReplyHead>>,
}

#[derive(Clone)]
enum Content {
    Empty,
    Value(Encoded),
    /// The stream itself stays with its call.
    Stream,
}

/// A value as it was encoded for its first caller, so that passing it on takes no copy.
#[derive(Clone)]
struct Encoded {
    /// With an id, `bytes` is the whole `callback` packet. Without one, it is the value alone.
    id: Option<Id>,
    bytes: Vec<u8>,
    /// A binary packet as JSON, once that has been needed.
    unpacked: OnceLock<Packet>,
}

impl Reply {
    /// A reply with this value.
    pub fn new(value: &(impl Serialize + ?Sized)) -> Result<Self> {
        Ok(Self { content: Content::callback(Codec::Json.callback(&Id::none(), value)?), head: None })
    }

    /// The reply of a handler that returns `()`. A subscription that gets it ends with no values.
    pub const fn empty() -> Self {
        Self { content: Content::Empty, head: None }
    }

    /// Decodes the value. That of an empty reply is `null`.
    pub fn value<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        let json = self.encoded()?.map(Encoded::json).transpose()?;
        serde_json::from_slice(json.map_or(b"null", |(value, _)| value)).or_internal()
    }

    /// Replaces the value, and keeps the status and the headers.
    pub fn with_value(self, value: &(impl Serialize + ?Sized)) -> Result<Self> {
        Ok(Self { head: self.head, ..Self::new(value)? })
    }

    /// The status that the handler [set](Context::set_status), if it set one.
    pub fn status(&self) -> Option<StatusCode> {
        self.head.as_ref()?.status
    }

    /// Whether the handler returned a stream, a download or an HTTP response. Such a reply cannot be read, stored or given to another call.
    pub fn is_stream(&self) -> bool {
        matches!(self.content, Content::Stream)
    }

    /// Encodes the reply for storage. Later versions of wrpc read these bytes too.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let (json, blobs) = self.encoded()?.map(Encoded::json).transpose()?.unzip();
        let value = json.map(serde_json::from_slice).transpose().or_internal()?;
        let blobs = blobs.flatten().map(serde_json::from_str).transpose().or_internal()?;
        let headers = self.head.iter().flat_map(|head| &head.headers);
        let headers = headers
            .map(|(name, value)| (name.as_str().into(), value.as_bytes().iter().copied().map(char::from).collect()));
        let status = self.status().map(|status| status.as_u16());
        Codec::value(&StoredReply { version: STORED_VERSION, status, headers: headers.collect(), value, blobs })
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote. Anything else is a 500.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        StoredReply::read(bytes).map_err(|cause| Error::internal(format!("a stored reply cannot be read: {cause}")))
    }

    /// The reply of a handler that has encoded `answer` for this call. No bytes stand for no value.
    #[inline]
    pub(crate) fn of_answer(cx: &Context, answer: Vec<u8>) -> Self {
        let content = if answer.is_empty() {
            Content::Empty
        } else {
            Content::Value(Encoded { id: cx.call_state().id().cloned(), bytes: answer, unpacked: OnceLock::new() })
        };
        Self { content, head: cx.take_recorded_head() }
    }

    /// The reply of a handler that has returned a stream.
    pub(crate) fn of_stream(cx: &Context) -> Self {
        Self { content: Content::Stream, head: cx.take_recorded_head() }
    }

    /// Moves the status and the headers to this call's answer.
    #[inline]
    pub(crate) fn apply_head(&mut self, cx: &Context) {
        if let Some(head) = self.head.take() {
            cx.apply_head(*head);
        }
    }

    /// The value, encoded as this call's answer.
    #[inline]
    pub(crate) fn into_answer(self, cx: &Context) -> Result<Option<Vec<u8>>> {
        match self.content {
            Content::Empty => Ok(None),
            Content::Value(encoded) => encoded.into_answer(cx.connection().codec(), cx.call_state().id()).map(Some),
            Content::Stream => Err(stream_is_no_value()),
        }
    }

    fn encoded(&self) -> Result<Option<&Encoded>> {
        match &self.content {
            Content::Empty => Ok(None),
            Content::Value(encoded) => Ok(Some(encoded)),
            Content::Stream => Err(stream_is_no_value()),
        }
    }
}

fn stream_is_no_value() -> Error {
    Error::internal("the reply of a stream cannot be read, stored or replayed; check `Reply::is_stream` first")
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").field("status", &self.status()).finish_non_exhaustive()
    }
}

impl Content {
    /// A value that has no caller yet, in a packet with the id `""`.
    fn callback(bytes: Vec<u8>) -> Self {
        Self::Value(Encoded { id: Some(Id::none()), bytes, unpacked: OnceLock::new() })
    }
}

impl Encoded {
    /// The value as JSON text, and the index of its blobs if it has any.
    fn json(&self) -> Result<(&[u8], Option<&str>)> {
        let Some(id) = &self.id else { return Ok((&self.bytes, None)) };
        if is_packed(&self.bytes) && self.unpacked.get().is_none() {
            drop(self.unpacked.set(Codec::Json.adopt(Packet::binary(self.bytes.clone()))?));
        }
        Ok(Codec::split_callback(id, self.unpacked.get().map_or(&self.bytes, Packet::as_bytes)))
    }

    #[inline]
    fn into_answer(self, codec: Codec, id: Option<&Id>) -> Result<Vec<u8>> {
        if self.id.as_ref() == id && (codec == Codec::Packed || !is_packed(&self.bytes)) {
            return Ok(self.bytes);
        }
        let (value, blobs) = self.json()?;
        Ok(id.map_or_else(|| value.to_vec(), |id| codec.encoded_callback(id, value, blobs)))
    }
}

const STORED_VERSION: u32 = 1;

/// The stored format, which is JSON whatever the codec of the first caller.
#[derive(Serialize, Deserialize)]
struct StoredReply<'a> {
    version: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    status: Option<u16>,
    /// A header's value need not be UTF-8, so each of its bytes is one character, as in Latin-1.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    headers: Vec<(Cow<'a, str>, String)>,
    #[serde(borrow, default, deserialize_with = "even_null", skip_serializing_if = "Option::is_none")]
    value: Option<&'a RawValue>,
    /// The paths of the value's blobs. A release that does not know them sends base64.
    #[serde(borrow, default, skip_serializing_if = "Option::is_none")]
    blobs: Option<&'a RawValue>,
}

impl StoredReply<'_> {
    fn read(bytes: &[u8]) -> Result<Reply, Box<dyn std::error::Error>> {
        let StoredReply { version, status, headers, value, blobs } = serde_json::from_slice(bytes)?;
        if version != STORED_VERSION {
            return Err(format!("its version is {version}, and this wrpc reads version {STORED_VERSION}").into());
        }
        let mut head = ReplyHead { status: status.map(StatusCode::from_u16).transpose()?, headers: Vec::new() };
        for (name, value) in headers {
            let value: Vec<_> = value.chars().map(u8::try_from).collect::<Result<_, _>>()?;
            head.headers.push((HeaderName::try_from(&*name)?, HeaderValue::try_from(value)?));
        }
        let callback = |value: &RawValue| {
            Codec::Json.encoded_callback(&Id::none(), value.get().as_bytes(), blobs.map(RawValue::get))
        };
        let content = value.map(callback).map_or(Content::Empty, Content::callback);
        Ok(Reply { content, head: Some(Box::new(head)) })
    }
}

/// Tells a value of `null` from no value.
fn even_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}
