#![allow(unused_variables)]

use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure]
    fn login<T>(&self, user: T) {}

    #[procedure]
    fn logout(&self, user: impl AsRef<str>) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
