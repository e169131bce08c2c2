use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[subscription]
    fn sign_ins(&self) -> Vec<String> {
        Vec::new()
    }
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
