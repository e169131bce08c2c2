use wrpc::unit;

struct Auth;

#[unit(version = "v1")]
impl Auth {
    #[procedure(access = public)]
    fn login(&self) {}

    #[procedure(blocking = true)]
    fn logout(&self) {}

    #[procedure(rate_limit = 5)]
    fn register(&self) {}

    #[procedure(rate_limit(limit = "5", window = "60s"))]
    fn reset(&self) {}

    #[procedure(rate_limit(limit = -1, window = "60s"))]
    fn verify(&self) {}

    #[procedure(timeout = 5s)]
    fn refresh(&self) {}

    #[procedure(hooks(on_request = "audit"))]
    fn invite(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
