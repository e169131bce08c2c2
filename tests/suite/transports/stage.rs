//! One router on several transports, each of which a test reaches as the same caller, 127.0.0.1.

use std::{any::Any, collections::HashMap, sync::Arc};

use futures_util::{SinkExt, StreamExt};
use serde_json::Value;
use wrpc::{
    Caller, Client, Clock, Router, RouterBuilder,
    client::{
        Builder,
        dial::{self, Dial, Options, Wire},
    },
    transport::{Packet, webrtc::Signaling},
};

use super::lab::Lab;
use crate::support::{self, LOCALHOST};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::enum_variant_names, reason = "WebTransport is its name")]
pub(crate) enum Transport {
    Http,
    Port,
    WebSocket,
    Sse,
    WebTransport,
    WebRtc,
    NatsSession,
    NatsStateless,
}

pub(crate) struct Stage {
    pub(crate) router: Router,
    pub(crate) lab: Arc<Lab>,
    dialers: HashMap<Transport, Arc<dyn Dial>>,
    /// Servers that stop when they are dropped.
    _running: Vec<Box<dyn Any>>,
}

impl Stage {
    pub(crate) async fn start(transports: &[Transport]) -> Self {
        Self::start_with(Router::builder(), transports).await
    }

    pub(crate) async fn start_with(router: RouterBuilder, transports: &[Transport]) -> Self {
        let lab = Arc::<Lab>::default();
        let router = router.clock(Clock::manual()).shared_unit(Arc::clone(&lab));
        let router = router.unit(Signaling::host_only().public()).build().unwrap();
        let server = support::serve(&router).await;
        let (mut dialers, mut running) = (HashMap::new(), Vec::<Box<dyn Any>>::new());
        for &transport in transports {
            let dialer: Arc<dyn Dial> = match transport {
                Transport::Http => Arc::new(dial::Http::new(server.url("http"))),
                Transport::Port => Arc::new(dial::Port::new(&router, Caller::from_address(LOCALHOST))),
                Transport::WebSocket => Arc::new(dial::WebSocket::new(server.url("ws"))),
                Transport::Sse => Arc::new(dial::Sse::new(server.url("http"))),
                Transport::WebTransport => {
                    let host = support::webtransport::serve(&router).await;
                    let dialer = host.dialer();
                    running.push(Box::new(host));
                    Arc::new(dialer)
                }
                Transport::WebRtc => {
                    support::webrtc::host().serve(&router).unwrap();
                    Arc::new(dial::WebRtc::new(dial::WebSocket::new(server.url("ws"))).bind(LOCALHOST))
                }
                Transport::NatsSession | Transport::NatsStateless => {
                    // Above the router's own limit, so that it is the router that refuses.
                    let nats = support::nats::Nats::with_config("max_payload: 8MB").await;
                    let [session, stateless] = nats.serve(&router).await;
                    running.push(Box::new(nats));
                    Arc::new(if transport == Transport::NatsSession { session } else { stateless })
                }
            };
            dialers.insert(transport, dialer);
        }
        running.push(Box::new(server));
        Self { router, lab, dialers, _running: running }
    }

    /// A client that neither times out nor reconnects.
    pub(crate) fn builder(&self, transport: Transport) -> Builder {
        Client::builder().dial(Arc::clone(&self.dialers[&transport])).clock(Clock::manual()).reconnect(false)
    }

    pub(crate) async fn client(&self, transport: Transport) -> Client {
        self.builder(transport).connect().await.unwrap()
    }

    /// A wire without a client, for what no client would send.
    pub(crate) async fn raw(&self, transport: Transport) -> Raw {
        Raw(self.dialers[&transport].dial(&Options::default()).await.unwrap())
    }
}

pub(crate) struct Raw(pub(crate) Wire);

impl Raw {
    pub(crate) async fn send(&mut self, message: impl ToString) {
        self.0.send(Packet::new(message.to_string())).await.unwrap();
    }

    /// The next `count` packets, whether they come one by one or as an array.
    pub(crate) async fn packets(&mut self, count: usize) -> Vec<Value> {
        let mut packets = Vec::new();
        while packets.len() < count {
            match serde_json::from_slice(&self.0.next().await.expect("the wire ended").unwrap()).unwrap() {
                Value::Array(batch) => packets.extend(batch),
                packet => packets.push(packet),
            }
        }
        packets
    }

    pub(crate) async fn ask(&mut self, message: impl ToString) -> Value {
        self.send(message).await;
        self.packets(1).await.remove(0)
    }
}
