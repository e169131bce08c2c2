//! A store that was written for the first release still compiles and counts, and is given nothing that it cannot do.

use std::{collections::HashMap, net::IpAddr, sync::Mutex, time::Duration};

use wrpc::{
    Caller, Context, Eager, Router,
    limit::{
        Algorithm, Charge, Key, Limiter, Outcome, Policy, Quota, Receipt, Store, StoreError, Subject, Verdict, Verdicts,
    },
    testing, unit,
};

use super::MINUTE;

const CALLER: IpAddr = IpAddr::V4(std::net::Ipv4Addr::LOCALHOST);

/// Counts in 32 bits, builds its own verdicts and knows three algorithms. Its windows never end.
#[derive(Default)]
struct Tally(Mutex<HashMap<Key, u32>>);

impl Tally {
    fn judge(&self, charge: &Charge, takes: bool) -> Verdict {
        let mut counts = self.0.lock().unwrap();
        let used: &mut u32 = counts.entry(charge.key).or_default();
        let capacity: u32 = match charge.rule.algorithm() {
            Algorithm::Sliding | Algorithm::Fixed => charge.rule.limit(),
            Algorithm::TokenBucket => charge.rule.capacity(),
        };
        let outcome = if *used + charge.cost <= capacity { Outcome::Allowed } else { Outcome::Refused };
        let receipt = (takes && outcome == Outcome::Allowed).then(|| Receipt::new(0, 0));
        *used += if receipt.is_some() { charge.cost } else { 0 };
        Verdict { outcome, limit: charge.rule.limit(), remaining: capacity - *used, wait: MINUTE, receipt }
    }
}

impl Store for Tally {
    fn charge(&self, charges: &[Charge], _: Duration) -> Eager<'_, Result<Verdicts, StoreError>> {
        Eager::now(Ok(charges.iter().map(|charge| self.judge(charge, true)).collect()))
    }

    fn peek(&self, charge: &Charge, _: Duration) -> Eager<'_, Result<Verdict, StoreError>> {
        Eager::now(Ok(self.judge(charge, false)))
    }

    fn refund(&self, charge: &Charge, _: Receipt, _: Duration) -> Eager<'_, Result<(), StoreError>> {
        self.0.lock().unwrap().entry(charge.key).and_modify(|used| *used -= charge.cost);
        Eager::now(Ok(()))
    }

    fn reset(&self, charge: &Charge, _: Duration) -> Eager<'_, Result<(), StoreError>> {
        self.0.lock().unwrap().remove(&charge.key);
        Eager::now(Ok(()))
    }
}

#[tokio::test]
async fn it_counts_and_gets_calendar_quotas_for_nothing() {
    let clock = wrpc::Clock::manual();
    let limiter = Limiter::builder().store(Tally::default()).clock(clock.clone()).build().unwrap();
    let daily = limiter.limit(Policy::new(2, MINUTE * 1440).name("daily").calendar()).unwrap();
    for _ in 0..2 {
        for expected in [(true, 1), (true, 0), (false, 0)] {
            let decision = daily.check(CALLER).await.unwrap();
            assert_eq!((decision.is_allowed(), decision.remaining()), expected);
        }
        clock.advance(MINUTE * 1440);
    }
}

#[tokio::test]
async fn build_refuses_what_it_lacks() {
    let large = Policy::new(1 << 32, MINUTE);
    for (policy, feature) in [(large, "LargeNumbers"), (Policy::new(9, MINUTE).cost_bytes(), "Settling")] {
        let built = Router::builder().limit_store(Tally::default()).default_limit(policy).build();
        let mistake = built.unwrap_err().to_string();
        assert!(mistake.contains(feature) && mistake.contains("\"default\""), "{mistake}");
    }
}

struct Model;

#[unit(access = "public")]
impl Model {
    #[procedure(rate_limit(name = "tokens", limit = 9, window = "1m"))]
    fn complete(&self, cx: &Context) -> String {
        format!("{:?}", cx.set_cost("tokens", 5).unwrap_err())
    }
}

#[tokio::test]
async fn what_shows_only_in_a_call_is_an_error_that_names_the_feature() {
    let router = Router::builder().limit_store(Tally::default()).unit(Model).build().unwrap();
    let client = testing::connect(&router, Caller::from_address(CALLER)).await.unwrap();
    assert!(client.call::<String>("model/complete", ()).await.unwrap().contains("Settling"));

    let tokens = router.limiter().limit_named("tokens").unwrap();
    let error = tokens.settle(tokens.check(CALLER).await.unwrap(), 5).await.unwrap_err();
    assert!(format!("{error:?}").contains("Settling"));
    let error = tokens.check(Subject::from(CALLER).quota(Quota::new(1 << 32, MINUTE))).await.unwrap_err();
    assert!(format!("{error:?}").contains("LargeNumbers"));
}
