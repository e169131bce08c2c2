const NONE: u32 = 0;

struct Auth<T>(T);

#[wrpc::unit]
impl<T> Auth<T> {
    #[procedure(rate_limit(limit = NONE, window = "60s"))]
    fn login(&self) {}
}

fn main() {}
