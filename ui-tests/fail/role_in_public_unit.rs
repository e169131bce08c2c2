use wrpc::unit;

struct Auth;

#[unit(access = "public")]
impl Auth {
    #[procedure(role = "admin")]
    fn login(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
