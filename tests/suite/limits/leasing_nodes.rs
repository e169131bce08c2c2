//! A concurrency limit of 3 on two server processes and one Redis.

use std::{fs, net::SocketAddr, path::Path, time::Duration};

use futures_util::future::join_all;
use serde_json::json;
use tokio::process::Command;
use wrpc::limit::{Claim, Limiter, OnStoreError, Policy, RedisStore};

use super::{code, count, fastify::Process};
use crate::support::{
    LOCALHOST, eventually,
    peer::{call, subscribe},
    redis::Redis,
    ws::Ws,
};

/// Calls that are answered, cancelled, or left behind by their connection. Returns the codes of the answers.
async fn race(node: SocketAddr, seed: u64) -> Vec<u16> {
    let mut codes = Vec::new();
    for round in seed..seed + 20 {
        let mut socket = Ws::open(LOCALHOST, node, "/api", &[]).await.unwrap();
        for id in 1..=3 {
            let method = if (round + id) % 2 == 0 { "node/work" } else { "node/abortable" };
            socket.send(call(id, method, json!({"millis": (round * 7 + id) % 9}))).await;
        }
        codes.push(code(&socket.receive().await) as u16);
        socket.send(json!({"type": "cancel", "id": 2 + round % 2})).await;
        for _ in 0..round % 3 {
            codes.push(code(&socket.receive().await) as u16);
        }
    }
    codes
}

async fn race_on(nodes: &[&Process]) {
    let racers = nodes.iter().cycle().zip(0..12).map(|(node, seed)| tokio::spawn(race(node.address, seed)));
    let codes: Vec<u16> = join_all(racers).await.into_iter().flat_map(Result::unwrap).collect();
    assert!(codes.iter().all(|code| [200, 429, 499].contains(code)), "{codes:?}");
    assert!(count(&codes, 200) > 0 && count(&codes, 499) > 0, "{codes:?}");
}

async fn hold(node: &Process) -> Ws {
    let mut socket = Ws::open(LOCALHOST, node.address, "/api", &[]).await.unwrap();
    socket.send(subscribe(1, "node/hold", json!({}))).await;
    assert_eq!(socket.receive().await["type"], "data");
    socket
}

fn files(directory: &Path) -> Vec<String> {
    fs::read_dir(directory).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_cancelling_and_a_killed_node_never_pass_the_cap_and_leak_nothing() {
    let (redis, directory) = (Redis::start().await, tempfile::tempdir().unwrap());
    let [running, seen] = ["running", "seen"].map(|name| directory.path().join(name));
    [&running, &seen].into_iter().for_each(|path| fs::create_dir(path).unwrap());
    let program = env!("CARGO_BIN_EXE_leasing-node");
    let start = async || Process::start(Command::new(program).arg(redis.url()).arg(directory.path())).await;
    let (survivor, victim) = (start().await, start().await);

    let store = RedisStore::builder(redis.url()).deadline(Duration::from_secs(30)).connect().await.unwrap();
    let policy = Policy::concurrency(3).name("work").on_store_error(OnStoreError::Deny);
    let limit = Limiter::builder().store(store).build().unwrap().limit(policy).unwrap();
    let has_free =
        async |free| eventually(async || limit.peek(LOCALHOST).await.is_ok_and(|it| it.remaining() == free)).await;

    race_on(&[&survivor, &victim]).await;
    has_free(3).await;

    let (kept, _lost) = (hold(&survivor).await, hold(&victim).await);
    // Dropping it sends SIGKILL.
    drop(victim);
    let lifetime = tokio::time::sleep(Claim::LIFETIME + Duration::from_secs(1));
    race_on(&[&survivor]).await;
    has_free(1).await;

    // Redis's own clock cannot be moved. By now only a lease that has been renewed still counts.
    lifetime.await;
    assert_eq!(limit.peek(LOCALHOST).await.unwrap().remaining(), 2);
    drop(kept);
    has_free(3).await;
    let [of_victim] = &files(&running)[..] else { panic!("{:?}", files(&running)) };
    fs::remove_file(running.join(of_victim)).unwrap();

    race_on(&[&survivor, &start().await]).await;
    assert_eq!(files(&seen).iter().map(|count| count.parse::<u8>().unwrap()).max(), Some(3));
}
