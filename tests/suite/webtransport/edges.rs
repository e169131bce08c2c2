//! Each of the transport's limits, just below and just above.

use std::{
    io,
    net::UdpSocket,
    pin::Pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use serde_json::json;
use wrpc::{Clock, Server};
use wtransport::quinn::{self, ConnectionError, Runtime, TokioRuntime};

use super::{
    Lab,
    http3::{headers, quic, request},
    pass, router,
};
use crate::support::{
    LOCALHOST, eventually, soon,
    webtransport::{Session, bind, framed, serve, start},
};

#[tokio::test]
async fn handshakes_of_an_address_and_in_all() {
    let host = start(Server::new(router()), bind().await.max_handshakes(3).max_handshakes_per_address(2)).await;
    let mut stalled = Vec::new();
    for (address, is_taken) in [(1, true), (1, true), (1, false), (2, true), (3, false)] {
        stalled.push(quic(&host, [127, 0, 0, address].into()).await);
        assert_eq!(stalled.last().unwrap().is_ok(), is_taken, "handshake {}", stalled.len());
    }
}

#[tokio::test]
async fn the_time_to_be_admitted() {
    let router = router();
    let host = serve(&router).await;
    let (prompt, late) = (quic(&host, LOCALHOST).await.unwrap(), quic(&host, LOCALHOST).await.unwrap());
    let _settings = soon(late.accept_uni()).await.unwrap();
    pass(&router, 9);
    assert!(request(&prompt, &headers(0)).await.is_some());
    pass(&router, 1);
    assert!(matches!(soon(late.closed()).await, ConnectionError::ApplicationClosed(_)));
}

#[tokio::test]
async fn the_time_to_open_the_stream() {
    let router = router();
    let host = serve(&router).await;
    let connection = host.connect(host.url()).await.unwrap();
    pass(&router, 9);
    let mut session = Session::open(connection).await;
    session.ping().await;
    pass(&router, 1);
    session.ping().await;
}

#[tokio::test]
async fn the_time_for_a_message() {
    let router = router();
    let host = serve(&router).await;
    let (mut prompt, mut late) = (host.session().await, host.session().await);
    let ping = framed(0, json!({"type": "ping"}));
    let (half, rest) = ping.split_at(8);
    for session in [&mut prompt, &mut late] {
        // The pong shows that the server has the half too.
        session.write([&ping, half].concat()).await;
        session.receive().await;
    }
    pass(&router, 29);
    host.session().await.ping().await;
    prompt.write(rest).await;
    assert_eq!(prompt.receive().await["type"], "pong");
    pass(&router, 1);
    assert_eq!(late.farewell().await, 1002);
}

#[tokio::test]
async fn the_time_to_read_something() {
    let router = router();
    let host = serve(&router).await;
    let mut deaf = host.session().await;
    deaf.ping().await;
    let connection = router.connections().remove(0);
    // More than the client's window, so the server waits from the moment that it begins to write.
    connection.emit(Lab::SAID, "x".repeat(2 << 20)).unwrap();
    soon(deaf.reader.read_exact(&mut [0])).await.unwrap();
    pass(&router, 29);
    let mut other = host.session().await;
    other.ping().await;
    assert_eq!(router.connections().len(), 2);
    pass(&router, 1);
    eventually(async || router.connections().len() == 1).await;
}

#[tokio::test]
async fn a_further_stream_or_session_waits() {
    let host = serve(&router()).await;
    let mut session = host.session().await;
    session.ping().await;
    // A session's request and a session's stream are both bidirectional streams of QUIC.
    assert!(session.connection.quic_connection().open_bi().now_or_never().is_none());
}

#[tokio::test]
async fn a_sender_waits_once_a_mebibyte_is_unread() {
    let host = serve(&router()).await;
    let mut session = host.session().await;
    session.ping().await;
    let mut unread = session.connection.quic_connection().open_uni().await.unwrap();
    soon(unread.write_all(&vec![0x21; 1 << 20])).await.unwrap();
    session.ping().await;
    assert!(unread.write(&[0]).now_or_never().is_none());
}

#[tokio::test]
async fn old_datagrams_make_room_for_new_ones() {
    let router = router();
    let host = serve(&router).await;
    // Each counts 64 bytes more, so 256 of these fill the buffer. quinn's, which keeps their padding too, takes more.
    let datagram = |number: usize| {
        let event = json!({"type": "event", "name": "lab/say", "data": {"text": number.to_string(), "lossy": false}});
        format!("\0{:958}", event.to_string())
    };
    let mut listener = host.session().await;
    listener.ask(json!({"type": "call", "id": 1, "method": "lab/join"})).await;
    for (sent, first) in [(256, 0), (257, 1)] {
        // Nothing reads a session's datagrams until it has its stream.
        let connection = host.connect(host.url()).await.unwrap();
        for number in 0..sent {
            connection.send_datagram(datagram(number)).unwrap();
            listener.ping().await;
        }
        let _session = Session::open(connection).await;
        for number in first..sent {
            assert_eq!(listener.receive().await["data"], number.to_string());
        }
    }
}

/// Tokio, with its time put forward by a manual clock.
#[derive(Debug)]
struct Ahead(Clock);

impl Runtime for Ahead {
    fn new_timer(&self, deadline: Instant) -> Pin<Box<dyn quinn::AsyncTimer>> {
        TokioRuntime.new_timer(deadline)
    }

    fn spawn(&self, task: Pin<Box<dyn Future<Output = ()> + Send>>) {
        TokioRuntime.spawn(task);
    }

    fn wrap_udp_socket(&self, socket: UdpSocket) -> io::Result<Arc<dyn quinn::AsyncUdpSocket>> {
        TokioRuntime.wrap_udp_socket(socket)
    }

    fn now(&self) -> Instant {
        Instant::now() + self.0.now()
    }
}

/// QUIC keeps the server's time, but both ends go by the one idle timeout, and this client names none.
#[tokio::test]
async fn the_time_that_quic_may_be_silent() {
    let host = serve(&router()).await;
    let (mut config, mut transport) =
        (host.client_config().await.quic_config().clone(), quinn::TransportConfig::default());
    transport.max_idle_timeout(None);
    config.transport_config(transport.into());
    for (seconds, is_open) in [(25, true), (31, false)] {
        let (clock, socket) = (Clock::manual(), UdpSocket::bind((LOCALHOST, 0)).unwrap());
        let client = quinn::Endpoint::new(Default::default(), None, socket, Arc::new(Ahead(clock.clone()))).unwrap();
        let quic = soon(client.connect_with(config.clone(), host.address, "localhost").unwrap()).await.unwrap();
        let _streams = request(&quic, &headers(0)).await.unwrap();
        // Time for the last acknowledgements, which would restart the timeout.
        eventually(async || {
            let before = quic.stats().udp_rx.datagrams + quic.stats().udp_tx.datagrams;
            tokio::time::sleep(Duration::from_millis(100)).await;
            before == quic.stats().udp_rx.datagrams + quic.stats().udp_tx.datagrams
        })
        .await;
        clock.advance(Duration::from_secs(seconds));
        // This sends nothing, and wakes the connection to look at the time.
        quic.set_max_concurrent_bi_streams(0_u8.into());
        host.session().await.ping().await;
        assert_eq!(quic.close_reason(), (!is_open).then_some(ConnectionError::TimedOut));
    }
}
