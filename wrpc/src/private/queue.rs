//! What the typed handle of a consumer names.

use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;

use crate::Result;
pub use crate::broker::{Publisher, Queue};

/// What the methods of a handle return. It borrows none of their arguments.
pub type Publishing<'a> = BoxFuture<'a, Result<()>>;

/// Queues a message with these arguments.
pub fn publish<'a>(queue: Queue<'a>, delay: Duration, args: impl Serialize) -> Publishing<'a> {
    Box::pin(queue.publisher.send(queue.name, crate::broker::encode(&args), delay))
}
