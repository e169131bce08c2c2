use wrpc::unit;

struct Auth;

#[unit(rate_limit(limit = 5, window = "60s", key = "user"))]
impl Auth {
    #[procedure(access = "public")]
    fn login(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
