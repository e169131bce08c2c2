use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure(access = "public", access = "session")]
    fn login(&self) {}

    #[procedure(rate_limit(limit = 5, window = "60s", limit = 6))]
    fn logout(&self) {}

    #[procedure(meta(tier = 1, tier = 2))]
    fn register(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
