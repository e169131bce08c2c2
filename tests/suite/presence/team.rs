//! A team's room, and a backplane that loses messages. The program `room-node` has them too.

use std::{
    collections::HashSet,
    future::ready,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
};

use futures_util::{Stream, StreamExt, future::BoxFuture, stream::BoxStream};
use serde_json::Value;
use tokio::sync::RwLock;
use wrpc::{
    Bytes, Context, Error, Identity, Presence, PresenceEvent, Result, Router, RouterBuilder, cluster::Backplane, unit,
};

pub(crate) const ROOM: &str = "team";

#[derive(Default)]
pub(crate) struct Team {
    pub(crate) removed: Mutex<HashSet<String>>,
    /// While a test holds this, a guard that has read `removed` waits before it answers.
    pub(crate) database: RwLock<()>,
}

async fn is_member(cx: &Context) -> Result<()> {
    let team = cx.state::<Team>()?;
    let is_removed = cx.session().is_some_and(|session| team.removed.lock().unwrap().contains(session.user()));
    drop(team.database.read().await);
    if is_removed { Err(Error::new(403, "Not a member").with_reason("removed")) } else { Ok(()) }
}

#[unit(access = "public", rate_limit(limit = 1_000_000, window = "1m"), emits(news = Value))]
impl Team {
    #[procedure(guard = is_member)]
    fn join(&self, cx: &Context, room: &str) -> Result<bool> {
        cx.join(room)
    }

    #[procedure(guard = is_member)]
    fn track(&self, cx: &Context, room: &str, data: Value) -> Result<()> {
        cx.track(room, data)
    }

    #[procedure]
    fn leave(&self, cx: &Context) -> bool {
        cx.leave(ROOM)
    }

    #[procedure]
    async fn sign_in(&self, cx: &Context, user: String) -> Result<String> {
        cx.sign_in(Identity::new(user)).await
    }

    /// Shows the caller for as long as it watches.
    #[subscription]
    fn online(&self, cx: &Context, data: Value) -> Result<impl Stream<Item = PresenceEvent<Value>>> {
        cx.track(ROOM, data)?;
        Ok(cx.rooms().watch_presence(ROOM))
    }

    #[subscription(guard = is_member, http = "GET /feed")]
    fn feed(&self, cx: &Context) -> impl Stream<Item = Result<Value>> {
        cx.rooms().listen(ROOM, Self::NEWS)
    }

    #[procedure]
    async fn list(&self, cx: &Context) -> Vec<Presence<Value>> {
        cx.rooms().presence(ROOM).await
    }

    #[procedure]
    fn say(&self, cx: &Context, text: Value) -> Result<usize> {
        cx.rooms().to(ROOM).emit(Self::NEWS, text)
    }

    #[procedure]
    fn remove(&self, user: String) {
        self.removed.lock().unwrap().insert(user);
    }

    #[procedure]
    async fn evict(&self, cx: &Context, user: &str) -> Result<()> {
        cx.rooms().to_user(user).leave(ROOM).await
    }

    #[procedure]
    fn lose(&self, cx: &Context, percent: u64) -> Result<()> {
        cx.state::<Arc<Faults>>().map(|faults| faults.lost_percent.store(percent, SeqCst))
    }
}

/// A node whose callers' tokens are their names.
pub(crate) fn builder() -> RouterBuilder {
    let authenticate = |user: String| ready(Ok((!user.is_empty()).then(|| Identity::new(user))));
    Router::builder().unit(Team::default()).authenticator(authenticate)
}

/// A node whose state has its `Arc<Faults>`.
pub(crate) fn on_lossy(backplane: impl Backplane) -> RouterBuilder {
    let faults = Arc::<Faults>::default();
    builder().state(Arc::clone(&faults)).backplane(Lossy(backplane, faults))
}

#[derive(Default)]
pub(crate) struct Faults {
    /// How much of what arrives is dropped.
    pub(crate) lost_percent: AtomicU64,
    /// Whether all that is published is dropped.
    pub(crate) is_mute: AtomicBool,
    arrived: AtomicU64,
}

struct Lossy<B>(B, Arc<Faults>);

impl<B: Backplane> Backplane for Lossy<B> {
    fn publish(&self, message: Bytes) -> BoxFuture<'_, Result<()>> {
        if self.1.is_mute.load(SeqCst) { Box::pin(ready(Ok(()))) } else { self.0.publish(message) }
    }

    fn subscribe(&self) -> BoxFuture<'_, Result<BoxStream<'static, Bytes>>> {
        let faults = Arc::clone(&self.1);
        let is_kept = move |_: &Bytes| {
            let roll = BuildHasherDefault::<DefaultHasher>::new().hash_one(faults.arrived.fetch_add(1, SeqCst));
            ready(roll % 100 >= faults.lost_percent.load(SeqCst))
        };
        Box::pin(async { Ok(self.0.subscribe().await?.filter(is_kept).boxed()) })
    }
}
