use wrpc::{limit::Policy, policy, unit};

const MAIL: Policy = policy!(name = "mail", limit = 3, window = "1h");
const EXPORTS: Policy = policy!(name = "exports", concurrency = 2);
const BOTH: Policy = policy!(name = "both", concurrency = 2, window = "1h");

struct Reports;

#[unit]
impl Reports {
    #[procedure(concurrency_limit(limit = 2, window = "1m", ban = 3))]
    fn export(&self) {}

    #[procedure(concurrency_limit(key = "user"))]
    fn print(&self) {}

    #[procedure(access = "public", concurrency_limit(limit = 2, key = "user"))]
    fn preview(&self) {}

    #[procedure(access = "public", rate_limit(limit = 5, window = "1m"), concurrency_limit(limit = 2, key = "connection"))]
    fn draft(&self) {}
}

struct Shared;

#[unit]
impl Shared {
    #[procedure(concurrency_limit(policy = MAIL))]
    fn send(&self) {}

    #[procedure(rate_limit(policy = EXPORTS))]
    fn export(&self) {}
}

fn main() {}
