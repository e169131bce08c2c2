//! Several nodes as one.

mod backplanes;
mod losses;
mod nginx;
mod rolling;
mod sessions;
mod stored;

use futures_util::{Stream, stream};
use serde_json::{Value, json};
use wrpc::{Clock, ConnectionId, Context, Event, Identity, Result, Router, RouterBuilder, unit};

use crate::support::{
    peer::{Peer, host, refusal, subscribe},
    soon,
};

const NEWS: Event<Value> = Event::new("club/news");

struct Club;

#[unit]
impl Club {
    #[procedure(access = "public")]
    fn enter(&self, cx: &Context, room: &str) -> Result<ConnectionId> {
        cx.join(room)?;
        Ok(cx.connection().id())
    }

    #[procedure(access = "public")]
    fn address(&self, cx: &Context) -> Option<String> {
        cx.caller().address().map(|address| address.to_string())
    }

    #[procedure]
    fn me(&self, cx: &Context) -> Result<String> {
        Ok(cx.require_session()?.user().into())
    }

    #[subscription]
    fn inbox(&self) -> impl Stream<Item = ()> {
        stream::pending()
    }
}

/// A node on a clock of its own, which stands still: nothing is checked again unless a test says so.
async fn node(builder: RouterBuilder) -> Router {
    let router = builder.clock(Clock::manual()).unit(Club).build().unwrap();
    soon(router.in_cluster()).await;
    router
}

async fn sign_in(router: &Router, user: &str) -> String {
    router.sessions().start(Identity::new(user)).await.unwrap().0
}

/// A connection in a room.
struct Member {
    peer: Peer,
    id: ConnectionId,
}

impl Member {
    async fn new(router: &Router, room: &str, token: &str) -> Self {
        let mut peer = Peer::new(router, host(1).with_token(token)).await;
        let id = peer.call("club/enter", json!({"room": room})).await["result"].take();
        Self { peer, id: serde_json::from_value(id).unwrap() }
    }

    /// With a subscription that needs its session.
    async fn subscribed(router: &Router, token: &str) -> Self {
        let mut member = Self::new(router, "lobby", token).await;
        member.peer.send(subscribe(1, "club/inbox", json!({}))).await;
        member.assert_signed_in().await;
        member
    }

    async fn news(&mut self) -> Value {
        let mut event = self.peer.recv().await;
        assert_eq!(event["name"], "club/news", "{event}");
        event["data"].take()
    }

    async fn assert_signed_in(&mut self) {
        let answer = self.peer.call("club/me", json!({})).await;
        assert!(answer["result"].is_string(), "{answer}");
    }

    async fn assert_ends(&mut self, router: &Router) {
        let end = self.peer.recv().await;
        assert_eq!((&end["type"], refusal(&end)), (&json!("end"), (403, "session_expired")));
        assert_eq!(refusal(&self.peer.call("club/me", json!({})).await), (403, "session_expired"));
        assert!(router.rooms().joined_by(self.id).is_empty());
    }
}
