use wrpc::unit;

struct Auth;

#[unit(name = "auth.v2")]
impl Auth {
    #[procedure(name = "user/login")]
    fn login(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
