#![allow(unused_variables)]

use wrpc::unit;

const PER_KEY: wrpc::limit::Policy = wrpc::policy!(name = "key", limit = 5, window = "60s", key = header("x-key"));

struct Auth;

#[unit(access = "public")]
impl Auth {
    #[procedure(rate_limit(limit = 5, window = "60s", key = arg(email)))]
    fn login(&self, email: String) {}

    #[procedure(rate_limit(limit = 5, window = "60s", key = header("x-api-key")))]
    fn logout(&self, email: String) {}

    #[procedure(rate_limit(policy = PER_KEY))]
    fn register(&self, email: String) {}

    #[event(rate_limit(limit = 5, window = "60s", key = ["ip", "connection"]))]
    fn typing(&self) {}

    #[event(rate_limit(limit = 5, window = "60s", key = "connection", trust_key))]
    fn on_purpose(&self) {}

    #[event(access = "session", rate_limit(limit = 5, window = "60s", key = "connection"))]
    fn signed_in(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
