//! The console's unit. Its page is tested in tests/browser/console.js.

use serde_json::{Value, json};
use wrpc::{
    Caller, Identity, Router, RouterBuilder,
    limit::{KeyBy, resolve},
    testing, unit,
};

use super::{Rig, Sender, on_every_store, per_minute, statuses};
use crate::support::{eventually, http::Reply, log::Log, redis::Redis};

const KEY: &str = "sk_test_0123456789abcdefWXYZ";

struct Api;

#[unit(access = "public")]
impl Api {
    #[procedure(rate_limit(name = "keys", limit = 1, window = "1h", key = header("x-api-key"), trust_key))]
    fn by_header(&self) {}

    #[procedure(rate_limit(name = "args", limit = 1, window = "1h", key = arg(org), trust_key))]
    fn by_arg(&self, org: Value) {
        drop(org);
    }

    #[procedure(access = "session", rate_limit(name = "users", limit = 1, window = "1h", key = "user"))]
    fn by_user(&self) {}

    #[procedure(rate_limit(name = "monthly", limit = 1, window = "1 month", algorithm = "calendar"))]
    fn monthly(&self) {}
}

struct Console {
    rig: Rig,
    token: String,
}

impl Console {
    async fn new(builder: RouterBuilder) -> Self {
        let builder = builder.authenticator(async |key: String| Ok(Some(Identity::new(format!("key:{key}")))));
        let rig = Rig::new(builder.unit(Api).console("operator")).await;
        Self { token: rig.token(Identity::new("grace").with_role("operator")).await, rig }
    }

    async fn call(&self, method: &str, args: Value) -> Reply {
        self.rig.call(&format!("console/{method}"), args).bearer(&self.token).await
    }

    async fn find(&self, policy: &str, value: &str) -> Value {
        self.call("find", json!({"policy": policy, "values": [value]})).await.json()["result"].take()
    }

    async fn act(&self, verb: Value, policy: Option<&str>, caller: &Value) {
        let reply = self.call("act", json!({"action": {"verb": verb, "policy": policy, "caller": caller}})).await;
        assert_eq!(reply.status, 200, "{reply:?}");
    }

    async fn overview(&self) -> Value {
        let operator = Caller::named("grace").with_token(&self.token);
        let client = testing::connect(&self.rig.router, operator).await.unwrap();
        let mut overviews = client.subscribe::<Value>("console/watch", json!({"search": ""})).await.unwrap();
        futures_util::StreamExt::next(&mut overviews).await.unwrap().unwrap()
    }
}

#[tokio::test]
async fn only_the_page_is_open_to_those_without_the_role() {
    let Console { rig, .. } = Console::new(Router::builder()).await;
    let page = rig.get("/api/console").await;
    assert_eq!(page.header("content-type"), Some("text/html; charset=utf-8"));
    assert!(page.header("content-security-policy").unwrap().starts_with("default-src 'none'; script-src 'sha256-"));

    let member = rig.token(Identity::new("ada").with_role("member")).await;
    let caller = json!({"id": "1", "label": ""});
    let args = json!({"search": "", "policy": "keys", "values": ["a"], "caller": caller, "action": {"verb": "reset"}});
    for method in ["watch", "find", "inspect", "act"] {
        let request = || rig.post(&format!("/api/console/{method}")).json(args.clone());
        assert_eq!(request().await.status, 403, "{method}");
        request().bearer(&member).await.assert_refused(403, "missing_role", "operator");
    }
}

#[tokio::test]
async fn an_operator_who_bans_their_own_address_everywhere_can_lift_it() {
    on_every_store(async |builder| {
        let log = Log::capture();
        let console = Console::new(builder.ceiling_limit(per_minute(100).exempt(|_| resolve(false)))).await;
        let own = &console.find("ceiling", "127.0.0.1").await[0];
        console.act(json!({"set": "ban"}), None, own).await;
        assert_eq!(console.rig.statuses("plain/a", 1).await, [403]);
        console.act(json!({"lift": "ban"}), None, own).await;
        assert_eq!(console.rig.statuses("plain/a", 1).await, [200]);

        assert_eq!(log.text().lines().filter(|line| line.contains("127.0.0.1") && line.contains("grace")).count(), 2);
        assert_eq!(console.overview().await["log"][1]["action"]["verb"], json!({"lift": "ban"}));
    })
    .await;
}

#[tokio::test]
async fn no_key_or_token_is_shown_stored_or_logged_whole() {
    let (redis, log) = (Redis::start().await, Log::capture());
    let node = async || Console::new(Router::builder().limit_store(redis.store().await)).await;
    let (console, Console { rig, .. }) = (node().await, node().await);
    for status in [200, 429] {
        let by_header = rig.hit("api/by_header").header("x-api-key", KEY);
        let calls = [by_header, rig.call("api/by_arg", json!({"org": KEY})), rig.hit("api/by_user").bearer(KEY)];
        assert_eq!(statuses(calls).await, [status; 3]);
    }
    eventually(async || console.overview().await["nodes"][1]["limited"][2].is_object()).await;
    for limited in console.overview().await["nodes"][1]["limited"].as_array().unwrap() {
        console.act(json!({"set": "ban"}), limited["policy"].as_str(), &limited["caller"]).await;
    }
    console.act(json!({"set": "exempt"}), Some("keys"), &console.find("keys", KEY).await[0]).await;

    let mut everything = format!("{}{}", console.overview().await, log.text());
    for key in redis.query::<Vec<String>>("KEYS *").await {
        everything += &key;
        if key.ends_with(":records") {
            everything += &redis.query::<Vec<String>>(&format!("HGETALL {key}")).await.concat();
        }
    }
    assert!(everything.contains("x-api-key …WXYZ #") && everything.contains("key:…WXYZ"), "{everything}");
    assert!(!everything.contains("fWXYZ") && !everything.contains(&console.token), "{everything}");
}

#[tokio::test]
async fn a_key_that_a_connection_presents_later_is_not_shown_either() {
    let console = Console::new(Router::builder()).await;
    let client = testing::connect(&console.rig.router, Caller::named("device")).await.unwrap();
    client.authenticate(KEY).await.unwrap();
    client.call::<()>("api/by_user", ()).await.unwrap();
    assert_eq!(client.call::<()>("api/by_user", ()).await.unwrap_err().code(), 429);
    let overview = console.overview().await.to_string();
    assert!(overview.contains("key:…WXYZ") && !overview.contains("fWXYZ"), "{overview}");
}

#[tokio::test]
async fn a_look_up_finds_numbers_and_texts_and_refuses_a_mistyped_address() {
    let console = Console::new(Router::builder().ceiling_limit(per_minute(100))).await;
    assert_eq!(console.rig.call("api/by_arg", json!({"org": 7})).await.status, 200);
    let mut statuses = Vec::new();
    for caller in console.find("args", " 7 ").await.as_array().unwrap() {
        let standing = console.call("inspect", json!({"policy": "args", "caller": caller})).await.json();
        statuses.push(standing["result"]["status"].clone());
    }
    assert_eq!(statuses, ["limited", "allowed"]);
    assert_eq!(console.find("ceiling", "2001:db8::7").await, console.find("ceiling", "2001:db8::/64").await);
    for mistyped in ["192.0.2.300", "192.0.2.0/24", "192.0.2.1:80"] {
        let reply = console.call("find", json!({"policy": "ceiling", "values": [mistyped]})).await;
        reply.assert_refused(400, "invalid_change", "no single IP address");
    }
}

#[tokio::test]
async fn a_reset_reaches_the_bucket_of_denied_calls_on_another_node() {
    let redis = Redis::start().await;
    let builder =
        async || Router::builder().limit_store(redis.store().await).ceiling_limit(per_minute(1).key(KeyBy::User));
    let (console, Console { rig, .. }) = (Console::new(builder().await).await, Console::new(builder().await).await);
    assert_eq!(rig.statuses("plain/private", 2).await, [403, 429]);
    console.act(json!("reset"), Some("ceiling"), &json!({"id": "1000000007f000001", "label": "127.0.0.1"})).await;
    eventually(async || rig.hit("plain/private").await.status == 403).await;
}

#[tokio::test]
async fn a_calendar_quota_is_inspected_raised_and_reset_in_its_period() {
    on_every_store(async |builder| {
        let console = Console::new(builder).await;
        assert_eq!(console.rig.statuses("api/monthly", 2).await, [200, 429]);
        let own = &console.find("monthly", "127.0.0.1").await[0];
        assert_eq!(&console.overview().await["nodes"][0]["limited"][0]["caller"], own);
        console.act(json!({"set": {"override": {"limit": 3}}}), Some("monthly"), own).await;
        let standing = console.call("inspect", json!({"policy": "monthly", "caller": own})).await.json();
        assert_eq!(standing["result"]["remaining"], 2);
        console.act(json!("reset"), Some("monthly"), own).await;
        assert_eq!(console.rig.statuses("api/monthly", 4).await, [200, 200, 200, 429]);
    })
    .await;
}

#[tokio::test]
async fn the_list_of_actions_keeps_the_latest_hundred() {
    let console = Console::new(Router::builder()).await;
    for limit in 1..=105 {
        console.act(json!({"set": {"override": {"limit": limit}}}), Some("keys"), &Value::Null).await;
    }
    let overview = console.overview().await;
    assert_eq!(overview["log"].as_array().unwrap().len(), 100);
    assert_eq!(overview["log"][0]["action"]["verb"]["set"]["override"]["limit"], 6);
}
