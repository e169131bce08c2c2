//! A store of the application's own gets the deadline and the failure rules without doing anything for them.

use std::{
    future::pending,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use wrpc::{
    Eager,
    limit::{Charge, Limiter, MemoryStore, OnStoreError, Policy, Receipt, Store, StoreError, Verdict, Verdicts},
};

use super::MINUTE;
use crate::support::{eventually, log::Log};

type Answer<'a, T> = Eager<'a, Result<T, StoreError>>;

#[derive(Clone, Default)]
struct Flaky {
    counters: MemoryStore,
    hung: Arc<AtomicBool>,
    delay: Duration,
}

impl Flaky {
    fn unless_hung<'a, T: Send + 'a>(&self, operation: impl FnOnce() -> Answer<'a, T>) -> Answer<'a, T> {
        if self.hung.load(Relaxed) {
            return Eager::later(pending());
        }
        let (delay, answer) = (tokio::time::sleep(self.delay), operation());
        Eager::later(async {
            delay.await;
            answer.await
        })
    }
}

impl Store for Flaky {
    fn charge(&self, charges: &[Charge], now: Duration) -> Answer<'_, Verdicts> {
        self.unless_hung(|| self.counters.charge(charges, now))
    }

    fn peek(&self, charge: &Charge, now: Duration) -> Answer<'_, Verdict> {
        self.unless_hung(|| self.counters.peek(charge, now))
    }

    fn refund(&self, charge: &Charge, receipt: Receipt, now: Duration) -> Answer<'_, ()> {
        self.unless_hung(|| self.counters.refund(charge, receipt, now))
    }

    fn reset(&self, charge: &Charge, now: Duration) -> Answer<'_, ()> {
        self.unless_hung(|| self.counters.reset(charge, now))
    }
}

#[tokio::test]
async fn a_hung_store_is_stood_in_for_until_it_answers_again() {
    let store = Flaky::default();
    let limiter = Limiter::builder().store(store.clone()).build().unwrap();
    let local = limiter.limit(Policy::new(2, MINUTE).name("local")).unwrap();
    let deny = limiter.limit(Policy::new(2, MINUTE).name("deny").on_store_error(OnStoreError::Deny)).unwrap();
    let caller: IpAddr = "192.0.2.7".parse().unwrap();
    assert!(local.check(caller).await.unwrap().is_allowed());

    store.hung.store(true, Relaxed);
    assert!(local.check(caller).await.unwrap().is_allowed());
    assert!(!local.check(caller).await.unwrap().is_allowed());
    assert_eq!(deny.check(caller).await.unwrap_err().code(), 503);

    store.hung.store(false, Relaxed);
    eventually(async || deny.check(caller).await.is_ok()).await;
    assert_eq!(store.counters.len(), 2);
}

#[tokio::test]
async fn a_store_has_500_ms() {
    // Its timer is set before the deadline's, so it fires first however busy the machine is.
    let (store, log) = (Flaky { delay: Duration::from_millis(499), ..Flaky::default() }, Log::capture());
    let limiter = Limiter::builder().store(store.clone()).build().unwrap();
    let deny = limiter.limit(Policy::new(2, MINUTE).name("deny").on_store_error(OnStoreError::Deny)).unwrap();
    let caller: IpAddr = "192.0.2.7".parse().unwrap();
    assert!(deny.check(caller).await.unwrap().is_allowed());

    store.hung.store(true, Relaxed);
    assert_eq!(deny.check(caller).await.unwrap_err().code(), 503);
    assert!(log.text().contains("no answer within 500ms"), "{}", log.text());
}

#[tokio::test]
async fn a_store_without_leases_is_refused_for_a_concurrency_limit_but_not_for_a_wait() {
    let build = |policy: Policy| Limiter::builder().store(Flaky::default()).policy(policy.name("jobs")).build();
    let mistake = build(Policy::concurrency(2)).unwrap_err().to_string();
    assert!(mistake.contains("\"jobs\"") && mistake.contains("Feature::Leases"), "{mistake}");
    build(Policy::new(2, MINUTE).wait(MINUTE)).unwrap();
}

#[tokio::test]
async fn without_records_it_takes_no_changes_and_no_console() {
    let limit = Limiter::builder().store(Flaky::default()).build().unwrap().limit(Policy::new(1, MINUTE).name("p"));
    let error = limit.unwrap().ban(IpAddr::from([192, 0, 2, 1]), None).await.unwrap_err();
    assert!(error.code() == 500 && format!("{error:?}").contains("`Store::records`"), "{error:?}");

    let mistakes = wrpc::Router::builder().limit_store(Flaky::default()).console("operator").build().unwrap_err();
    assert!(mistakes.to_string().contains("the console needs `Store::records`"), "{mistakes}");
}
