//! A call's way into rooms.

use super::{Context, signed_in::lapsed};
use crate::{Audience, Result, Rooms};

impl Context {
    /// The router's rooms.
    pub fn rooms(&self) -> &Rooms {
        self.router().rooms()
    }

    /// Puts the caller's connection in a room, and tells whether it was not there yet.
    ///
    /// It stays until it leaves, disconnects, loses a role, or stops being signed in as the same user. Over plain HTTP
    /// this is a 400.
    pub fn join(&self, room: &str) -> Result<bool> {
        self.connection().require_persistent()?;
        let joined = self.rooms().join(self.connection().id(), room)?;
        // The session that let this call in may have ended, or given way to a lesser one, while the handler ran.
        if self.session().is_some_and(|then| !self.connection().session().is_some_and(|now| now.covers(&then))) {
            self.leave(room);
            return Err(lapsed());
        }
        Ok(joined)
    }

    /// Takes the caller's connection out of a room, and tells whether it was there.
    pub fn leave(&self, room: &str) -> bool {
        self.rooms().leave(self.connection().id(), room)
    }

    /// The members of a room, except the caller's connection.
    pub fn others_in<'a>(&'a self, room: &'a str) -> Audience<'a> {
        self.rooms().to(room).except(self.connection().id())
    }
}
