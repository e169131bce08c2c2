//! What the typed handle of a consumer names.

use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;

use crate::Result;
pub use crate::broker::{Publisher, Queue};

/// What the methods of a handle return. It borrows none of their arguments.
pub type Publishing<'a> = BoxFuture<'a, Result<()>>;

/// The `T` of `fn(&()) -> T`, with `'a` for each lifetime that `T` elides. A macro cannot see those of `Cow<str>`.
pub type Borrowing<'a, F> = <F as Returns<'a>>::Output;

/// Names what a function returns when it is lent something for `'a`.
pub trait Returns<'a> {
    /// The return type.
    type Output;
}

impl<'a, T, F: FnOnce(&'a ()) -> T> Returns<'a> for F {
    type Output = T;
}

/// Queues a message with these arguments.
pub fn publish<'a>(queue: Queue<'a>, delay: Duration, args: impl Serialize) -> Publishing<'a> {
    Box::pin(queue.publisher.send(queue.name, crate::broker::encode(&args), delay))
}
