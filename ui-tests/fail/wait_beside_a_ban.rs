use wrpc::unit;

struct Search;

#[unit]
impl Search {
    #[procedure(rate_limit(limit = 5, window = "1s", wait = "2s", ban = 3))]
    fn find(&self) {}
}

fn main() {}
