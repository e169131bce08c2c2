//! How the router's, a unit's and a member's limits add up.

use serde_json::json;
use wrpc::{
    Context, Identity, Router,
    limit::{KeyBy, Policy, resolve},
    unit,
};

use super::{Rig, Sender, code, limit_headers, on_every_store, per_minute, statuses};

const AUTH: Policy = wrpc::policy!(name = "auth", limit = 3, window = "60s");

struct Own;

#[unit(access = "public")]
impl Own {
    #[procedure(rate_limit(limit = 1, window = "60s"))]
    fn tight(&self) {}

    #[procedure(rate_limit(limit = 50, window = "60s"))]
    fn loose(&self) {}

    #[procedure(rate_limit(policy = AUTH))]
    fn a(&self) {}

    #[procedure(rate_limit(policy = AUTH))]
    fn b(&self) {}

    #[procedure(access = "session", rate_limit(limit = 5, window = "60s", key = "user"))]
    fn by_user(&self) {}

    #[procedure(rate_limit(limit = 5, window = "60s", key = ["ip", arg(n)]))]
    fn by_argument(&self, n: u8) -> u8 {
        n
    }

    #[procedure(rate_limit(limit = 1, window = "60s", shadow))]
    fn on_trial(&self) {}
}

struct Shop;

#[unit(access = "public", rate_limit(limit = 3, window = "60s"))]
impl Shop {
    #[procedure]
    fn browse(&self) {}

    #[procedure(rate_limit(limit = 1, window = "60s"))]
    fn buy(&self) {}

    #[procedure(rate_limit(off))]
    fn health(&self) {}
}

#[tokio::test]
async fn with_nothing_declared_calls_are_unlimited() {
    let rig = Rig::new(Router::builder()).await;
    assert_eq!(rig.statuses("plain/a", 50).await, [200; 50]);
    assert_eq!(rig.statuses("no/such", 50).await, [404; 50]);
    assert_eq!(limit_headers(&rig.hit("plain/a").await), [""; 0]);
}

#[tokio::test]
async fn the_ceiling_and_a_members_limit_both_hold() {
    let rig = Rig::new(Router::builder().unit(Own).ceiling_limit(per_minute(10))).await;
    assert_eq!(rig.statuses("own/tight", 2).await, [200, 429]);
    assert_eq!(rig.statuses("own/loose", 9).await, [200; 9]);
    assert_eq!(rig.hit("own/loose").await.error()["details"]["policy"], "ceiling");
}

#[tokio::test]
async fn members_that_name_one_policy_share_its_bucket() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Own)).await;
        assert_eq!(
            statuses(["own/a", "own/a", "own/b", "own/b"].map(|method| rig.hit(method))).await,
            [200, 200, 200, 429]
        );
    })
    .await;
}

#[tokio::test]
async fn a_policy_that_is_named_at_two_levels_is_charged_once() {
    let rig = Rig::new(Router::builder().unit(Own).ceiling_limit(AUTH)).await;
    assert_eq!(rig.statuses("own/a", 4).await, [200, 200, 200, 429]);
}

#[tokio::test]
async fn a_units_limit_is_one_bucket_beside_each_members() {
    let rig = Rig::new(Router::builder().unit(Shop).default_limit(per_minute(1))).await;
    assert_eq!(rig.statuses("shop/buy", 3).await, [200, 429, 429]);
    assert_eq!(rig.statuses("shop/browse", 2).await, [200, 200]);
    assert_eq!(rig.hit("shop/browse").await.error()["details"]["policy"], "shop/*");
}

#[tokio::test]
async fn off_lifts_the_units_limit_and_the_default_but_not_the_ceiling() {
    let rig = Rig::new(Router::builder().unit(Shop).default_limit(per_minute(1)).ceiling_limit(per_minute(5))).await;
    assert_eq!(rig.statuses("shop/health", 6).await, [200, 200, 200, 200, 200, 429]);
}

#[tokio::test]
async fn the_default_covers_only_members_with_no_limit() {
    let rig = Rig::new(Router::builder().unit(Own).default_limit(per_minute(2))).await;
    assert_eq!(rig.statuses("own/loose", 3).await, [200; 3]);
    assert_eq!(statuses(["plain/a", "plain/b", "plain/a"].map(|method| rig.hit(method))).await, [200, 200, 429]);
    assert_eq!(rig.statuses("own/loose", 1).await, [200]);
}

#[tokio::test]
async fn a_shadow_does_not_displace_the_default() {
    let rig = Rig::new(Router::builder().unit(Own).default_limit(per_minute(2))).await;
    assert_eq!(rig.statuses("own/on_trial", 3).await, [200, 200, 429]);
}

#[tokio::test]
async fn the_default_counts_the_attempts_that_never_reach_a_members_limit() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Own).default_limit(per_minute(2))).await;
        let token = rig.token(Identity::new("ada")).await;
        for left in ["4", "3", "2", "1", "0"] {
            let reply = rig.hit("own/by_user").bearer(&token).await;
            assert_eq!((reply.status, reply.header("x-ratelimit-remaining")), (200, Some(left)));
        }
        assert_eq!(rig.hit("own/by_user").await.header("x-ratelimit-remaining"), Some("1"));
        assert_eq!(rig.statuses("own/by_user", 2).await, [403, 429]);

        let calls = [1, 1, 1, -1, -1, -1].map(|n| rig.call("own/by_argument", json!({ "n": n })).client("192.0.2.1"));
        assert_eq!(statuses(calls).await, [200, 200, 200, 400, 400, 429]);
    })
    .await;
}

#[tokio::test]
async fn a_burst_that_reaches_a_members_limit_does_not_use_up_the_default() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Own).default_limit(per_minute(2))).await;
        let token = rig.token(Identity::new("ada")).await;
        let batch = (1..=6).map(|id| json!({"type": "call", "id": id, "method": "own/by_user"})).collect();
        let answers = rig.post("/api").bearer(&token).json(batch).await.json();
        assert_eq!(answers.as_array().unwrap().iter().map(code).collect::<Vec<_>>(), [200, 200, 200, 200, 200, 429]);
        assert_eq!(rig.statuses("plain/a", 3).await, [200, 200, 429]);
    })
    .await;
}

#[tokio::test]
async fn a_ceiling_that_needs_the_session_still_counts_those_who_are_denied() {
    fn is_staff(cx: &Context) -> bool {
        cx.session().is_some_and(|session| session.has_role("staff"))
    }
    let ceiling = per_minute(2).key(KeyBy::User).exempt(|cx| resolve(is_staff(cx)));
    let rig = Rig::new(Router::builder().ceiling_limit(ceiling)).await;
    let (ada, staff) = (rig.token(Identity::new("ada")).await, rig.token(Identity::new("cy").with_role("staff")).await);

    assert_eq!(rig.statuses("plain/a", 3).await, [200, 200, 429]);
    assert_eq!(statuses([0; 3].map(|_| rig.hit("plain/private").bearer(&ada))).await, [200, 200, 429]);
    assert_eq!(statuses([0; 3].map(|_| rig.hit("plain/private").bearer(&staff))).await, [200; 3]);
    assert_eq!(rig.statuses("plain/private", 3).await, [403, 403, 429]);
}

#[tokio::test]
async fn unknown_paths_and_methods_share_the_not_found_limit() {
    let rig = Rig::new(Router::builder().not_found_limit(per_minute(2)).default_limit(per_minute(1))).await;
    assert_eq!(statuses([rig.get("/api/one"), rig.hit("no/such"), rig.get("/three")]).await, [404, 404, 429]);
    assert_eq!(code(&rig.ws().await.call("nor/this", json!({})).await), 429);
    assert_eq!(rig.statuses("plain/a", 1).await, [200]);
}

#[tokio::test]
async fn unknown_and_malformed_packets_count_against_the_default_and_the_ceiling() {
    for builder in [Router::builder().default_limit(per_minute(2)), Router::builder().ceiling_limit(per_minute(2))] {
        let rig = Rig::new(builder).await;
        let calls = [rig.hit("no/such"), rig.post("/api").body("application/json", "{"), rig.hit("plain/a")];
        assert_eq!(statuses(calls).await, [404, 400, 429]);
    }
}
