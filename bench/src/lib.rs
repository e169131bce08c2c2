//! The unit that the benchmarks call, written as any user would write it.

use futures_util::{Stream, stream};
use serde::{Deserialize, Serialize};
use wrpc::{Context, Result, unit};

/// What is echoed and published.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Payload {
    id: u64,
    name: String,
    tags: Vec<String>,
    items: Vec<Item>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Item {
    sku: String,
    qty: u32,
    price: f64,
}

impl Payload {
    /// A payload with this many items: 1 makes 109 bytes of JSON, 23 make 1 KiB and 389 make 16 KiB.
    pub fn with_items(count: u32) -> Self {
        let item =
            |n: u32| Item { sku: format!("SKU-{n:05}"), qty: 1 + n % 9, price: f64::from(1099 + n % 90 * 100) / 100.0 };
        let tags = vec!["new".into(), "gift".into()];
        Self { id: 123_456, name: "Ada Lovelace".into(), tags, items: (0..count).map(item).collect() }
    }
}

/// Every member has a limit, too high to be reached.
#[derive(Debug)]
pub struct Bench;

#[unit(access = "public", emits(message = Payload))]
impl Bench {
    #[procedure(rate_limit(limit = 1_000_000_000, window = "60s"), http = "POST /bench/echo")]
    async fn echo(&self, #[args] payload: Payload) -> Payload {
        payload
    }

    #[subscription(rate_limit(limit = 1_000_000_000, window = "60s"))]
    fn count(&self, to: u64) -> impl Stream<Item = u64> {
        stream::iter(0..to)
    }

    #[procedure(rate_limit(limit = 1_000_000_000, window = "60s"))]
    async fn join(&self, cx: &Context) -> Result<bool> {
        cx.join("bench")
    }

    #[procedure(rate_limit(limit = 1_000_000_000, window = "60s"))]
    async fn publish(&self, cx: &Context, #[args] payload: Payload) -> Result<usize> {
        cx.rooms().to("bench").emit(Self::MESSAGE, payload)
    }
}
