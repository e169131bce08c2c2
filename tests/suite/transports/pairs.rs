//! For every ordered pair of transports, a caller who uses up a limit on the first is refused on the second.

use std::time::Duration;

use wrpc::Client;

use super::{PERSISTENT, STATELESS, Transport, stage::Stage};
use crate::support::soon;

/// `attempt` tells whether the member ran, and fails the test on anything but that or a 429.
async fn share_one_bucket(transports: &[Transport], attempt: impl AsyncFn(&Stage, &Client) -> bool) {
    let stage = Stage::start(transports).await;
    for first in transports {
        for second in transports {
            let (using, other) = soon(async { tokio::join!(stage.client(*first), stage.client(*second)) }).await;
            for _ in 0..5 {
                assert!(soon(attempt(&stage, &using)).await, "refused early on {first:?}");
            }
            assert!(!soon(attempt(&stage, &other)).await, "{second:?} got around a limit used up on {first:?}");
            tokio::join!(using.close(), other.close());
            stage.router.clock().advance(Duration::from_secs(60));
        }
    }
}

fn admitted<T>(outcome: wrpc::Result<T>) -> bool {
    outcome.map_err(|error| assert_eq!(error.reason(), Some("rate_limited"), "{error}")).is_ok()
}

async fn event_ran(stage: &Stage) -> bool {
    let outcome = stage.lab.journal.take(1).await;
    assert!(outcome == ["ran"] || outcome == ["429"], "{outcome:?}");
    outcome == ["ran"]
}

#[tokio::test]
async fn calls() {
    let transports = [STATELESS, PERSISTENT].concat();
    share_one_bucket(&transports, async |_, client| admitted(client.call::<()>("lab/limited", ()).await)).await;
}

#[tokio::test]
async fn events() {
    share_one_bucket(PERSISTENT, async |stage, client| {
        client.emit("lab/limited_event", ()).await.unwrap();
        event_ran(stage).await
    })
    .await;
}

#[tokio::test]
async fn lossy_events_and_datagrams() {
    share_one_bucket(PERSISTENT, async |stage, client| {
        assert!(client.emit_lossy("lab/limited_event", ()).unwrap());
        event_ran(stage).await
    })
    .await;
}

#[tokio::test]
async fn subscription_attempts() {
    share_one_bucket(PERSISTENT, async |_, client| {
        admitted(client.subscribe::<u32>("lab/limited_feed", ()).await.unwrap().next().await.unwrap())
    })
    .await;
}
