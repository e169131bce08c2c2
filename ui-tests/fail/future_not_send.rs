use wrpc::unit;

struct Auth;

#[unit]
impl Auth {
    #[procedure]
    async fn login(&self) {
        let shared = std::rc::Rc::new(1);
        std::future::ready(()).await;
        drop(shared);
    }
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
