//! The unit that the suite calls.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use futures_util::{Stream, StreamExt, stream};
use wrpc::{Context, Error, Identity, Result, Tracked, unit};

use crate::support::peer::{Gate, Journal};

#[derive(Default)]
pub(crate) struct Lab {
    pub(crate) gate: Gate,
    pub(crate) journal: Journal,
    pub(crate) produced: AtomicU64,
}

/// Lets a test see the refusal of something that has no answer.
fn note_refusal(cx: &Context, error: &Error) {
    cx.state::<Lab>().unwrap().journal.note(error.code());
}

#[unit(access = "public", emits(said = String, moved(lossy) = String, confirm(answer = bool) = String))]
impl Lab {
    #[procedure]
    fn echo(&self, text: String) -> String {
        text
    }

    #[procedure]
    fn fail(&self, code: u16) -> Result<()> {
        Err(Error::new(code, "a secret").with_reason("on_purpose"))
    }

    #[procedure]
    async fn wait(&self, cx: &Context) -> bool {
        self.journal.note("started");
        tokio::select! {
            () = self.gate.pass() => {}
            () = cx.cancelled() => self.journal.note("cancelled"),
        }
        true
    }

    #[procedure(rate_limit(limit = 5, window = "60s"))]
    fn limited(&self) {
        self.journal.note("ran");
    }

    #[procedure(concurrency_limit(limit = 1))]
    async fn alone(&self, cx: &Context) -> bool {
        self.wait(cx).await
    }

    #[procedure(rate_limit(limit = 1, window = "60s", wait = "60s"))]
    fn paced(&self) {}

    #[event(rate_limit(limit = 5, window = "60s"), hooks(on_error = note_refusal))]
    fn limited_event(&self) {
        self.journal.note("ran");
    }

    #[subscription(rate_limit(limit = 5, window = "60s"))]
    fn limited_feed(&self) -> impl Stream<Item = u32> {
        stream::iter(0..10)
    }

    #[procedure]
    async fn sign_in(&self, cx: &Context, user: String) -> Result<String> {
        cx.sign_in(Identity::new(user)).await
    }

    #[procedure(access = "session")]
    fn me(&self, cx: &Context) -> Result<String> {
        Ok(cx.require_session()?.user().into())
    }

    #[subscription(access = "session")]
    fn inbox(&self) -> impl Stream<Item = u32> {
        stream::iter([1]).chain(stream::pending())
    }

    #[procedure]
    fn join(&self, cx: &Context) -> Result<bool> {
        cx.join("room")
    }

    #[event]
    fn say(&self, cx: &Context, text: String, lossy: bool) -> Result<()> {
        cx.others_in("room").emit(if lossy { Self::MOVED } else { Self::SAID }, text).map(drop)
    }

    #[procedure]
    async fn confirmed(&self, cx: &Context, question: String) -> Result<bool> {
        cx.connection().ask(Self::CONFIRM, question).await
    }

    #[subscription]
    fn count(&self, cx: &Context, to: u32, fail: bool) -> impl Stream<Item = Result<Tracked<u32>>> {
        let from = cx.last_event_id().map_or(0, |id| id.parse::<u32>().unwrap() + 1);
        let failure = fail.then(|| Err(Error::new(409, "failed")));
        stream::iter((from..to).map(|value| Ok(Tracked::new(value, value))).chain(failure))
    }

    #[subscription(max_open = 1)]
    fn endless(&self, size: usize) -> impl Stream<Item = (u64, String)> {
        stream::repeat_with(move || (self.produced.fetch_add(1, SeqCst), "x".repeat(size)))
    }
}
