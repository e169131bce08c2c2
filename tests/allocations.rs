//! How often the hot paths allocate. A change that lowers a figure should lower it here too.

use futures_util::{SinkExt, Stream, StreamExt, stream};
use tokio::{net::TcpListener, runtime::Runtime};
use wrpc::{
    Caller, Context, Event, Next, Reply, Router, Server,
    client::dial::{self, Dial, Options},
    transport::Packet,
    unit,
};

/// How many operations warm up, and how many are then counted.
const COUNT: usize = 2000;

async fn pass_through(_: &Context, next: Next<'_>) -> wrpc::Result<Reply> {
    next.run().await
}

async fn is_positive(_: &Context, divisor: &u32) -> wrpc::Result<()> {
    if *divisor > 0 { Ok(()) } else { Err(wrpc::Error::new(400, "Division by zero")) }
}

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

    #[procedure(access = "public", rate_limit(limit = 1_000_000, window = "1h"), hooks(around = pass_through))]
    async fn subtract(&self, a: u32, b: u32) -> u32 {
        a - b
    }

    #[procedure(access = "public", rate_limit(limit = 1_000_000, window = "1h"), guard = is_positive(b))]
    async fn divide(&self, #[extract] _sums: wrpc::State<Self>, a: u32, b: u32) -> u32 {
        a / b
    }

    #[procedure(
        access = "public",
        rate_limit(name = "address", limit = 1_000_000, window = "1h"),
        rate_limit(name = "connection", limit = 1_000_000, window = "1h", key = "connection"),
        rate_limit(name = "all", limit = 1_000_000, window = "1 day", key = "global", algorithm = "fixed")
    )]
    async fn least(&self, a: u32, b: u32) -> u32 {
        a.min(b)
    }

    #[procedure(access = "public", rate_limit(limit = 1, window = "1h"))]
    async fn once(&self) {}

    #[procedure(access = "public", rate_limit(limit = 1_000_000, window = "1h"))]
    async fn join(&self, cx: &Context) -> wrpc::Result<bool> {
        cx.join("hall")
    }

    #[subscription(access = "public", rate_limit(limit = 1_000_000, window = "1h"))]
    fn sevens(&self) -> impl Stream<Item = u32> {
        stream::repeat(7)
    }
}

/// The server runs on this thread, which is the one that is counted.
fn server() -> (Runtime, Router) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let router = runtime.block_on(async { Router::builder().unit(Sums).clock(wrpc::Clock::manual()).build().unwrap() });
    (runtime, router)
}

/// The allocations for each of the operations in a round, after one that warms up.
fn per_operation(mut round: impl FnMut() -> u64) -> f64 {
    round();
    // A queue that grows once is no cost of each operation.
    (round() as f64 / COUNT as f64).round()
}

/// The allocations for each answer that holds `expected`, in a signed-in caller's port.
fn allocations(request: &str, requests_per_round: usize, expected: &str) -> f64 {
    let (runtime, router) = server();
    let mut port = runtime.block_on(async {
        let (token, _) = router.sessions().start(wrpc::Identity::new("ada")).await.unwrap();
        let mut port = router.port(Caller::from_address([192, 0, 2, 1].into()).with_token(token)).await.unwrap();
        port.send(request).await.unwrap();
        port.recv().await.unwrap();
        port
    });
    per_operation(|| {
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
    })
}

/// The server's allocations for each call from a client on other threads, which sends `at_once` at a time.
fn allocations_over<D: Dial>(dialer: fn(String) -> D, at_once: usize) -> f64 {
    let ((runtime, router), client) = (server(), Runtime::new().unwrap());
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/api", listener.local_addr().unwrap());
    runtime.spawn(Server::new(router).shutdown_on(std::future::pending()).serve(listener));
    per_operation(|| {
        let dialer = dialer(url.clone());
        let calls = client.spawn(async move {
            let mut wire = dialer.dial(&Options::default()).await.unwrap();
            for _ in 0..COUNT / at_once {
                wire.send_all(&mut stream::repeat(Ok(Packet::new(ADD))).take(at_once)).await.unwrap();
                for _ in 0..at_once {
                    assert_eq!(wire.next().await.unwrap().unwrap(), r#"{"type":"callback","id":1,"result":5}"#);
                }
            }
        });
        allocation_counter::measure(|| runtime.block_on(calls).unwrap()).count_total
    })
}

const ADD: &str = r#"{"type":"call","id":1,"method":"sums/add","args":{"a":2,"b":3}}"#;

/// Its context, the futures of the pipeline and of the handler, and its answer.
const CALL: f64 = 4.0;

#[test]
fn a_limited_call() {
    assert_eq!(allocations(ADD, COUNT, r#""result":5"#), CALL);
}

#[test]
fn a_session_a_second_limit_and_another_key_order_add_none() {
    let request = r#"{"args":{"b":3,"a":2},"method":"sums/multiply","id":"a-longer-id","type":"call"}"#;
    assert_eq!(allocations(request, COUNT, r#""result":6"#), CALL);
}

#[test]
fn three_named_limits_in_two_stages_add_none() {
    let request = r#"{"type":"call","id":1,"method":"sums/least","args":{"a":3,"b":2}}"#;
    assert_eq!(allocations(request, COUNT, r#""result":2"#), CALL);
}

/// The future of the hook, and the one that runs a member's hooks. The answer is not copied.
#[test]
fn an_around_hook_adds_two() {
    let request = r#"{"type":"call","id":1,"method":"sums/subtract","args":{"a":3,"b":2}}"#;
    assert_eq!(allocations(request, COUNT, r#""result":1"#), CALL + 2.0);
}

#[test]
fn an_async_guard_and_an_extractor_add_none() {
    let request = r#"{"type":"call","id":1,"method":"sums/divide","args":{"a":6,"b":2}}"#;
    assert_eq!(allocations(request, COUNT, r#""result":3"#), CALL);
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

#[test]
fn a_call_over_a_websocket() {
    assert_eq!(allocations_over(dial::WebSocket::new, 1), CALL);
}

/// The handler's future and the answer. The rest is taken over from the call before.
#[test]
fn a_pipelined_call_over_a_websocket() {
    assert_eq!(allocations_over(dial::WebSocket::new, 50), 2.0);
}

/// With those of hyper and axum.
#[test]
fn a_call_over_http() {
    assert_eq!(allocations_over(dial::Http::new, 1), 16.0);
}

#[test]
fn an_event_takes_as_much_however_many_are_in_the_room() {
    for size in [2, 20] {
        let (runtime, router) = server();
        let join = async |number| {
            let port = dial::Port::new(&router, Caller::named(format!("member {number}")));
            let mut wire = port.dial(&Options::default()).await.unwrap();
            wire.send(Packet::new(r#"{"type":"call","id":1,"method":"sums/join"}"#)).await.unwrap();
            wire.next().await.unwrap().unwrap();
            wire
        };
        let mut members: Vec<_> = (0..size).map(|number| runtime.block_on(join(number))).collect();
        let mut deliveries = async || {
            for _ in 0..COUNT {
                assert_eq!(router.rooms().to("hall").emit(Event::<u32>::new("sums/total"), 7).unwrap(), size);
                for member in &mut members {
                    assert_eq!(
                        member.next().await.unwrap().unwrap(),
                        r#"{"type":"event","name":"sums/total","data":7}"#
                    );
                }
            }
        };
        assert_eq!(per_operation(|| allocation_counter::measure(|| runtime.block_on(deliveries())).count_total), 2.0);
    }
}

/// The most memory that the server holds while it sends one event of 3 MiB to 16 readers.
fn peak_of_a_large_event<D: Dial>(dialer: fn(String) -> D) -> u64 {
    let ((runtime, router), client) = (server(), Runtime::new().unwrap());
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let dialer = dialer(format!("http://{}/api", listener.local_addr().unwrap()));
    runtime.spawn(Server::new(router.clone()).shutdown_on(std::future::pending()).serve(listener));
    let joining = client.spawn(async move {
        let mut readers = Vec::new();
        for _ in 0..16 {
            let mut wire = dialer.dial(&Options::default()).await.unwrap();
            wire.send(Packet::new(r#"{"type":"call","id":1,"method":"sums/join"}"#)).await.unwrap();
            wire.next().await.unwrap().unwrap();
            readers.push(wire);
        }
        readers
    });
    let readers = runtime.block_on(joining).unwrap();
    router.rooms().to("hall").emit(Event::<str>::new("sums/file"), &*"x".repeat(3 << 20)).unwrap();
    let reading = client.spawn(async move {
        for mut wire in readers {
            assert!(wire.next().await.unwrap().unwrap().len() > 3 << 20);
        }
    });
    allocation_counter::measure(|| runtime.block_on(reading).unwrap()).bytes_max
}

#[test]
fn a_large_event_is_not_copied_for_each_reader() {
    for peak in [peak_of_a_large_event(dial::WebSocket::new), peak_of_a_large_event(dial::Sse::new)] {
        assert!(peak < 16 << 20, "{peak}");
    }
}
