//! Tests units through the real pipeline, with no socket and no waiting.
//!
//! [`connect`] gives a client that calls as a chosen address or user, and [`Clock::manual`](crate::Clock::manual) a
//! clock that the test moves by hand.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use wrpc::{Caller, Identity, Router, testing};
//!
//! let router = Router::builder().build()?;
//! let ada = Caller::from_address("192.0.2.1".parse()?).with_identity(Identity::new("ada"));
//! let client = testing::connect(&router, ada).await?;
//! assert_eq!(client.call::<()>("no/such", ()).await.unwrap_err().code(), 404);
//! # Ok(()) }
//! ```

pub use crate::client::{Client, Subscription};
use crate::{Caller, Clock, Result, Router, client::dial::Port};

/// Connects to `router` through a port, as `caller`.
///
/// The client's own clock stands still, so its calls never time out, however far the test moves the router's. It
/// does not reconnect. For anything else, give [`Client::builder`] a [`Port`].
pub async fn connect(router: &Router, caller: Caller) -> Result<Client> {
    Client::builder().dial(Port::new(router, caller)).clock(Clock::manual()).reconnect(false).connect().await
}
