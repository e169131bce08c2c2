use wrpc::unit;

struct Auth;

#[unit(nmae = "auth")]
impl Auth {
    #[procedure(acess = "public")]
    fn login(&self) {}

    #[procedure(colour = "red")]
    fn logout(&self) {}

    #[procedure(rate_limit(limt = 5, window = "60s"))]
    fn register(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
