#![allow(unused_variables)]

use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure(http = "GET /users/{id}")]
    fn login(&self, id: u64, name: String) {}

    #[procedure(http = "GET /users/:name")]
    fn logout(&self, id: u64, name: String) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
