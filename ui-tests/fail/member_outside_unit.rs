#![allow(unused_variables)]

struct Auth;

impl Auth {
    #[wrpc::procedure(access = "public")]
    fn login(&self, #[garde(email)] user: String) {}
}

fn main() {
    Auth.login(String::new());
}
