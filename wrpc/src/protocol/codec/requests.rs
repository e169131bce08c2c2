//! Writes the packets that only a client sends.

use std::{sync::Arc, time::Duration};

use serde::Serialize;
use serde_json::{Map, Value};

use super::{Codec, Head, Kind, Writer, key, pack};
use crate::protocol::{Packet, Result, trace::TraceContext};

/// The optional fields of calls and subscriptions.
#[derive(Clone, Default)]
pub(crate) struct Extras {
    pub(crate) timeout: Option<Duration>,
    pub(crate) meta: Option<Arc<Map<String, Value>>>,
    pub(crate) last_event_id: Option<Arc<str>>,
}

impl Codec {
    #[inline]
    pub(crate) fn call(
        self,
        id: u64,
        method: &str,
        args: &impl Serialize,
        extras: &Extras,
        trace: &TraceContext,
    ) -> Result<Vec<u8>> {
        if self == Self::Packed {
            let (mut digits, fields) = (itoa::Buffer::new(), &extras.packed_fields(trace)?[..]);
            return pack(Head { fields, ..Head::new(Kind::Call, digits.format(id).as_bytes(), method) }, args);
        }
        let writer = self.request("call", id).field(key!("method"), method)?.field(key!("args"), args)?;
        Ok(writer.trace(trace)?.extras(extras)?.finish())
    }

    pub(crate) fn traced_event(self, name: &str, data: &impl Serialize, trace: &TraceContext) -> Result<Vec<u8>> {
        if self == Self::Packed {
            let fields = &Extras::default().packed_fields(trace)?[..];
            return pack(Head { fields, ..Head::new(Kind::Event, b"", name) }, data);
        }
        Ok(Writer::new("event").field(key!("name"), name)?.field(key!("data"), data)?.trace(trace)?.finish())
    }

    pub(crate) fn cancel(self, id: u64) -> Vec<u8> {
        self.request("cancel", id).finish()
    }

    pub(crate) fn unsubscribe(self, id: u64) -> Vec<u8> {
        self.request("unsubscribe", id).finish()
    }

    #[inline]
    fn request(self, kind: &'static str, id: u64) -> Writer {
        Writer::new(kind).field(key!("id"), &id).expect("a number can be encoded")
    }
}

impl Extras {
    /// The optional fields as a binary packet has them.
    #[inline]
    fn packed_fields(&self, trace: &TraceContext) -> Result<Vec<u8>> {
        match (&self.timeout, &self.meta, &trace.parent, &trace.state) {
            (None, None, None, None) => Ok(Vec::new()),
            _ => Ok(Writer::fields().trace(trace)?.extras(self)?.finish_fields()),
        }
    }
}

impl Writer {
    #[inline]
    fn extras(self, extras: &Extras) -> Result<Self> {
        let timeout = extras.timeout.map(|timeout| timeout.as_micros().div_ceil(1000));
        self.optional(key!("meta"), extras.meta.as_deref())?.optional(key!("timeout"), timeout)
    }

    #[inline]
    fn trace(self, trace: &TraceContext) -> Result<Self> {
        self.optional(key!("tp"), trace.parent.as_deref())?.optional(key!("ts"), trace.state.as_deref())
    }
}

/// What a `subscribe` packet holds each time that it is sent.
pub(crate) struct Subscribe {
    codec: Codec,
    method: String,
    args: Vec<u8>,
    meta: Option<Arc<Map<String, Value>>>,
    trace: TraceContext,
}

impl Subscribe {
    pub(crate) fn new(
        codec: Codec,
        method: &str,
        args: &impl Serialize,
        extras: &Extras,
        trace: TraceContext,
    ) -> Result<Self> {
        Ok(Self { codec, method: method.to_owned(), args: Codec::value(args)?, meta: extras.meta.clone(), trace })
    }

    pub(crate) fn method(&self) -> &str {
        &self.method
    }

    fn text(&self, id: u64, last_event_id: Option<&str>) -> Vec<u8> {
        let write = || {
            let writer = self.codec.request("subscribe", id).optional(key!("lastEventId"), last_event_id)?;
            let writer = writer.optional(key!("position"), last_event_id.is_none().then_some(true))?;
            let writer = writer.field(key!("method"), &self.method)?.encoded(key!("args"), &self.args);
            writer.optional(key!("meta"), self.meta.as_deref())?.trace(&self.trace)
        };
        write().expect("strings and JSON can be encoded").finish()
    }

    pub(crate) fn packet(&self, id: u64, last_event_id: Option<&str>) -> Packet {
        self.codec.packet(self.text(id, last_event_id))
    }
}
