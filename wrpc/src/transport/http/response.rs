//! Answers as HTTP responses.

use axum::{body::Body, response::Response};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};

use crate::{
    Error,
    dispatch::{Buffered, Shape},
    protocol::{Id, encode},
    transport::{Answer, request::Visitor},
};

pub(super) const WRPC_VERSION: HeaderName = HeaderName::from_static("wrpc-version");

pub(super) fn answered(answer: Answer, visitor: Visitor) -> Response {
    let Answer { status, body, mut headers, token, unwritten, wasted } = answer;
    if let Some(cookie) = token.and_then(|change| visitor.set_cookie(&change)) {
        headers.append(header::SET_COOKIE, cookie);
    }
    let response = match unwritten {
        Some(counted) => json(status, headers, Bytes::from_owner(Unwritten { body, _counted: counted })),
        None => json(status, headers, body),
    };
    with_waste(response, wasted)
}

/// An extension of a response whose status does not tell its [`waste`].
#[derive(Clone, Copy)]
struct Wasted(usize);

/// How many packets got no work done for `response`: unless it says otherwise, one if it is a 4xx.
#[inline]
pub(crate) fn waste(response: &Response) -> usize {
    response.extensions().get().map_or(response.status().is_client_error().into(), |Wasted(wasted)| *wasted)
}

#[inline]
pub(crate) fn with_waste(mut response: Response, wasted: usize) -> Response {
    if waste(&response) != wasted {
        response.extensions_mut().insert(Wasted(wasted));
    }
    response
}

/// A body that is counted until hyper has written it.
struct Unwritten {
    body: Vec<u8>,
    _counted: Buffered,
}

impl AsRef<[u8]> for Unwritten {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

/// A refusal that did not come from the pipeline, and so was not charged.
pub(crate) fn refused(error: &Error, shape: Shape, headers: HeaderMap) -> Response {
    let body = match shape {
        Shape::Callback => encode::bare_callback(&Id::none(), Some(error)),
        Shape::Bare => encode::error(error),
    };
    json(error.status(), headers, body)
}

pub(crate) fn json(status: StatusCode, mut headers: HeaderMap, body: impl Into<Body>) -> Response {
    if matches!(status, StatusCode::NO_CONTENT | StatusCode::RESET_CONTENT | StatusCode::NOT_MODIFIED) {
        return new(status, headers, Body::empty());
    }
    headers.insert(header::CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
    new(status, headers, body.into())
}

pub(crate) fn new(status: StatusCode, mut headers: HeaderMap, body: Body) -> Response {
    headers.insert(WRPC_VERSION, const { HeaderValue::from_static("1") });
    let mut response = Response::new(body);
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    response
}
