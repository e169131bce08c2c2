use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure(rate_limit(window = "60s"))]
    fn login(&self) {}

    #[procedure(rate_limit(limit = 5))]
    fn logout(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
