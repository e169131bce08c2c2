#![allow(unused_variables)]

use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure]
    fn login(&self, (user, password): (String, String)) {}

    #[procedure]
    fn invite(&self, users: Vec<&str>) {}

    #[procedure]
    fn rename(&self, name: &mut String) {}

    #[procedure]
    fn register(&self, #[args] form: Vec<u8>, extra: bool) {}

    #[procedure]
    fn verify(&self, code: u32, #[serde(rename = "code")] backup: u32) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
