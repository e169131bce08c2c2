use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure(rate_limit(limit = 5, window = "60s", count = "errors"))]
    fn login(&self) {}

    #[procedure(rate_limit(limit = 5, window = "60s", penalty = "double"))]
    fn logout(&self) {}

    #[procedure(rate_limit(limit = 5, window = "60s", on_store_error = "ignore"))]
    fn register(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
