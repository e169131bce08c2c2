//! A value from the server that is not decoded yet.

use serde::de::DeserializeOwned;

use crate::{
    Download, Error, Result,
    protocol::{self, OwnedPayload},
    util::HeapSize,
};

/// A result, a subscription's value or an event's data. Its reader decodes it, which keeps that work off the driver.
pub(super) struct Payload(OwnedPayload);

impl Payload {
    #[inline]
    pub(super) fn new(payload: protocol::Payload<'_>) -> Self {
        Self(payload.copied())
    }

    /// Decodes the value. `source` names the method or event in the error.
    #[inline]
    pub(super) fn decode<T: DeserializeOwned>(&self, source: &str) -> Result<T> {
        self.0.get().decode().map_err(|error| {
            // Tracking the path slows decoding down, so it is found in a second pass.
            let located = self.0.get().to_json().ok().and_then(|text| {
                serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(&text)).err()
            });
            let problem = located.map_or_else(|| error.to_string(), |error| error.to_string());
            unexpected(source, &problem)
        })
    }
}

/// What a call that has succeeded is answered with.
pub(super) enum Answer {
    Plain(Payload),
    Download(Download),
}

pub(super) fn unexpected(source: &str, problem: &str) -> Error {
    Error::new(502, format!("Unexpected value from {source}: {problem}")).with_reason("unexpected_value")
}

impl HeapSize for Payload {
    fn heap_size(&self) -> usize {
        self.0.get().size()
    }
}
