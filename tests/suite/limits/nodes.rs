//! Two server processes on one Redis.

use futures_util::future::join_all;
use serde_json::json;
use tokio::process::Command;

use super::{code, count, fastify::Process};
use crate::support::{
    LOCALHOST,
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
