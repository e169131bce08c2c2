use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure(access: "public")]
    fn login(&self) {}

    #[procedure(rate_limit(limit = 5 window = "60s"))]
    fn logout(&self) {}

    #[procedure(name =)]
    fn register(&self) {}

    #[procedure("login")]
    fn reset(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
