//! Two server processes on one Redis.

use futures_util::future::join_all;
use serde_json::json;
use tokio::process::Command;
use wrpc::{
    Client,
    client::dial,
    limit::{Limiter, RedisStore},
    policy,
};

use super::{code, count, fastify::Process};
use crate::support::{
    LOCALHOST, eventually,
    http::{Request, call},
    redis::Redis,
    ws::Ws,
};

async fn two_nodes(redis: &Redis) -> [Process; 2] {
    let node = async || Process::start(Command::new(env!("CARGO_BIN_EXE_limited-node")).arg(redis.url())).await;
    [node().await, node().await]
}

#[tokio::test(flavor = "multi_thread")]
async fn they_admit_exactly_the_limit_between_them() {
    let redis = Redis::start().await;
    let nodes = two_nodes(&redis).await;
    for method in ["node/sliding", "node/fixed", "node/bucket"] {
        let mut sockets = Vec::new();
        for node in nodes.iter().cycle().take(16) {
            sockets.push(Ws::open(LOCALHOST, node.address, "/api", &[]).await.unwrap());
        }
        let floods = sockets.into_iter().map(|mut socket| {
            tokio::spawn(async move {
                let mut statuses = Vec::new();
                for _ in 0..10 {
                    for id in 1..=10 {
                        socket.send(json!({"type": "call", "id": id, "method": method})).await;
                    }
                    for _ in 1..=10 {
                        statuses.push(code(&socket.receive().await) as u16);
                    }
                }
                statuses
            })
        });
        let statuses: Vec<u16> = join_all(floods).await.into_iter().flat_map(Result::unwrap).collect();
        assert_eq!((count(&statuses, 200), count(&statuses, 429)), (1000, 600), "{method}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn fifty_wrong_logins_across_them_run_the_handler_twice() {
    let redis = Redis::start().await;
    let nodes = two_nodes(&redis).await;
    let post = |node: &Process, method| Request::new(node.address, "POST", "/api").json(call(method, json!({})));

    let logins = nodes.iter().cycle().take(50).map(|node| post(node, "node/login").into_future());
    let statuses: Vec<u16> = join_all(logins).await.iter().map(|reply| reply.status).collect();
    assert_eq!((count(&statuses, 401), count(&statuses, 429)), (2, 48));

    let runs = join_all(nodes.iter().map(|node| post(node, "node/logins").into_future())).await;
    assert_eq!(runs.iter().map(|reply| reply.json()["result"].as_u64().unwrap()).sum::<u64>(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_charged_is_what_was_settled_and_the_killed_nodes_reservations() {
    const LIMIT: u64 = 1_000_000_000_000_000;
    const RESERVED: u64 = 1000;
    let redis = Redis::start().await;
    let [survivor, victim] = two_nodes(&redis).await;
    let store = RedisStore::builder(redis.url()).deadline(std::time::Duration::from_secs(30)).connect().await.unwrap();
    let limiter = Limiter::builder().store(store).build().unwrap();
    let tokens = limiter.limit(policy!(name = "tokens", limit = LIMIT, window = "1h")).unwrap();
    let is_charged = async |expected: u64| LIMIT - tokens.peek(LOCALHOST).await.unwrap().remaining() == expected;

    let connect = async |address| {
        let dialer = dial::WebSocket::new(format!("ws://{address}/api"));
        Client::builder().dial(dialer).reconnect(false).connect().await.unwrap()
    };
    let generate = async |client: &Client, tokens: u64, waits: bool| {
        let args = json!({"tokens": tokens, "waits": waits});
        let mut stream = client.subscribe::<u64>("node/generate", args).await.unwrap();
        assert_eq!(stream.next().await.unwrap().unwrap(), tokens);
        stream
    };
    // Every other call is cancelled, and each caller hangs up on its last. Costs lie on both sides of the reservation.
    let caller = async |address, number: u64| {
        let (client, mut settled) = (connect(address).await, 0);
        for call in 0..20 {
            let cost = if call % 5 == 0 { 1_000_000_000_001 } else { (number * 131 + call * 977) % (2 * RESERVED) };
            let mut stream = generate(&client, cost, call % 2 == 1).await;
            if call % 2 == 0 {
                assert!(stream.next().await.is_none());
            } else if call == 19 {
                client.close().await;
            }
            settled += cost;
        }
        settled
    };
    let race = async |nodes: [_; 2]| join_all((0..12).map(|number| caller(nodes[number % 2], number as u64))).await;

    let mut settled: u64 = race([survivor.address, victim.address]).await.into_iter().sum();
    eventually(async || is_charged(settled).await).await;

    let doomed = connect(victim.address).await;
    let open = join_all((0..7).map(|number| generate(&doomed, number * 5000, true))).await;
    let address = survivor.address;
    let (more, ()) = tokio::join!(race([address; 2]), victim.kill());
    settled += more.into_iter().sum::<u64>();
    eventually(async || is_charged(settled + open.len() as u64 * RESERVED).await).await;
}
