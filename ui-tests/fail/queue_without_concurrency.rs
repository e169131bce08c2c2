use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure(queue(size = 10))]
    fn login(&self) {}

    #[procedure(queue(concurrency = 0))]
    fn logout(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
