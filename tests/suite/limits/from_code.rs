//! Check, peek, refund and reset, and the list of recent refusals.

use std::{net::IpAddr, time::Duration};

use serde_json::json;
use wrpc::{
    Context, Identity, Result, Router,
    limit::{KeyBy, Limiter, Outcome, Policy, Quota, Subject, resolve},
    unit,
};

use super::{MINUTE, Rig, Sender, on_every_store, per_minute, statuses, verdict};
use crate::support::LOCALHOST;

const TEXTS: Policy = per_minute(2).name("texts");

struct Desk;

#[unit(access = "public")]
impl Desk {
    #[procedure(rate_limit(policy = TEXTS))]
    fn declared(&self) {}

    #[procedure]
    async fn by_hand(&self, cx: &Context) -> Result<u64> {
        Ok(cx.limiter().limit(TEXTS)?.enforce(cx).await?.remaining())
    }

    #[procedure(rate_limit(limit = 1, window = "60s", key = ["ip", arg(user)], ban = 0, ban_for = "1h"))]
    fn login(&self, user: String) -> String {
        user
    }

    #[procedure(access = "session", rate_limit(limit = 1, window = "60s", key = "user"))]
    fn mine(&self) {}

    #[procedure(rate_limit(limit = 1, window = "60s", key = with(|_| "acme")))]
    fn tenant(&self) {}
}

#[tokio::test]
async fn code_and_members_share_a_policys_bucket() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Desk)).await;
        assert_eq!(rig.hit("desk/by_hand").await.json()["result"], 1);
        assert_eq!(rig.statuses("desk/declared", 2).await, [200, 429]);
        assert_eq!(verdict(rig.hit("desk/by_hand").await), (429, Some(60)));

        let decision = rig.router.limiter().limit(TEXTS).unwrap().check(LOCALHOST).await.unwrap();
        assert_eq!((decision.outcome(), decision.limit(), decision.wait()), (Outcome::Refused, 2, MINUTE));
    })
    .await;
}

#[tokio::test]
async fn a_refund_gives_back_only_what_still_counts() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder).await;
        let texts = rig.router.limiter().limit(TEXTS).unwrap();
        let check = async || texts.check(LOCALHOST).await.unwrap();
        let left = async || texts.peek(LOCALHOST).await.unwrap().remaining();

        texts.refund(texts.peek(LOCALHOST).await.unwrap()).await.unwrap();
        assert_eq!(left().await, 2, "a refund on a fresh key");

        let (first, second, refused) = (check().await, check().await, check().await);
        texts.refund(refused).await.unwrap();
        assert_eq!(left().await, 0, "the refund of a refusal");
        texts.refund(second).await.unwrap();
        assert_eq!(left().await, 1);

        rig.at(60.0);
        check().await;
        texts.refund(first).await.unwrap();
        assert_eq!(left().await, 1, "a refund after its window");
    })
    .await;
}

#[tokio::test]
async fn reset_finds_the_bucket_of_any_key_and_lifts_a_ban() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Desk)).await;
        let token = rig.token(Identity::new("ada")).await;
        for (method, subject, refusal) in [
            ("desk/login", Subject::from(LOCALHOST).arg("user", " ADA"), 403),
            ("desk/mine", Subject::new().user("ada"), 429),
            ("desk/tenant", Subject::new().value("acme"), 429),
        ] {
            let twice = || [0; 2].map(|_| rig.call(method, json!({"user": "Ada"})).bearer(&token));
            assert_eq!(statuses(twice()).await, [200, refusal], "{method}");
            rig.router.limiter().limit_named(method).unwrap().reset(subject).await.unwrap();
            assert_eq!(statuses(twice()).await, [200, refusal], "{method}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_subject_sets_its_cost_and_quota_and_must_have_what_is_counted() {
    let limiter = Limiter::builder().allow_list([LOCALHOST]).build().unwrap();
    let pages = limiter.limit(per_minute(10).name("pages").key(KeyBy::User)).unwrap();
    let ada = || Subject::new().user("ada");
    assert_eq!(pages.check(ada().cost(7)).await.unwrap().remaining(), 3);
    assert_eq!(pages.enforce(ada().cost(4)).await.unwrap_err().code(), 429);
    assert_eq!(pages.check(ada().cost(4).quota(Quota::new(20, MINUTE))).await.unwrap().remaining(), 9);
    assert_eq!(pages.check(Subject::from(LOCALHOST).cost(10)).await.unwrap().remaining(), 10);

    assert_eq!(pages.check(Subject::new()).await.unwrap_err().code(), 500);
    let of_pages = pages.check(Subject::new().user("bob")).await.unwrap();
    assert_eq!(limiter.limit(TEXTS).unwrap().refund(of_pages).await.unwrap_err().code(), 500);
}

#[tokio::test]
async fn recent_refusals_say_who_is_limited_and_unblock_them() {
    on_every_store(async |builder| {
        let rig = Rig::new(builder.unit(Desk)).await;
        let token = rig.token(Identity::new("ada")).await;
        let login = || rig.call("desk/login", json!({"user": "bob"})).client("2001:db8::7");
        assert_eq!(statuses([login(), login(), login()]).await, [200, 403, 403]);
        rig.at(5.0);
        assert_eq!(statuses([0; 2].map(|_| rig.hit("desk/mine").bearer(&token))).await, [200, 429]);

        let [mine, banned] = rig.router.limiter().recent_refusals().try_into().unwrap();
        assert_eq!((mine.policy(), mine.user(), mine.at()), ("desk/mine", Some("ada"), rig.clock.wall()));
        assert_eq!(
            (banned.address(), banned.outcome(), banned.count()),
            ("2001:db8::7".parse().ok(), Outcome::Banned, 2)
        );
        assert_eq!(banned.until(), rig.clock.wall() + Duration::from_secs(3595));

        banned.reset().await.unwrap();
        assert_eq!(login().await.status, 200);
        assert_eq!(rig.router.limiter().recent_refusals().len(), 1);
    })
    .await;
}

#[tokio::test]
async fn the_list_of_refusals_is_bounded() {
    let limiter = Limiter::builder().recent_refusals(3).build().unwrap();
    let (texts, host) = (limiter.limit(TEXTS).unwrap(), |last| IpAddr::from([192, 0, 2, last]));
    for last in (1..=100).flat_map(|last| [last; 4]) {
        texts.check(host(last)).await.unwrap();
    }
    let listed: Vec<_> = limiter.recent_refusals().iter().map(|refusal| refusal.address().unwrap()).collect();
    assert_eq!(listed, [100, 99, 98].map(host));
}

const PLANNED: Policy = per_minute(2).name("planned").key(KeyBy::User).limit_with(|cx| resolve(quota_of_plan(cx)));
const PRO: Quota = Quota::new(10, MINUTE);

fn quota_of_plan(cx: &Context) -> Option<Quota> {
    cx.session()?.has_role("pro").then_some(PRO)
}

struct Billing;

#[unit]
impl Billing {
    #[procedure(rate_limit(policy = PLANNED))]
    fn work(&self) {}

    #[procedure]
    async fn left(&self, cx: &Context, user: String) -> Result<u64> {
        Ok(cx.limiter().limit(PLANNED)?.peek(Subject::from(cx).user(&user)).await?.remaining())
    }
}

#[tokio::test]
async fn a_limit_with_plans_gives_the_true_figure_or_asks_for_the_quota() {
    let rig = Rig::new(Router::builder().unit(Billing)).await;
    let (pro, admin) = (rig.token(Identity::new("ada").with_role("pro")).await, rig.token(Identity::new("bob")).await);
    assert_eq!(statuses([0; 3].map(|_| rig.hit("billing/work").bearer(&pro))).await, [200; 3]);

    let left = |token| rig.call("billing/left", json!({"user": "ada"})).bearer(token);
    assert_eq!(left(&pro).await.json()["result"], 7);
    assert_eq!(left(&admin).await.status, 500, "the plan of one user says nothing of another's");

    let (planned, ada) = (rig.router.limiter().limit(PLANNED).unwrap(), || Subject::new().user("ada"));
    for answer in [planned.peek(ada()).await, planned.check(ada()).await, planned.enforce(ada()).await] {
        let error = answer.unwrap_err();
        assert!(error.code() == 500 && format!("{error:?}").contains("Subject::quota"), "{error:?}");
    }
    assert_eq!(planned.peek(ada().quota(PRO)).await.unwrap().remaining(), 7);
    planned.reset(ada()).await.unwrap();
    assert_eq!(planned.peek(ada().quota(PRO)).await.unwrap().remaining(), 10);
}
