use wrpc::unit;

struct Api;

#[unit]
impl Api {
    #[procedure(rate_limit(limit = 5, window = "1 month"))]
    fn silent_month(&self) {}

    #[procedure(rate_limit(limit = 5, window = "30 days", algorithm = "calendar"))]
    fn no_unit(&self) {}

    #[procedure(rate_limit(limit = 5, window = "1 day", time_zone = "Asia/Tokyo"))]
    fn no_calendar(&self) {}

    #[procedure(rate_limit(limit = 5, window = "1 day", algorithm = "calendar", time_zone = "Europe/Berln"))]
    fn no_zone(&self) {}

    #[procedure(rate_limit(limit = 5, window = "1 day", algorithm = "calendar", penalty = "restart"))]
    fn put_off(&self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Api);
}
