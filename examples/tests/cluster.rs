//! Runs the cluster example as two processes on one Redis.

#[allow(dead_code, reason = "the suite uses the rest")]
#[path = "../../tests/suite/support"]
mod support {
    mod process;
    pub(crate) mod redis;
    pub(crate) mod wait;
}

use std::process::Stdio;

use serde_json::json;
use support::{
    redis::Redis,
    wait::{eventually, soon},
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};
use wrpc::{Client, client::dial};

async fn node(redis: &Redis) -> (Client, Child) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cluster"));
    command.args(["--listen", "127.0.0.1:0"]).env("REDIS_URL", redis.url()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    let url = format!("ws://{}/api", line.strip_prefix("Listening on http://").unwrap());
    (Client::builder().dial(dial::WebSocket::new(url)).connect().await.unwrap(), child)
}

#[tokio::test]
async fn two_nodes_share_sessions_rooms_and_limits() {
    let redis = Redis::start().await;
    let ((east, _east), (west, _west)) = (node(&redis).await, node(&redis).await);
    let token: String = east.call("chat/enter", json!({"name": "Ada"})).await.unwrap();
    west.authenticate(&token).await.unwrap();
    let mut said = west.on::<String>("chat/said");
    assert!(west.call::<bool>("chat/listen", json!({})).await.unwrap());

    let say =
        async |client: &Client| client.call::<()>("chat/say", json!({"text": "Hello"})).await.map_err(|e| e.code());
    assert_eq!(say(&east).await, Ok(()));
    assert_eq!(soon(said.next()).await.unwrap().unwrap(), "Ada: Hello");
    assert_eq!([say(&west).await, say(&east).await, say(&west).await], [Ok(()), Ok(()), Err(429)]);

    east.call::<()>("chat/leave", json!({})).await.unwrap();
    eventually(async || say(&west).await == Err(403)).await;
}
