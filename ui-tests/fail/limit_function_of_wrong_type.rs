use wrpc::unit;

fn is_staff(_: &wrpc::Context) -> std::time::Duration {
    std::time::Duration::ZERO
}

struct Auth;

#[unit]
impl Auth {
    #[procedure(rate_limit(limit = 5, window = "60s", exempt = is_staff))]
    fn login(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
