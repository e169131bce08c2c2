use wrpc::unit;

const NONE: u32 = 0;

struct Auth;

#[unit]
impl Auth {
    #[procedure(rate_limit(limit = NONE, window = "60s"))]
    fn login(&self) {}

    #[procedure(queue(concurrency = NONE as usize))]
    fn logout(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
