//! What a call can return: a value that is decoded, or a download.

use serde::de::DeserializeOwned;

use crate::{
    Download, Result,
    client::{
        dial::Fetched,
        payload::{Answer, Payload, unexpected},
    },
    protocol,
};

/// What a call returns: any type that implements `Deserialize` without borrowing, or a [`Download`].
#[diagnostic::on_unimplemented(
    message = "the client cannot decode `{Self}`",
    label = "`{Self}` does not implement `Deserialize`, or borrows",
    note = "add `#[derive(serde::Deserialize)]` to it, or to the type of yours that it holds",
    note = "a member can name another type with `client(returns = Type)`, or stay out with `client(skip)`"
)]
pub trait Returned: Sized {
    #[doc(hidden)]
    const IS_DOWNLOAD: bool;

    #[doc(hidden)]
    fn from_outcome(outcome: Outcome, method: &str) -> Result<Self>;
}

/// The answer to a call that has succeeded. Users cannot name it, which seals [`Returned`].
#[expect(missing_debug_implementations, reason = "users cannot name it")]
pub struct Outcome(pub(in crate::client) Answer);

impl From<Fetched> for Answer {
    fn from(fetched: Fetched) -> Self {
        match fetched {
            Fetched::Result(json) => Self::Plain(Payload::new(protocol::Payload::Json(&json))),
            Fetched::Download(download) => Self::Download(download),
        }
    }
}

#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned> Returned for T {
    const IS_DOWNLOAD: bool = false;

    #[inline]
    fn from_outcome(Outcome(value): Outcome, method: &str) -> Result<Self> {
        match value {
            Answer::Plain(payload) => payload.decode(method),
            Answer::Download(_) => Err(unexpected(method, "it is a download")),
        }
    }
}

#[diagnostic::do_not_recommend]
impl Returned for Download {
    const IS_DOWNLOAD: bool = true;

    fn from_outcome(Outcome(value): Outcome, method: &str) -> Result<Self> {
        match value {
            Answer::Download(download) => Ok(download),
            Answer::Plain(_) => Err(unexpected(method, "it is no download")),
        }
    }
}
