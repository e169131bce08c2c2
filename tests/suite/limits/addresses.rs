//! Which addresses are one caller, and which are left alone.

use wrpc::{Caller, Router, RouterBuilder, testing};

use super::{Rig, Sender, limit_headers, per_minute, statuses};

fn once() -> RouterBuilder {
    Router::builder().default_limit(per_minute(1))
}

async fn call_from(builder: RouterBuilder, clients: &[&str]) -> Vec<u16> {
    let rig = Rig::new(builder).await;
    statuses(clients.iter().map(|client| rig.hit("plain/a").client(client))).await
}

#[tokio::test]
async fn what_a_client_puts_before_the_proxys_entry_changes_nothing() {
    assert_eq!(call_from(once(), &["198.51.100.1, 192.0.2.7", "198.51.100.2, 192.0.2.7"]).await, [200, 429]);
}

#[tokio::test]
async fn an_untrusted_peers_forwarding_header_changes_nothing() {
    let rig = Rig::new(once().limiter(|limiter| limiter.allow_list(["192.0.2.2"]))).await;
    let calls = ["192.0.2.1", "192.0.2.2"].map(|client| rig.hit("plain/a").from([127, 0, 0, 2]).client(client));
    assert_eq!(statuses(calls).await, [200, 429]);
}

#[tokio::test]
async fn a_mapped_address_is_its_ipv4_address() {
    assert_eq!(call_from(once(), &["::ffff:192.0.2.1", "::ffff:192.0.2.2", "192.0.2.1"]).await, [200, 200, 429]);
}

#[tokio::test]
async fn ipv6_counts_by_prefix() {
    let clients = ["2001:db8:0:1::1", "2001:DB8:0:1:ffff::2", "2001:db8:0:2::1", "2001:db8:1::1"];
    assert_eq!(call_from(once(), &clients).await, [200, 429, 200, 200]);
    assert_eq!(call_from(once().limiter(|limiter| limiter.ipv6_prefix(48)), &clients).await, [200, 429, 429, 200]);
    assert_eq!(call_from(once().limiter(|limiter| limiter.ipv6_prefix(128)), &clients).await, [200; 4]);
}

#[tokio::test]
async fn the_allow_list_sees_the_whole_ipv6_address() {
    let (listed, neighbour) = ("2001:db8:0:1::1", "2001:db8:0:1::2");
    let builder = once().limiter(|limiter| limiter.allow_list([listed]));
    assert_eq!(call_from(builder, &[listed, listed, neighbour, neighbour, listed]).await, [200, 200, 200, 429, 200]);
}

#[tokio::test]
async fn the_allow_list_takes_networks_in_any_order_and_form() {
    let list = ["2001:db8:5::/48", " 192.0.2.9/29 ", "10.1.2.3", "10.0.0.0/8", "::ffff:198.51.100.0/120"];
    let rig = Rig::new(once().limiter(|limiter| limiter.allow_list(list))).await;
    for client in ["10.0.0.0", "10.255.255.255", "192.0.2.8", "::ffff:192.0.2.15", "198.51.100.77", "2001:db8:5:9::1"] {
        let reply = rig.hit("plain/a").client(client).await;
        assert_eq!((reply.status, limit_headers(&reply)), (200, vec![]), "{client}");
    }
    for client in ["9.255.255.255", "11.0.0.0", "192.0.2.7", "192.0.2.16", "2001:db8:6::1", "::1"] {
        assert_eq!(statuses([0, 1].map(|_| rig.hit("plain/a").client(client))).await, [200, 429], "{client}");
    }
}

#[tokio::test]
async fn a_caller_without_an_address_counts_by_its_name_and_cannot_pose_as_one() {
    let rig = Rig::new(once()).await;
    let passes = async |name| {
        let client = testing::connect(&rig.router, Caller::named(name)).await.unwrap();
        client.call::<()>("plain/a", ()).await.is_ok()
    };
    assert_eq!([passes("worker").await, passes("worker").await, passes("127.0.0.1").await], [true, false, true]);
    assert_eq!(rig.statuses("plain/a", 1).await, [200]);
    assert_eq!(rig.router.limiter().recent_refusals()[0].caller_name(), Some("worker"));
}
