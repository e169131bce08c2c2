#![allow(unused_variables)]

use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure]
    fn login(&self, #[garde(emial)] user: String, #[garde(length())] password: String) {}

    #[procedure]
    fn register(&self, #[garde(pattern("[a-z"))] user: String, password: String, #[garde(matches(pasword))] again: String) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
