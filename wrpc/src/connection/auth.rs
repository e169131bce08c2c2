//! The session that a connection holds, and what follows when it changes.

use std::{
    convert::Infallible,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell};

use super::{CallState, Connection, ConnectionInner};
use crate::{
    Error, Result,
    session::{Holder, Holding, Session, SessionId},
};

#[derive(Default)]
pub(super) struct Auth {
    state: Mutex<State>,
    /// Whether `state` has ever changed, which spares an anonymous caller its lock.
    has_changed: AtomicBool,
    /// Whether this is a request that, like a persistent connection, is told when its session ends.
    is_watched: AtomicBool,
    /// The outcome of looking up the credentials that the connection came with.
    restored: OnceCell<Result<Option<Session>>>,
    changed: Notify,
}

#[derive(Default)]
enum State {
    #[default]
    Anonymous,
    /// The caller is anonymous, though it believes that it has a session.
    Expired,
    SignedIn(Session, #[expect(dead_code, reason = "held for its `Drop`")] Option<Holding>),
}

pub(crate) fn no_session() -> Error {
    Error::refusal(403, "no_session", "Sign in first")
}

pub(crate) fn session_expired() -> Error {
    Error::refusal(403, "session_expired", "The session has ended")
}

pub(crate) fn check_role(role: Option<&str>, session: &Session) -> Result<()> {
    match role.filter(|role| !session.has_role(role)) {
        Some(role) => Err(Error::refusal(403, "missing_role", format!("Requires the role {role}"))),
        None => Ok(()),
    }
}

impl Connection {
    /// The session that the connection holds now.
    pub fn session(&self) -> Option<Session> {
        match &*self.0.auth.state.lock() {
            State::SignedIn(session, _) if self.is_valid(session) => Some(session.clone()),
            _ => None,
        }
    }

    /// Has a request's subscription end with the session that the request is about to take on.
    #[cfg(feature = "http")]
    pub(crate) fn watch_session(&self) {
        self.0.auth.is_watched.store(true, SeqCst);
    }

    fn is_watched(&self) -> bool {
        self.is_persistent() || self.0.auth.is_watched.load(SeqCst)
    }

    fn is_valid(&self, session: &Session) -> bool {
        session.is_valid(&self.services().clock)
    }

    /// Gives a call the connection's session, and checks that it is what the member needs.
    #[inline]
    pub(crate) fn authorize(&self, call: &CallState, needs_session: bool, role: Option<&str>) -> Result<()> {
        if !needs_session && !self.0.auth.has_changed.load(SeqCst) {
            return Ok(());
        }
        match &*self.0.auth.state.lock() {
            State::SignedIn(session, _) if self.is_valid(session) => {
                call.set_session(Some(session.clone()));
                check_role(role, session)
            }
            _ if !needs_session => Ok(()),
            State::Anonymous => Err(no_session()),
            _ => Err(session_expired()),
        }
    }

    /// Whether the caller may have come with credentials that are yet to be looked up.
    #[inline]
    pub(crate) fn needs_restore(&self) -> bool {
        !matches!(self.0.auth.restored.get(), Some(Ok(_)))
            && (self.caller().credentials().is_some() || self.services().token_header.is_some())
    }

    /// Runs the lookup of the caller's credentials, unless another call has.
    pub(crate) async fn restore(&self, lookup: impl Future<Output = Result<Option<Session>>>) -> Result<()> {
        self.0.auth.restored.get_or_init(|| lookup).await.as_ref().map(drop).map_err(Error::clone)
    }

    /// The session that the caller came with, which may have ended since.
    pub(crate) fn first_session(&self) -> Option<&Session> {
        self.0.auth.restored.get()?.as_ref().ok()?.as_ref()
    }

    /// Takes on the session of `token`. An unknown token changes nothing.
    pub(crate) async fn present(&self, token: &str) -> Result<Option<Session>> {
        let sessions = &self.services().sessions;
        let endings = sessions.endings();
        let Some(session) = sessions.find(token).await? else { return Ok(None) };
        self.set_session(Some(session.clone()));
        if self.is_watched() && sessions.endings() != endings {
            // It may have ended after it was found and before this connection could be told.
            let again = sessions.find(token).await;
            if !matches!(again, Ok(Some(_))) {
                Arc::clone(&self.0).session_ended(session.id());
                return again;
            }
        }
        Ok(Some(session))
    }

    pub(crate) fn set_session(&self, session: Option<Session>) {
        self.change_session(session, |_| true);
    }

    /// Ends each session of this connection as it expires.
    pub(crate) async fn expire_sessions(&self) -> Infallible {
        loop {
            let changed = self.0.auth.changed.notified();
            self.change_session(None, |held| held.is_some_and(|held| !self.is_valid(held)));
            let deadline = match &*self.0.auth.state.lock() {
                State::SignedIn(session, _) => Some(session.deadline()),
                _ => None,
            };
            match deadline {
                None => changed.await,
                Some(deadline) => _ = Box::pin(self.services().clock.timeout_at(deadline, changed)).await,
            }
        }
    }

    /// Replaces the session if `condition` holds for the present one, and ends what the new one does not allow.
    fn change_session(&self, session: Option<Session>, condition: impl FnOnce(Option<&Session>) -> bool) {
        let hold = |session| self.services().sessions.hold(session, Arc::downgrade(&self.0) as Weak<dyn Holder>);
        let holding = session.as_ref().filter(|_| self.is_watched()).map(hold);
        let mut state = self.0.auth.state.lock();
        let old = if let State::SignedIn(old, _) = &*state { Some(old) } else { None };
        if !condition(old) {
            return;
        }
        let is_demoted = old.zip(session.as_ref()).is_some_and(|(old, new)| !new.covers(old));
        self.0.auth.has_changed.store(true, SeqCst);
        *state = session.clone().map_or(State::Expired, |session| State::SignedIn(session, holding));
        // The lock is still held, so that no subscription passes its access check in between.
        self.end_subscriptions(|subscription, role| match (subscription.session(), &session) {
            (None, _) => Ok(()),
            (Some(old), Some(new)) if old.user() == new.user() => check_role(role, new),
            (Some(_), _) => Err(session_expired()),
        });
        if self.is_watched() {
            self.services().rooms.set_user(self.id(), session.as_ref().map(|session| session.user()), is_demoted);
        }
        drop(state);
        self.0.auth.changed.notify_waiters();
    }
}

impl Holder for ConnectionInner {
    fn session_ended(self: Arc<Self>, id: SessionId) {
        Connection(self).change_session(None, |held| held.is_some_and(|held| held.id() == id));
    }

    fn session_changed(self: Arc<Self>, old: &Session, new: Session) {
        let (connection, is_demoted) = (Connection(self), !new.covers(old));
        connection.change_session(Some(new), |held| {
            let is_held = held.is_some_and(|held| held.is(old));
            // A handler may have checked the lost role by itself, so every subscription has to be opened again.
            if is_held && is_demoted {
                connection.end_subscriptions(|call, _| call.session().map_or(Ok(()), |_| Err(session_expired())));
            }
            is_held
        });
    }
}
