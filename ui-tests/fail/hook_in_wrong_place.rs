use wrpc::unit;

fn audit(_: &wrpc::Context) -> wrpc::Result<()> {
    Ok(())
}

struct Auth;

#[unit]
impl Auth {
    #[procedure(hooks(on_connect = audit))]
    fn login(&self) {}

    #[procedure(hooks(on_subscribe = audit))]
    fn logout(&self) {}

    #[procedure(hooks(on_requests = audit))]
    fn register(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
