//! The unit that the benchmarks call, written as any user would write it.

mod server;

use futures_util::{Stream, stream};
pub use server::Server;
pub use workload::{Document, Embedding, Payload};
use wrpc::{Context, Result, unit};

/// Every member has a limit, too high to be reached.
#[derive(Debug)]
pub struct Bench;

#[unit(access = "public", emits(message = Payload))]
impl Bench {
    #[procedure(rate_limit(limit = 1_000_000_000, window = "60s"), http = "POST /bench/echo")]
    async fn echo(&self, #[args] payload: Payload) -> Payload {
        payload
    }

    #[procedure(rate_limit(limit = 1_000_000_000, window = "60s"), http = "POST /bench/prose")]
    async fn prose(&self, #[args] document: Document) -> Document {
        document
    }

    #[procedure(rate_limit(limit = 1_000_000_000, window = "60s"))]
    async fn floats(&self, #[args] embedding: Embedding) -> Embedding {
        embedding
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
