#![no_implicit_prelude]

use ::std::{boxed::Box, marker::Send, marker::Unpin, option::Option, result::Result::Err, string::String, vec::Vec};

const MOST: u32 = 5;
const SHARED: ::wrpc::limit::Policy = ::wrpc::policy!(name = "shared", limit = MOST, window = "1s");

struct Bare;

#[::wrpc::unit(client, schema, emits(done(lossy) = u8), meta(most = MOST), hooks(on_response = |_: &::wrpc::Context| ()))]
impl Bare {
    #[doc = ::core::concat!("A", "B")]
    #[procedure(access = "public", rate_limit(policy = SHARED), queue(concurrency = MOST as usize, timeout = "1s"))]
    async fn call(
        &self,
        #[garde(length(min = 1), pattern("a"))] _text: Option<&str>,
        #[garde(inner(range(max = 3)))] _list: Vec<u8>,
        #[serde(default)] _pair: (u8, String),
    ) {
    }

    #[event(blocking, rate_limit(limit = 1, window = "1s", key = arg(text), exempt = |_| false))]
    fn tell(&self, _text: &str) {}

    #[subscription]
    fn feed(&self) -> ::wrpc::Result<Box<dyn ::wrpc::Stream<Item = u8> + Send + Unpin>> {
        Err(::wrpc::Error::new(404, Self::DONE.name()))
    }
}

#[::core::prelude::v1::test]
fn generated_code_needs_no_prelude() {
    ::std::assert_eq!(crate::methods(Bare), ["bare/call", "bare/tell", "bare/feed"]);
}
