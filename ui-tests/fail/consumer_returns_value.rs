use wrpc::unit;

struct Mail;

#[unit]
impl Mail {
    #[consumer(queue = "send")]
    fn send(&self) -> bool {
        true
    }
}

fn main() {
    let _ = wrpc::Router::builder().unit(Mail);
}
