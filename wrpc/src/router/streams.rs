//! Ties binary streams to calls: an argument names the stream of an upload, and a result that of a download.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};

use super::in_flight::failure;
use crate::{Connection, Context, Download, Result, Upload, call::Args, pipeline::Output, protocol::Id};

/// Gives a call the stream that its argument `key` names. This happens as the call arrives, before its first limit, so
/// that any refusal drops the stream and stops its sender.
#[cold]
pub(super) fn with_upload(connection: &Connection, key: &str, args: Args) -> Result<Args> {
    let Some(id) = args.decode(StreamId(key))? else { return Ok(args) };
    let (head, reader) = connection.streams()?.claim(&id)?;
    Ok(args.with_upload(Upload::of(head, reader)))
}

/// If a call has returned a download, starts to send it, and returns the callback that names its stream.
///
/// The download has been accepted as the call's result. Accepting this too would mark the member's results as small.
#[inline(always)]
pub(super) fn send_download(cx: &Context, outcome: &mut Result<Output>) -> Option<Vec<u8>> {
    let output = outcome.as_mut().ok()?;
    output.download_mut().filter(|_| cx.connection().carries_streams())?;
    Some(start_sending(cx, cx.call_state().id()?, output.take_download()?))
}

fn start_sending(cx: &Context, id: &Id, download: Download) -> Vec<u8> {
    let connection = cx.connection();
    let sent = connection.streams().and_then(|streams| {
        let mut writer = streams.announce(download.head())?;
        let callback = connection.codec().callback(id, writer.id())?;
        // The download logs its own error, and the writer tells the caller.
        tokio::spawn(async move { writer.send(download).await });
        Ok(callback)
    });
    sent.unwrap_or_else(|error| failure(cx, &cx.identify(error)))
}

/// Reads the string under one key of the arguments.
#[derive(Clone, Copy)]
struct StreamId<'a>(&'a str);

impl<'de> DeserializeSeed<'de> for StreamId<'_> {
    type Value = Option<String>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for StreamId<'_> {
    type Value = Option<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an object with the id of a stream as `{}`", self.0)
    }

    fn visit_map<M: MapAccess<'de>>(self, mut entries: M) -> Result<Self::Value, M::Error> {
        let mut id = None;
        while let Some(key) = entries.next_key::<String>()? {
            if key == self.0 {
                id = entries.next_value()?;
            } else {
                entries.next_value::<IgnoredAny>()?;
            }
        }
        Ok(id)
    }
}
