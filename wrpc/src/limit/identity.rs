//! How a counted caller is named to operators, with no secret in the name.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{
    Key, KeyBy,
    keys::{AddressRules, KeyInputs},
};
use crate::{Context, Session};

/// The most characters of a label, or of any other text that is stored for operators.
pub(super) const MAX_TEXT: usize = 200;

/// What a key counts, whatever its policy: an address, a connection, or a digest of anything else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct CallerId(pub(super) (u32, u64));

/// A caller, and what people know it by.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Counted {
    pub(super) id: CallerId,
    pub(super) label: String,
}

impl CallerId {
    pub(super) const EVERYONE: Self = Self((0, 0));

    #[inline]
    pub(super) fn of(key: &Key) -> Self {
        Self(key.subject())
    }
}

impl fmt::Display for CallerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}{:016x}", self.0.0, self.0.1)
    }
}

impl From<CallerId> for String {
    fn from(id: CallerId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for CallerId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bits = u128::from_str_radix(&text, 16).ok().filter(|bits| bits >> 96 == 0);
        bits.map(|bits| Self(((bits >> 64) as u32, bits as u64))).ok_or("a caller's id is 24 hexadecimal digits")
    }
}

impl KeyInputs<'_> {
    /// Names whoever `keys` count as `id`. A header, an argument or a function's value may be a secret, so the label
    /// has a fingerprint in its place.
    pub(super) fn identify(&self, keys: &[KeyBy], id: CallerId, addresses: &AddressRules) -> Counted {
        let mut needs_fingerprint = false;
        let parts = keys.iter().map(|key| {
            let part = match *key {
                KeyBy::Ip => None,
                KeyBy::Global => Some("everyone".to_owned()),
                KeyBy::User => self.shown_user(),
                KeyBy::Session => self.shown_user().map(|user| format!("session of {user}")),
                KeyBy::Connection => {
                    self.cx.filter(|cx| cx.connection().is_persistent()).map(|_| "connection".to_owned())
                }
                KeyBy::Header(name) => {
                    let value = self.caller.and_then(|caller| caller.headers().get(name)).filter(|it| !it.is_empty());
                    value.map(|value| format!("{name} {}", mask(&String::from_utf8_lossy(value.as_bytes()))))
                }
                KeyBy::Arg(name) => Some(name.to_owned()),
                KeyBy::With(_) | KeyBy::WithArgs(_) => Some("key".to_owned()),
            };
            needs_fingerprint |= part.is_some() && !matches!(key, KeyBy::User | KeyBy::Global);
            part.or_else(|| Some(addresses.show(self.caller?.address()?))).or_else(|| self.shown_name())
        });
        let mut label = shorten(&parts.flatten().collect::<Vec<_>>().join(", "), MAX_TEXT - 8);
        if needs_fingerprint {
            label += &format!(" #{:06x}", id.0.1 & 0xff_ffff);
        }
        Counted { id, label }
    }

    pub(super) fn shown_user(&self) -> Option<String> {
        self.user().map(|user| self.without_tokens(user))
    }

    pub(super) fn shown_name(&self) -> Option<String> {
        Some(self.without_tokens(self.caller?.name()?.to_owned()))
    }

    /// An authenticator may name its user after the API key itself.
    fn without_tokens(&self, text: String) -> String {
        let header = self.cx.and_then(|cx| cx.connection().services().token_header.as_ref());
        let tokens = self.caller.into_iter().flat_map(|caller| caller.tokens(header));
        // A connection may have presented its token after it opened.
        let session = self.cx.and_then(Context::session);
        let tokens = tokens.chain(session.as_ref().and_then(Session::own_token));
        // A text that happens to contain a very short token does not give it away.
        tokens.fold(text, |text, token| match token.len() >= 8 || text == token {
            true => text.replace(token, &mask(token)),
            false => text,
        })
    }
}

/// The last quarter of a secret, up to four characters. API keys begin alike, so their ends tell them apart.
fn mask(secret: &str) -> String {
    let length = secret.chars().count();
    "…".chars().chain(secret.chars().skip(length - (length / 4).min(4))).collect()
}

pub(super) fn shorten(text: &str, max_chars: usize) -> String {
    text.chars().take(max_chars).collect()
}
