//! How often the hot paths allocate. A change that lowers a figure should lower it here too.

use futures_util::{Stream, stream};
use wrpc::{Caller, Router, unit};

/// How many operations warm up, and how many are then counted.
const COUNT: usize = 2000;

struct Sums;

#[unit]
impl Sums {
    #[procedure(access = "public", rate_limit(limit = 1_000_000, window = "1h"))]
    async fn add(&self, a: u32, b: u32) -> u32 {
        a + b
    }

    #[procedure(
        rate_limit(limit = 1_000_000, window = "1h"),
        rate_limit(limit = 1_000_000, window = "2h", key = "user")
    )]
    async fn multiply(&self, a: u32, b: u32) -> u32 {
        a * b
    }

    #[procedure(access = "public", rate_limit(limit = 1, window = "1h"))]
    async fn once(&self) {}

    #[subscription(access = "public", rate_limit(limit = 1_000_000, window = "1h"))]
    fn sevens(&self) -> impl Stream<Item = u32> {
        stream::repeat(7)
    }
}

/// The allocations for each answer that holds `expected`, in a signed-in caller's port. The server runs on this thread,
/// which is the one that is counted.
fn allocations(request: &str, requests_per_round: usize, expected: &str) -> f64 {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut port = runtime.block_on(async {
        let router = Router::builder().unit(Sums).clock(wrpc::Clock::manual()).build().unwrap();
        let (token, _) = router.sessions().start(wrpc::Identity::new("ada")).await.unwrap();
        let mut port = router.port(Caller::from_address([192, 0, 2, 1].into()).with_token(token)).await.unwrap();
        port.send(request).await.unwrap();
        port.recv().await.unwrap();
        port
    });
    let mut round = || {
        let mut requests = vec![request.to_owned(); requests_per_round];
        let exchanges = async {
            for _ in 0..COUNT {
                if let Some(request) = requests.pop() {
                    port.send(request).await.unwrap();
                }
                let answer = port.recv().await.unwrap();
                assert!(answer.contains(expected), "{answer}");
            }
        };
        allocation_counter::measure(|| runtime.block_on(exchanges)).count_total
    };
    round();
    // A queue that grows once is no cost of each operation.
    (round() as f64 / COUNT as f64).round()
}

/// Its context, its arguments, the futures of the pipeline and of the handler, and its answer.
const CALL: f64 = 5.0;

#[test]
fn a_limited_call() {
    let request = r#"{"type":"call","id":1,"method":"sums/add","args":{"a":2,"b":3}}"#;
    assert_eq!(allocations(request, COUNT, r#""result":5"#), CALL);
}

#[test]
fn a_session_a_second_limit_and_another_key_order_add_none() {
    let request = r#"{"args":{"b":3,"a":2},"method":"sums/multiply","id":"a-longer-id","type":"call"}"#;
    assert_eq!(allocations(request, COUNT, r#""result":6"#), CALL);
}

/// Its context, the pipeline's future, its answer, and the error with its message and the policy's name.
#[test]
fn a_refusal() {
    assert_eq!(allocations(r#"{"type":"call","id":1,"method":"sums/once"}"#, COUNT, r#""code":429"#), 6.0);
}

#[test]
fn a_value_of_a_subscription_takes_only_its_packet() {
    assert_eq!(allocations(r#"{"type":"subscribe","id":1,"method":"sums/sevens"}"#, 0, r#""data":7"#), 1.0);
}
