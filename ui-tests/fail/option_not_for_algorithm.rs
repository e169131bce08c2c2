use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure(rate_limit(limit = 5, window = "60s", burst = 10))]
    fn login(&self) {}

    #[procedure(rate_limit(limit = 5, window = "60s", ban_for = "1h"))]
    fn logout(&self) {}

    #[procedure(rate_limit(limit = 5, window = "60s", algorithm = "token-bucket", burst = 10))]
    fn register(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
