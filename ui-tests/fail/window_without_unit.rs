use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure(rate_limit(limit = 5, window = "60"))]
    fn login(&self) {}

    #[procedure(rate_limit(limit = 5, window = 60))]
    fn logout(&self) {}

    #[procedure(rate_limit(limit = 5, window = "a while"))]
    fn register(&self) {}

    #[procedure(rate_limit(limit = 5, window = "15M"))]
    fn refresh(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
