//! Rate limits for a host's own routes, as a tower layer.

mod body;

use std::{
    fmt, mem,
    sync::Arc,
    task::{self, Poll},
};

use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, header, request::Parts};
use serde::Serialize;
use tower::{Layer, Service};

use crate::{
    BuildError, Caller, Context, Error, Result, Router, RouterBuilder,
    call::MemberId,
    limit::{ArgValues, Ledger, Limiter, Plan, Policy, Stage},
    transport::{
        Proxies, SessionCookie,
        http::{ClientAddress, peer_address, response::challenge},
        identify::credentials,
    },
};

/// Where a `BuildError` says that a policy was declared.
const LOCATION: &str = "a `RateLimitLayer`";

/// Limits an axum application's own routes, or its fallback, with the same policies and headers as procedures.
///
/// The application must be served with its peers' addresses, or every request is a 500 that says so. A policy's
/// functions and the limiter's callbacks find the request's extensions, `Method` and `Uri` with [`Context::get`].
/// For `count`, a status of 400 or more is a failure. Under a [concurrency limit](Policy::concurrency), a request is
/// open until its response's body ends.
///
/// A route takes `Extension<wrpc::Context>` to call [`Context::set_cost`]. The cost is settled when the response's body
/// ends, if a clone of the context lives that long.
///
/// Every request that reaches it counts. A CORS layer goes outside it, where it answers preflights at no cost.
///
/// ```no_run
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use std::{net::SocketAddr, time::Duration};
/// use wrpc::limit::{Policy, RateLimitLayer};
///
/// let app = axum::Router::new()
///     .route("/", axum::routing::get("Hello"))
///     .layer(RateLimitLayer::new(Policy::new(100, Duration::from_secs(60)))?);
///
/// let listener = tokio::net::TcpListener::bind("127.0.0.1:8000").await?;
/// axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct RateLimitLayer(Arc<LayerConfig>);

#[derive(Clone)]
struct LayerConfig {
    router: Router,
    plan: Arc<Plan>,
    reads_request: bool,
    reads_session: bool,
    /// Whether the application chose `proxies`, which then outrank those of a [`Server`](crate::Server).
    has_proxies: bool,
    proxies: Proxies,
    respond: Arc<dyn Fn(&Error) -> Response + Send + Sync>,
}

impl RateLimitLayer {
    /// Applies one policy, or several at once, with a limiter of its own that counts in memory.
    ///
    /// Clones share their buckets, and so do all the routes that the layer wraps.
    pub fn new(policies: impl AsRef<[Policy]>) -> Result<Self, BuildError> {
        Self::without_sessions(&Limiter::builder().build()?, policies.as_ref(), Some("http"))
    }

    /// Applies named policies with the store and settings of `limiter`.
    pub fn with_limiter(limiter: &Limiter, policies: impl AsRef<[Policy]>) -> Result<Self, BuildError> {
        Self::without_sessions(limiter, policies.as_ref(), None)
    }

    /// Applies named policies with the limiter, sessions and state of `router`. They share their buckets with the
    /// procedures that name them.
    pub fn beside(router: &Router, policies: impl AsRef<[Policy]>) -> Result<Self, BuildError> {
        Ok(Self::of(router.clone(), router.limiter().plan(policies.as_ref(), None, LOCATION)?))
    }

    /// Counts every request as `router` counts an unknown route: for the application's fallback.
    pub fn not_found(router: &Router) -> Self {
        Self::of(router.clone(), router.limiter().not_found().clone())
    }

    /// Sets which proxies are believed about their clients' addresses. Routes that a [`Server`](crate::Server) hosts
    /// go by its `trust_proxy` already.
    #[must_use]
    pub fn proxies(mut self, proxies: Proxies) -> Self {
        let config = Arc::make_mut(&mut self.0);
        (config.proxies, config.has_proxies) = (proxies, true);
        self
    }

    /// Replaces the response to a request that is not let through. The limit's headers are added to it.
    ///
    /// The error is the limiter's refusal, or else a failure of the store or of a policy's function.
    #[must_use]
    pub fn respond_with<R: IntoResponse>(mut self, respond: impl Fn(&Error) -> R + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.0).respond = Arc::new(move |error| respond(error).into_response());
        self
    }

    fn without_sessions(
        limiter: &Limiter,
        policies: &[Policy],
        default_name: Option<&str>,
    ) -> Result<Self, BuildError> {
        if let Some(policy) = policies.iter().find(|policy| policy.counts_by_session()) {
            return Err(BuildError::new(format!(
                "the limit of {policy} needs a router's sessions: use `RateLimitLayer::beside`, or read your own \
                 middleware's user in a `with(..)` key"
            )));
        }
        Ok(Self::of(RouterBuilder::empty_router(limiter), limiter.plan(policies, default_name, LOCATION)?))
    }

    fn of(router: Router, plan: Plan) -> Self {
        let (reads_request, reads_session) = (plan.reads_request(), plan.reads_session());
        let (proxies, respond) = (Proxies::default(), Arc::new(standard_response));
        let plan = Arc::new(plan);
        Self(Arc::new(LayerConfig { router, plan, reads_request, reads_session, has_proxies: false, proxies, respond }))
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimit<S>;

    fn layer(&self, inner: S) -> RateLimit<S> {
        RateLimit { inner, config: Arc::clone(&self.0) }
    }
}

impl fmt::Debug for RateLimitLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RateLimitLayer").field(&self.0.plan).finish()
    }
}

/// The service that a [`RateLimitLayer`] makes.
#[derive(Clone)]
pub struct RateLimit<S> {
    inner: S,
    config: Arc<LayerConfig>,
}

impl<S, B> Service<Request<B>> for RateLimit<S>
where
    S: Service<Request<B>, Response: IntoResponse, Future: Send> + Clone + Send + 'static,
    B: Send + 'static,
{
    type Response = Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response, S::Error>>;

    fn poll_ready(&mut self, task: &mut task::Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(task)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        // `poll_ready` was called on `self.inner`, so that service takes the request and its clone stays behind.
        let spare = self.inner.clone();
        let (mut inner, config) = (mem::replace(&mut self.inner, spare), Arc::clone(&self.config));
        Box::pin(async move {
            let (mut head, mut body) = request.into_parts();
            let cx = match config.caller(&head) {
                Ok(caller) => config.router.context_for(caller, MemberId::OUTSIDE),
                Err(error) => return Ok((config.respond)(&error)),
            };
            let ledger = Ledger::new(&config.plan, &cx);
            let (mut response, failure) =
                match config.admit(&cx, &ledger).await.and_then(|()| body::meter_request(&mut body, ledger.meter())) {
                    Ok(()) => {
                        config.share(&cx, &mut head);
                        let response = inner.call(Request::from_parts(head, body)).await?.into_response();
                        // The route has made a 400 or a 500 of a body that a limit has stopped.
                        let response = ledger.transfer_error().map_or(response, |error| config.refuse(&error));
                        let status = response.status().as_u16();
                        (response, (status >= 400).then(|| Error::new(status, "The route failed")))
                    }
                    Err(error) => (config.refuse(&error), Some(error)),
                };
            ledger.settle(failure.as_ref().map_or(Ok(()), Err));
            let meter = ledger.meter().filter(|_| ledger.transfer_error().is_none());
            body::limit(response.body_mut(), meter, ledger.close(cx.is_shared()));
            config.router.limiter().write_headers(&mut cx.connection().head().lock().limits, response.headers_mut());
            Ok(response)
        })
    }
}

impl<S: fmt::Debug> fmt::Debug for RateLimit<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimit").field("inner", &self.inner).field("limits", &self.config.plan).finish()
    }
}

impl LayerConfig {
    fn caller(&self, head: &Parts) -> Result<Caller> {
        let address = match head.extensions.get() {
            Some(ClientAddress(address)) if !self.has_proxies => *address,
            _ => self.proxies.client(peer_address(&head.extensions)?, &head.headers),
        };
        let mut caller = Caller::from_address(address).with_transport("http");
        if self.reads_request {
            let mut extensions = head.extensions.clone();
            extensions.insert(head.method.clone());
            extensions.insert(head.uri.clone());
            caller = caller.with_headers(head.headers.clone()).with_extensions(extensions);
        }
        if !self.reads_session {
            return Ok(caller);
        }
        Ok(match credentials::bearer(&head.headers) {
            Some(token) => caller.with_token(token),
            None => SessionCookie::of(&self.router).add_tokens(caller, &head.headers),
        })
    }

    /// Gives the route the context, which leads on to that of a layer further out.
    fn share(&self, cx: &Context, head: &mut Parts) {
        cx.costs().layer_plan = Some(self.plan.clone());
        if let Some(outer) = head.extensions.insert(cx.clone()) {
            cx.insert(outer);
        }
    }

    async fn admit(&self, cx: &Context, ledger: &Ledger<'_>) -> Result<()> {
        let args = ArgValues::new();
        for stage in [Stage::Caller, Stage::Session, Stage::Args] {
            if stage == Stage::Session
                && self.reads_session
                && let Err(error) = Box::pin(self.router.restore_session(cx)).await
                && self.plan.needs_session()
            {
                return Err(error);
            }
            ledger.charge(stage, &args).await?;
        }
        ledger.start();
        Ok(())
    }

    fn refuse(&self, error: &Error) -> Response {
        static LOG: crate::util::LogThrottle = crate::util::LogThrottle::new();
        if error.is_masked()
            && let Some(unlogged) = LOG.admit_now()
        {
            tracing::error!(?error, unlogged, "a rate limit could not be checked");
        }
        let mut response = (self.respond)(error);
        challenge(response.status(), response.headers_mut());
        response
    }
}

/// The form in which fastify sends an error.
fn standard_response(error: &Error) -> Response {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Body<'a> {
        status_code: u16,
        error: &'a str,
        message: &'a str,
    }

    let phrase = error.phrase().unwrap_or_default();
    let message = if error.is_masked() { phrase } else { error.message() };
    let body = Body { status_code: error.code(), error: phrase, message };
    let json = [(header::CONTENT_TYPE, HeaderValue::from_static("application/json; charset=utf-8"))];
    (error.status(), json, serde_json::to_vec(&body).expect("numbers and strings are JSON")).into_response()
}
