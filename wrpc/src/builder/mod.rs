//! Puts a router together, and finds what clashes.

mod limits;
#[cfg(feature = "redis")]
mod redis;

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use http::{Extensions, HeaderName};
use tokio::runtime::Handle;

use crate::{
    Bounds, BuildError, Clock, Hooks, Identity, Introspection, Result, Rooms, Router, Unit,
    broker::{Publisher, Queues},
    call::MemberId,
    cluster::{Backplane, Relay},
    connection::{Load, Services},
    descriptor::UnitDescriptor,
    event_log::Tails,
    limit::{Limiter, Plan, RouterLimits},
    pipeline::{AnyUnit, Member},
    queue,
    router::{RouterParts, Routes, system},
    session::{SessionConfig, SessionStore, Sessions},
};

impl Router {
    /// A router with no units yet.
    pub fn builder() -> RouterBuilder {
        RouterBuilder::default()
    }
}

/// Collects units and settings for a [`Router`].
#[derive(Default)]
#[must_use]
pub struct RouterBuilder {
    units: Vec<(&'static UnitDescriptor, Arc<dyn AnyUnit>)>,
    hooks: Hooks,
    state: Extensions,
    bounds: Bounds,
    clock: Clock,
    introspection: Introspection,
    token_header: Option<HeaderName>,
    sessions: SessionConfig,
    backplane: Option<Arc<dyn Backplane>>,
    publisher: Option<Publisher>,
    limits: RouterLimits,
    /// Is used in place of a new limiter by a router that has no units.
    limiter: Option<Limiter>,
}

impl RouterBuilder {
    /// Serves a unit. Hooks and limit functions can reach it with [`Context::state`](crate::Context::state).
    pub fn unit<U: Unit>(self, unit: U) -> Self {
        self.shared_unit(Arc::new(unit))
    }

    /// Serves a unit that the application goes on using.
    pub fn shared_unit<U: Unit>(mut self, unit: Arc<U>) -> Self {
        self.state.insert(Arc::clone(&unit));
        self.units.push((U::DESCRIPTOR, Arc::new(unit)));
        self
    }

    /// Adds hooks for every member. They run before a unit's and a member's own.
    pub fn hooks(mut self, hooks: Hooks) -> Self {
        self.hooks.append(hooks);
        self
    }

    /// Adds a value for [`Context::state`](crate::Context::state). There is one of each type.
    pub fn state<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        self.state.insert(Arc::new(value));
        self
    }

    /// Sets the caps on connections, calls and bytes.
    pub fn bounds(mut self, bounds: Bounds) -> Self {
        self.bounds = bounds;
        self
    }

    /// Sets the clock, which a test can then move by hand.
    pub fn clock(mut self, clock: Clock) -> Self {
        self.clock = clock;
        self
    }

    /// Sets who may call `system/introspect`.
    pub fn introspection(mut self, introspection: Introspection) -> Self {
        self.introspection = introspection;
        self
    }

    /// Keeps sessions in this store instead of in memory.
    pub fn session_store(mut self, store: impl SessionStore) -> Self {
        self.sessions.store = Some(Arc::new(store));
        self
    }

    /// Carries events for rooms and users, and the endings of sessions, to the other nodes on this backplane.
    pub fn backplane(mut self, backplane: impl Backplane) -> Self {
        self.backplane = Some(Arc::new(backplane));
        self
    }

    /// Keeps queues and [event logs](crate::DurableLog) on this [broker](crate::broker). A router needs one to have consumers or to publish.
    ///
    /// Consumers start when the router is built, and run until it is [shut down](Router::shutdown).
    pub fn queues(mut self, broker: impl Queues) -> Self {
        self.publisher = Some(Publisher::new(broker));
        self
    }

    /// Sets how long a session lasts if its [`Identity`] does not say (24 hours).
    pub fn session_lifetime(mut self, lifetime: Duration) -> Self {
        self.sessions.lifetime = lifetime;
        self
    }

    /// Sets how many sessions memory holds (1,000,000). Past that, signing in is a 503; nobody is signed out.
    pub fn max_sessions(mut self, max: usize) -> Self {
        self.sessions.capacity = max;
        self
    }

    /// Sets how many sessions one user has at once (100; in memory, half of [`max_sessions`](Self::max_sessions) at
    /// most). Signing in once more ends the one of them that expires first.
    pub fn max_sessions_per_user(mut self, max: usize) -> Self {
        self.sessions.per_user = max;
        self
    }

    /// Verifies the application's own tokens, such as JWTs or API keys. It is asked about those that are not the
    /// token of a session from [`Context::sign_in`](crate::Context::sign_in).
    ///
    /// `Ok(None)` leaves the caller anonymous. A live connection presents a fresh token by calling
    /// `system/authenticate` with `{"token": …}`. Its token is asked about again every 30 seconds, which brings it
    /// new roles and data, or signs it out.
    ///
    /// ```
    /// use wrpc::{Identity, Router};
    ///
    /// # async fn owner_of(key: &str) -> wrpc::Result<Option<String>> { Ok(None) }
    /// let router = Router::builder()
    ///     .authenticator(|key| async move { Ok(owner_of(&key).await?.map(Identity::new)) })
    ///     .token_header("x-api-key".parse()?)
    ///     .build()?;
    /// # Ok::<_, Box<dyn std::error::Error>>(())
    /// ```
    pub fn authenticator<F, Fut>(mut self, authenticate: F) -> Self
    where
        F: Fn(String) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Option<Identity>>> + Send + 'static,
    {
        self.sessions.authenticator = Some(Arc::new(move |token| Box::pin(authenticate(token))));
        self
    }

    /// Takes a caller's token from this header where it is present, before any bearer token or cookie.
    pub fn token_header(mut self, name: HeaderName) -> Self {
        self.token_header = Some(name);
        self
    }

    /// Builds the router, or lists everything that stands in the way.
    pub fn build(mut self) -> Result<Router, BuildError> {
        let mut mistakes = self.unit_clashes();
        mistakes.extend(self.bounds.mistake());
        if self.sessions.per_user == 0 {
            mistakes.push("`max_sessions_per_user` must be at least 1".into());
        }
        if (self.sessions.store.is_some() || self.backplane.is_some()) && Handle::try_current().is_err() {
            mistakes.push(
                "a `session_store` or `backplane` starts with its router: build it inside a Tokio runtime".into(),
            );
        }
        self.units.push(system::unit(self.introspection));
        let units: Vec<_> = self.units.iter().map(|(unit, _)| *unit).collect();
        let declared = || units.iter().flat_map(|unit| unit.members().iter().map(move |member| (*unit, member)));

        let publisher = self.publisher.take().unwrap_or(Publisher::unconfigured());
        let consumed = queue::check(declared().map(|(_, member)| member), &publisher, &mut mistakes);
        let ids = (system::PLACEHOLDERS.members().len()..).map(MemberId);
        let routes = Routes::build(ids.zip(declared().map(|(_, member)| member)), &mut mistakes);
        let (limiter, plans) = match self.limiter.take() {
            Some(limiter) => (limiter.clone(), declared().map(|_| limiter.unlimited()).collect()),
            None => std::mem::take(&mut self.limits).build(
                &self.clock,
                declared().map(|(unit, member)| limits::of_member(&self.hooks, unit, member)),
                &mut mistakes,
            ),
        };
        BuildError::check(mistakes)?;

        let (members, memory_queues) = (self.members(&limiter, plans), queue::register(&publisher, consumed)?);
        let tails = Tails::new(&publisher, self.backplane.as_deref(), &self.clock);
        let relay = self.backplane.map(|backplane| Relay::start(backplane, &self.clock));
        let services = Services {
            sessions: Sessions::new(self.sessions, &self.clock, relay.clone()),
            rooms: Rooms::new(&self.bounds, &self.clock, relay),
            load: Load::new(&self.bounds, &self.clock),
            token_header: self.token_header,
            state: self.state,
            bounds: self.bounds,
            clock: self.clock,
        };
        let router =
            Router::new(RouterParts { services, units, members, routes, limiter, publisher, memory_queues, tails });
        queue::start(&router);
        Ok(router)
    }

    /// Builds a router with this limiter and no units, since a policy's functions need a context, and so a router.
    pub(crate) fn empty_router(limiter: &Limiter) -> Router {
        let builder = Self { clock: limiter.clock().clone(), limiter: Some(limiter.clone()), ..Self::default() };
        builder.build().expect("a router with no units and no settings has no mistakes")
    }

    fn unit_clashes(&self) -> Vec<String> {
        let mut seen = HashMap::from([("system", "wrpc itself")]);
        let clash = |unit: &UnitDescriptor| {
            let (key, second) = (unit.key(), unit.location());
            let first = seen.insert(key, second)?;
            Some(format!(
                "two units are named `{key}`, in {first} and {second}: give one another `name` or a `version`"
            ))
        };
        self.units.iter().map(|(unit, _)| *unit).filter_map(clash).collect()
    }

    /// The placeholders, and then every member with its plan and the hooks of all three levels.
    fn members(&self, limiter: &Limiter, plans: Vec<Plan>) -> Vec<Member> {
        let mut on_connect = self.hooks.only_errors();
        on_connect.append(self.hooks.only_connection());
        let (mut members, mut plans) = (Vec::new(), plans.into_iter());
        for (unit, handler) in &self.units {
            let (mut inherited, own) = (self.hooks.clone(), unit.hooks());
            on_connect.append(own.only_connection());
            inherited.append(own);
            for ((index, descriptor), plan) in unit.members().iter().enumerate().zip(&mut plans) {
                let mut hooks = inherited.clone();
                hooks.append(descriptor.hooks());
                members.push(Member::new(unit, index, Some(Arc::clone(handler)), limiter, plan, hooks));
            }
        }
        let placeholders = [
            (MemberId::NOT_FOUND, limiter.not_found().clone(), self.hooks.only_errors()),
            (MemberId::CONNECT, limiter.connect().clone(), on_connect),
            (MemberId::OUTSIDE, limiter.unlimited(), Hooks::new()),
        ];
        let placeholder =
            |(id, plan, hooks): (MemberId, _, _)| Member::new(system::PLACEHOLDERS, id.0, None, limiter, plan, hooks);
        placeholders.into_iter().map(placeholder).chain(members).collect()
    }
}

impl fmt::Debug for RouterBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units: Vec<_> = self.units.iter().map(|(unit, _)| unit.key()).collect();
        f.debug_struct("RouterBuilder").field("units", &units).finish_non_exhaustive()
    }
}
