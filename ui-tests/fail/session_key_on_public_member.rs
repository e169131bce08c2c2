use wrpc::unit;

const PER_USER: wrpc::limit::Policy = wrpc::policy!(name = "user", limit = 5, window = "60s", key = "user");

struct Auth;

#[unit(access = "public")]
impl Auth {
    #[procedure(rate_limit(limit = 5, window = "60s", key = "user"))]
    fn login(&self) {}

    #[procedure(rate_limit(limit = 5, window = "60s", key = ["ip", "session"]))]
    fn logout(&self) {}

    #[procedure(rate_limit(policy = PER_USER))]
    fn register(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
