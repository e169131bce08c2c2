use wrpc::unit;

const AUTH: wrpc::limit::Policy = wrpc::policy!(name = "auth", limit = 5, window = "60s");

struct Auth;

#[unit]
impl Auth {
    #[procedure(rate_limit(policy = AUTH, limit = 10))]
    fn login(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
