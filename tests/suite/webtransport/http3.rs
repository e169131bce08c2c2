//! HTTP/3 as other clients may speak it, written straight on QUIC.

use std::net::IpAddr;

use wtransport::{
    proto::{bytes::BytesWriter, headers::Headers},
    quinn::{Connection, ConnectionError, Endpoint, RecvStream, SendStream},
};

use super::router;
use crate::support::{
    LOCALHOST, soon,
    webtransport::{Host, serve},
};

/// A QUIC connection that has not begun HTTP/3.
pub(super) async fn quic(host: &Host, from: IpAddr) -> Result<Connection, ConnectionError> {
    let (client, config) = (Endpoint::client((from, 0).into()).unwrap(), host.client_config().await);
    soon(client.connect_with(config.quic_config().clone(), host.address, "localhost").unwrap()).await
}

/// The headers of a session's request, whose query has `padding` letters that compression does not shorten.
pub(super) fn headers(padding: usize) -> Vec<u8> {
    let path = format!("/api?{}", "X".repeat(padding));
    let fields = [(":method", "CONNECT"), (":protocol", "webtransport"), (":authority", "localhost"), (":path", &path)];
    Headers::from_iter(fields).generate_frame().payload().to_vec()
}

/// Sends settings and a request. If it is answered, gives the streams that must stay open.
pub(super) async fn request(quic: &Connection, headers: &[u8]) -> Option<(SendStream, SendStream, RecvStream)> {
    let mut control = soon(quic.open_uni()).await.ok()?;
    control.write_all(&[0, 4, 0]).await.ok()?;
    let (mut send, mut recv) = quic.open_bi().await.ok()?;
    let mut frame = vec![1];
    frame.put_varint((headers.len() as u32).into()).unwrap();
    soon(send.write_all(&[&frame, headers].concat())).await.ok()?;
    soon(recv.read_exact(&mut [0])).await.ok()?;
    Some((control, send, recv))
}

#[tokio::test]
async fn headers_may_have_16_kib() {
    let host = serve(&router()).await;
    let overhead = headers(16_000).len() - 16_000;
    for (size, is_taken) in [(16 << 10, true), ((16 << 10) + 1, false)] {
        let quic = quic(&host, LOCALHOST).await.unwrap();
        assert_eq!(request(&quic, &headers(size - overhead)).await.is_some(), is_taken, "{size}");
    }
}

#[tokio::test]
async fn streams_that_never_say_their_type_do_not_hide_the_control_stream() {
    let router = router();
    let host = serve(&router).await;
    let quic = quic(&host, LOCALHOST).await.unwrap();
    let _silent = quic.open_uni().await.unwrap();
    quic.open_uni().await.unwrap().finish().unwrap();
    quic.open_uni().await.unwrap().reset(0_u8.into()).unwrap();
    let _streams = request(&quic, &headers(0)).await.unwrap();
    assert_eq!(router.connections().len(), 1);
}
