//! Answers as HTTP responses.

use axum::{body::Body, response::Response};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};

use crate::{
    Error,
    dispatch::Shape,
    protocol::{Id, encode},
    transport::{Answer, request::Visitor},
};

pub(super) const WRPC_VERSION: HeaderName = HeaderName::from_static("wrpc-version");

pub(super) fn answered(answer: Answer, visitor: Visitor) -> Response {
    let Answer { status, body, mut headers, token } = answer;
    if let Some(cookie) = token.and_then(|change| visitor.set_cookie(&change)) {
        headers.append(header::SET_COOKIE, cookie);
    }
    json(status, headers, body)
}

/// A refusal that did not come from the pipeline, and so was not charged.
pub(crate) fn refused(error: &Error, shape: Shape, headers: HeaderMap) -> Response {
    let body = match shape {
        Shape::Callback => encode::bare_callback(&Id::none(), Some(error)),
        Shape::Bare => encode::error(error),
    };
    json(error.status(), headers, body)
}

pub(crate) fn json(status: StatusCode, mut headers: HeaderMap, body: Vec<u8>) -> Response {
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
