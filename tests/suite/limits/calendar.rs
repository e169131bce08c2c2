//! Quotas that reset on a date.

use std::time::{Duration, SystemTime};

use wrpc::{
    Caller, Clock, Context, Router, RouterBuilder,
    limit::{Limit, Override, Policy, Quota, Subject},
    policy, testing, unit,
};

use super::{MINUTE, on_every_store};
use crate::support::LOCALHOST;

const MONTHLY: Policy =
    policy!(name = "quota", limit = 1_000_000_000_000_000, window = "1 month", algorithm = "calendar");
const DAILY: Policy = policy!(name = "quota", limit = 5, window = "1 day", algorithm = "calendar");
const WEEKLY: Policy = policy!(name = "quota", limit = 5, window = "1 week", algorithm = "calendar");
const TICK: Duration = Duration::from_micros(1);

fn date(text: &str) -> SystemTime {
    humantime::parse_rfc3339_weak(&format!("{text}:00")).unwrap()
}

fn start(builder: RouterBuilder, at: &str) -> (Router, Clock) {
    let clock = Clock::manual_at(date(at));
    (builder.clock(clock.clone()).build().unwrap(), clock)
}

/// Uses up a whole quota, which must then come back at `end`, to the microsecond. Times are in UTC.
async fn assert_resets_at(limit: &Limit, subject: &Subject<'_>, clock: &Clock, end: &str) {
    let left = date(end).duration_since(clock.wall()).unwrap();
    let fresh = limit.peek(subject.clone()).await.unwrap();
    let taken = limit.check(subject.clone().cost(fresh.limit() - 1)).await.unwrap();
    assert_eq!((fresh.wait(), taken.remaining(), taken.wait()), (left, 1, left), "until {end}");
    clock.advance(left - TICK);
    assert!(limit.check(subject.clone()).await.unwrap().is_allowed(), "before {end}");
    let refused = limit.check(subject.clone()).await.unwrap();
    assert_eq!((refused.is_allowed(), refused.wait()), (false, TICK), "before {end}");
    clock.advance(TICK);
    assert_eq!(limit.peek(subject.clone()).await.unwrap().remaining(), fresh.limit(), "at {end}");
}

async fn assert_boundaries(policy: Policy, from: &str, ends: &[&str]) {
    on_every_store(async |builder| {
        let (router, clock) = start(builder, from);
        for end in ends {
            assert_resets_at(&router.limiter().limit(policy).unwrap(), &LOCALHOST.into(), &clock, end).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_month_resets_across_a_years_end_and_february() {
    assert_boundaries(MONTHLY, "2026-12-17 09:30", &["2027-01-01 00:00", "2027-02-01 00:00", "2027-03-01 00:00"]).await;
    assert_boundaries(MONTHLY, "2028-02-28 12:00", &["2028-03-01 00:00", "2028-04-01 00:00"]).await;
    assert_boundaries(
        MONTHLY.time_zone("Pacific/Auckland"),
        "2026-12-31 10:00",
        &["2026-12-31 11:00", "2027-01-31 11:00"],
    )
    .await;
}

#[tokio::test]
async fn boundaries_follow_daylight_saving_time() {
    const BERLIN: Policy =
        policy!(name = "quota", limit = 5, window = "1 month", algorithm = "calendar", time_zone = "Europe/Berlin");
    assert_boundaries(BERLIN, "2027-02-10 00:00", &["2027-02-28 23:00", "2027-03-31 22:00"]).await;
    assert_boundaries(BERLIN, "2027-09-10 00:00", &["2027-09-30 22:00", "2027-10-31 23:00"]).await;

    let new_york = DAILY.time_zone("America/New_York");
    assert_boundaries(new_york, "2027-03-13 12:00", &["2027-03-14 05:00", "2027-03-15 04:00"]).await;
    assert_boundaries(new_york, "2027-11-06 12:00", &["2027-11-07 04:00", "2027-11-08 05:00"]).await;
    // There the clocks go from 23:59 to 01:00, so this day has no midnight.
    assert_boundaries(
        DAILY.time_zone("America/Santiago"),
        "2024-09-07 12:00",
        &["2024-09-08 04:00", "2024-09-09 03:00"],
    )
    .await;
}

#[tokio::test]
async fn a_week_starts_on_monday() {
    assert_boundaries(WEEKLY, "2027-01-03 23:00", &["2027-01-04 00:00", "2027-01-11 00:00"]).await;
}

#[tokio::test]
async fn a_billing_period_ends_on_its_date_and_a_late_renewal_neither_blocks_nor_frees() {
    on_every_store(async |builder| {
        let (router, clock) = start(builder, "2027-02-01 00:00");
        let limit = router.limiter().limit(MONTHLY).unwrap();
        let billed = |start, end| Subject::from(LOCALHOST).quota(Quota::between(10, date(start), date(end)));
        let old = billed("2027-01-31 14:05", "2027-02-28 14:05");
        assert_resets_at(&limit, &old, &clock, "2027-02-28 14:05").await;

        assert_eq!(limit.check(old.cost(4)).await.unwrap().remaining(), 6);
        clock.advance(MINUTE * 90);
        let renewed = billed("2027-02-28 14:05", "2027-03-31 14:05");
        assert_eq!(limit.check(renewed.clone().cost(6)).await.unwrap().remaining(), 0);
        clock.advance(MINUTE * 1440 * 30);
        assert!(!limit.check(renewed.clone()).await.unwrap().is_allowed());
        limit.reset(renewed.clone()).await.unwrap();
        assert_resets_at(&limit, &renewed, &clock, "2027-03-31 14:05").await;
    })
    .await;
}

struct Model;

fn pro(_: &Context) -> Quota {
    Quota::new(500, MINUTE * 1440 * 30)
}

#[unit(access = "public")]
impl Model {
    #[procedure(rate_limit(name = "tokens", limit = 50, window = "1 month", algorithm = "calendar", cost = 10, limit_with = pro))]
    fn complete(&self, cx: &Context, minutes: u32, tokens: u64) -> wrpc::Result<()> {
        cx.clock().advance(MINUTE * minutes);
        cx.set_cost("tokens", tokens)
    }
}

#[tokio::test]
async fn what_a_call_uses_past_a_boundary_counts_in_the_new_period() {
    on_every_store(async |builder| {
        let (router, _) = start(builder.unit(Model), "2027-01-31 23:50");
        let client = testing::connect(&router, Caller::from_address(LOCALHOST)).await.unwrap();
        let call = async |minutes: u32, tokens: u64| {
            client.call::<()>("model/complete", serde_json::json!({"minutes": minutes, "tokens": tokens})).await
        };
        call(0, 490).await.unwrap();
        call(20, 410).await.unwrap();
        call(0, 100).await.unwrap();
        let refusal = call(0, 1).await.unwrap_err().rate_limited().unwrap();
        assert_eq!((refusal.limit, refusal.retry_after), (Some(500), MINUTE * (28 * 1440 - 10)));
    })
    .await;
}

struct Free;

#[unit(access = "public")]
impl Free {
    #[procedure(rate_limit(off))]
    fn call(&self) {}
}

#[tokio::test]
async fn a_call_that_waits_passes_in_the_next_period() {
    let waiting = DAILY.cost(5).wait(MINUTE * 2);
    let (router, clock) =
        start(Router::builder().unit(super::Plain).unit(Free).default_limit(waiting), "2027-01-31 23:59");
    let client = testing::connect(&router, Caller::from_address(LOCALHOST)).await.unwrap();
    client.call::<()>("plain/a", ()).await.unwrap();
    let midnight = async {
        // This packet is answered once the call ahead of it is held.
        client.call::<()>("free/call", ()).await.unwrap();
        clock.advance(MINUTE);
    };
    let (held, ()) =
        crate::support::soon(async { tokio::join!(biased; client.call::<()>("plain/a", ()), midnight) }).await;
    held.unwrap();
    assert_eq!(client.call::<()>("plain/a", ()).await.unwrap_err().code(), 429);
}

#[tokio::test]
async fn mistakes_are_named() {
    let mistake = |builder: RouterBuilder| builder.build().unwrap_err().to_string();
    assert!(mistake(Router::builder().default_limit(DAILY.time_zone("Europe/Bonn"))).contains("no time zone"));
    assert!(mistake(Router::builder().default_limit(Policy::new(5, MINUTE).calendar())).contains("\"1 week\""));

    let month: Override = serde_json::from_str(r#"{"window": "1 month"}"#).unwrap();
    let overridden =
        |policy: Policy| Router::builder().default_limit(policy).limiter(|it| it.overrides([("quota", month)]));
    assert!(mistake(overridden(DAILY.sliding())).contains("a month has no fixed length"));
    let router = overridden(DAILY).build().unwrap();
    assert_eq!(
        router.limiter().limit_named("quota").unwrap().policy().to_string(),
        "5 per calendar month by ip, in UTC"
    );

    let plain = router.limiter().limit(Policy::new(5, MINUTE).name("plain")).unwrap();
    let billed = Subject::from(LOCALHOST).quota(Quota::between(5, date("2027-01-01 00:00"), date("2027-02-01 00:00")));
    assert!(format!("{:?}", plain.check(billed).await.unwrap_err()).contains("calendar"));
}
