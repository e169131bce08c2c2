#![allow(unused_variables)]

use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure(rate_limit(limit = 5, window = "60s", key = arg(emial)))]
    fn login(&self, email: String) {}

    #[procedure(rate_limit(limit = 5, window = "60s", key = arg(email)))]
    fn register(&self, #[args] form: std::collections::HashMap<String, String>) {}

    #[procedure(rate_limit(limit = 5, window = "60s", cost = |ids| ids.len()))]
    fn delete(&self, users: Vec<u64>, force: bool) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
