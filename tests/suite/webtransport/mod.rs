//! What is particular to WebTransport.

mod admission;
mod certificates;
mod edges;
mod framing;
mod http3;

use std::time::Duration;

use wrpc::{Clock, Router};

use crate::transports::lab::Lab;

fn router() -> Router {
    Router::builder().clock(Clock::manual()).unit(Lab::default()).build().unwrap()
}

fn pass(router: &Router, seconds: u64) {
    router.clock().advance(Duration::from_secs(seconds));
}
