use wrpc::{Result, unit};

struct Auth;

#[unit]
impl Auth {
    #[procedure]
    fn login(&self) -> Result<Result<u64>> {
        Ok(Ok(1))
    }

    #[procedure]
    fn refresh(&self) -> Option<Result<u64>> {
        None
    }
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
