#![deny(warnings, clippy::all, clippy::pedantic, clippy::nursery, rust_2018_idioms)]
#![deny(trivial_casts, trivial_numeric_casts, unused_qualifications, unused_results, single_use_lifetimes)]
#![deny(clippy::indexing_slicing, clippy::panic, clippy::shadow_unrelated, clippy::unwrap_used)]

use std::collections::BTreeMap;

use wrpc::{Context, Result, Stream};

const MOST: u32 = 5;

#[expect(clippy::ref_option_ref, reason = "a guard is lent each parameter as it is")]
async fn guard(cx: &Context, _: &[u8], _: &Option<&str>, _: &wrpc::Session) -> Result<()> {
    cx.sign_out().await
}

async fn is_exempt(cx: &Context, _: &[u8]) -> bool {
    cx.sign_out().await.is_ok()
}

struct Strict(u8);

#[wrpc::unit(client, schema, meta(most = MOST))]
impl Strict {
    #[procedure(rate_limit(limit = MOST, window = "1s", key = arg(name), cost = |items| items.len()))]
    async fn call(&self, cx: &Context, #[garde(pattern("^[a-z]+$"))] name: &str, items: &[u8]) -> Result<usize> {
        cx.cancelled().await;
        cx.require_session().map(|_| name.len() + items.len() + usize::from(self.0))
    }

    #[procedure(guard = guard(items, note, session), rate_limit(limit = 1, window = "1s", exempt = is_exempt(items)))]
    fn guarded(&self, #[extract] session: wrpc::Session, items: &[u8], note: Option<&str>) {
        drop((self.0, session, items, note));
    }

    #[deprecated]
    #[procedure(blocking)]
    fn old(&self, #[serde(default)] mut map: BTreeMap<String, u8>) -> Option<u8> {
        map.insert(String::new(), self.0)
    }

    #[subscription]
    fn feed(&self) -> Result<Box<dyn Stream<Item = u8> + Send + Unpin>> {
        Err(wrpc::Error::new(404, self.0.to_string()))
    }
}

struct Vacant;

#[wrpc::unit]
impl Vacant {}

#[test]
fn generated_code_trips_no_lint() {
    assert_eq!(crate::methods(Strict(0)), ["strict/call", "strict/guarded", "strict/old", "strict/feed"]);
    assert!(crate::methods(Vacant).is_empty());
}
