use wrpc::unit;

const NONE: u32 = 0;

struct Mail;

#[unit]
impl Mail {
    #[consumer(queue = "a", attempts = 0)]
    fn never(&self) {}

    #[consumer(queue = "b", concurrency = NONE)]
    fn idle(&self) {}

    #[consumer(queue = "c", backoff = "5m")]
    fn patient(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Mail);
}
