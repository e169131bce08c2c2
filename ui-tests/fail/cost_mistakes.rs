use wrpc::unit;

struct Api;

#[unit]
impl Api {
    #[procedure(rate_limit(limit = "1GB", window = "1h", cost = "byte"))]
    fn misspelled(&self) {}

    #[procedure(rate_limit(limit = "1GB", window = "1h", cost = "bytes", count = "failures"))]
    fn given_back(&self) {}

    #[event(rate_limit(limit = "1GB", window = "1h", cost = "bytes"))]
    fn no_transfer(&self) {}

    #[procedure(rate_limit(limit = 10_000_000_000_000_000, window = "1h"))]
    fn too_large(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Api);
}
