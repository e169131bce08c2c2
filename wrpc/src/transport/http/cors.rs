//! Lets the pages of allowed origins read their answers.

use std::{convert::Infallible, future::ready, time::Duration};

use axum::{body::Body, response::Response};
use futures_util::FutureExt;
use http::{HeaderMap, HeaderName, HeaderValue, Request, header, request::Parts};
use tower::{Layer, ServiceExt, service_fn};
use tower_http::cors::{Any, CorsLayer};

use super::response::WRPC_VERSION;
use crate::transport::request::Source;

/// The headers of the limiter's three styles.
const LIMITER: [&str; 9] = [
    "retry-after",
    "x-ratelimit-limit",
    "x-ratelimit-remaining",
    "x-ratelimit-reset",
    "ratelimit-limit",
    "ratelimit-remaining",
    "ratelimit-reset",
    "ratelimit",
    "ratelimit-policy",
];
/// The longest that Chromium keeps a preflight's answer.
const PREFLIGHT_LIFETIME: Duration = Duration::from_secs(2 * 60 * 60);

/// The layers mirror whatever origin they see, since they see only those that the gate allowed.
pub(super) struct Cors {
    listed: CorsLayer,
    anyone: CorsLayer,
}

/// The CORS headers for one request.
pub(super) struct Grant(HeaderMap);

impl Cors {
    pub(super) fn new() -> Self {
        let exposed: Vec<_> = LIMITER.into_iter().map(HeaderName::from_static).chain([WRPC_VERSION]).collect();
        let listed = CorsLayer::very_permissive().expose_headers(exposed).max_age(PREFLIGHT_LIFETIME);
        Self { anyone: listed.clone().allow_credentials(false).allow_origin(Any), listed }
    }

    /// Runs the layer over the request's head alone, so that requests which need no CORS pass through no layer.
    #[inline]
    pub(super) fn grant(&self, source: Source, head: &Parts) -> Option<Box<Grant>> {
        let layer = match source {
            Source::Listed => &self.listed,
            Source::Anyone => &self.anyone,
            Source::Own | Source::Link => return None,
        };
        let mut probe = Request::new(());
        *probe.method_mut() = head.method.clone();
        let asked = |name: HeaderName| Some((name.clone(), head.headers.get(name)?.clone()));
        *probe.headers_mut() = tower_http::cors::preflight_request_headers().filter_map(asked).collect();
        let empty = service_fn(|_| ready(Ok::<_, Infallible>(Response::new(Body::empty()))));
        let Ok(response) = layer.layer(empty).oneshot(probe).now_or_never()?;
        Some(Box::new(Grant(response.into_parts().0.headers)))
    }
}

impl Grant {
    /// Adds the headers to a response, and exposes those that its handler set.
    pub(super) fn apply(self, headers: &mut HeaderMap) {
        let is_handlers = |name: &&HeaderName| {
            ![header::CONTENT_TYPE, header::CACHE_CONTROL, header::SET_COOKIE, WRPC_VERSION].contains(name)
                && !LIMITER.contains(&name.as_str())
        };
        let handlers: Vec<_> = headers.keys().filter(is_handlers).cloned().map(HeaderValue::from).collect();
        for (name, value) in &self.0 {
            headers.append(name, value.clone());
        }
        for name in handlers {
            headers.append(header::ACCESS_CONTROL_EXPOSE_HEADERS, name);
        }
    }
}
