#![allow(unused_variables)]

use wrpc::unit;

struct Password(String);
struct Form;

struct Auth;

#[unit]
impl Auth {
    #[procedure]
    async fn login(&self, user: String, password: Password, remember: bool) {}

    #[procedure]
    fn logout(&self, cx: wrpc::Context) {}

    #[procedure]
    fn register(&self, #[args] form: Form) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
