use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure]
    fn on(&self) {}

    #[procedure(name = "hooks")]
    fn list_hooks(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
