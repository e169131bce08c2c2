//! Echoes that differ from `bench/echo` in one thing each.

use std::{sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, future::BoxFuture, stream};
use tokio::sync::{Mutex, oneshot};
use wrpc::{
    __private::{Call, Output},
    Blob, Context, Error, EventLog, Feed, Next, Reply, Result, Tracked, Unit,
    descriptor::{Descriptor, Kind, UnitDescriptor},
    unit,
};
use wrpc_bench::{Bench, Payload};

use crate::profile::Profile;

fn not_banned(cx: &Context) -> Result<()> {
    if cx.caller().headers().contains_key("x-banned") { Err(Error::new(403, "Banned")) } else { Ok(()) }
}

async fn pass_through(_: &Context, next: Next<'_>) -> Result<Reply> {
    next.run().await
}

async fn admits(_: &Context, payload: &Payload) -> Result<()> {
    std::hint::black_box(payload);
    Ok(())
}

pub(crate) struct Echoes;

#[unit(emits(back = Payload, question(answer = Payload) = Payload))]
impl Echoes {
    #[procedure(rate_limit(limit = 1_000_000_000, window = "60s", key = "user"))]
    async fn session(&self, #[args] payload: Payload) -> Payload {
        payload
    }

    #[procedure(access = "public", rate_limit(limit = 1_000_000_000, window = "60s"), hooks(on_request = not_banned))]
    async fn hook(&self, #[args] payload: Payload) -> Payload {
        payload
    }

    #[procedure(access = "public", rate_limit(limit = 1_000_000_000, window = "60s"), hooks(around = pass_through))]
    async fn around(&self, #[args] payload: Payload) -> Payload {
        payload
    }

    #[procedure(access = "public", rate_limit(limit = 1_000_000_000, window = "60s"), guard = admits(payload))]
    async fn guard(&self, #[args] payload: Payload) -> Payload {
        payload
    }

    #[procedure(
        access = "public",
        rate_limit(name = "by-address", limit = 1_000_000_000, window = "60s"),
        rate_limit(name = "by-connection", limit = 1_000_000_000, window = "10s", key = "connection"),
        rate_limit(name = "in-all", limit = 1_000_000_000, window = "1h", key = "global")
    )]
    async fn limits(&self, #[args] payload: Payload) -> Payload {
        payload
    }

    #[procedure(access = "public", rate_limit(limit = 1_000_000_000, window = "60s", key = "connection", trust_key))]
    async fn apart(&self, #[args] payload: Payload) -> Payload {
        payload
    }

    #[procedure(access = "public", rate_limit(limit = 1_000_000_000, window = "60s"))]
    async fn wait(&self, #[args] payload: Payload) -> Payload {
        tokio::time::sleep(Duration::from_millis(1)).await;
        payload
    }

    #[procedure(access = "public", rate_limit(limit = 1_000_000_000, window = "60s"))]
    async fn text(&self, #[args] text: String) -> String {
        text
    }

    #[procedure(access = "public", rate_limit(limit = 1_000_000_000, window = "60s"))]
    async fn blob(&self, #[args] blob: Blob) -> Blob {
        blob
    }

    #[procedure(access = "public", rate_limit(limit = 1_000_000_000, window = "60s"))]
    async fn listen(&self, cx: &Context, #[args] payload: Payload) -> Result<Payload> {
        let mut events = cx.rooms().listen("echoes", Self::BACK);
        cx.rooms().to("echoes").emit(Self::BACK, payload)?;
        events.next().await.ok_or_else(|| Error::internal("the listener ended"))?
    }

    #[procedure(access = "public", rate_limit(limit = 1_000_000_000, window = "60s"))]
    async fn profile(
        &self,
        #[args]
        #[garde(skip)]
        profile: Profile,
    ) -> Profile {
        profile
    }

    #[procedure(access = "public", rate_limit(limit = 1_000_000_000, window = "60s"))]
    async fn validated(&self, #[args] profile: Profile) -> Profile {
        profile
    }

    #[event(access = "public", rate_limit(limit = 1_000_000_000, window = "60s"))]
    async fn forth(&self, cx: &Context, #[args] payload: Payload) -> Result<()> {
        cx.connection().emit(Self::BACK, payload).map(drop)
    }

    #[procedure(access = "public", rate_limit(limit = 1_000_000_000, window = "60s"))]
    async fn ask(&self, cx: &Context, #[args] payload: Payload) -> Result<Payload> {
        cx.connection().ask(Self::QUESTION, payload).await
    }
}

/// What a paid API or an application on several nodes adds to a call.
pub(crate) struct Paid;

const ORDERS: Feed<Payload> = Feed::new("orders");

#[unit(access = "public")]
impl Paid {
    #[procedure(rate_limit(name = "tokens", limit = 1_000_000_000_000, window = "60s", cost = 100))]
    async fn cost(&self, cx: &Context, #[args] payload: Payload) -> Result<Payload> {
        cx.set_cost("tokens", 120).map(|()| payload)
    }

    #[procedure(rate_limit(
        limit = 1_000_000_000,
        window = "1 month",
        algorithm = "calendar",
        time_zone = "Europe/Berlin"
    ))]
    async fn calendar(&self, #[args] payload: Payload) -> Payload {
        payload
    }

    #[procedure(rate_limit(limit = 1_000_000_000, window = "60s"), concurrency_limit(limit = 1000))]
    async fn lease(&self, #[args] payload: Payload) -> Payload {
        payload
    }

    #[procedure(rate_limit(limit = 1_000_000_000, window = "60s", wait = "2s"))]
    async fn patient(&self, #[args] payload: Payload) -> Payload {
        payload
    }

    #[procedure(rate_limit(name = "changed", limit = 1_000_000_000, window = "60s"))]
    async fn changed(&self, #[args] payload: Payload) -> Payload {
        payload
    }

    #[procedure(rate_limit(limit = 1_000_000_000, window = "60s"))]
    async fn push(&self, cx: &Context, #[args] payload: Payload) -> Result<Payload> {
        cx.event_log(ORDERS, 1).push(&payload).await.map(|_| payload)
    }
}

/// Each call publishes its payload as a job, and each job answers a call that waits.
#[derive(Default)]
pub(crate) struct Jobs(Mutex<Vec<oneshot::Sender<Payload>>>);

#[unit]
impl Jobs {
    #[procedure(access = "public", rate_limit(limit = 1_000_000_000, window = "60s"))]
    async fn now(&self, cx: &Context, #[args] payload: Payload) -> Result<Payload> {
        self.outcome(Self::work_queue(cx.publisher()).publish(payload)).await
    }

    #[procedure(access = "public", rate_limit(limit = 1_000_000_000, window = "60s"))]
    async fn later(&self, cx: &Context, #[args] payload: Payload) -> Result<Payload> {
        self.outcome(Self::work_queue(cx.publisher()).publish_after(Duration::from_millis(1), payload)).await
    }

    #[consumer(queue = "work", concurrency = 256)]
    async fn work(&self, #[args] payload: Payload) {
        if let Some(call) = self.0.lock().await.pop() {
            let _ = call.send(payload);
        }
    }

    async fn outcome(&self, publish: impl Future<Output = Result<()>>) -> Result<Payload> {
        let (call, outcome) = oneshot::channel();
        self.0.lock().await.push(call);
        publish.await?;
        outcome.await.map_err(Error::internal)
    }
}

/// A room with presence, and nobody who watches it.
pub(crate) struct Hall;

#[unit(access = "public", rate_limit(limit = 1_000_000_000, window = "60s"))]
impl Hall {
    #[procedure]
    fn stay(&self, cx: &Context) -> Result<bool> {
        cx.track("hall", "here").map(|()| true)
    }

    #[procedure]
    fn visit(&self, cx: &Context) -> Result<bool> {
        cx.track("hall", "here").map(|()| cx.leave("hall"))
    }
}

/// How many values a subscription to `Feeds` gets.
pub(crate) const VALUES: usize = 1000;

pub(crate) struct Feeds(pub(crate) EventLog<Payload>);

#[unit]
impl Feeds {
    #[subscription(access = "public", rate_limit(limit = 1_000_000_000, window = "60s"))]
    fn plain(&self) -> impl Stream<Item = Payload> {
        stream::repeat(Payload::with_items(1)).take(VALUES)
    }

    #[subscription(access = "public", rate_limit(limit = 1_000_000_000, window = "60s"))]
    fn replayed(&self, cx: &Context) -> Result<impl Stream<Item = Result<Tracked<Payload>>>> {
        Ok(self.0.follow(cx)?.take(VALUES))
    }
}

/// `bench/echo` under `N` names, each with its own limit. Its table is written out, as a thousand handlers would
/// take minutes to compile.
pub(crate) struct Many<const N: usize>(pub(crate) Arc<Bench>);

macro_rules! thousand_names {
    ($($digit:literal)*) => { thousand_names!(@hundreds [$($digit)*] $($digit)*) };
    (@hundreds $all:tt $($a:literal)*) => { [$(thousand_names!(@tens $a $all $all)),*] };
    (@tens $a:literal $all:tt [$($b:literal)*]) => { [$(thousand_names!(@ones $a $b $all)),*] };
    (@ones $a:literal $b:literal [$($c:literal)*]) => { [$(concat!("many/echo", $a, $b, $c)),*] };
}

pub(crate) const METHODS: &[&str] = thousand_names!(0 1 2 3 4 5 6 7 8 9).as_flattened().as_flattened();

impl<const N: usize> Unit for Many<N> {
    const DESCRIPTOR: &'static UnitDescriptor = &UnitDescriptor::new(
        "many",
        file!(),
        &const {
            let echo = Bench::DESCRIPTOR.members()[0];
            let (mut members, mut index) = ([echo; N], 0);
            while index < N {
                let member = Descriptor::new(METHODS[index], Kind::Procedure, file!());
                members[index] = member.with_access(echo.access()).with_limits(echo.limits());
                index += 1;
            }
            members
        },
    );

    fn dispatch<'a>(unit: &'a Arc<Self>, _: usize, call: Call<'a>) -> BoxFuture<'a, Result<Output>> {
        Bench::dispatch(&unit.0, 0, call)
    }
}
