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

    /// Says what this call really costs under the rate limit with this `name`, in place of the cost that it reserved.
    ///
    /// It does not wait, and may be repeated. The last value is settled when the call ends, however it ends: for a
    /// subscription or a download, when its stream does. A lower cost gives back the difference. A higher one is charged
    /// whether or not it fits, and the caller is then refused until enough has come back. A call that the limit exempts,
    /// or that its `count` leaves out, costs nothing.
    ///
    /// It fails with a 500 if the call has no limit with that `name`, if the store cannot settle, or if the cost was
    /// settled already.
    ///
    /// ```
    /// use wrpc::{Context, Result, unit};
    ///
    /// struct Model;
    ///
    /// #[unit]
    /// impl Model {
    ///     #[procedure(rate_limit(name = "tokens", limit = 1000, window = "1m", key = "user", cost = 100))]
    ///     async fn complete(&self, cx: &Context, prompt: String) -> Result<String> {
    ///         let answer = format!("{prompt}, and so on");
    ///         cx.set_cost("tokens", answer.split(' ').count() as u64)?;
    ///         Ok(answer)
    ///     }
    /// }
    /// ```
    pub fn set_cost(&self, name: &str, cost: u64) -> crate::Result<()> {
        crate::limit::set_cost(self, &self.member().plan, name, cost)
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
