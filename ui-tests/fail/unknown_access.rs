use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure(access = "private")]
    fn login(&self) {}

    #[procedure(access = "Public")]
    fn logout(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
