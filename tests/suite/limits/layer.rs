//! The tower layer on a host's own routes.

use std::{future::IntoFuture, net::SocketAddr};

use axum::{
    Extension,
    extract::Path,
    routing::{any, get},
};
use http::{StatusCode, Uri};
use serde_json::json;
use tokio::{net::TcpListener, task::JoinSet};
use tower_http::cors::CorsLayer;
use wrpc::{
    Context, Identity, Router,
    limit::{Count, HeaderStyle, KeyBy, Limiter, Policy, RateLimitLayer, resolve},
    transport::Proxies,
};

use super::{Rig, Sender, limit_headers, on_every_store, per_minute, statuses};
use crate::support::{LOCALHOST, http::Request};

/// An axum application with no RPC router anywhere. It stops when this is dropped.
pub(super) struct App(SocketAddr, #[expect(dead_code, reason = "held for its `Drop`")] JoinSet<std::io::Result<()>>);

impl App {
    pub(super) async fn limited_by(layer: RateLimitLayer) -> Self {
        Self::serve(routes().layer(layer)).await
    }

    async fn serve(app: axum::Router) -> Self {
        let listener = TcpListener::bind((LOCALHOST, 0)).await.unwrap();
        let address = listener.local_addr().unwrap();
        let serving = axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>());
        Self(address, JoinSet::from_iter([serving.into_future()]))
    }

    pub(super) fn get(&self, path: &str) -> Request {
        Request::new(self.0, "GET", path)
    }
}

fn routes() -> axum::Router {
    let status = async |Path(status)| StatusCode::from_u16(status).unwrap();
    axum::Router::new().route("/", any("ok")).route("/status/{status}", get(status))
}

#[tokio::test]
async fn it_limits_an_application_that_has_no_router() {
    let app = App::limited_by(RateLimitLayer::new(per_minute(3)).unwrap()).await;
    let first = app.get("/").await;
    assert_eq!(limit_headers(&first), ["x-ratelimit-limit: 3", "x-ratelimit-remaining: 2", "x-ratelimit-reset: 60"]);
    assert_eq!(statuses([Request::new(app.0, "HEAD", "/"), app.get("/nowhere")]).await, [200, 404]);

    let refused = app.get("/status/200").client("192.0.2.1").await.json();
    assert_eq!((&refused["statusCode"], &refused["error"]), (&json!(429), &json!("Too Many Requests")));
    assert_eq!(app.get("/").from([127, 0, 0, 2]).await.status, 200);
}

#[tokio::test]
async fn it_believes_the_proxies_that_it_is_told_to() {
    let proxies = Proxies::default().trust("127.0.0.1/32".parse().unwrap());
    let app = App::limited_by(RateLimitLayer::new(per_minute(1)).unwrap().proxies(proxies)).await;
    let calls = ["192.0.2.1", "192.0.2.2", "192.0.2.1"].map(|client| app.get("/").client(client));
    assert_eq!(statuses(calls).await, [200, 200, 429]);
}

#[tokio::test]
async fn without_peer_addresses_it_fails_and_names_the_fix() {
    let listener = TcpListener::bind((LOCALHOST, 0)).await.unwrap();
    let address = listener.local_addr().unwrap();
    let app = routes().layer(RateLimitLayer::new(per_minute(1)).unwrap());
    let reply = App(address, JoinSet::from_iter([axum::serve(listener, app).into_future()]));
    let reply = reply.get("/").await;
    assert_eq!(reply.status, 500);
    assert!(reply.json()["message"].as_str().unwrap().contains("into_make_service_with_connect_info"));
}

#[tokio::test]
async fn beside_a_router_it_shares_buckets_proxies_and_sessions() {
    const SHARED: Policy = per_minute(2).name("shared").key(KeyBy::User);
    on_every_store(async |builder| {
        let rig = Rig::hosting(builder.default_limit(SHARED), |server, router| {
            server.routes(routes().layer(RateLimitLayer::beside(router, SHARED).unwrap()))
        });
        let rig = rig.await;
        let token = rig.token(Identity::new("ada")).await;
        let page = || rig.get("/").header("cookie", format!("token={token}"));
        let call = || rig.hit("plain/a").bearer(&token).client("192.0.2.9");
        assert_eq!(statuses([page(), call(), page(), call()]).await, [200, 200, 429, 429]);

        let anonymous = [rig.get("/"), rig.hit("plain/a"), rig.get("/")].map(|request| request.client("192.0.2.1"));
        assert_eq!(statuses(anonymous).await, [200, 200, 429]);
        assert_eq!(rig.get("/").client("192.0.2.2").await.status, 200);
    })
    .await;
}

#[tokio::test]
async fn on_a_fallback_it_shares_the_routers_not_found_limit() {
    let rig = Rig::hosting(Router::builder().not_found_limit(per_minute(2)), |server, router| {
        let fallback = any(StatusCode::NOT_FOUND).layer(RateLimitLayer::not_found(router));
        server.routes(routes().fallback_service(fallback))
    });
    let rig = rig.await;
    let calls = [rig.get("/.env"), rig.hit("no/such"), rig.get("/wp-admin"), rig.get("/")];
    assert_eq!(statuses(calls).await, [404, 404, 429, 200]);
}

#[tokio::test]
async fn keys_read_headers_extensions_and_the_url() {
    #[derive(Clone)]
    struct Tenant(&'static str);

    fn tenant_and_path(cx: &Context) -> Option<(&'static str, String)> {
        Some((cx.get::<Tenant>()?.0, cx.get::<Uri>()?.path().to_owned()))
    }
    let policy = per_minute(1).key(KeyBy::Header("x-api-key")).key(KeyBy::With(|cx| resolve(tenant_and_path(cx))));
    let app =
        App::serve(routes().layer(RateLimitLayer::new(policy.trust_key()).unwrap()).layer(Extension(Tenant("acme"))))
            .await;
    let calls = [("/", "k"), ("/?again", "k"), ("/", "l"), ("/status/200", "k")];
    assert_eq!(statuses(calls.map(|(path, key)| app.get(path).header("x-api-key", key))).await, [200, 429, 200, 200]);
}

#[tokio::test]
async fn a_status_from_400_is_a_failure() {
    let app = App::limited_by(RateLimitLayer::new(per_minute(2).count(Count::Failures)).unwrap()).await;
    let calls = [200, 303, 401, 200, 500, 200].map(|status| app.get(&format!("/status/{status}")));
    assert_eq!(statuses(calls).await, [200, 303, 401, 200, 500, 429]);
}

const PAGE: &str = "https://app.example.com";

fn preflight(options: Request) -> Request {
    options.headers(&[("origin", PAGE), ("access-control-request-method", "POST")])
}

#[tokio::test]
async fn a_request_in_the_shape_of_a_preflight_counts() {
    let app = App::limited_by(RateLimitLayer::new(per_minute(1)).unwrap()).await;
    let options = || preflight(Request::new(app.0, "OPTIONS", "/"));
    assert_eq!(statuses([options(), options(), app.get("/")]).await, [200, 429, 429]);
}

#[tokio::test]
async fn a_cors_layer_outside_makes_preflights_free_and_refusals_readable() {
    let limited = routes().layer(RateLimitLayer::new(per_minute(1)).unwrap());
    let app = App::serve(limited.layer(CorsLayer::permissive())).await;
    let options = || preflight(Request::new(app.0, "OPTIONS", "/"));
    let post = || Request::new(app.0, "POST", "/").header("origin", PAGE);
    assert_eq!(statuses([options(), post(), options()]).await, [200, 200, 200]);

    let refused = post().await;
    assert_eq!((refused.status, limit_headers(&refused).len()), (429, 4));
    for name in ["access-control-allow-origin", "access-control-expose-headers"] {
        assert_eq!(refused.header(name), Some("*"));
    }
}

#[tokio::test]
async fn the_apis_preflights_are_free_beside_limited_routes() {
    let rig = Rig::hosting(Router::builder(), |server, _| {
        let limited = routes().layer(RateLimitLayer::new(per_minute(1)).unwrap());
        server.allow_origin(PAGE.parse().unwrap()).routes(limited)
    })
    .await;
    let calls = ["/api", "/", "/api/plain/a", "/"].map(|path| preflight(rig.request("OPTIONS", path)));
    assert_eq!(statuses(calls).await, [204, 200, 204, 429]);
}

#[tokio::test]
async fn nested_layers_all_count_and_the_tightest_shows() {
    for (inner, outer) in [(1, 5), (5, 1)] {
        let layer = |limit| RateLimitLayer::new(per_minute(limit)).unwrap();
        let app = App::serve(routes().layer(layer(inner)).layer(layer(outer))).await;
        for expected in [200, 429] {
            let reply = app.get("/").await;
            assert_eq!((reply.status, reply.header("x-ratelimit-limit")), (expected, Some("1")));
        }
    }
}

#[tokio::test]
async fn the_application_can_replace_the_response() {
    let limiter = Limiter::builder().headers(HeaderStyle::Draft).build().unwrap();
    let layer = RateLimitLayer::with_limiter(&limiter, per_minute(1).name("pages")).unwrap();
    let app = App::limited_by(layer.respond_with(|error| (error.status(), "Slow down"))).await;
    app.get("/").await;
    let refused = app.get("/").await;
    assert_eq!(
        (refused.status, &refused.body[..], refused.header("ratelimit-limit")),
        (429, &b"Slow down"[..], Some("1"))
    );
    assert_eq!(limiter.recent_refusals()[0].policy(), "pages");
}
