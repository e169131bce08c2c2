//! The default session store.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::SystemTime,
};

use parking_lot::Mutex;

use super::{Identity, SessionId, SessionStore};
use crate::{Clock, Eager, Error, Result};

/// How many expired sessions each sign-in clears: more than it adds, and too few to be felt.
const SWEEP: usize = 8;

pub(super) struct MemorySessions {
    clock: Clock,
    capacity: usize,
    tables: Mutex<Tables>,
}

#[derive(Default)]
struct Tables {
    by_id: HashMap<SessionId, Identity>,
    by_user: HashMap<String, HashSet<SessionId>>,
    by_expiry: BTreeSet<(Option<SystemTime>, SessionId)>,
}

impl MemorySessions {
    pub(super) fn new(clock: Clock, capacity: usize) -> Self {
        Self { clock, capacity, tables: Mutex::default() }
    }
}

impl Tables {
    fn remove(&mut self, id: SessionId) {
        let Some(identity) = self.by_id.remove(&id) else { return };
        self.by_expiry.remove(&(identity.expiry(), id));
        if self.by_user.get_mut(identity.user()).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            self.by_user.remove(identity.user());
        }
    }
}

impl SessionStore for MemorySessions {
    fn save<'a>(&'a self, id: SessionId, identity: &'a Identity) -> Eager<'a, Result<()>> {
        let now = Some(self.clock.wall());
        let mut tables = self.tables.lock();
        for _ in 0..SWEEP {
            match tables.by_expiry.first() {
                Some(&(expiry, expired)) if expiry <= now => tables.remove(expired),
                _ => break,
            }
        }
        // Evicting would let anyone who can sign in sign everyone else out.
        if tables.by_id.len() >= self.capacity {
            return Eager::now(Err(Error::internal(format!(
                "all {} sessions are in use; see `max_sessions`",
                self.capacity
            ))));
        }
        tables.by_user.entry(identity.user().to_owned()).or_default().insert(id);
        tables.by_expiry.insert((identity.expiry(), id));
        tables.by_id.insert(id, identity.clone());
        Eager::now(Ok(()))
    }

    fn load(&self, id: SessionId) -> Eager<'_, Result<Option<Identity>>> {
        Eager::now(Ok(self.tables.lock().by_id.get(&id).cloned()))
    }

    fn remove<'a>(&'a self, _user: &'a str, id: SessionId) -> Eager<'a, Result<()>> {
        self.tables.lock().remove(id);
        Eager::now(Ok(()))
    }

    fn remove_user<'a>(&'a self, user: &'a str) -> Eager<'a, Result<()>> {
        let mut tables = self.tables.lock();
        for id in tables.by_user.remove(user).unwrap_or_default() {
            tables.remove(id);
        }
        Eager::now(Ok(()))
    }
}
