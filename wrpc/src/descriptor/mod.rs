//! What `#[unit]` records about a unit and its members, as constants.

use std::{any::Any, time::Duration};

use serde::Serialize;

use crate::{Hooks, limit::Policy};

/// The `const` setters that generated code calls.
macro_rules! setters {
    ($($setter:ident($($value:ident: $type:ty)?) $field:ident = $stored:expr;)*) => {$(
        #[doc(hidden)]
        #[must_use]
        pub const fn $setter(mut self $(, $value: $type)?) -> Self {
            self.$field = $stored;
            self
        }
    )*};
}

mod body;
mod consumer;
mod meta;

pub use body::{BodyKind, BodyParam};
pub use consumer::Consumer;
pub use meta::Meta;

/// Adds a unit's types to the collection of the module `schema`, whose type this module cannot name.
type DescribeFn = fn(&mut dyn Any);

/// A unit: its name on the wire, its members, and what they share.
#[derive(Clone, Copy, Debug)]
pub struct UnitDescriptor {
    key: &'static str,
    location: &'static str,
    members: &'static [Descriptor],
    doc: &'static str,
    limits: &'static [Policy],
    three_part_args: bool,
    emits: bool,
    hooks: Option<fn() -> Hooks>,
    schema: Option<DescribeFn>,
}

impl UnitDescriptor {
    #[doc(hidden)]
    pub const fn new(key: &'static str, location: &'static str, members: &'static [Descriptor]) -> Self {
        Self {
            key,
            location,
            members,
            doc: "",
            limits: &[],
            three_part_args: false,
            emits: false,
            hooks: None,
            schema: None,
        }
    }

    setters! {
        with_members(members: &'static [Descriptor]) members = members;
        with_doc(doc: &'static str) doc = doc;
        with_limits(limits: &'static [Policy]) limits = limits;
        with_three_part_args() three_part_args = true;
        with_emits() emits = true;
        with_schema(describe: DescribeFn) schema = Some(describe);
        with_hooks(hooks: fn() -> Hooks) hooks = Some(hooks);
    }

    /// The name on the wire, with the version if there is one: `auth` or `auth.v2`.
    pub const fn key(&self) -> &'static str {
        self.key
    }

    /// Where the unit is declared, as `file:line`.
    pub const fn location(&self) -> &'static str {
        self.location
    }

    /// The members, in the order of their declaration.
    pub const fn members(&self) -> &'static [Descriptor] {
        self.members
    }

    /// The doc comment of the impl block.
    pub const fn doc(&self) -> &'static str {
        self.doc
    }

    /// The limits whose buckets all members share.
    pub const fn limits(&self) -> &'static [Policy] {
        self.limits
    }

    /// Whether packets for procedures with a route carry `{params, query, body}` instead of flat arguments.
    pub const fn three_part_args(&self) -> bool {
        self.three_part_args
    }

    /// Whether packets for this member of the unit carry their arguments in three parts.
    pub(crate) const fn has_three_parts(&self, member: &Descriptor) -> bool {
        self.three_part_args && member.route.is_some() && matches!(member.kind, Kind::Procedure)
    }

    pub(crate) const fn emits(&self) -> bool {
        self.emits
    }

    #[cfg_attr(not(feature = "schema"), allow(dead_code))]
    pub(crate) const fn schema(&self) -> Option<DescribeFn> {
        self.schema
    }

    pub(crate) fn hooks(&self) -> Hooks {
        self.hooks.map(|hooks| hooks()).unwrap_or_default()
    }
}

/// One member of a unit. Hooks reach it through [`Context::descriptor`](crate::Context::descriptor).
#[derive(Clone, Copy, Debug)]
pub struct Descriptor {
    method: &'static str,
    kind: Kind,
    location: &'static str,
    doc: &'static str,
    access: Access,
    role: Option<&'static str>,
    limits: &'static [Policy],
    limits_off: bool,
    guarded: Option<&'static [&'static str]>,
    route: Option<Route>,
    body: Option<BodyParam>,
    consumer: Option<Consumer>,
    timeout: Option<Duration>,
    queue: Option<QueueLimits>,
    abort_on_cancel: bool,
    max_open: Option<usize>,
    meta: &'static [(&'static str, Meta)],
    hooks: Option<fn() -> Hooks>,
}

impl Descriptor {
    #[doc(hidden)]
    pub const fn new(method: &'static str, kind: Kind, location: &'static str) -> Self {
        Self {
            method,
            kind,
            location,
            doc: "",
            access: Access::Session,
            role: None,
            limits: &[],
            limits_off: false,
            guarded: None,
            route: None,
            body: None,
            consumer: None,
            timeout: None,
            queue: None,
            abort_on_cancel: false,
            max_open: None,
            meta: &[],
            hooks: None,
        }
    }

    setters! {
        with_doc(doc: &'static str) doc = doc;
        with_access(access: Access) access = access;
        with_role(role: &'static str) role = Some(role);
        with_limits(limits: &'static [Policy]) limits = limits;
        with_limits_off() limits_off = true;
        with_guarded(arguments: &'static [&'static str]) guarded = Some(arguments);
        with_route(route: Route) route = Some(route);
        with_body(body: BodyParam) body = Some(body);
        with_consumer(consumer: Consumer) consumer = Some(consumer);
        with_timeout(timeout: Duration) timeout = Some(timeout);
        with_queue(queue: QueueLimits) queue = Some(queue);
        with_abort_on_cancel() abort_on_cancel = true;
        with_max_open(max: usize) max_open = Some(max);
        with_meta(meta: &'static [(&'static str, Meta)]) meta = meta;
        with_hooks(hooks: fn() -> Hooks) hooks = Some(hooks);
    }

    /// The full name on the wire: `auth/login`.
    pub const fn method(&self) -> &'static str {
        self.method
    }

    /// The name within its unit: `login`.
    pub fn name(&self) -> &'static str {
        self.method.split_once('/').map_or(self.method, |(_, name)| name)
    }

    /// What kind of member this is.
    pub const fn kind(&self) -> Kind {
        self.kind
    }

    /// Where the member is declared, as `file:line`.
    pub const fn location(&self) -> &'static str {
        self.location
    }

    /// The doc comment of the method.
    pub const fn doc(&self) -> &'static str {
        self.doc
    }

    /// Who may call.
    pub const fn access(&self) -> Access {
        self.access
    }

    /// The role that a caller's session must have.
    pub const fn role(&self) -> Option<&'static str> {
        self.role
    }

    /// The member's own limits, without its unit's or the router's.
    pub const fn limits(&self) -> &'static [Policy] {
        self.limits
    }

    /// Whether `rate_limit(off)` lifts the unit's limits and the router's default.
    pub const fn limits_off(&self) -> bool {
        self.limits_off
    }

    /// The declared REST route.
    pub const fn route(&self) -> Option<Route> {
        self.route
    }

    /// The `#[body]` parameter.
    pub const fn body(&self) -> Option<BodyParam> {
        self.body
    }

    /// The queue that a [`Kind::Consumer`] takes its messages from, and how.
    pub const fn consumer(&self) -> Option<Consumer> {
        self.consumer
    }

    /// How long the handler may run.
    pub const fn timeout(&self) -> Option<Duration> {
        self.timeout
    }

    /// The arguments that guards name, as in `org` or `form.org`. `None` if it has neither guards nor extractors.
    pub(crate) const fn guarded(&self) -> Option<&'static [&'static str]> {
        self.guarded
    }

    pub(crate) const fn queue(&self) -> Option<QueueLimits> {
        self.queue
    }

    pub(crate) const fn max_open(&self) -> Option<usize> {
        self.max_open
    }

    /// Whether the handler is dropped when nobody waits for it any longer.
    pub(crate) const fn aborts_on_cancel(&self) -> bool {
        self.abort_on_cancel || matches!(self.kind, Kind::Subscription)
    }

    pub(crate) const fn all_meta(&self) -> Meta {
        Meta::Map(self.meta)
    }

    pub(crate) fn hooks(&self) -> Hooks {
        self.hooks.map(|hooks| hooks()).unwrap_or_default()
    }

    /// The value that `meta(..)` gives to `key`.
    pub fn meta(&self, key: &str) -> Option<Meta> {
        Meta::Map(self.meta).get(key)
    }
}

/// The kinds of member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// A call with one answer.
    Procedure,
    /// A stream of values.
    Subscription,
    /// A message with no answer.
    Event,
    /// A message from a queue. Peers can neither call nor see it.
    Consumer,
}

/// Who may use a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Access {
    /// Anyone.
    Public,
    /// Callers with a session.
    Session,
}

/// A declared REST route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The HTTP method, in upper case.
    pub verb: &'static str,
    /// The path under the base path, with parameters as `{name}`.
    pub path: &'static str,
    /// The status of a successful answer.
    pub status: u16,
    /// Whether a visitor who navigates here from another site has their session.
    pub cross_site_session: bool,
    /// Whether another site's form may post here, without the session.
    pub cross_site_form: bool,
}

impl Route {
    #[doc(hidden)]
    pub const fn new(verb: &'static str, path: &'static str, status: u16) -> Self {
        Self { verb, path, status, cross_site_session: false, cross_site_form: false }
    }

    setters! {
        with_cross_site_session() cross_site_session = true;
        with_cross_site_form() cross_site_form = true;
    }
}

/// The numbers of `queue(concurrency, size, timeout)`.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct QueueLimits {
    /// Handlers that run at once.
    pub concurrency: usize,
    /// Calls that wait for one of them.
    pub size: usize,
    /// How long a call waits.
    pub timeout: Option<Duration>,
}
