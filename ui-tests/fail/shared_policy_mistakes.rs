use wrpc::{limit::Policy, policy};

const NONE: u32 = 0;

const UNNAMED: Policy = policy!(limit = 5, window = "60s");
const BY_ARGUMENT: Policy = policy!(name = "a", limit = 5, window = "60s", key = arg(email), cost = weigh);
const ZERO: Policy = policy!(name = "b", limit = NONE, window = "60s");

fn main() {}
