//! A peer straight on the WebRTC library, which can send what the client never would.

use std::{net::SocketAddr, sync::Arc};

use rtc::ice::mdns::MulticastDnsMode;
use serde_json::{Value, json};
use webrtc::{
    data_channel::{DataChannel, DataChannelEvent, RTCDataChannelInit},
    peer_connection::{PeerConnection, PeerConnectionBuilder, PeerConnectionEventHandler, SettingEngineBuilder},
};
use wrpc::{Caller, Router};

use crate::support::{LOCALHOST, peer::Peer, soon};

/// A member of the room of the host inside the server.
pub(crate) struct Visitor(pub(crate) Peer);

impl Visitor {
    pub(crate) async fn new(router: &Router, caller: Caller) -> Self {
        let mut peer = Peer::new(router, caller).await;
        assert_eq!(peer.call("signaling/join", json!({"room": "wrpc"})).await["result"]["members"][0]["id"], "server");
        Self(peer)
    }

    pub(crate) fn packet(message: Value) -> Value {
        let data = json!({"to": "server", "room": "wrpc", "message": message});
        json!({"type": "event", "name": "signaling/signal", "data": data})
    }

    pub(crate) async fn signal(&self, message: Value) {
        self.0.send(Self::packet(message)).await;
    }

    pub(crate) async fn reply(&mut self) -> Value {
        self.0.recv().await["data"]["message"].take()
    }

    pub(crate) async fn offer(&mut self, sdp: &str) -> Value {
        self.signal(json!({"type": "description", "description": {"type": "offer", "sdp": sdp}})).await;
        self.reply().await
    }
}

pub(crate) struct RawPeer {
    connection: Box<dyn PeerConnection>,
    pub(crate) calls: Arc<dyn DataChannel>,
    pub(crate) other: Arc<dyn DataChannel>,
    /// Like Chromium's on loopback, it has no candidates.
    pub(crate) offer: String,
}

struct Unobserved;

impl PeerConnectionEventHandler for Unobserved {}

impl RawPeer {
    pub(crate) async fn new() -> Self {
        let settings = SettingEngineBuilder::new().with_multicast_dns_mode(MulticastDnsMode::Disabled).build();
        let builder = PeerConnectionBuilder::new().with_setting_engine(settings).with_handler(Arc::new(Unobserved));
        let connection = Box::new(builder.with_udp_addrs(vec![SocketAddr::new(LOCALHOST, 0)]).build().await.unwrap());
        let negotiated = |id| Some(RTCDataChannelInit { negotiated: Some(id), ..Default::default() });
        let calls = connection.create_data_channel("wrpc", negotiated(0)).await.unwrap();
        let other = connection.create_data_channel("wrpc", negotiated(1)).await.unwrap();
        let offer = connection.create_offer(None).await.unwrap();
        connection.set_local_description(offer.clone()).await.unwrap();
        Self { connection, calls, other, offer: offer.sdp }
    }

    pub(crate) async fn connect(router: &Router) -> Self {
        let peer = Self::new().await;
        peer.accept(Visitor::new(router, Caller::from_address(LOCALHOST)).await.offer(&peer.offer).await).await;
        peer
    }

    pub(crate) async fn accept(&self, mut answer: Value) {
        let description = serde_json::from_value(answer["description"].take()).unwrap();
        self.connection.set_remote_description(description).await.unwrap();
        assert!(matches!(soon(self.calls.poll()).await, Some(DataChannelEvent::OnOpen)));
    }

    pub(crate) async fn send(&self, header: u8, payload: &[u8]) {
        self.calls.send([&[header], payload].concat()[..].into()).await.unwrap();
    }

    /// The next packet, which must be one fragment, or `None` once the host has closed.
    pub(crate) async fn recv(&self) -> Option<Value> {
        loop {
            match soon(self.calls.poll()).await? {
                DataChannelEvent::OnMessage(message) => {
                    assert_eq!((message.is_string, message.data[0]), (false, 2));
                    return Some(serde_json::from_slice(&message.data[1..]).unwrap());
                }
                DataChannelEvent::OnClose => return None,
                _ => {}
            }
        }
    }

    pub(crate) async fn ping(&self) {
        self.send(2, br#"{"type":"ping"}"#).await;
        assert_eq!(self.recv().await, Some(json!({"type": "pong"})));
    }

    pub(crate) async fn close(self) {
        self.connection.close().await.unwrap();
    }
}
