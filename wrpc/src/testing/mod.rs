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

mod client;

pub use client::{Client, Subscription};

use crate::{Caller, Result, Router};

/// Connects to `router` through a port, as `caller`.
pub async fn connect(router: &Router, caller: Caller) -> Result<Client> {
    router.port(caller).await.map(Client::new)
}
