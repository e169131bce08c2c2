use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure(status = 201)]
    fn login(&self) {}

    #[procedure(http = "POST /logout", status = 404)]
    fn logout(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
