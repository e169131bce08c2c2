//! The paths and headers that both the server and the client use over HTTP.

use http::{HeaderName, HeaderValue};

/// The default name of the cookie that holds a session's token.
pub(crate) const DEFAULT_COOKIE: &str = "token";
/// Tells a client without a cookie jar which `Set-Cookie` holds its token, where that has another name.
pub(crate) const COOKIE_NAME: HeaderName = HeaderName::from_static("wrpc-cookie");

/// The extensions that a server announces over HTTP.
#[cfg(feature = "http")]
pub(crate) const PACKED: HeaderValue = HeaderValue::from_static("packed");
/// The type of a body that is a binary message.
pub(crate) const ATTACHMENTS: HeaderValue = HeaderValue::from_static("application/octet-stream");

/// The path of the event stream, under the base path.
pub(crate) const EVENTS_PATH: &str = "/events";
/// Names the SSE channel that a request belongs to.
pub(crate) const CHANNEL: HeaderName = HeaderName::from_static("x-wrpc-channel");
