use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure(blocking)]
    async fn login(&self) {}

    #[procedure(blocking, abort_on_cancel)]
    fn logout(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
