//! Where sessions are kept.

use super::{Identity, SessionId};
use crate::{Eager, Result};

/// Keeps sessions. The default keeps them in this process's memory.
///
/// An error from any method reaches the caller as a 503, and is logged.
pub trait SessionStore: Send + Sync + 'static {
    /// Keeps a session at least until its [expiry](Identity::expiry), which is always set.
    fn save<'a>(&'a self, id: SessionId, identity: &'a Identity) -> Eager<'a, Result<()>>;

    /// The session with this id. It may have expired.
    fn load(&self, id: SessionId) -> Eager<'_, Result<Option<Identity>>>;

    /// Forgets one of a user's sessions.
    fn remove<'a>(&'a self, user: &'a str, id: SessionId) -> Eager<'a, Result<()>>;

    /// Forgets all of a user's sessions.
    fn remove_user<'a>(&'a self, user: &'a str) -> Eager<'a, Result<()>>;
}
