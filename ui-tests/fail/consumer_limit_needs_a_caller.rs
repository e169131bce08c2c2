use wrpc::{limit::Policy, policy, unit};

const EACH_USER: Policy = policy!(name = "each-user", limit = 5, window = "1m", key = "user");

struct Mail;

#[unit]
impl Mail {
    #[consumer(queue = "a", rate_limit(limit = 5, window = "1m", key = "user"))]
    fn by_user(&self) {}

    #[consumer(queue = "b", rate_limit(limit = 5, window = "1m", ban = 3))]
    fn banning(&self) {}

    #[consumer(queue = "c", rate_limit(policy = EACH_USER))]
    fn shared(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Mail);
}
