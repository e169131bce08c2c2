//! Policies that are built at run time or changed by configuration, and the mistakes that `build()` finds.

use std::{collections::HashMap, time::Duration};

use serde_json::{Value, json};
use wrpc::{
    Router, RouterBuilder,
    limit::{KeyBy, Limiter, Override, Policy, RateLimitLayer},
    unit,
};

use super::{MINUTE, Rig, per_minute, verdict};

struct Files;

#[unit(access = "public")]
impl Files {
    #[procedure(rate_limit(limit = 9, window = "60s", cost = 2))]
    fn upload(&self) {}

    #[procedure(rate_limit(name = "downloads", limit = 1, window = "60s"))]
    fn download(&self) {}
}

fn configured(config: Value) -> RouterBuilder {
    let overrides: HashMap<String, Override> = serde_json::from_value(config).unwrap();
    Router::builder().unit(Files).limiter(|limiter| limiter.overrides(overrides))
}

#[track_caller]
fn assert_mistakes<T: std::fmt::Debug>(built: Result<T, impl ToString>, phrases: &[&str]) {
    let message = built.map_err(|mistake| mistake.to_string()).unwrap_err();
    assert!(phrases.iter().all(|phrase| message.contains(phrase)), "not all of {phrases:?} in: {message}");
}

#[tokio::test]
async fn configuration_overrides_a_declared_policy_by_name() {
    let config = json!({
        "files/upload": {"limit": 2, "window": "1.5h", "ban": 1, "ban_for": "2 days"},
        "downloads": {"shadow": true},
    });
    let rig = Rig::new(configured(config)).await;
    for expected in [(200, None), (429, Some(5400)), (403, Some(172_800))] {
        assert_eq!(verdict(rig.hit("files/upload").await), expected);
    }
    assert_eq!(rig.statuses("files/download", 3).await, [200; 3]);
}

#[test]
fn a_wrong_override_is_refused_with_its_cause() {
    assert_mistakes(
        configured(json!({"uploads": {"limit": 2}})).build(),
        &["\"uploads\" names no limit", "files/upload"],
    );
    assert_mistakes(configured(json!({"files/upload": {"limit": 1}})).build(), &["the override of", "`cost` is above"]);
    assert_mistakes(serde_json::from_value::<Override>(json!({"max": 2})), &["unknown field `max`", "`limit`"]);
    assert_mistakes(serde_json::from_value::<Override>(json!({"window": "60"})), &["\"60\" is no duration"]);
    assert_mistakes(serde_json::from_value::<Override>(json!({"window": "15M"})), &["minutes or months"]);
}

#[test]
fn a_policy_built_at_run_time_is_checked_like_a_declared_one() {
    for (policy, phrase) in [
        (per_minute(0), "`limit` must be at least 1"),
        (Policy::new(1, Duration::ZERO), "`window` must be"),
        (per_minute(1).cost(2), "`cost` is above"),
        (per_minute(1).cost(0), "`cost` must be"),
        (per_minute(1).burst(2), "token_bucket"),
        (per_minute(1).ban_for(MINUTE), "`ban_for` needs `ban`"),
        (per_minute(1).name("two\nlines"), "`name` must be"),
        (per_minute(1).key(KeyBy::Header("x api key")), "the name of a header"),
        (per_minute(1).key(KeyBy::Global).key(KeyBy::Ip), "cannot be combined"),
        ([KeyBy::Ip; 9].into_iter().fold(per_minute(1), Policy::key), "at most 8 keys"),
        (per_minute(1).key(KeyBy::Arg("user")), "reads arguments"),
    ] {
        assert_mistakes(Router::builder().default_limit(policy).build(), &[phrase]);
        assert_mistakes(RateLimitLayer::new(policy), &[phrase]);
    }
}

#[test]
fn two_different_policies_with_one_name_are_refused_with_both_places() {
    let built = Router::builder().unit(Files).ceiling_limit(per_minute(2).name("downloads")).build();
    assert_mistakes(built, &["two different limits are named \"downloads\"", "the router's ceiling limit", "setup.rs"]);

    let router = Router::builder().unit(Files).build().unwrap();
    assert_mistakes(router.limiter().limit(per_minute(1).name("downloads").key(KeyBy::User)), &["by ip", "by user"]);
    assert_mistakes(router.limiter().limit_named("download"), &["no limit is named", "\"downloads\""]);
}

#[test]
fn every_mistake_in_the_settings_is_listed_at_once() {
    let builder = Router::builder()
        .connect_limit(per_minute(1).key(KeyBy::Connection))
        .limiter(|limiter| limiter.allow_list(["localhost"]).ipv6_prefix(129).policy(per_minute(1)));
    assert_mistakes(
        builder.build(),
        &["the connect limit", "\"localhost\" in the allow list", "129", "needs a `name`"],
    );
}

#[test]
fn a_layer_needs_names_in_a_shared_limiter_and_a_router_for_sessions() {
    let limiter = Limiter::builder().build().unwrap();
    assert_mistakes(RateLimitLayer::with_limiter(&limiter, per_minute(1)), &["needs a `name`"]);
    assert_mistakes(RateLimitLayer::new(per_minute(1).key(KeyBy::User)), &["RateLimitLayer::beside"]);
}

#[test]
fn a_members_limit_is_not_lost_to_another_of_its_name() {
    let ceiling = per_minute(9).name("files/upload");
    let build = |ceiling| Router::builder().unit(Files).ceiling_limit(ceiling).build();
    assert_mistakes(build(ceiling), &["files/upload (", "two of its limits are named"]);
    build(ceiling.cost(2)).unwrap();
}

#[test]
fn the_router_and_a_layer_need_a_limit_that_callers_cannot_get_around() {
    let places = [
        RouterBuilder::ceiling_limit,
        RouterBuilder::default_limit,
        RouterBuilder::not_found_limit,
        RouterBuilder::connect_limit,
    ];
    let (by_header, by_address) = (per_minute(1).key(KeyBy::Header("x-tenant")), per_minute(9));
    let stacks: [(&[Policy], bool); 7] = [
        (&[by_header], false),
        (&[by_header.key(KeyBy::Ip)], false),
        (&[per_minute(1).key(KeyBy::Ip).key(KeyBy::Connection)], false),
        (&[by_header, by_address.shadow()], false),
        (&[by_header, by_address], true),
        (&[by_header.trust_key()], true),
        (&[by_header.shadow()], true),
    ];
    for (policies, holds) in stacks {
        let routers = places.map(|place| policies.iter().copied().fold(Router::builder(), place).build());
        let layer = RateLimitLayer::new(policies).err().map(|mistake| mistake.to_string());
        for mistake in routers.into_iter().map(|built| built.err().map(|mistake| mistake.to_string())).chain([layer]) {
            assert_eq!(mistake.is_none(), holds, "{policies:?}: {mistake:?}");
            assert!(mistake.is_none_or(|mistake| mistake.contains("\"ip\"") && mistake.contains("`trust_key`")));
        }
    }
}

#[test]
fn an_override_cannot_leave_only_a_limit_that_a_reconnect_gets_around() {
    struct Chat;

    #[unit(access = "public", rate_limit(name = "chat", limit = 9, window = "60s"))]
    impl Chat {
        #[event(rate_limit(limit = 1, window = "1s", key = "connection"))]
        fn typing(&self) {}
    }
    configured(json!({})).unit(Chat).build().unwrap();
    assert_mistakes(
        configured(json!({"chat": {"shadow": true}})).unit(Chat).build(),
        &["chat/typing (", "`trust_key`"],
    );
}
