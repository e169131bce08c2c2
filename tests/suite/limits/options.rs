//! `cost`, `limit_with`, `exempt` and `shadow`.

use serde_json::json;
use wrpc::{Context, Error, Identity, Result, Router, limit::Quota, unit};

use super::{MINUTE, Rig, Sender, count, limit_headers, on_every_store, statuses};

const EXPORT_COST: u32 = 4;

struct Work;

#[unit(access = "public")]
impl Work {
    #[procedure(rate_limit(limit = 10, window = "60s", cost = EXPORT_COST))]
    fn export(&self) {}

    #[procedure(rate_limit(limit = 10, window = "60s", cost = |items| *items))]
    fn fetch(&self, items: i64) -> i64 {
        items
    }

    #[procedure(access = "session", rate_limit(limit = 2, window = "60s", key = "user", limit_with = quota_of_plan))]
    fn search(&self) {}

    #[procedure(rate_limit(limit = 1, window = "60s", exempt = is_staff))]
    fn report(&self) {}

    #[procedure(rate_limit(name = "trial", limit = 1, window = "60s", shadow), rate_limit(limit = 3, window = "60s"))]
    fn on_trial(&self) {}
}

async fn quota_of_plan(cx: &Context) -> Result<Option<Quota>> {
    tokio::task::yield_now().await;
    match cx.require_session()?.roles().first().map(String::as_str) {
        Some("pro") => Ok(Some(Quota::new(5, MINUTE))),
        Some("suspended") => Ok(Some(Quota::new(0, MINUTE))),
        Some(_) => Err(Error::internal("the billing database is down")),
        None => Ok(None),
    }
}

fn is_staff(cx: &Context) -> bool {
    cx.session().is_some_and(|session| session.has_role("staff"))
}

#[tokio::test]
async fn a_call_uses_up_its_cost() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Work)).await;
        assert_eq!(rig.hit("work/export").await.header("x-ratelimit-remaining"), Some("6"));
        assert_eq!(rig.statuses("work/export", 2).await, [200, 429]);

        let calls = [7, 4, 2, 0, 0].map(|items| rig.call("work/fetch", json!({ "items": items })));
        assert_eq!(statuses(calls).await, [200, 429, 200, 200, 429]);
    })
    .await;
}

#[tokio::test]
async fn a_cost_that_can_never_pass_says_so_and_uses_up_nothing() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Work)).await;
        let fetch = |items: i64| rig.call("work/fetch", json!({ "items": items }));
        fetch(11).await.assert_refused(429, "cost_too_high", "costs 11, and at most 10");
        assert_eq!(statuses([fetch(-1), fetch(1 << 32), fetch(10)]).await, [429, 429, 200]);
    })
    .await;
}

#[tokio::test]
async fn a_caller_gets_its_plans_limit_and_what_was_used_stays_used() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Work)).await;
        let admitted = async |identity| {
            let token = rig.token(identity).await;
            count(&statuses([0; 6].map(|_| rig.hit("work/search").bearer(&token))).await, 200)
        };
        assert_eq!(admitted(Identity::new("ada")).await, 2);
        assert_eq!(admitted(Identity::new("ada").with_role("pro")).await, 3);
        assert_eq!(admitted(Identity::new("ada")).await, 0);
        assert_eq!(admitted(Identity::new("bob").with_role("pro")).await, 5);
        assert_eq!(admitted(Identity::new("cy").with_role("suspended")).await, 0);
    })
    .await;
}

#[tokio::test]
async fn a_call_whose_limit_cannot_be_found_fails() {
    let rig = Rig::new(Router::builder().unit(Work)).await;
    let token = rig.token(Identity::new("ada").with_role("unknown")).await;
    let reply = rig.hit("work/search").bearer(&token).await;
    assert_eq!((reply.status, &reply.error()["message"]), (500, &json!("Internal Server Error")));
}

#[tokio::test]
async fn exempt_calls_are_not_counted_and_get_no_headers() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Work)).await;
        let token = rig.token(Identity::new("ada").with_role("staff")).await;
        for expected in [200, 429] {
            let reply = rig.hit("work/report").bearer(&token).await;
            assert_eq!((reply.status, limit_headers(&reply)), (200, vec![]));
            assert_eq!(rig.hit("work/report").await.status, expected);
        }
    })
    .await;
}

#[tokio::test]
async fn a_shadow_reports_and_refuses_nothing() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Work)).await;
        for left in ["2", "1", "0"] {
            let reply = rig.hit("work/on_trial").await;
            assert_eq!((reply.status, reply.header("x-ratelimit-remaining")), (200, Some(left)));
        }
        let refusals = rig.router.limiter().recent_refusals();
        let listed: Vec<_> = refusals.iter().map(|each| (each.policy(), each.is_shadow(), each.count())).collect();
        assert_eq!(listed, [("trial", true, 2)]);
        assert_eq!(rig.hit("work/on_trial").await.error()["details"]["policy"], "work/on_trial");
    })
    .await;
}
