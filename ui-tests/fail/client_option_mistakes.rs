struct Auth;

#[wrpc::unit(client = "AuthClient")]
impl Auth {
    #[procedure(client(hide))]
    fn login(&self) {}

    #[event(client(returns = u64))]
    fn typing(&self) {}
}

fn main() {}
