use tokio::io::AsyncWriteExt;
use tokio_tungstenite::tungstenite::Message;
use wrpc::{Hooks, Tls};

use super::*;
use crate::support::{LOCALHOST, start};

/// A socket that takes connections and never answers.
async fn silent() -> (TcpListener, String) {
    let listener = TcpListener::bind((LOCALHOST, 0)).await.unwrap();
    let url = format!("http://{}/api", listener.local_addr().unwrap());
    (listener, url)
}

/// A port of this test's own that refuses connections.
fn dead() -> (tokio::net::TcpSocket, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind((LOCALHOST, 0).into()).unwrap();
    let url = format!("http://{}/api", socket.local_addr().unwrap());
    (socket, url)
}

fn transport(client: &Client) -> &'static str {
    match *client.state().borrow() {
        State::Connected { transport, .. } => transport,
        ref other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_fallback_meets_the_same_bucket() {
    let (server, (_socket, nowhere)) = (Lab::new().serve().await, dead());
    let direct = ws(&server).connect().await.unwrap();
    login(&direct).await.unwrap();

    let builder = Client::builder().dial(dial::WebSocket::new(&nowhere)).dial(dial::Http::new(&nowhere));
    let fallen = builder.dial(dial::Http::new(server.url("http"))).connect().await.unwrap();
    assert_eq!((transport(&direct), transport(&fallen)), ("ws", "http"));
    login(&fallen).await.unwrap();
    assert_fails(login(&fallen).await, 429, "rate_limited");
    assert_fails(login(&direct).await, 429, "rate_limited");
}

#[tokio::test]
async fn a_server_is_told_why_its_frame_ends_a_websocket() {
    for (frame, code) in [(&b"\x81\x01\xff"[..], 1002), (b"\x82\x7f\0\0\0\x01\0\0\0\0", 1009)] {
        let (listener, url) = silent().await;
        let _client = tokio::spawn(Client::builder().dial(dial::WebSocket::new(url)).connect());
        let mut socket = tokio_tungstenite::accept_async(soon(listener.accept()).await.unwrap().0).await.unwrap();
        socket.get_mut().write_all(frame).await.unwrap();
        let close = loop {
            if let Message::Close(close) = soon(socket.next()).await.unwrap().unwrap() {
                break close;
            }
        };
        assert_eq!(u16::from(close.unwrap().code), code);
    }
}

#[tokio::test]
async fn a_transport_that_hangs_is_passed_over_in_time() {
    let (server, clock, (listener, url)) = (Lab::new().serve().await, Clock::manual(), silent().await);
    let builder = Client::builder().clock(clock.clone()).dial(dial::Http::new(url));
    let connecting = tokio::spawn(builder.dial(dial::WebSocket::new(server.url("ws"))).connect());
    let _held = soon(listener.accept()).await.unwrap();
    clock.advance(Duration::from_millis(4999));
    settle().await;
    assert!(!connecting.is_finished());
    clock.advance(Duration::from_millis(1));
    assert_eq!(transport(&soon(connecting).await.unwrap().unwrap()), "ws");
}

#[tokio::test]
async fn a_refused_handshake_is_the_servers_error() {
    let hooks =
        Hooks::new().on_connect(|_: &Context| Err(Error::new(403, "x".repeat(20_000)).with_reason("unwelcome")));
    let server = crate::support::serve(&Lab::new().builder().hooks(hooks).build().unwrap()).await;
    let (_socket, nowhere) = dead();
    let builder = Client::builder().dial(dial::WebSocket::new(nowhere)).dial(dial::WebSocket::new(server.url("ws")));
    assert_eq!(assert_fails(builder.connect().await, 403, "unwelcome").message().len(), 20_000);

    let client = ws(&server).build().unwrap();
    assert_fails(echo(&client, 1).await, 403, "unwelcome");
    assert_eq!(closed(&client).await.code(), 403);
}

#[test]
fn all_bad_settings_are_listed_at_once() {
    let zero = std::time::Duration::ZERO;
    let builder = Client::builder().max_calls(0).timeout(zero).connect_timeout(zero);
    let error = assert_fails(builder.heartbeat(zero, zero).backoff(zero, zero).build(), 500, "misconfigured");
    let settings = ["`dial`", "`max_calls`", "`timeout`", "`connect_timeout`", "`heartbeat`", "`backoff`"];
    assert!(settings.iter().all(|setting| error.message().contains(setting)), "{error}");
    let list = std::error::Error::source(&error).unwrap().downcast_ref::<wrpc::BuildError>().unwrap();
    assert_eq!(list.mistakes().len(), settings.len());
}

#[tokio::test]
async fn what_cannot_work_is_named() {
    assert_fails(Client::builder().build(), 500, "misconfigured");
    assert_fails(Client::builder().trust_pem("no certificate"), 500, "misconfigured");
    let (zero, second) = (std::time::Duration::ZERO, std::time::Duration::from_secs(1));
    let builder = || Client::builder().dial(wrpc::client::dial::Http::new("http://127.0.0.1:1/api"));
    for hasty in [builder().timeout(zero), builder().connect_timeout(zero), builder().heartbeat(second, zero)] {
        assert_fails(hasty.build(), 500, "misconfigured");
    }
    for url in ["", "127.0.0.1:1", "ftp://127.0.0.1/api", "ws://", "/api"] {
        assert_fails(Client::connect(url).await, 500, "misconfigured");
    }
    let (server, (_socket, nowhere)) = (Lab::new().serve().await, dead());
    assert_fails(ws(&server).token("a\r\nb: c").connect().await, 500, "misconfigured");
    let error = assert_fails(Client::connect(&nowhere).await, 503, "unreachable");
    assert!(error.message().contains("refused"), "{error}");
    for scheme in ["ws", "http"] {
        let error = Client::connect(&format!("{scheme}://{}/elsewhere", server.address)).await.unwrap_err();
        assert!(error.to_string().contains("404"), "{error}");
    }
}

#[tokio::test]
async fn tls_trusts_the_given_certificate_and_no_other() {
    let [own, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let tls = Tls::from_pem(own.cert.pem(), own.signing_key.serialize_pem()).unwrap();
    let server = start(Server::new(Lab::new().router()).tls(tls)).await;
    let builders: [&dyn Fn() -> Builder; 2] =
        [&|| Client::builder().dial(dial::WebSocket::new(server.url("wss"))), &|| {
            Client::builder().dial(dial::Http::new(server.url("https")))
        }];
    for builder in builders {
        let client = builder().trust_pem(own.cert.pem()).unwrap().connect().await.unwrap();
        let large = "x".repeat(1 << 20);
        assert_eq!(client.call::<String>("lab/echo", json!({ "value": large })).await.unwrap(), large);
        for doubter in [builder(), builder().trust_pem(other.cert.pem()).unwrap()] {
            let error = assert_fails(doubter.connect().await, 503, "unreachable");
            assert!(error.message().contains("certificate"), "{error}");
        }
    }
}

#[tokio::test]
async fn closing_sends_what_is_queued_and_fails_the_rest() {
    let lab = Lab::new();
    let server = lab.serve().await;
    let client = ws(&server).connect().await.unwrap();
    let (mut feed, mut said) = (client.subscribe::<u64>("lab/feed", ()).await.unwrap(), client.events(Lab::SAID));
    lab.expect(&["following"]).await;
    client.emit("lab/note", json!({ "text": "goodbye" })).await.unwrap();
    soon(client.close()).await;
    lab.expect(&["goodbye"]).await;
    assert_fails(next(&mut feed).await, 503, "disconnected");
    assert!(feed.next().await.is_none() && said.next().await.is_none());
    assert_fails(echo(&client, 1).await, 503, "disconnected");
    assert_fails(client.emit("lab/note", ()).await, 503, "disconnected");
}

#[tokio::test]
async fn the_last_handle_or_stream_takes_the_connection_with_it() {
    let lab = Lab::new();
    let noter = lab.clone();
    let hooks = Hooks::new().on_disconnect(move |_: &Context| noter.note("gone"));
    let server = crate::support::serve(&lab.builder().hooks(hooks).build().unwrap()).await;
    let client = ws(&server).on_connect(async |client| echo(&client, 1).await.map(drop)).connect().await.unwrap();
    let mut feed = client.subscribe::<u64>("lab/feed", ()).await.unwrap();
    drop(client);
    lab.expect(&["following"]).await;
    lab.log.push(7);
    assert_eq!(next(&mut feed).await.unwrap(), 7);
    drop(feed);
    lab.expect(&["gone"]).await;
}
