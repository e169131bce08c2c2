//! Who gets a session, and as which caller.

use std::net::SocketAddr;

use serde_json::json;
use tokio::{net::UdpSocket, sync::watch};
use wrpc::{
    Bounds, Caller, Client, Error, Identity, Router, Server,
    client::dial::{self, Dial, Options},
};
use wtransport::{endpoint::ConnectOptions, quinn};

use super::{pass, router};
use crate::support::{
    LOCALHOST,
    peer::{call, refusal},
    soon,
    webtransport::{Host, Session, bind, framed, serve, start},
};

async fn refusal_of(dialer: dial::WebTransport, origin: Option<&str>) -> Option<Error> {
    let mut options = Options::default();
    options.headers.extend(origin.map(|origin| (http::header::ORIGIN, origin.parse().unwrap())));
    soon(dialer.dial(&options)).await.err()
}

async fn direct(host: &Host, path: &str) -> dial::WebTransport {
    dial::WebTransport::pinned(format!("https://{}{path}", host.address), host.hash().await)
}

#[tokio::test]
async fn only_own_and_listed_pages_get_a_session() {
    let host = start(Server::new(router()).allow_origin("https://app.example".parse().unwrap()), bind().await).await;
    let port = host.http.address.port();
    for (origin, allowed) in [
        (format!("http://127.0.0.1:{port}"), true),
        (format!("http://localhost:{port}"), true),
        ("https://app.example".into(), true),
        ("http://127.0.0.1:1".into(), false),
        (format!("https://foreign.example:{port}"), false),
        ("null".into(), false),
    ] {
        let refused = refusal_of(direct(&host, "/api").await, Some(&origin)).await;
        assert_eq!(refused.as_ref().and_then(Error::reason), (!allowed).then_some("foreign_origin"), "{origin}");
    }
}

/// Finds every name at one address, as a stranger's name server can.
#[derive(Debug)]
struct Rebinding(SocketAddr);

impl wtransport::config::DnsResolver for Rebinding {
    fn resolve(&self, _: &str) -> std::pin::Pin<Box<dyn wtransport::config::DnsLookupFuture>> {
        Box::pin(std::future::ready(Ok(Some(self.0))))
    }
}

#[tokio::test]
async fn a_pinned_certificate_vouches_only_for_the_announced_name() {
    let host = start(Server::new(router()), bind().await.url("https://own.example:4433/api")).await;
    assert_eq!(host.announced().await["url"], "https://own.example:4433/api");
    for (name, allowed) in [("own.example", true), ("foreign.example", false)] {
        let mut config = host.client_config().await;
        config.set_dns_resolver(Rebinding(host.address));
        let request = ConnectOptions::builder(format!("https://{name}:4433/api"));
        let client = wtransport::Endpoint::client(config).unwrap();
        let session = soon(client.connect(request.add_header("origin", format!("https://{name}")))).await;
        assert_eq!(session.is_ok(), allowed, "{name}");
    }
}

#[tokio::test]
async fn the_url_declares_headers_and_no_cookie_or_proxy_header_counts() {
    let router = router();
    let host = start(Server::new(router.clone()).trust_proxy("127.0.0.0/8".parse().unwrap()), bind().await).await;
    let (token, _) = router.sessions().start(Identity::new("ada")).await.unwrap();

    let request = ConnectOptions::builder(host.url()).add_header("cookie", format!("token={token}"));
    let mut anonymous =
        Session::open(host.connect(request.add_header("x-forwarded-for", "192.0.2.1")).await.unwrap()).await;
    assert_eq!(refusal(&anonymous.ask(call(1, "lab/me", json!({}))).await), (403, "no_session"));
    assert_eq!(router.connections()[0].caller().address(), Some(LOCALHOST));

    let pad = "é".repeat(900);
    let (headers, meta) = (json!({"Authorization": format!("Bearer {token}")}), json!({"pad": pad}));
    let declaring = host.connect(format!("{}?wrpc_h={headers}&wrpc_meta={meta}", host.url())).await.unwrap();
    assert_eq!(Session::open(declaring).await.ask(call(1, "lab/me", json!({}))).await["result"], "ada");
    assert_eq!(refusal_of(direct(&host, "/api?wrpc_meta=1").await, None).await.unwrap().reason(), Some("invalid_meta"));
    assert_eq!(refusal_of(direct(&host, "/other").await, None).await.unwrap().code(), 404);
}

#[tokio::test]
async fn the_hook_refuses_or_vouches_and_the_router_has_the_last_word() {
    let mut bounds = Bounds::default();
    bounds.connections_per_address = 1;
    let router = Router::builder().bounds(bounds).unit(super::Lab::default()).build().unwrap();
    let hook = async |caller: Caller| match caller.headers().contains_key("authorization") {
        true => Ok(caller.with_identity(Identity::new("guest"))),
        false => Err(Error::new(401, "Show a ticket")),
    };
    let host = start(Server::new(router), bind().await.admit(hook)).await;
    assert_eq!(refusal_of(host.dialer(), None).await.unwrap().message(), "Show a ticket");
    let connect = || Client::builder().dial(host.dialer()).token("ticket").connect();
    let client = connect().await.unwrap();
    assert_eq!(client.call::<String>("lab/me", ()).await.unwrap(), "guest");
    assert_eq!(connect().await.unwrap_err().reason(), Some("too_many_connections"));
}

#[tokio::test]
async fn a_handshake_that_stalls_is_counted_and_then_closed() {
    let router = router();
    let host = start(Server::new(router.clone()), bind().await.max_handshakes_per_address(1)).await;
    let (client, config) = (quinn::Endpoint::client((LOCALHOST, 0).into()).unwrap(), host.client_config().await);
    let stalled =
        soon(client.connect_with(config.quic_config().clone(), host.address, "localhost").unwrap()).await.unwrap();
    let mut stream = stalled.open_uni().await.unwrap();
    // The first of the two bytes of a stream's type.
    stream.write_all(&[0x40]).await.unwrap();
    let _settings = soon(stalled.accept_uni()).await.unwrap();
    assert!(host.connect(host.url()).await.is_err());

    pass(&router, 10);
    assert!(matches!(soon(stalled.closed()).await, quinn::ConnectionError::ApplicationClosed(_)));
    host.session().await.ping().await;
}

#[tokio::test]
async fn an_address_is_validated_and_a_session_cannot_leave_it() {
    let router = router();
    let host = serve(&router).await;
    let socket = async |last| UdpSocket::bind(SocketAddr::from(([127, 0, 0, last], 0))).await.unwrap();
    let (front, home, away) = (socket(1).await, socket(1).await, socket(2).await);
    let (url, server) = (format!("https://{}/api", front.local_addr().unwrap()), host.address);
    // How many datagrams the relay is still to send from the other address.
    let detour = watch::Sender::new(0);
    let relay = async {
        let (mut up, mut down, mut astray, mut client) = ([0; 2048], [0; 2048], [0; 2048], None);
        let mut answered = false;
        loop {
            tokio::select! {
                Ok((size, from)) = front.recv_from(&mut up) => {
                    client = Some(from);
                    let is_away = *detour.borrow() > 0;
                    detour.send_modify(|left| *left -= u32::from(is_away));
                    (if is_away { &away } else { &home }).send_to(&up[..size], server).await.unwrap();
                }
                Ok(size) = home.recv(&mut down) => {
                    let is_retry = down[0] & 0xb0 == 0xb0;
                    assert!(std::mem::replace(&mut answered, true) || is_retry, "the first answer is no Retry");
                    front.send_to(&down[..size], client.unwrap()).await.unwrap();
                }
                Ok(_) = away.recv(&mut astray) => panic!("the server followed the session to another address"),
            }
        }
    };
    let calls = async {
        let mut session = Session::open(host.connect(url).await.unwrap()).await;
        session.ping().await;
        detour.send_replace(3);
        session.write(framed(0, json!({"type": "ping"}))).await;
        assert_eq!(session.receive().await["type"], "pong");
        assert_eq!(*detour.borrow(), 0, "it was answered before it came from its own address");
    };
    tokio::select! {
        () = calls => {}
        () = relay => {}
    }
}
