use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure(access = "public", role = "admin")]
    fn login(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
