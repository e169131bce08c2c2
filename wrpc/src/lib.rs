//! An RPC framework with one rate limiter that no transport, reconnect or batch gets around.
//!
//! ```
//! use wrpc::{Caller, Router, testing, unit};
//!
//! struct Greeter;
//!
//! #[unit]
//! impl Greeter {
//!     #[procedure(access = "public", rate_limit(limit = 1, window = "60s"), http = "GET /hello")]
//!     async fn hello(&self) -> &'static str {
//!         "Hello"
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let router = Router::builder().unit(Greeter).build()?;
//!
//! let client = testing::connect(&router, Caller::named("ada")).await?;
//! assert_eq!(client.call::<String>("greeter/hello", ()).await?, "Hello");
//! assert_eq!(client.call::<String>("greeter/hello", ()).await.unwrap_err().code(), 429);
//! # Ok(()) }
//! ```
//!
//! | To | See |
//! |-|-|
//! | declare members | [`unit`](macro@unit), [`procedure`], [`subscription`], [`event`], [`consumer`] |
//! | write handlers | [`Context`], [`FromContext`], [`Error`], [`ApiError`], [`session`], [`Rooms`] |
//! | move files | [`Upload`], [`Download`] |
//! | put them together | [`RouterBuilder`], [`Hooks`], [`limit`], [`Bounds`] |
//! | serve them | `Server`, [`broker`], [`transport`] |
//! | run several nodes | [`cluster`] |
//! | call them | [`client`], [`testing`] |
//! | look up exact rules, limits and formats | [`reference`](mod@reference) |
//!
//! The features `http`, `ws` and `sse` are on by default. `tls`, `webtransport`, `webrtc`, `redis`, `nats`, `client`,
//! `schema`, `opentelemetry` and `anyhow` add what they name. The manual is in the repository's `docs` directory.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]
// Some of the core is there for optional transports alone. The build with all of them finds what is really unused.
#![cfg_attr(
    not(all(
        feature = "sse",
        feature = "client",
        feature = "nats",
        feature = "webrtc",
        feature = "webtransport",
        feature = "opentelemetry"
    )),
    allow(dead_code, unused_imports)
)]

mod bounds;
pub mod broker;
#[cfg(feature = "http")]
pub mod browser;
mod builder;
mod call;
pub mod client;
pub mod cluster;
mod connection;
#[cfg(feature = "http")]
mod console;
pub mod descriptor;
mod event_log;
pub mod limit;
mod macros;
#[cfg(feature = "http")]
mod middleware;
mod pipeline;
mod protocol;
mod queue;
#[cfg(feature = "redis")]
mod redis;
#[cfg(doc)]
pub mod reference;
mod rooms;
mod router;
#[cfg(feature = "schema")]
pub mod schema;
#[cfg(feature = "http")]
mod server;
pub mod session;
#[cfg(feature = "webrtc")]
mod signaling;
mod streams;
pub mod testing;
pub mod transport;
mod util;

// Only the server names it. The client uses it through hyper-rustls.
#[cfg(all(feature = "tls", not(feature = "http")))]
use tokio_rustls as _;

/// What a route returns to send its caller elsewhere.
#[cfg(feature = "http")]
#[doc(no_inline)]
pub use axum::response::Redirect;
pub use bounds::Bounds;
pub use builder::RouterBuilder;
/// The chunks of a transfer, and the type of a `#[body]` parameter that takes the exact bytes of a request.
#[doc(no_inline)]
pub use bytes::Bytes;
pub use call::{AroundHook, Context, Download, ErrorHook, FromContext, Hook, Hooks, Loan, Next, Reply, State, Upload};
pub use client::Client;
pub use connection::{Caller, Connection};
pub use event_log::{DurableLog, EventLog, Feed};
/// What a subscription returns.
#[doc(no_inline)]
pub use futures_util::Stream;
/// The crate whose headers and statuses the API takes.
#[doc(no_inline)]
pub use http;
pub use macros::{ApiError, consumer, event, procedure, subscription, unit};
pub use pipeline::Unit;
pub use protocol::{Blob, Error, Event, Result, ResultExt, Tracked};
pub use rooms::{Audience, ConnectionId, Presence, PresenceEvent, Rooms};
pub use router::{Introspection, Router};
#[cfg(all(feature = "http", feature = "tls"))]
pub use server::Tls;
#[cfg(feature = "webtransport")]
pub use server::WebTransport;
#[cfg(feature = "http")]
pub use server::{Listener, Server, ServerHandle};
pub use session::{Identity, Session};
pub use util::build_error::BuildError;
pub use util::clock::Clock;
pub use util::eager::Eager;

#[doc(hidden)]
#[path = "private/mod.rs"]
pub mod __private;
