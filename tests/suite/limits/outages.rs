//! What callers meet while the store does not answer.

use wrpc::{Router, unit};

use super::Rig;
use crate::support::redis::Redis;

struct Fragile;

#[unit(access = "public")]
impl Fragile {
    #[procedure(rate_limit(limit = 2, window = "60s"))]
    fn local(&self) {}

    #[procedure(rate_limit(limit = 2, window = "60s", on_store_error = "allow"))]
    fn allow(&self) {}

    #[procedure(rate_limit(limit = 2, window = "60s", on_store_error = "deny"))]
    fn deny(&self) {}

    #[procedure(rate_limit(limit = 2, window = "60s", on_store_error = "deny", key = "connection", trust_key))]
    fn on_node(&self) {}
}

#[tokio::test]
async fn each_limit_follows_its_failure_rule() {
    let mut redis = Redis::start().await;
    let store = wrpc::limit::RedisStore::connect(redis.url()).await.unwrap();
    let rig = Rig::new(Router::builder().unit(Fragile).limit_store(store)).await;
    assert_eq!(rig.statuses("fragile/local", 1).await, [200]);

    redis.kill();
    assert_eq!(rig.statuses("fragile/local", 2).await, [200, 429]);
    assert_eq!(rig.statuses("fragile/allow", 3).await, [200; 3]);
    assert_eq!(rig.statuses("fragile/on_node", 3).await, [200, 200, 429]);
    rig.hit("fragile/deny").await.assert_refused(503, "limit_store_unavailable", "cannot be checked");
}
