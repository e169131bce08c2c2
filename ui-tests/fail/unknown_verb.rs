use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure(http = "post /login")]
    fn login(&self) {}

    #[procedure(http = "FETCH /logout")]
    fn logout(&self) {}

    #[procedure(http = "/register")]
    fn register(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
