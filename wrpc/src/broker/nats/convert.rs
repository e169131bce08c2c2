//! Writes addresses as NATS subjects, and converts messages and their headers.

use std::{borrow::Cow, fmt::Write};

use async_nats::{HeaderMap, HeaderName, Subject};

use crate::{
    Error, Result,
    broker::{
        Message,
        headers::{common, intern},
    },
};

pub(super) fn direct(address: &str) -> Subject {
    token("wrpc.direct.", address).into()
}

/// Returns `prefix`, followed by `name` as one token of a subject.
pub(crate) fn token(prefix: &str, name: &str) -> String {
    let mut token = String::with_capacity(prefix.len() + name.len() + 4);
    token.push_str(prefix);
    for byte in name.bytes() {
        if byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-') {
            token.push(byte.into());
        } else {
            write!(token, "~{byte:02X}").expect("a string takes any text");
        }
    }
    token
}

pub(super) fn read(message: async_nats::Message) -> Message {
    let headers = message.headers.as_ref().map(read_headers).unwrap_or_default();
    Message { body: message.payload, headers, reply_to: message.reply.map(Subject::into_string) }
}

pub(super) fn read_headers(headers: &HeaderMap) -> Vec<(Cow<'static, str>, String)> {
    let lines = headers.iter().flat_map(|(name, values)| values.iter().map(move |value| (name, value)));
    lines.map(|(name, value)| (intern(name.as_ref()), value.as_str().to_owned())).collect()
}

/// Line breaks in values become spaces.
pub(super) fn write_headers(headers: Vec<(Cow<'static, str>, String)>) -> Result<HeaderMap> {
    let mut written = HeaderMap::new();
    for (name, value) in headers {
        let invalid = |_| Error::internal(format!("{name:?} cannot be the name of a header"));
        match common(&name) {
            Some(common) => written.append(HeaderName::from_static(common), value),
            None => written.append(HeaderName::try_from(&*name).map_err(invalid)?, value),
        }
    }
    Ok(written)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_one_token() {
        assert_eq!(direct("wrpc.billing").as_str(), "wrpc.direct.wrpc~2Ebilling");
        assert_eq!(token("", "a-Z_9 *>~\r\né"), "a-Z_9~20~2A~3E~7E~0D~0A~C3~A9");
    }
}
