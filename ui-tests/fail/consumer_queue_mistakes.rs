use wrpc::unit;

struct Mail;

#[unit]
impl Mail {
    #[consumer]
    fn unnamed(&self) {}

    #[consumer(queue = "welcome mail")]
    fn spaced(&self) {}

    #[consumer(queue = "mail")]
    fn send(&self) {}

    #[consumer(queue = "mail")]
    fn archive(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Mail);
}
