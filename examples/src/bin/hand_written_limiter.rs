//! A limiter written by hand: an `on_request` hook that reads each member's `meta`.
//!
//! The built-in `rate_limit(..)` does this and much more. The point is that a hook sees the same descriptor, on every
//! transport.
//!
//! ```sh
//! cargo run -p wrpc-examples --bin hand_written_limiter
//! for n in 1 2 3 4; do curl 127.0.0.1:8000/api/report; done
//! ```

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Mutex, PoisonError},
};

use wrpc::{Context, Error, Hooks, Result, Router, Server, unit};

struct Reports;

#[unit]
impl Reports {
    #[procedure(access = "public", meta(per_minute = 3), http = "GET /report")]
    fn report(&self) -> &'static str {
        "All is well"
    }
}

/// The calls of the present minute, by member and address.
#[derive(Default)]
struct Counts {
    minute: u64,
    calls: HashMap<(&'static str, Option<IpAddr>), i64>,
}

fn limit(cx: &Context) -> Result<()> {
    let Some(allowed) = cx.descriptor().meta("per_minute").and_then(|meta| meta.as_int()) else { return Ok(()) };
    let mut counts = cx.state::<Mutex<Counts>>()?.lock().unwrap_or_else(PoisonError::into_inner);
    let minute = cx.clock().now().as_secs() / 60;
    if counts.minute != minute {
        *counts = Counts { minute, calls: HashMap::new() };
    }
    let calls = counts.calls.entry((cx.descriptor().method(), cx.caller().address())).or_default();
    *calls += 1;
    if *calls > allowed { Err(Error::new(429, "Try again next minute")) } else { Ok(()) }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let hooks = Hooks::new().on_request(limit);
    let router = Router::builder().unit(Reports).state(Mutex::new(Counts::default())).hooks(hooks).build()?;
    Server::new(router).serve(wrpc_examples::listen().await?).await?;
    Ok(())
}
