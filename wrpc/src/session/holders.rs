//! The open connections that hold each user's sessions, so that ending one reaches them at once.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;

use super::{Session, SessionId};

/// Something that keeps a session between calls.
pub(crate) trait Holder: Send + Sync {
    fn session_ended(self: Arc<Self>, id: SessionId);
}

type Held = HashMap<u64, (SessionId, Weak<dyn Holder>)>;

#[derive(Default)]
pub(super) struct Holders {
    by_user: Mutex<HashMap<String, Held>>,
    serial: AtomicU64,
    endings: AtomicU64,
}

impl Holders {
    pub(super) fn add(self: &Arc<Self>, session: &Session, holder: Weak<dyn Holder>) -> Holding {
        let serial = self.serial.fetch_add(1, SeqCst);
        self.by_user.lock().entry(session.user().to_owned()).or_default().insert(serial, (session.id(), holder));
        Holding { holders: Arc::clone(self), session: session.clone(), serial }
    }

    /// Tells the holders of one of a user's sessions, or of all of them, that it has ended.
    pub(super) fn end(&self, user: &str, only: Option<SessionId>) {
        self.endings.fetch_add(1, SeqCst);
        let held: Vec<_> = self.by_user.lock().get(user).into_iter().flat_map(HashMap::values).cloned().collect();
        for (id, holder) in held {
            if let Some(holder) = holder.upgrade().filter(|_| only.is_none_or(|only| only == id)) {
                holder.session_ended(id);
            }
        }
    }

    /// A number that changes whenever a session ends.
    pub(super) fn endings(&self) -> u64 {
        self.endings.load(SeqCst)
    }
}

/// A holder's place in the list, until this is dropped.
pub(crate) struct Holding {
    holders: Arc<Holders>,
    session: Session,
    serial: u64,
}

impl Drop for Holding {
    fn drop(&mut self) {
        let mut by_user = self.holders.by_user.lock();
        let user = self.session.user();
        if by_user.get_mut(user).is_some_and(|held| held.remove(&self.serial).is_some() && held.is_empty()) {
            by_user.remove(user);
        }
    }
}
