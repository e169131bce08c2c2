//! Limits that a consumer's handler enforces itself.

use std::time::Duration;

use serde_json::json;
use wrpc::{
    Clock, Context, Error, Result, Router,
    broker::MemoryBroker,
    limit::{Policy, Subject},
    unit,
};

use crate::support::peer::{Journal, settle};

const HOURLY: Policy = wrpc::policy!(name = "hourly", limit = 1, window = "1h", key = "global");

struct Jobs(Journal);

#[unit]
impl Jobs {
    #[consumer(queue = "print", attempts = 1)]
    async fn print(&self, cx: &Context, pages: u64) -> Result<()> {
        cx.limiter().limit(HOURLY)?.enforce(Subject::from(cx).cost(pages)).await?;
        self.0.note(format_args!("printed {pages}"));
        Ok(())
    }

    #[consumer(queue = "print.dlq")]
    fn dead(&self, pages: u32) {
        self.0.note(format_args!("dead {pages}"));
    }
}

#[tokio::test]
async fn the_wording_of_refusals_does_not_decide_what_becomes_of_a_message() {
    for code in [400, 429, 503] {
        let (clock, journal) = (Clock::manual(), Journal::default());
        let router = Router::builder()
            .limiter(|limiter| limiter.refusal(move |_, _| Error::new(code, "Slow down")))
            .queues(MemoryBroker::with_clock(clock.clone()))
            .clock(clock.clone())
            .unit(Jobs(journal.clone()))
            .build()
            .unwrap();
        for pages in [1, 1, 2] {
            router.publisher().publish("print", &json!({ "pages": pages })).await.unwrap();
            settle().await;
        }
        assert_eq!(journal.take(2).await, ["printed 1", "dead 2"]);
        clock.advance(Duration::from_secs(3601));
        assert_eq!(journal.take(1).await, ["printed 1"]);
    }
}
