#![allow(unused_variables)]

use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure(http = "GET users")]
    fn login(&self, id: u64) {}

    #[procedure(http = "GET /users/{id")]
    fn logout(&self, id: u64) {}

    #[procedure(http = "GET /users/{id}.json")]
    fn register(&self, id: u64) {}

    #[procedure(http = "GET /users//all")]
    fn reset(&self, id: u64) {}

    #[procedure(http = "GET /users?id={id}")]
    fn verify(&self, id: u64) {}

    #[procedure(http = "GET /all users")]
    fn refresh(&self, id: u64) {}

    #[procedure(http = "GET /{*id}/name")]
    fn invite(&self, id: u64) {}

    #[procedure(http = "GET /{id}/{id}")]
    fn delete(&self, id: u64) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
