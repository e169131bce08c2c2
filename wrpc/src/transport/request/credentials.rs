//! Session tokens in cookies and `Authorization` headers.

use std::time::Duration;

use cookie::{Cookie, SameSite};
use http::{
    HeaderMap, HeaderValue,
    header::{AUTHORIZATION, COOKIE},
};

const COOKIE_NAME: &str = "token";

/// The token of `Authorization: Bearer`.
pub(crate) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// The token of the session cookie.
pub(crate) fn cookie(headers: &HeaderMap) -> Option<&str> {
    // Split as bytes, since the site's other cookies may hold anything.
    let pairs = headers.get_all(COOKIE).into_iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    let mut cookies = pairs.filter_map(|pair| Cookie::parse(str::from_utf8(pair).ok()?).ok());
    cookies.find(|cookie| cookie.name() == COOKIE_NAME)?.value_raw().map(|token| token.trim_matches('"'))
}

/// The `Set-Cookie` that stores a token. An empty one that lasts no time removes the cookie.
pub(super) fn set_cookie(token: &str, lasts: Duration, secure: bool) -> Option<HeaderValue> {
    let mut cookie =
        Cookie::build((COOKIE_NAME, token)).http_only(true).secure(secure).same_site(SameSite::Lax).path("/");
    if let Ok(lasts) = lasts.try_into() {
        cookie = cookie.max_age(lasts);
    }
    let mut value = HeaderValue::try_from(cookie.to_string()).ok()?;
    value.set_sensitive(true);
    Some(value)
}
