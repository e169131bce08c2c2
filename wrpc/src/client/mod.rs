//! The Rust client: calls, subscriptions and events over any transport.
//!
//! A [`Client`] is built from one [dialer](dial) or more. Those that use the network need the feature `client`.
//! `#[unit(client)]` wraps it in typed methods.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use wrpc::{Caller, Client, Router, client::dial};
//!
//! let router = Router::builder().build()?;
//! let client = Client::builder().dial(dial::Port::new(&router, Caller::named("worker"))).connect().await?;
//! let units: serde_json::Value = client.call("system/introspect", ()).await?;
//! assert!(units["system"].is_object());
//! # Ok(()) }
//! ```

mod asks;
mod builder;
mod calls;
pub mod dial;
mod events;
mod handle;
mod inbox;
mod limited;
mod persistent;
mod receive;
mod stateless;
mod subscription;
mod supervisor;
mod table;

pub use builder::Builder;
pub use events::Events;
pub use handle::Client;
pub use limited::RateLimited;
pub use subscription::Subscription;
pub use supervisor::State;
