//! What a handler can do with its caller's session and rooms.

use serde::Serialize;

use super::{Context, Disposition};
use crate::{
    Audience, Error, Identity, Result, Rooms, Session,
    connection::{TokenChange, no_session, session_expired},
};

/// Sessions.
impl Context {
    /// The caller's session as it was at the access check. `on_request` hooks run before that, and see none.
    pub fn session(&self) -> Option<Session> {
        self.call_state().session()
    }

    /// The caller's session, or a 403. With `access = "session"` there always is one.
    pub fn require_session(&self) -> Result<Session> {
        self.session().ok_or_else(no_session)
    }

    /// Starts a session for this caller, ends the one that it had, and returns the new token.
    ///
    /// An HTTP answer sets the token as a cookie. A persistent connection holds the session from now on; return the
    /// token if the client is to use it elsewhere.
    pub async fn sign_in(&self, identity: Identity) -> Result<String> {
        let sessions = &self.connection().services().sessions;
        let store_failed = |error: &Error| {
            if error.code() == 503 {
                self.mark(Disposition::SignInFailed);
            }
        };
        let (token, session) = sessions.start(identity).await.inspect_err(store_failed)?;
        // An authenticator's token is not this router's to end.
        let old = self.connection().session().filter(|old| old.own_token().is_none());
        let lifetime = session.deadline().saturating_sub(self.clock().now());
        self.replace_session(Some(session), TokenChange::Set { token: token.clone(), lifetime });
        if let Some(old) = old {
            sessions.end(&old).await.inspect_err(store_failed)?;
        }
        Ok(token)
    }

    /// Ends the caller's session on every connection that holds it, and clears the cookie.
    pub async fn sign_out(&self) -> Result<()> {
        if let Some(session) = self.connection().session() {
            self.connection().services().sessions.end(&session).await?;
        }
        self.replace_session(None, TokenChange::Clear);
        Ok(())
    }

    fn replace_session(&self, session: Option<Session>, token: TokenChange) {
        self.call_state().set_session(session.clone());
        self.connection().set_session(session);
        if let Some(mut head) = self.response_head() {
            head.token = Some(token);
        }
    }
}

/// Rooms.
impl Context {
    /// The router's rooms.
    pub fn rooms(&self) -> &Rooms {
        &self.connection().services().rooms
    }

    /// Puts the caller's connection in a room, and tells whether it was not there yet.
    ///
    /// It stays until it leaves, disconnects, loses a role, or stops being signed in as the same user. Over plain HTTP
    /// this is a 400, and after an [eviction](Audience::leave) during this call a 403.
    pub fn join(&self, room: &str) -> Result<bool> {
        self.connection().require_persistent()?;
        let joined = self.rooms().admit(self.connection().joiner(self.call_state()), room)?;
        self.stay_if_signed_in(room).map(|()| joined)
    }

    /// [Joins](Self::join) a room, and shows the caller in its [presence](Rooms::presence) with this data.
    ///
    /// Tracking again replaces the data. The caller is shown until it leaves the room. If subscriptions have tracked it,
    /// it also stops being shown when the last of them ends, and then leaves the room unless it has joined it too.
    ///
    /// Data of more than 4 KiB as JSON is a 413. It is a 429 if the room's list would grow past
    /// [`Bounds::message_bytes`](crate::Bounds::message_bytes). An address and the server each hold four times as many
    /// tracks as they may have connections, and more is a 429 and a 503.
    pub fn track(&self, room: &str, data: impl Serialize) -> Result<()> {
        self.connection().track(self.call_state(), room, &data)?;
        self.stay_if_signed_in(room)
    }

    /// The session that let this call in may have ended, or lost a role, while the handler ran.
    fn stay_if_signed_in(&self, room: &str) -> Result<()> {
        if self.session().is_some_and(|then| !self.connection().session().is_some_and(|now| now.covers(&then))) {
            self.leave(room);
            return Err(session_expired());
        }
        Ok(())
    }

    /// Takes the caller's connection out of a room and its presence, and tells whether it was there.
    pub fn leave(&self, room: &str) -> bool {
        self.rooms().leave(self.connection().id(), room)
    }

    /// The members of a room, except the caller's connection.
    pub fn others_in<'a>(&'a self, room: &'a str) -> Audience<'a> {
        self.rooms().to(room).except(self.connection().id())
    }
}
