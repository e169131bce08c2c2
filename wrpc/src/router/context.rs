//! The methods of a [`Context`] that lead back to its router.
//!
//! Hooks and policies take a context, and a router is made of those. So `call` cannot name the router, and a connection
//! holds it as a [`Host`](crate::connection::Host). This is the one place that turns it back.

use std::{any::Any, fmt::Display};

use super::Router;
use crate::{
    Connection, Context, DurableLog, Feed,
    broker::{Delivery, Publisher},
    descriptor::{Descriptor, UnitDescriptor},
    limit::Limiter,
    pipeline::Member,
};

#[inline]
pub(super) fn router_of(connection: &Connection) -> &Router {
    (connection.host() as &dyn Any).downcast_ref().expect("only a router makes connections")
}

/// The router.
impl Context {
    /// The router that serves the call.
    #[inline]
    pub fn router(&self) -> &Router {
        router_of(self.connection())
    }

    /// The member that is called.
    #[inline]
    pub fn descriptor(&self) -> &'static Descriptor {
        self.member().descriptor()
    }

    /// The unit of the member that is called.
    pub fn unit(&self) -> &'static UnitDescriptor {
        self.member().unit()
    }

    /// The router's rate limiter.
    pub fn limiter(&self) -> &Limiter {
        self.router().limiter()
    }

    /// Puts messages on the router's queues.
    pub fn publisher(&self) -> &Publisher {
        self.router().publisher()
    }

    /// The log that `feed` has for `key`, such as a tenant's id. A feed with a single log can use `""`.
    pub fn event_log<T>(&self, feed: Feed<T>, key: impl Display) -> DurableLog<T> {
        self.router().event_log(feed, key)
    }

    /// In a consumer, the message that it was given and which attempt this is.
    pub fn delivery(&self) -> Option<&Delivery> {
        self.caller().extensions().get()
    }

    #[inline]
    pub(crate) fn member(&self) -> &Member {
        self.router().member(self.member_id())
    }
}
