//! A member as the pipeline runs it: its descriptor, with everything that `build()` works out once.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::{Call, Output, concurrency::Concurrency, telemetry::Telemetry};
use crate::{
    Hooks, Result,
    descriptor::{Descriptor, UnitDescriptor},
    limit::{Limiter, Plan},
};

/// An impl block with [`#[unit]`](macro@crate::unit) on it. Only that macro implements this.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a unit", note = "put `#[wrpc::unit]` on its impl block")]
pub trait Unit: Send + Sync + 'static {
    /// The unit's table of members.
    const DESCRIPTOR: &'static UnitDescriptor;

    /// Runs the member at `index`. Only the pipeline can make a [`Call`], so nothing else can run one.
    #[doc(hidden)]
    fn dispatch<'a>(unit: &'a Arc<Self>, index: usize, call: Call<'a>) -> BoxFuture<'a, Result<Output>>;
}

/// A [`Unit`] of any type.
pub(crate) trait AnyUnit: Send + Sync {
    fn dispatch<'a>(&'a self, index: usize, call: Call<'a>) -> BoxFuture<'a, Result<Output>>;
}

impl<U: Unit> AnyUnit for Arc<U> {
    fn dispatch<'a>(&'a self, index: usize, call: Call<'a>) -> BoxFuture<'a, Result<Output>> {
        U::dispatch(self, index, call)
    }
}

pub(crate) struct Member {
    pub(super) unit: &'static UnitDescriptor,
    pub(super) descriptor: &'static Descriptor,
    /// The unit and the member's index in it. A placeholder, such as the member for unknown methods, has none.
    pub(super) handler: Option<(Arc<dyn AnyUnit>, usize)>,
    pub(super) limiter: Limiter,
    pub(crate) plan: Plan,
    /// Those of the router, the unit and the member, in that order.
    pub(super) hooks: Hooks,
    pub(super) concurrency: Concurrency,
    pub(super) telemetry: Arc<Telemetry>,
}

impl Member {
    /// The member at `index` of a unit.
    pub(crate) fn new(
        unit: &'static UnitDescriptor,
        index: usize,
        handler: Option<Arc<dyn AnyUnit>>,
        limiter: &Limiter,
        plan: Plan,
        hooks: Hooks,
    ) -> Self {
        let (descriptor, handler) = (&unit.members()[index], handler.map(|handler| (handler, index)));
        let (concurrency, telemetry) = (Concurrency::new(descriptor), Arc::new(Telemetry::new(descriptor)));
        Self { unit, descriptor, handler, limiter: limiter.clone(), plan, hooks, concurrency, telemetry }
    }

    #[inline]
    pub(crate) fn unit(&self) -> &'static UnitDescriptor {
        self.unit
    }

    #[inline]
    pub(crate) fn descriptor(&self) -> &'static Descriptor {
        self.descriptor
    }

    pub(crate) fn hooks(&self) -> &Hooks {
        &self.hooks
    }
}
