#![allow(unused_variables)]

use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure(http = "GET /users/{userid}")]
    fn login(&self, user_id: u64) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
