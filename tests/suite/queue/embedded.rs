//! The queues of a router that was given no broker.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use wrpc::{Clock, Context, Error, Result, Router, unit};

use crate::support::{
    eventually,
    peer::{Gate, Journal, Peer, host, settle},
    soon,
};

const DEADLINE: Duration = Duration::from_secs(600);

#[derive(Default)]
struct Shop {
    journal: Journal,
    gate: Gate,
}

#[unit]
impl Shop {
    #[procedure(access = "public")]
    async fn order(&self, cx: &Context, n: u32) -> Result<()> {
        self.journal.note("ordering");
        self.gate.pass().await;
        cx.publisher().publish("packing", &json!({ "n": n })).await
    }

    #[consumer(queue = "packing", concurrency = 1, prefetch = 1)]
    async fn pack(&self, cx: &Context, n: u32) -> Result<()> {
        self.gate.pass().await;
        cx.publisher().publish("shipping", &json!({ "n": n })).await
    }

    #[consumer(queue = "shipping")]
    fn ship(&self, cx: &Context, n: u32) -> Result<()> {
        if n == 503 && cx.delivery().unwrap().attempt() == 1 {
            return Err(Error::new(503, "Later"));
        }
        self.journal.note(n);
        Ok(())
    }

    #[consumer(queue = "packing.dlq")]
    fn unpack(&self, cx: &Context) {
        self.journal.note(&cx.delivery().unwrap().message().header("x-wrpc-dead-reason").unwrap()[..3]);
    }
}

fn shop(clock: &Clock) -> (Router, Arc<Shop>) {
    let shop = Arc::<Shop>::default();
    (Router::builder().clock(clock.clone()).shared_unit(Arc::clone(&shop)).build().unwrap(), shop)
}

#[tokio::test]
async fn a_shutdown_works_off_the_queues_and_then_refuses_messages() {
    let (router, shop) = shop(&Clock::manual());
    for n in 0..5 {
        router.publisher().publish("packing", &json!({ "n": n })).await.unwrap();
    }
    let open = async {
        settle().await;
        shop.gate.open(5);
    };
    assert!(tokio::join!(soon(router.shutdown(DEADLINE)), open).0);
    assert_eq!(shop.journal.lines(), ["0", "1", "2", "3", "4"]);
    let late = router.publisher().publish("packing", &json!({"n": 5})).await.unwrap_err();
    assert_eq!((late.code(), late.reason()), (503, Some("draining")));
}

#[test]
fn what_a_call_publishes_during_a_shutdown_is_handled() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for (router, shop) in [shop(&Clock::manual()), runtime.block_on(async { shop(&Clock::manual()) })] {
        runtime.block_on(async {
            let mut peer = Peer::new(&router, host(1)).await;
            let shutdown = async {
                shop.journal.take(1).await;
                let open = async {
                    settle().await;
                    shop.gate.open(2);
                };
                assert!(tokio::join!(soon(router.shutdown(DEADLINE)), open).0);
            };
            let (answer, ()) = tokio::join!(peer.call("shop/order", json!({"n": 7})), shutdown);
            assert!(answer.get("error").is_none(), "{answer}");
            assert_eq!(shop.journal.lines().last().unwrap(), "7");
        });
    }
}

#[tokio::test]
async fn a_shutdown_waits_for_a_retry_or_says_that_it_could_not() {
    for is_in_time in [true, false] {
        let clock = Clock::manual();
        let (router, shop) = shop(&clock);
        router.publisher().publish("shipping", &json!({"n": 503})).await.unwrap();
        let pass = async {
            settle().await;
            clock.advance(Duration::from_secs(if is_in_time { 2 } else { 0 }));
        };
        let deadline = if is_in_time { DEADLINE } else { Duration::from_millis(200) };
        assert_eq!(tokio::join!(soon(router.shutdown(deadline)), pass).0, is_in_time);
        assert_eq!(shop.journal.lines().len(), usize::from(is_in_time));
    }
}

#[tokio::test]
async fn dead_letters_reach_their_consumer_and_without_one_stop_nothing() {
    let (router, shop) = shop(&Clock::manual());
    router.publisher().publish("packing", &json!({"n": "one"})).await.unwrap();
    assert_eq!(shop.journal.take(1).await, ["400"]);

    // More than a queue in memory holds, and then more than the consumer takes at once.
    let malformed = wrpc::broker::Message::new(vec![0xff; 4 << 20]);
    for _ in 0..40 {
        eventually(async || router.publisher().publish_message("shipping", malformed.clone()).await.is_ok()).await;
    }
    router.publisher().publish("shipping", &json!({"n": 1})).await.unwrap();
    assert_eq!(shop.journal.take(1).await, ["1"]);
}
