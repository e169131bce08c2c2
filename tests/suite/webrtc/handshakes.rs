//! Handshakes that are refused, never finish, or name addresses that are not the peer's.

use std::{
    io::ErrorKind,
    net::{TcpListener, UdpSocket},
    time::Duration,
};

use serde_json::json;
use wrpc::{Clock, limit::Policy, transport::webrtc::PeerHost};

use super::{
    builder, links, open,
    raw::{RawPeer, Visitor},
    tasks,
};
use crate::support::{
    LOCALHOST, eventually,
    peer::{self, refusal},
    webrtc::{host, start},
};

async fn an_offer() -> String {
    let peer = RawPeer::new().await;
    let offer = peer.offer.clone();
    peer.close().await;
    offer
}

#[tokio::test]
async fn a_handshake_that_never_finishes_frees_all_that_it_held() {
    let clock = Clock::manual();
    let router = builder().clock(clock.clone()).build().unwrap();
    start(&router);
    let (offer, mut visitor) = (an_offer().await, Visitor::new(&router, peer::host(1)).await);
    let before = tasks();
    for _ in 0..5 {
        assert_eq!(visitor.offer(&offer).await["description"]["type"], "answer");
    }
    eventually(async || links(&router) == 1).await;
    clock.advance(Duration::from_millis(9999));
    peer::settle().await;
    visitor.0.quiet().await;
    clock.advance(Duration::from_millis(1));
    assert_eq!(refusal(&visitor.reply().await), (408, "handshake_timeout"));
    eventually(async || links(&router) == 0 && tasks() <= before).await;
}

#[tokio::test]
async fn pending_handshakes_are_capped_per_address_and_in_all() {
    let router = builder().clock(Clock::manual()).build().unwrap();
    host().max_handshakes(3, 2).serve(&router).unwrap();
    let (offer, mut visitors, mut codes) = (an_offer().await, Vec::new(), Vec::new());
    for address in [1, 1, 1, 2, 3] {
        let mut visitor = Visitor::new(&router, peer::host(address)).await;
        codes.push(visitor.offer(&offer).await["error"]["code"].as_u64());
        visitors.push(visitor);
    }
    assert_eq!(codes, [None, None, Some(429), None, Some(503)]);

    visitors[0].signal(json!({"type": "close"})).await;
    visitors[0].0.quiet().await;
    assert_eq!(visitors[4].offer(&offer).await["description"]["type"], "answer");
}

#[tokio::test]
async fn a_link_counts_against_the_connect_policy() {
    let router = builder().connect_limit(Policy::new(3, Duration::from_secs(3600))).build().unwrap();
    let dialer = start(&router);
    open(&dialer, None).await.unwrap();
    let refusal = open(&dialer, None).await.unwrap_err();
    assert_eq!((refusal.code(), refusal.reason()), (429, Some("rate_limited")));
    assert!(refusal.details().unwrap()["retryAfterMs"].is_u64());
}

#[tokio::test]
async fn a_broken_offer_is_refused_with_its_cause() {
    let router = builder().build().unwrap();
    start(&router);
    let (offer, mut visitor) = (an_offer().await, Visitor::new(&router, peer::host(1)).await);
    let video = format!("{offer}m=video 9 UDP/TLS/RTP/SAVPF 96\r\n");
    for broken in ["", "nonsense", &video, &offer.replace("a=ice-pwd", "a=x"), &offer.replace("a=fingerprint", "a=x")] {
        assert_eq!(refusal(&visitor.offer(broken).await), (400, "handshake_failed"), "{broken}");
    }
    visitor.signal(json!({"type": "description"})).await;
    assert_eq!(refusal(&visitor.reply().await), (400, "handshake_failed"));
    eventually(async || links(&router) == 0).await;
}

#[tokio::test]
async fn a_peers_candidates_make_the_host_send_nothing() {
    for host in [host(), PeerHost::behind_nat(LOCALHOST, []).unwrap()] {
        let router = builder().build().unwrap();
        host.serve(&router).unwrap();
        let (udp, tcp) = (UdpSocket::bind((LOCALHOST, 0)).unwrap(), TcpListener::bind((LOCALHOST, 0)).unwrap());
        let decoys = [
            format!("candidate:1 1 udp 2130706431 127.0.0.1 {} typ host", udp.local_addr().unwrap().port()),
            format!(
                "candidate:2 1 tcp 2130706431 127.0.0.1 {} typ host tcptype passive",
                tcp.local_addr().unwrap().port()
            ),
        ];
        let peer = RawPeer::new().await;
        let offer = format!("{}a={}\r\na={}\r\n", peer.offer, decoys[0], decoys[1]);

        // Against another lite agent, a lite one that offers sends checks.
        let mut asker = Visitor::new(&router, peer::host(1)).await;
        asker.signal(json!({"type": "connect"})).await;
        asker.reply().await;
        let answer = offer.replace("t=0 0\r\n", "t=0 0\r\na=ice-lite\r\n").replace("actpass", "active");
        asker.signal(json!({"type": "description", "description": {"type": "answer", "sdp": answer}})).await;

        let mut offerer = Visitor::new(&router, peer::host(2)).await;
        let answer = offerer.offer(&offer).await;
        for (visitor, decoy) in
            [&asker, &offerer].into_iter().flat_map(|visitor| decoys.iter().map(move |decoy| (visitor, decoy)))
        {
            visitor.signal(json!({"type": "candidate", "candidate": {"candidate": decoy, "sdpMLineIndex": 0}})).await;
        }
        peer.accept(answer).await;
        peer.ping().await;
        asker.0.quiet().await;

        udp.set_nonblocking(true).unwrap();
        tcp.set_nonblocking(true).unwrap();
        assert_eq!(udp.recv(&mut [0; 1500]).unwrap_err().kind(), ErrorKind::WouldBlock);
        assert_eq!(tcp.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

#[tokio::test]
async fn in_a_handshake_32_signals_wait() {
    let router = builder().clock(Clock::manual()).build().unwrap();
    start(&router);
    let broken = json!({"type": "description", "description": {"type": "answer", "sdp": ""}});
    // The last is refused if it is read, and otherwise the handshake goes on waiting.
    for (count, reason) in [(32, "handshake_failed"), (33, "handshake_timeout")] {
        let mut visitor = Visitor::new(&router, peer::host(1)).await;
        let mut signals = vec![json!({"type": "candidate"}); count];
        (signals[0], signals[count - 1]) = (json!({"type": "connect"}), broken.clone());
        visitor.0.send(signals.into_iter().map(Visitor::packet).collect()).await;
        assert_eq!(visitor.reply().await["description"]["type"], "offer");
        if count > 32 {
            peer::settle().await;
            router.clock().advance(Duration::from_secs(10));
        }
        assert_eq!(refusal(&visitor.reply().await).1, reason);
    }
}
