use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure]
    #[event]
    fn login(&self) {}

    #[cfg_attr(unix, procedure)]
    fn logout(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
