//! What each key counts by, and at which stage.

use serde_json::{Value, json};
use wrpc::{Context, Error, Identity, Result, Router, unit};

use super::{Rig, Sender, code, on_every_store, statuses};

struct Keyed;

#[unit(access = "public")]
impl Keyed {
    #[procedure(rate_limit(limit = 1, window = "60s", key = "connection", trust_key))]
    fn connection(&self) {}

    #[procedure(rate_limit(limit = 2, window = "60s", key = "connection"), rate_limit(limit = 3, window = "10s"))]
    fn mixed(&self) {}

    #[procedure(rate_limit(limit = 1, window = "60s", key = header("X-Api-Key")), rate_limit(limit = 99, window = "60s"))]
    fn header(&self) {}

    #[procedure(access = "session", rate_limit(limit = 1, window = "60s", key = "user"))]
    fn user(&self) {}

    #[procedure(access = "session", rate_limit(limit = 1, window = "60s", key = "session"))]
    fn session(&self) {}

    #[procedure(rate_limit(limit = 1, window = "60s", key = with(tenant)))]
    fn tenant(&self) {}

    #[procedure(rate_limit(limit = 1, window = "60s", key = arg(email)), rate_limit(limit = 99, window = "60s"))]
    fn mail(&self, email: String) -> String {
        email
    }

    #[procedure(rate_limit(limit = 1, window = "60s", key = ["ip", arg(phone, with = digits)]))]
    fn text(&self, phone: String) -> String {
        phone
    }

    #[procedure(rate_limit(limit = 1, window = "60s", key = ["ip", arg(left), arg(right)]))]
    fn pair(&self, left: Value, right: Value) -> [Value; 2] {
        [left, right]
    }

    #[procedure(rate_limit(limit = 2, window = "60s", key = "global"), rate_limit(limit = 2, window = "60s"))]
    fn global(&self, n: u8) -> u8 {
        n
    }

    #[procedure(rate_limit(name = "ab", limit = 1, window = "60s", key = with(team)))]
    fn ab(&self) {}

    #[procedure(rate_limit(name = "a", limit = 1, window = "60s", key = with(team)))]
    fn a(&self) {}
}

async fn tenant(cx: &Context) -> Result<Option<String>> {
    tokio::task::yield_now().await;
    match cx.session().as_deref().map(Identity::user) {
        Some("unknown") => Err(Error::new(402, "No such tenant")),
        user => Ok(user.and_then(|user| Some(user.split_once('@')?.1.to_owned()))),
    }
}

fn team(cx: &Context) -> Option<&str> {
    cx.caller().headers().get("team")?.to_str().ok()
}

fn digits(phone: &str) -> String {
    phone.chars().filter(char::is_ascii_digit).collect()
}

async fn rig() -> Rig {
    Rig::new(Router::builder().unit(Keyed)).await
}

#[tokio::test]
async fn a_connection_has_its_own_bucket_and_a_lone_request_its_addresss() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Keyed)).await;
        for _ in 0..2 {
            let mut socket = rig.ws().await;
            assert_eq!(code(&socket.call("keyed/connection", json!({})).await), 200);
            assert_eq!(code(&socket.call("keyed/connection", json!({})).await), 429);
        }
        assert_eq!(rig.statuses("keyed/connection", 2).await, [200, 429]);
    })
    .await;
}

#[tokio::test]
async fn a_connections_limit_and_a_shared_one_are_all_or_nothing() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Keyed)).await;
        let (mut first, mut second) = (rig.ws().await, rig.ws().await);
        for expected in [200, 200, 429, 429] {
            assert_eq!(code(&first.call("keyed/mixed", json!({})).await), expected);
        }
        for expected in [200, 429, 429] {
            assert_eq!(code(&second.call("keyed/mixed", json!({})).await), expected);
        }
        rig.at(10.0);
        for expected in [200, 429] {
            assert_eq!(code(&second.call("keyed/mixed", json!({})).await), expected);
        }
    })
    .await;
}

#[tokio::test]
async fn a_header_counts_across_addresses_and_cannot_pose_as_one() {
    let rig = rig().await;
    let with = |key, client| rig.hit("keyed/header").header("x-api-key", key).client(client);
    assert_eq!(
        statuses([with("k", "192.0.2.1"), with("k", "192.0.2.2"), with("l", "192.0.2.2")]).await,
        [200, 429, 200]
    );

    let without = || rig.hit("keyed/header").client("192.0.2.3");
    let calls = [with("192.0.2.3", "192.0.2.1"), without(), without(), with("", "192.0.2.3")];
    assert_eq!(statuses(calls).await, [200, 200, 429, 429]);
}

#[tokio::test]
async fn a_user_counts_across_sessions_and_a_session_across_addresses() {
    let rig = rig().await;
    let mut tokens = Vec::new();
    for user in ["ada", "ada", "bob"] {
        tokens.push(rig.token(Identity::new(user)).await);
    }
    let calls =
        |method, client| tokens.iter().map(|token| rig.hit(method).bearer(token).client(client)).collect::<Vec<_>>();
    assert_eq!(statuses(calls("keyed/user", "192.0.2.1")).await, [200, 429, 200]);
    assert_eq!(statuses(calls("keyed/session", "192.0.2.1")).await, [200; 3]);
    assert_eq!(statuses(calls("keyed/session", "192.0.2.2")).await, [429; 3]);
    assert_eq!(rig.hit("keyed/session").bearer("made-up").await.status, 403);
}

#[tokio::test]
async fn a_function_sees_the_session_may_fail_and_falls_back_on_the_address() {
    let rig = rig().await;
    for (user, expected) in [("ada@acme", 200), ("bob@acme", 429), ("cy@other", 200), ("unknown", 402), ("solo", 200)] {
        let token = rig.token(Identity::new(user)).await;
        assert_eq!(rig.hit("keyed/tenant").bearer(&token).await.status, expected, "{user}");
    }
    assert_eq!(statuses([rig.hit("keyed/tenant"), rig.hit("keyed/tenant").client("192.0.2.1")]).await, [429, 200]);
}

#[tokio::test]
async fn an_argument_counts_however_it_is_spelled_or_sent() {
    let rig = rig().await;
    let mail = |email| rig.call("keyed/mail", json!({ "email": email }));
    let calls = [
        mail("émile@example.com"),
        mail(" ÉMILE@Example.com\t").client("192.0.2.1"),
        rig.post("/api/keyed/mail").form("email=%C3%A9mile%40example.com"),
        rig.post("/api/keyed/mail").body("application/json", r#"{"email": "\u00e9mile@example.com"}"#),
        mail("ada@example.com"),
    ];
    assert_eq!(statuses(calls).await, [200, 429, 429, 429, 200]);
}

#[tokio::test]
async fn a_list_counts_by_the_combination_through_the_users_function() {
    let rig = rig().await;
    let text = |phone, client| rig.call("keyed/text", json!({ "phone": phone })).client(client);
    let calls = [
        text("555-0100", "192.0.2.1"),
        text("555 01 00", "192.0.2.1"),
        text("555-0100", "192.0.2.2"),
        text("7", "192.0.2.1"),
    ];
    assert_eq!(statuses(calls).await, [200, 429, 200, 200]);
}

#[tokio::test]
async fn values_do_not_run_together_and_the_order_of_fields_is_no_new_key() {
    let rig = rig().await;
    let pair = |args: &'static str| rig.post("/api/keyed/pair").body("application/json", args);
    let calls = [
        pair(r#"{"left": "ab", "right": "c"}"#),
        pair(r#"{"left": "a", "right": "bc"}"#),
        pair(r#"{"left": {"x": 1, "y": "Z"}, "right": 1}"#),
        pair(r#"{"right": 1, "left": {"y": "z", "x": 1}}"#),
    ];
    assert_eq!(statuses(calls).await, [200, 200, 200, 429]);
}

#[tokio::test]
async fn callers_who_are_refused_anyway_do_not_drain_a_global_limit() {
    let rig = rig().await;
    let call = |n: Value, client| rig.call("keyed/global", json!({ "n": n })).client(client);
    let wasted = [call(json!("x"), "192.0.2.1"), call(json!("x"), "192.0.2.1"), call(json!(1), "192.0.2.1")];
    assert_eq!(statuses(wasted).await, [400, 400, 429]);
    assert_eq!(
        statuses(["192.0.2.2", "192.0.2.3", "192.0.2.4"].map(|client| call(json!(1), client))).await,
        [200, 200, 429]
    );
}

#[tokio::test]
async fn a_policys_name_and_a_key_do_not_run_together() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Keyed)).await;
        let calls = || [rig.hit("keyed/ab").header("team", "c"), rig.hit("keyed/a").header("team", "bc")];
        assert_eq!(statuses(calls()).await, [200, 200]);
        assert_eq!(statuses(calls()).await, [429, 429]);
    })
    .await;
}

#[tokio::test]
async fn a_refusal_by_address_reads_no_body() {
    let rig = rig().await;
    assert_eq!(rig.hit("keyed/connection").await.status, 200);
    let head = "POST /api/keyed/connection HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n\
                content-length: 100000\r\n\r\n";
    assert!(rig.raw(head).await.response().await.starts_with("HTTP/1.1 429"));
}
