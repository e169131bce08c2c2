use wrpc::unit;

struct Mail;

#[unit]
impl Mail {
    #[consumer(queue = "send", access = "public", role = "admin", http = "POST /send")]
    fn send(&self) {}

    #[procedure(attempts = 3)]
    fn resend(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Mail);
}
