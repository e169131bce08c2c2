use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[event]
    fn typing(&self) -> bool {
        true
    }

    #[event]
    async fn seen(&self) -> wrpc::Result<u64> {
        Ok(1)
    }
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
