//! The ways into a router, and the seam on which to build another.
//!
//! A transport only moves bytes and says who is calling. Limits, sessions, hooks and bounds all lie behind the seam,
//! so no transport can leave one out.
//!
//! - With a connection: [`Router::connect`](crate::Router::connect) gives a [`Link`], which
//!   [runs](Link::run) over anything that is a stream of [`Frame`]s and a sink of [`Packet`]s.
//! - Without: [`Router::exchange`](crate::Router::exchange) gives the [`Answer`] to one message, and
//!   [`Router::answer`](crate::Router::answer) that to a request whose [`Body`] is still arriving.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let router = wrpc::Router::builder().build()?;
//! let message = r#"{"type":"call","id":1,"method":"no/such"}"#;
//! let answer = router.exchange(wrpc::Caller::named("cron"), message.len(), async { Ok(message) }).await;
//! assert_eq!(answer.status, 404);
//! # Ok(()) }
//! ```

#[cfg(feature = "http")]
pub(crate) mod binding;
#[cfg(any(feature = "client", feature = "sse", feature = "webrtc", feature = "webtransport"))]
pub(crate) mod close_packet;
#[cfg(feature = "http")]
pub(crate) mod http;
#[cfg(any(feature = "client", feature = "http"))]
pub(crate) mod http_names;
#[cfg(feature = "http")]
pub(crate) mod identify;
mod join;
mod port;
#[cfg(feature = "sse")]
pub(crate) mod sse;
#[cfg(any(feature = "webrtc", feature = "webtransport"))]
pub(crate) mod udp;
#[cfg(feature = "webrtc")]
pub mod webrtc;
#[cfg(feature = "webtransport")]
pub(crate) mod webtransport;
#[cfg(any(feature = "client", feature = "ws"))]
pub(crate) mod ws;

#[cfg(feature = "http")]
pub use http::ClientAddress;
#[cfg(feature = "http")]
pub use identify::{ForwardingHeader, InvalidOrigin, Network, Origin, Proxies, SessionCookie};
pub use join::{Joined, join};
pub use port::Port;

pub use crate::{
    bounds::{FloodBudget, Reservation},
    call::Body,
    connection::TokenChange,
    protocol::{Capabilities, Close, Packet},
    router::{Answer, Frame, Link, Operation},
};
