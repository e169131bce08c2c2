//! For a transport whose connections are arranged over another connection, as WebRTC's are by signaling.

use std::sync::Arc;

use super::{
    Caller, Connection,
    caller::Credentials,
    load::{Amount, Slot},
};
use crate::session::Holder;

impl Connection {
    /// This connection's caller with the session that it holds now, for a second connection.
    pub(crate) fn relayed_caller(&self) -> Caller {
        let mut caller = self.caller().clone();
        caller.credentials = self.session().map(Credentials::Session);
        caller
    }

    /// Gives up a relayed session that ended before this connection could be told. Later endings reach it directly.
    pub(crate) fn confirm_session_of(&self, origin: &Self) {
        let held = self.session().map(|session| session.id());
        if let Some(ended) = held.filter(|held| Some(*held) != origin.session().map(|session| session.id())) {
            Arc::clone(&self.0).session_ended(ended);
        }
    }

    /// Whether per-address bounds count the two together.
    pub(crate) fn shares_address_with(&self, other: &Self) -> bool {
        std::ptr::eq(self.address(), other.address())
    }

    /// Keeps a shutdown waiting until the result is dropped. What a process itself retransmits is lost when it exits.
    pub(crate) fn hold_up_shutdown(&self) -> impl Send + use<> {
        Slot::reserve(self, Amount::bytes(1)).ok()
    }
}
