use serde_json::{Value, json};
use wrpc::{Identity, Server};

use super::shop;
use crate::support::{Served, http::Request, serve, start};

fn login(server: &Served) -> Request {
    server.post("/api/login").json(json!({ "user": "ann", "password": "right" }))
}

async fn user(request: Request) -> Value {
    let who = request.await.json();
    who.get("result").unwrap_or(&who)["user"].clone()
}

#[tokio::test]
async fn signing_in_sets_a_cookie_and_signing_out_clears_it() {
    let server = serve(&shop::router()).await;
    let reply = login(&server).header("host", "example.com").await;
    let token = reply.json().as_str().unwrap().to_owned();
    let cookie = reply.header("set-cookie").unwrap();
    assert!(
        cookie.starts_with(&format!("token={token}; HttpOnly; SameSite=Lax; Secure; Path=/; Max-Age=86")),
        "{cookie}"
    );

    let cookies = [b"theme=caf\xe9; a_token=x; token=", token.as_bytes(), b"; b=c"].concat();
    assert_eq!(user(server.get("/api/who").header("cookie", &cookies)).await, "ann");
    assert_eq!(user(server.get("/api/who").header("authorization", format!("bearer  {token}"))).await, "ann");
    assert_eq!(
        user(server.get("/api/who").header("cookie", &cookies).header("authorization", "Basic eDp5")).await,
        "ann"
    );
    assert_eq!(
        user(server.get("/api/who").header("cookie", &cookies).header("authorization", "Bearer x")).await,
        json!(null)
    );

    let reply = server.post("/api/logout").header("cookie", &cookies).await;
    let cookie = reply.header("set-cookie").unwrap();
    assert!(cookie.starts_with("token=;") && cookie.contains("Max-Age=0"), "{cookie}");
    assert_eq!(server.post("/api/logout").header("cookie", &cookies).await.status, 403);
}

#[tokio::test]
async fn the_cookie_is_secure_except_on_plain_localhost() {
    let server = serve(&shop::router()).await;
    for (headers, secure) in [
        (&[("host", "localhost:8000")][..], false),
        (&[("host", "[::1]:8000"), ("origin", "http://[::1]:8000"), ("sec-fetch-site", "same-origin")], false),
        (&[("host", "localhost:8000"), ("x-forwarded-for", "192.0.2.7")], true),
        (&[("host", "localhost:8000"), ("origin", "https://example.com"), ("sec-fetch-site", "same-origin")], true),
    ] {
        let reply = login(&server).headers(headers).await;
        assert_eq!(reply.header("set-cookie").unwrap().contains("Secure"), secure, "{headers:?}");
    }
}

#[tokio::test]
async fn a_get_has_the_cookie_s_session_only_if_no_other_site_made_it() {
    let router = shop::router();
    let cookie = format!("token={}", router.sessions().start(Identity::new("ann")).await.unwrap().0);
    let server = start(Server::new(router).allow_origin("https://app.example.com".parse().unwrap())).await;
    let get = |path, site, mode| {
        server.get(path).headers(&[("cookie", &cookie), ("sec-fetch-site", site), ("sec-fetch-mode", mode)])
    };

    assert_eq!(user(get("/api/who", "same-origin", "cors")).await, "ann");
    assert_eq!(user(get("/api/who", "none", "navigate")).await, "ann");
    assert_eq!(user(get("/api/who", "same-site", "cors").header("origin", "https://app.example.com")).await, "ann");
    for site in ["same-site", "cross-site"] {
        let reply = get("/api/who", site, "navigate").await;
        assert_eq!((reply.status, &reply.json()["user"]), (200, &json!(null)));
    }

    // A conventional path may be any procedure, so only a script gets the session.
    assert_eq!(user(get("/api/shop/who", "same-origin", "cors")).await, "ann");
    assert_eq!(get("/api/auth/logout", "none", "navigate").await.status, 403);
    assert_eq!(get("/api/auth/logout", "same-origin", "no-cors").await.status, 403);
    let mailed = get("/api/auth/login?user=eve&password=right", "none", "navigate").await;
    assert_eq!((mailed.status, mailed.header("set-cookie")), (200, None));
}

#[tokio::test]
async fn a_server_open_to_any_origin_keeps_the_cookie_from_them() {
    let router = shop::router();
    let token = router.sessions().start(Identity::new("ann")).await.unwrap().0;
    let server = start(Server::new(router).allow_any_origin()).await;
    let who = || server.call("shop/who", json!({})).header("origin", "https://other.example");

    assert_eq!(user(who().header("cookie", format!("token={token}"))).await, json!(null));
    assert_eq!(user(who().header("authorization", format!("Bearer {token}"))).await, "ann");
    let reply = login(&server).header("origin", "https://other.example").await;
    assert_eq!((reply.header("set-cookie"), reply.header("access-control-allow-origin")), (None, Some("*")));
    assert_eq!(reply.header("access-control-allow-credentials"), None);
}
