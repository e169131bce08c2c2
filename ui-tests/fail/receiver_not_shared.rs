use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure]
    fn login(&mut self) {}

    #[procedure]
    fn logout(self) {}

    #[procedure]
    fn refresh(self: std::sync::Arc<Self>) {}

    #[procedure]
    fn register() {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
