//! An open connection as a stream of messages and a sink of packets, for either end.

use std::{sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use futures_util::{Sink, Stream, sink, stream};
use webrtc::data_channel::DataChannelEvent;

use super::{
    frames::{Reassembly, Whole, fragments},
    peer::Peer,
};
use crate::{
    Clock, Error,
    protocol::{Close, Packet},
    transport::Frame,
};

/// How long the rest of a message may take after its first fragment.
const REASSEMBLY: Duration = Duration::from_secs(60);

/// The connection closes once this, its stream and its sink are all dropped.
#[derive(Clone)]
pub(super) struct Channel {
    pub(super) peer: Arc<Peer>,
    fragment_size: usize,
}

impl Channel {
    pub(super) fn new(peer: Peer, fragment_size: usize) -> Self {
        Self { peer: Arc::new(peer), fragment_size }
    }

    /// Whole messages of at most `most_bytes`, and then a [`Frame::Closed`].
    pub(super) fn incoming(&self, most_bytes: usize, clock: Clock) -> impl Stream<Item = Frame<Bytes>> + Send + use<> {
        stream::unfold(Some((self.clone(), clock)), move |open| async move {
            let (channel, clock) = open?;
            Some(match channel.message(most_bytes, &clock).await {
                Ok(Whole::Packet(packet)) => (Frame::Message(packet), Some((channel, clock))),
                Ok(Whole::Chunk) => (Frame::Refused(chunk()), Some((channel, clock))),
                Err(close) => (Frame::Closed(close), None),
            })
        })
    }

    pub(super) fn outgoing(&self) -> impl Sink<Packet, Error = Error> + Send + use<> {
        sink::unfold(self.clone(), |channel, packet: Packet| async move {
            channel.send(packet.as_bytes()).await;
            Ok(channel)
        })
    }

    /// Sends one packet, waiting while the peer is behind. A closed channel drops it, and its stream tells of the end.
    async fn send(&self, packet: &[u8]) {
        for fragment in fragments(packet, self.fragment_size) {
            if self.peer.calls.send(fragment).await.is_err() {
                return;
            }
        }
    }

    async fn message(&self, most_bytes: usize, clock: &Clock) -> Result<Whole, Close> {
        let mut reassembly = Reassembly::new(most_bytes);
        if let Some(whole) = reassembly.push(self.fragment().await?)? {
            return Ok(whole);
        }
        let rest = async {
            loop {
                if let Some(whole) = reassembly.push(self.fragment().await?)? {
                    return Ok(whole);
                }
            }
        };
        tokio::select! {
            biased;
            whole = rest => whole,
            () = Box::pin(clock.sleep(REASSEMBLY)) => Err(Close::Silent),
        }
    }

    async fn fragment(&self) -> Result<BytesMut, Close> {
        loop {
            match self.peer.calls.poll().await {
                Some(DataChannelEvent::OnMessage(message)) if message.is_string => return Err(Close::Protocol),
                Some(DataChannelEvent::OnMessage(message)) => return Ok(message.data),
                Some(DataChannelEvent::OnClose | DataChannelEvent::OnError) | None => {
                    return Err(if self.peer.has_failed() { Close::Silent } else { Close::Gone });
                }
                Some(_) => {}
            }
        }
    }

    /// Closes the connection, and waits until the other end has been told. The stream and the sink must be gone.
    pub(super) async fn close(self) {
        if let Some(peer) = Arc::into_inner(self.peer) {
            peer.close().await;
        }
    }
}

fn chunk() -> Error {
    Error::refusal(501, "not_implemented", "Binary chunks are not supported")
}
