//! The deployment page's nginx in front of two nodes.

use std::net::IpAddr;

use serde_json::{Value, json};
use wrpc::{Client, Router, Server, client::dial, cluster::MemoryBackplane};

use super::{NEWS, node};
use crate::support::{
    Served,
    http::{Request, call},
    nginx::Nginx,
    soon, start,
    ws::Ws,
};

struct Site {
    nginx: Nginx,
    routers: [Router; 2],
    _servers: [Served; 2],
}

async fn site() -> Site {
    let backplane = MemoryBackplane::new();
    let node = async || node(Router::builder().backplane(backplane.clone())).await;
    let serve =
        async |router: &Router| start(Server::new(router.clone()).trust_proxy("127.0.0.1/32".parse().unwrap())).await;
    let routers = [node().await, node().await];
    let servers = [serve(&routers[0]).await, serve(&routers[1]).await];
    Site { nginx: Nginx::start([servers[0].address, servers[1].address]).await, routers, _servers: servers }
}

#[tokio::test]
async fn nodes_see_the_clients_address_whatever_it_claims() {
    let site = site().await;
    let post = || Request::new(site.nginx.address, "POST", "/api").from([127, 0, 0, 7]);
    for _ in 0..2 {
        let reply = post().header("x-forwarded-for", "192.0.2.9").json(call("club/address", json!({}))).await;
        assert_eq!(reply.json()["result"], "127.0.0.7");
    }
    // More than nginx takes by default.
    let large = post().json(call("club/enter", json!({"room": "x".repeat(3 << 20)}))).await;
    assert!(large.header("wrpc-version").is_some(), "{large:?}");
}

#[tokio::test]
async fn websockets_of_the_sites_own_pages_spread_over_both_nodes() {
    let site = site().await;
    let (from, origin) = (IpAddr::from([127, 0, 0, 8]), format!("http://{}", site.nginx.address));
    let mut sockets = Vec::new();
    for _ in 0..2 {
        let mut socket = Ws::open(from, site.nginx.address, "/api", &[("origin", &origin)]).await.unwrap();
        assert_eq!(socket.call("club/address", json!({})).await["result"], "127.0.0.8");
        socket.call("club/enter", json!({"room": "lobby"})).await;
        sockets.push(socket);
    }
    assert_eq!(site.routers[0].rooms().to("lobby").emit(NEWS, json!("hello")).unwrap(), 1);
    for socket in &mut sockets {
        assert_eq!(socket.receive().await["data"], "hello");
    }
    let foreign = Ws::open(from, site.nginx.address, "/api", &[("origin", "https://example.com")]).await;
    assert_eq!(foreign.unwrap_err().status, 403);
}

#[tokio::test]
async fn a_channel_stays_on_its_node_and_its_events_are_not_held_back() {
    let site = site().await;
    let dial = dial::Sse::new(format!("http://{}/api", site.nginx.address));
    let client = Client::builder().dial(dial).reconnect(false).connect().await.unwrap();
    let mut news = client.events(NEWS);
    for _ in 0..10 {
        client.call::<Value>("club/enter", json!({"room": "lobby"})).await.unwrap();
    }
    for router in &site.routers {
        router.rooms().to("lobby").emit(NEWS, json!("hello")).unwrap();
        assert_eq!(soon(news.next()).await.unwrap().unwrap(), "hello");
    }
}
