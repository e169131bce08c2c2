use wrpc::unit;

const HEAVY: u32 = 10;

struct Auth;

#[unit]
impl Auth {
    #[procedure(rate_limit(limit = 5, window = "60s", cost = 6))]
    fn login(&self) {}

    #[procedure(rate_limit(limit = 5, window = "60s", algorithm = "token_bucket", burst = 2, cost = 3))]
    fn logout(&self) {}

    #[procedure(rate_limit(limit = 5, window = "60s", cost = HEAVY))]
    fn register(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
