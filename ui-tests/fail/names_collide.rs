use wrpc::unit;

struct Auth;

#[unit(emits(signed_in = String, signed_in = u64))]
impl Auth {
    #[procedure]
    fn login(&self) {}

    #[event(name = "login")]
    fn logout(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
