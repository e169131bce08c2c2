use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure(max_open = 3)]
    fn login(&self) {}

    #[event(abort_on_cancel)]
    fn logout(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
