//! An echo on one data channel between two of webrtc's peers.

use std::{net::SocketAddr, sync::Arc};

use bytes::{Bytes, BytesMut};
use futures_util::{sink, stream};
use rtc::ice::mdns::MulticastDnsMode;
use tokio::sync::Notify;
use webrtc::{
    data_channel::{DataChannel, DataChannelEvent, RTCDataChannelInit},
    peer_connection::{
        PeerConnection, PeerConnectionBuilder, PeerConnectionEventHandler, RTCIceGatheringState, RTCSessionDescription,
        SettingEngineBuilder,
    },
};
use wrpc::{
    client::dial::{Wire, unreachable},
    transport::{Packet, join},
};

use crate::{
    Result,
    host::{LOOPBACK, Threads},
};

pub(crate) async fn connect(server: &Threads) -> Result<Wire> {
    let caller = Arc::new(Peer::new().await?);
    let offer = caller.describe(caller.connection.create_offer(None).await?).await?;
    let answering = server.run(async {
        let host = Peer::new().await?;
        host.connection.set_remote_description(offer).await?;
        let answer = host.describe(host.connection.create_answer(None).await?).await?;
        tokio::spawn(async move {
            while let Some(call) = host.receive().await {
                host.channel.send(Bytes::from(super::answer(&call)?).into()).await?;
            }
            Result::Ok(())
        });
        Ok(answer)
    });
    caller.connection.set_remote_description(answering.await?).await?;
    let Some(DataChannelEvent::OnOpen) = caller.channel.poll().await else {
        return Err("the data channel did not open".into());
    };
    let incoming = stream::unfold(Arc::clone(&caller), |caller| async { Some((Ok(caller.receive().await?), caller)) });
    let outgoing = sink::unfold(caller, |caller, packet: Packet| async move {
        caller.channel.send(BytesMut::from(packet.as_bytes())).await.map_err(unreachable)?;
        Ok(caller)
    });
    Ok(Wire::persistent(join(Box::pin(incoming), Box::pin(outgoing))))
}

struct Peer {
    connection: Arc<dyn PeerConnection>,
    channel: Arc<dyn DataChannel>,
    gathered: Arc<Gathered>,
}

impl Peer {
    async fn new() -> Result<Self> {
        let gathered = Arc::new(Gathered(Notify::new()));
        let settings = SettingEngineBuilder::new().with_multicast_dns_mode(MulticastDnsMode::Disabled).build();
        let builder = PeerConnectionBuilder::new().with_setting_engine(settings).with_handler(gathered.clone());
        let connection = builder.with_udp_addrs(vec![SocketAddr::new(LOOPBACK, 0)]).build().await?;
        let negotiated = RTCDataChannelInit { negotiated: Some(0), ..Default::default() };
        let channel = connection.create_data_channel("echo", Some(negotiated)).await?;
        Ok(Self { connection: Arc::new(connection), channel, gathered })
    }

    async fn describe(&self, description: RTCSessionDescription) -> Result<RTCSessionDescription> {
        self.connection.set_local_description(description).await?;
        self.gathered.0.notified().await;
        Ok(self.connection.local_description().await.ok_or("the peer has no description")?)
    }

    async fn receive(&self) -> Option<Bytes> {
        loop {
            if let DataChannelEvent::OnMessage(message) = self.channel.poll().await? {
                return Some(message.data.freeze());
            }
        }
    }
}

/// The library's task outlives a connection that is only dropped, and would weigh on later cases.
impl Drop for Peer {
    fn drop(&mut self) {
        let connection = Arc::clone(&self.connection);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { connection.close().await });
        }
    }
}

struct Gathered(Notify);

#[async_trait::async_trait]
impl PeerConnectionEventHandler for Gathered {
    async fn on_ice_gathering_state_change(&self, state: RTCIceGatheringState) {
        if state == RTCIceGatheringState::Complete {
            self.0.notify_one();
        }
    }
}
