#[wrpc::unit]
struct Auth;

trait Login {
    fn login(&self);
}

#[wrpc::unit]
impl Login for Auth {
    #[procedure]
    fn login(&self) {}
}

fn main() {
    Auth.login();
}
