//! Writes the packets that only a client sends.

use std::{sync::Arc, time::Duration};

use serde::Serialize;
use serde_json::{Map, Value};

use super::{Packet, Writer};
use crate::Result;

pub(crate) const PING: &[u8] = br#"{"type":"ping"}"#;

/// The optional fields of calls and subscriptions.
#[derive(Clone, Default)]
pub(crate) struct Extras {
    pub(crate) timeout: Option<Duration>,
    pub(crate) meta: Option<Arc<Map<String, Value>>>,
    pub(crate) last_event_id: Option<Arc<str>>,
}

#[inline]
pub(crate) fn call(id: u64, method: &str, args: &impl Serialize, extras: &Extras) -> Result<Vec<u8>> {
    let mut writer = Writer::new();
    writer.field(r#"{"type":"call","id":"#, &id)?;
    writer.request(method, args, extras)?;
    if let Some(timeout) = extras.timeout {
        writer.field(r#","timeout":"#, &timeout.as_micros().div_ceil(1000))?;
    }
    Ok(writer.close())
}

pub(crate) fn cancel(id: u64) -> String {
    format!(r#"{{"type":"cancel","id":{id}}}"#)
}

pub(crate) fn unsubscribe(id: u64) -> String {
    format!(r#"{{"type":"unsubscribe","id":{id}}}"#)
}

/// The part of a `subscribe` packet that is the same each time it is sent.
pub(crate) struct Subscribe {
    method: String,
    fields: Vec<u8>,
}

impl Subscribe {
    pub(crate) fn new(method: &str, args: &impl Serialize, extras: &Extras) -> Result<Self> {
        let mut writer = Writer::new();
        writer.request(method, args, extras)?;
        Ok(Self { method: method.to_owned(), fields: writer.close() })
    }

    pub(crate) fn method(&self) -> &str {
        &self.method
    }

    pub(crate) fn text(&self, id: u64, last_event_id: Option<&str>) -> Vec<u8> {
        let resume = match last_event_id {
            Some(last) => format!(r#","lastEventId":{}"#, Value::from(last)),
            None => r#","position":true"#.into(),
        };
        [format!(r#"{{"type":"subscribe","id":{id}{resume}"#).as_bytes(), &self.fields].concat()
    }

    pub(crate) fn packet(&self, id: u64, last_event_id: Option<&str>) -> Packet {
        Packet::new(self.text(id, last_event_id))
    }
}

impl Writer {
    #[inline]
    fn request(&mut self, method: &str, args: &impl Serialize, extras: &Extras) -> Result<()> {
        self.field(r#","method":"#, method)?;
        self.field(r#","args":"#, args)?;
        extras.meta.as_deref().map_or(Ok(()), |meta| self.field(r#","meta":"#, meta))
    }
}
