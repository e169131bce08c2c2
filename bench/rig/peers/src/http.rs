//! REST echo: axum with a limiter, and plain hyper as the hand-written loop.

use std::net::{IpAddr, SocketAddr};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{self, ConnectInfo},
    middleware::{Next, from_fn},
    response::IntoResponse,
    routing::post,
};
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter, clock::Clock};
use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Response, StatusCode,
    body::Incoming,
    header::{self, HeaderName, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tower_governor::{GovernorLayer, governor::GovernorConfigBuilder};
use workload::{Document, Method, Payload, Result};

/// The headers that wrpc adds to an answer, with values of the same length.
const WRPC_HEADERS: [(HeaderName, HeaderValue); 4] = [
    (HeaderName::from_static("x-ratelimit-limit"), HeaderValue::from_static("1000000000")),
    (HeaderName::from_static("x-ratelimit-remaining"), HeaderValue::from_static("999999999")),
    (HeaderName::from_static("x-ratelimit-reset"), HeaderValue::from_static("60")),
    (HeaderName::from_static("wrpc-version"), HeaderValue::from_static("2")),
];

fn bare() -> Router {
    Router::new()
        .route("/api/bench/echo", post(async |echo: Json<Payload>| echo))
        .route("/api/bench/prose", post(async |echo: Json<Document>| echo))
}

/// With `headers`, an answer that is allowed tells its limit and what is left, as wrpc's does.
pub fn limited(quota: Quota, headers: bool) -> Router {
    let mut config = GovernorConfigBuilder::default();
    config.period(quota.replenish_interval()).burst_size(quota.burst_size().get());
    match headers {
        true => bare().layer(GovernorLayer::new(config.use_headers().finish().expect("valid quota"))),
        false => bare().layer(GovernorLayer::new(config.finish().expect("valid quota"))),
    }
}

type Limiter = &'static DefaultKeyedRateLimiter<IpAddr>;

fn limiter(quota: Quota) -> Limiter {
    Box::leak(Box::new(RateLimiter::keyed(quota)))
}

fn rejection(limiter: Limiter, ip: IpAddr) -> Option<Response<Full<Bytes>>> {
    let wait = limiter.check_key(&ip).err()?.wait_time_from(limiter.clock().now());
    let mut response = Response::new("Too many requests".into());
    *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
    response.headers_mut().insert(header::RETRY_AFTER, wait.as_secs().into());
    Some(response)
}

/// governor called directly. tower_governor builds a new clock for every rejection, which runs CPUID
/// and so traps to the hypervisor in a VM; this is the same stack without that cost.
pub fn limited_directly(quota: Quota) -> Router {
    let limiter = limiter(quota);
    bare().layer(from_fn(move |client: ConnectInfo<SocketAddr>, request: extract::Request, next: Next| async move {
        match rejection(limiter, client.ip()) {
            Some(response) => response.into_response(),
            None => next.run(request).await,
        }
    }))
}

async fn echo<T: Method>(request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
    let body = request.into_body().collect().await?.to_bytes();
    let echo: T = serde_json::from_str(str::from_utf8(&body)?)?;
    let mut out = Vec::with_capacity(body.len());
    serde_json::to_writer(&mut out, &echo)?;
    let json = HeaderValue::from_static("application/json");
    Ok(Response::builder().header(header::CONTENT_TYPE, json).body(out.into())?)
}

async fn answer(
    limiter: Option<Limiter>,
    client: SocketAddr,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>> {
    match limiter.and_then(|limiter| rejection(limiter, client.ip())) {
        Some(response) => Ok(response),
        None if request.uri().path().ends_with(Document::NAME) => echo::<Document>(request).await,
        None => echo::<Payload>(request).await,
    }
}

pub async fn serve_hyper(addr: SocketAddr, quota: Option<Quota>) -> Result {
    let limiter = quota.map(limiter);
    let listener = TcpListener::bind(addr).await?;
    loop {
        let (tcp, client) = listener.accept().await?;
        tcp.set_nodelay(true)?;
        let service = service_fn(move |request| answer(limiter, client, request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(tcp), service));
    }
}

/// The same loop with what wrpc adds to any answer: a limit, its headers, and a deadline for the next request's head.
pub async fn serve_hyper_limited(addr: SocketAddr, quota: Quota) -> Result {
    let limiter = limiter(quota);
    let listener = TcpListener::bind(addr).await?;
    loop {
        let (tcp, client) = listener.accept().await?;
        tcp.set_nodelay(true)?;
        let service = service_fn(move |request| async move {
            let mut response = answer(Some(limiter), client, request).await?;
            response.headers_mut().extend(WRPC_HEADERS);
            Result::Ok(response)
        });
        tokio::spawn(http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(tcp), service));
    }
}
