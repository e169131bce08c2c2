use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure(rate_limit(limit = 5, window = "60s", key = "users"))]
    fn login(&self) {}

    #[procedure(rate_limit(limit = 5, window = "60s", key = cookie("id")))]
    fn logout(&self) {}

    #[procedure(rate_limit(limit = 5, window = "60s", key = arg("email")))]
    fn register(&self) {}

    #[procedure(rate_limit(limit = 5, window = "60s", key = []))]
    fn reset(&self) {}

    #[procedure(rate_limit(limit = 5, window = "60s", key = header("x api key")))]
    fn verify(&self) {}

    #[procedure(rate_limit(limit = 5, window = "60s", key = ["ip", "global"]))]
    fn refresh(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
