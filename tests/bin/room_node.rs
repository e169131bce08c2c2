//! One node of a team's room on Redis or NATS, for the tests. It prints its address when it listens.

#[path = "../suite/presence/team.rs"]
mod team;

use tokio::net::TcpListener;
use wrpc::{
    Server,
    broker::NatsBroker,
    cluster::{NatsBackplane, RedisBackplane},
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::args().nth(1).ok_or("usage: room-node REDIS_OR_NATS_URL")?;
    let router = match url.starts_with("redis") {
        true => team::on_lossy(RedisBackplane::connect(&url, "wrpc").await?),
        false => team::on_lossy(NatsBackplane::new(NatsBroker::connect(&url).await?, "wrpc")),
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    Ok(Server::new(router.build()?).serve(listener).await?)
}
