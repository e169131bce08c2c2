//! The units that the tests of HTTP, WebSockets and the server call.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use wrpc::{Context, Error, Identity, Result, Router, RouterBuilder, unit};

pub(crate) fn builder() -> RouterBuilder {
    let shop = Shop { entered: AtomicUsize::new(0), door: Semaphore::new(0) };
    Router::builder().unit(shop).unit(Auth::default()).unit(Ported)
}

pub(crate) fn router() -> Router {
    builder().build().unwrap()
}

/// A router that takes messages of this size.
pub(crate) fn router_for_messages_of(bytes: usize) -> Router {
    let mut bounds = wrpc::Bounds::default();
    bounds.message_bytes = bytes;
    builder().bounds(bounds).build().unwrap()
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Order {
    Newest,
    Cheapest,
}

#[derive(Debug, Deserialize, Serialize)]
struct Range {
    least: u32,
}

#[derive(Clone)]
pub(crate) struct Tenant(pub(crate) &'static str);

pub(crate) struct Shop {
    /// How many calls of `wait` have begun.
    pub(crate) entered: AtomicUsize,
    /// Lets them end.
    pub(crate) door: Semaphore,
}

impl Shop {
    /// Waits until a call of `wait` is running.
    pub(crate) async fn occupied(router: &Router) -> &Self {
        let shop = router.state::<Self>().unwrap();
        crate::support::eventually(async || shop.entered.load(SeqCst) > 0).await;
        shop
    }
}

#[unit(access = "public")]
impl Shop {
    #[procedure]
    fn add(&self, a: i64, b: i64) -> i64 {
        a + b
    }

    #[procedure]
    fn echo(&self, text: &str) -> String {
        text.into()
    }

    #[procedure]
    fn fill(&self, bytes: usize) -> String {
        "x".repeat(bytes)
    }

    #[procedure]
    async fn wait(&self) -> &'static str {
        self.entered.fetch_add(1, SeqCst);
        self.door.acquire().await.unwrap().forget();
        "done"
    }

    #[procedure(http = "GET /limited", rate_limit(limit = 1, window = "60s"))]
    fn limited(&self) {}

    #[procedure(http = "GET /who")]
    fn who(&self, cx: &Context) -> Value {
        let caller = cx.caller();
        let headers: BTreeMap<_, _> =
            caller.headers().iter().map(|(name, value)| (name.as_str(), value.to_str().ok())).collect();
        json!({
            "address": caller.address(),
            "transport": caller.transport(),
            "user": cx.session().map(|session| session.user().to_owned()),
            "headers": headers,
            "meta": [cx.meta("app"), cx.meta("build-id")],
            "tenant": cx.get::<Tenant>().map(|tenant| tenant.0),
        })
    }

    #[procedure(http = "GET /items")]
    fn search(
        &self,
        tags: Option<Vec<String>>,
        page: Option<u8>,
        all: Option<bool>,
        order: Option<Order>,
        price: Option<Range>,
    ) -> Value {
        json!([tags, page, all, order, price])
    }

    #[procedure(http = "POST /items", status = 201)]
    fn create(&self, cx: &Context, name: String, price: f64) -> Value {
        cx.add_header(http::header::LOCATION, "/api/items/7".parse().unwrap());
        json!([name, price])
    }

    #[procedure(http = "PUT /items/{id}")]
    fn rename(&self, id: u64, name: &str, draft: Option<bool>) -> Value {
        json!([id, name, draft])
    }

    #[procedure(http = "DELETE /items/:id", status = 204)]
    fn remove(&self, id: u64) -> Result<()> {
        if id == 7 { Ok(()) } else { Err(Error::new(404, "No such item").with_reason("no_item")) }
    }

    #[procedure(http = "GET /files/{name}")]
    fn file(&self, cx: &Context, name: String) -> String {
        cx.add_header(http::header::CACHE_CONTROL, "max-age=60".parse().unwrap());
        name
    }

    #[procedure(http = "POST /sum")]
    fn sum(&self, #[args] numbers: BTreeMap<String, u32>) -> u32 {
        numbers.values().sum()
    }
}

#[derive(Default)]
pub(crate) struct Auth {
    pub(crate) attempts: AtomicUsize,
}

#[unit]
impl Auth {
    #[procedure(access = "public", rate_limit(limit = 5, window = "60s"), http = "POST /login")]
    async fn login(&self, cx: &Context, user: String, password: String) -> Result<String> {
        self.attempts.fetch_add(1, SeqCst);
        tokio::task::yield_now().await;
        if password != "right" {
            return Err(Error::new(401, "Wrong password"));
        }
        cx.sign_in(Identity::new(user)).await
    }

    #[procedure(http = "POST /logout")]
    async fn logout(&self, cx: &Context) -> Result<()> {
        cx.sign_out().await
    }
}

struct Ported;

#[unit(access = "public", three_part_args)]
impl Ported {
    #[procedure(http = "PATCH /ported/{id}")]
    fn update(&self, id: u64, tags: Vec<String>, notify: bool, name: String) -> Value {
        json!([id, tags, notify, name])
    }
}
