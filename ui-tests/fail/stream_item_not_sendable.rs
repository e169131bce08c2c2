use wrpc::{Stream, unit};

struct SignIn;

struct Auth;

#[unit]
impl Auth {
    #[subscription]
    fn sign_ins(&self) -> Box<dyn Stream<Item = SignIn> + Send + Unpin> {
        unreachable!("this case does not compile")
    }

    #[subscription]
    fn sign_outs(&self) -> Box<dyn Stream<Item = Result<u64, String>> + Send + Unpin> {
        unreachable!("this case does not compile")
    }
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
