use wrpc::unit;

struct Auth;

#[unit(emits(confirm(lossy, answer = bool) = String, cursor(losy) = u8, signed_in))]
impl Auth {
    #[procedure]
    fn login(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
