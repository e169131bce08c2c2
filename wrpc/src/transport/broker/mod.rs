//! A router as a service on a message broker.

#[cfg(feature = "nats")]
pub(crate) mod backplane;
#[cfg(feature = "http")]
mod binding;
#[cfg(feature = "http")]
mod dial;
#[cfg(feature = "http")]
mod frames;
mod memory;
mod message;
#[cfg(feature = "nats")]
pub(crate) mod nats;
#[cfg(feature = "nats")]
mod nats_backlog;
#[cfg(feature = "nats")]
mod nats_inlet;
#[cfg(feature = "http")]
mod session;

use std::sync::Arc;

#[cfg(feature = "http")]
pub use binding::{Binding, Serving};
#[cfg(feature = "http")]
pub use dial::Broker;
use futures_util::{Stream, future::BoxFuture};
pub use memory::MemoryBroker;
pub use message::Message;
#[cfg(feature = "nats")]
pub use nats::NatsBroker;

use crate::{Error, Result};

/// A broker that passes messages to whoever listens at that moment: at most once, and in the order of their sending.
///
/// A [`Binding`] serves a router on one.
pub trait Bus: Send + Sync + 'static {
    /// Sends `message` to one of the listeners at `address`, if there is any. One that is too large is a 413.
    fn send<'a>(&'a self, address: &'a str, message: Message) -> BoxFuture<'a, Result<()>>;

    /// Joins the listeners that compete for the messages to `address`. The broker knows of it when this returns.
    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, Result<Box<dyn Listener>>>;

    /// Waits until the broker has all that was sent so far.
    fn flush(&self) -> BoxFuture<'_, Result<()>>;
}

/// The messages that a [`Bus`] gives to one listener. Dropping it loses those that are unread.
pub trait Listener: Stream<Item = Message> + Send + Unpin {
    /// Leaves later messages to the other listeners. The stream ends after those that were given to this one,
    /// and stays ended however often it is polled.
    fn leave(&mut self) -> BoxFuture<'_, Result<()>>;
}

impl<B: Bus + ?Sized> Bus for Arc<B> {
    fn send<'a>(&'a self, address: &'a str, message: Message) -> BoxFuture<'a, Result<()>> {
        B::send(self, address, message)
    }

    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, Result<Box<dyn Listener>>> {
        B::listen(self, address)
    }

    fn flush(&self) -> BoxFuture<'_, Result<()>> {
        B::flush(self)
    }
}

/// The 503 of a broker that cannot do what it is asked. Callers are not told the cause.
pub(super) fn unavailable(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::new(503, "The broker is unavailable").with_reason("broker_unavailable").with_cause(cause)
}
