//! Sends a channel's packets in order: one `POST` at a time, with all that waits as a batch.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, Sink, SinkExt, Stream, stream};
use tokio::{sync::mpsc, task::JoinHandle};
use tokio_util::sync::{CancellationToken, DropGuard, PollSender};

use super::channel::Channel;
use crate::{
    Error, Result,
    protocol::{Codec, Envelope, MAX_BATCH, Packet, PacketType},
};

const MAX_BATCH_BYTES: usize = 64 << 10;
/// How long the last packets get once the wire is dropped.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// The sink of a channel. Once it is closed or dropped, the channel is closed too.
pub(super) struct Poster {
    queue: PollSender<Packet>,
    task: Option<JoinHandle<()>>,
    _dropped: DropGuard,
}

impl Poster {
    /// Returns the sink, and a stream of error callbacks for the packets that could not be posted.
    pub(super) fn start(channel: Arc<Channel>) -> (Self, impl Stream<Item = Result<Bytes>>) {
        let (queue, queued) = mpsc::channel(MAX_BATCH);
        let (report, mut failures) = mpsc::channel(MAX_BATCH);
        let dropped = CancellationToken::new();
        let guard = dropped.clone().drop_guard();
        let task = tokio::spawn(async move {
            let posting = async {
                if let Err(error) = post_all(&channel, queued, &report).await {
                    let _ = report.send(Err(error)).await;
                }
                // If this does not arrive either, the server lets the channel expire.
                let _ = channel.close().await;
            };
            tokio::select! {
                () = posting => {}
                () = dropped.cancelled().then(|()| tokio::time::sleep(CLOSE_TIMEOUT)) => {}
            }
        });
        let poster = Self { queue: PollSender::new(queue), task: Some(task), _dropped: guard };
        (poster, stream::poll_fn(move |task| failures.poll_recv(task)))
    }
}

async fn post_all(
    channel: &Channel,
    mut queued: mpsc::Receiver<Packet>,
    report: &mpsc::Sender<Result<Bytes>>,
) -> Result<()> {
    let (mut waiting, mut max_bytes) = (Vec::new(), MAX_BATCH_BYTES);
    while !waiting.is_empty() || queued.recv_many(&mut waiting, MAX_BATCH).await > 0 {
        let (count, message) = batch(&waiting, max_bytes);
        let size = message.len();
        match channel.post(message).await {
            Ok(()) => {}
            // The batch is over the server's limit, so none of it has run.
            Err(error) if error.code() == 413 && count > 1 => {
                max_bytes = size / 2;
                continue;
            }
            Err(error) if matches!(error.reason(), Some("unknown_channel" | "foreign_channel")) => return Err(error),
            // The wire stays, so that calls in flight are still answered by a server that is shutting down.
            Err(error) => {
                for packet in &waiting[..count] {
                    if let Some(answer) = answer_for(packet, &error)? {
                        let _ = report.send(Ok(answer)).await;
                    }
                }
            }
        }
        waiting.drain(..count);
    }
    Ok(())
}

/// As many of the first packets as go in one message, and that message.
fn batch(packets: &[Packet], max_bytes: usize) -> (usize, Bytes) {
    let mut size = 1;
    let texts = packets.iter().map(Packet::as_bytes).take_while(|text| {
        size += text.len() + 1;
        size <= max_bytes && text.starts_with(b"{") && text.ends_with(b"}")
    });
    match texts.collect::<Vec<_>>() {
        texts if texts.len() > 1 => (texts.len(), Codec::batch(&texts).into()),
        _ => (1, packets[0].clone().into_bytes()),
    }
}

/// A call fails alone, and a lost ping is noticed. The loss of anything else would be silent, so it ends the wire.
fn answer_for(packet: &Packet, error: &Error) -> Result<Option<Bytes>> {
    let envelope = str::from_utf8(packet.as_bytes()).ok().and_then(|text| Envelope::parse(text).ok());
    match envelope.map(|envelope| (envelope.kind(), envelope.id())) {
        Some((Ok(PacketType::Call), Ok(id))) => {
            Ok(Some(Codec::Json.empty_callback(&id, Some(&error.clone().expose())).into()))
        }
        Some((Ok(PacketType::Ping), _)) => Ok(None),
        _ => Err(error.clone()),
    }
}

impl Sink<Packet> for Poster {
    type Error = Error;

    fn poll_ready(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<()>> {
        self.queue.poll_ready_unpin(task).map_err(|_| Error::disconnected())
    }

    fn start_send(mut self: Pin<&mut Self>, packet: Packet) -> Result<()> {
        self.queue.start_send_unpin(packet).map_err(|_| Error::disconnected())
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<()>> {
        PollSender::close(&mut self.queue);
        self.queue.abort_send();
        if self.task.as_mut().is_some_and(|posting| posting.poll_unpin(task).is_pending()) {
            return Poll::Pending;
        }
        self.task = None;
        Poll::Ready(Ok(()))
    }
}
