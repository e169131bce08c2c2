use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure]
    fn login(&self) -> Result<u64, String> {
        Ok(1)
    }

    #[procedure]
    fn logout(&self) -> std::io::Result<()> {
        Ok(())
    }
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
