use wrpc::{Stream, unit};

struct SignIn;

struct Auth;

#[unit]
impl Auth {
    #[subscription]
    fn sign_ins(&self) -> Box<dyn Stream<Item = SignIn> + Send + Unpin> {
        unimplemented!()
    }

    #[subscription]
    fn sign_outs(&self) -> Box<dyn Stream<Item = Result<u64, String>> + Send + Unpin> {
        unimplemented!()
    }
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
