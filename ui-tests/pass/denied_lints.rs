#![deny(warnings, clippy::all, clippy::pedantic, clippy::nursery, rust_2018_idioms)]
#![deny(trivial_casts, trivial_numeric_casts, unused_qualifications, unused_results, single_use_lifetimes)]
#![deny(clippy::indexing_slicing, clippy::panic, clippy::shadow_unrelated, clippy::unwrap_used)]

use std::collections::BTreeMap;

use wrpc::{Context, Result, Stream};

const MOST: u32 = 5;

struct Strict(u8);

#[wrpc::unit(client, schema, meta(most = MOST))]
impl Strict {
    #[procedure(rate_limit(limit = MOST, window = "1s", key = arg(name), cost = |items| items.len()))]
    async fn call(&self, cx: &Context, #[garde(pattern("^[a-z]+$"))] name: &str, items: &[u8]) -> Result<usize> {
        cx.cancelled().await;
        cx.require_session().map(|_| name.len() + items.len() + usize::from(self.0))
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
    assert_eq!(crate::methods(Strict(0)), ["strict/call", "strict/old", "strict/feed"]);
    assert!(crate::methods(Vacant).is_empty());
}
