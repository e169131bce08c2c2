//! The streams that this end sends.

use std::pin::pin;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt};
use tokio::sync::watch;

use super::{FIRST_CREDIT, Side, Streams, StreamsInner};
use crate::{
    Error, Result,
    bounds::bound,
    protocol::{Envelope, Packet, StreamHead, StreamPacket, start_chunk},
    util::random_token,
};

/// The size of a chunk with its id.
const CHUNK: usize = 64 << 10;
/// An id is this many random characters, so that it is never that of a call, or of an earlier connection's stream.
const ID_LENGTH: usize = 16;

/// How many bytes of a stream may be sent in all, or why no more may.
type Credit = Result<u64>;

#[derive(Default)]
pub(super) struct Outgoing {
    streams: HashMap<String, watch::Sender<Credit>>,
    /// How many more grants are no waste. Each message that is sent earns one.
    expected_grants: usize,
    /// How many streams have not had their last packet.
    unfinished: usize,
    closed: Option<Error>,
}

impl Outgoing {
    pub(super) fn grant(&mut self, side: &Side, id: &str, granted: u64) {
        match self.expected_grants.checked_sub(1) {
            Some(left) => self.expected_grants = left,
            None => side.outlet.count_waste(0),
        }
        if let Some(stream) = self.streams.get(id) {
            stream.send_modify(|credit| credit.iter_mut().for_each(|credit| *credit = granted.max(*credit)));
        }
    }

    pub(super) fn refuse(&mut self, id: &str, callback: &Envelope<'_>) -> bool {
        let Some(error) = StreamPacket::error(callback) else { return false };
        self.streams.remove(id).map(|stream| stream.send_replace(Err(error))).is_some()
    }

    pub(super) fn close(&mut self, error: &Error) {
        self.closed = Some(error.clone());
        self.streams.drain().for_each(|(_, stream)| drop(stream.send_replace(Err(error.clone()))));
    }
}

/// An announced stream. If it is dropped before all is sent, its receiver is told that it is broken off.
pub(crate) struct Writer {
    streams: Streams,
    id: String,
    credit: watch::Receiver<Credit>,
    is_finished: bool,
}

impl Streams {
    /// Announces a stream. The call or result that names it must be queued after this.
    pub(crate) fn announce(&self, mut head: StreamHead) -> Result<Writer> {
        let side = &self.0.side;
        if !side.has_credit {
            let message = "A stream of unknown length needs HTTP, or this crate's server and clients";
            head.size.ok_or_else(|| Error::refusal(501, "not_implemented", message))?;
            // Such a peer takes no stream without a name.
            head.name.get_or_insert_with(|| "file".into());
        }
        let mut id = random_token().map_err(Error::internal)?;
        id.truncate(ID_LENGTH);
        let (sender, credit) = watch::channel(Ok(if side.has_credit { FIRST_CREDIT } else { u64::MAX }));
        let mut outgoing = self.0.outgoing.lock();
        outgoing.closed.clone().map_or(Ok(()), Err)?;
        outgoing.streams.insert(id.clone(), sender);
        outgoing.expected_grants += 1;
        outgoing.unfinished += 1;
        side.send(side.codec.open_stream(&id, &head));
        Ok(Writer { streams: self.clone(), id, credit, is_finished: false })
    }

    pub(crate) fn is_sending(&self) -> bool {
        self.0.outgoing.lock().unfinished > 0
    }
}

impl Writer {
    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    /// Tells, whenever it is called, why the receiver has refused the stream or the connection has ended.
    pub(crate) fn refusal(&self) -> impl Fn() -> Option<Error> + Send + Sync + use<> {
        let credit = self.credit.clone();
        move || credit.borrow().clone().err()
    }

    /// Sends `source` to its end, or until there is a [refusal](Self::refusal). It fails if the source does, or if the
    /// receiver stops reading and says nothing.
    pub(crate) async fn send(&mut self, source: impl Stream<Item = Result<Bytes>>) -> Result<()> {
        let mut credit = self.credit.clone();
        let sent = tokio::select! {
            biased;
            _ = credit.wait_for(Result::is_err).map(drop) => None,
            sent = self.send_chunks(source) => Some(sent),
        };
        self.finish(sent.as_ref().map(|sent| sent.as_ref().err()));
        sent.unwrap_or(Ok(()))
    }

    async fn send_chunks(&mut self, source: impl Stream<Item = Result<Bytes>>) -> Result<()> {
        let (shared, mut source) = (&*self.streams.0, pin!(source.fuse()));
        let max_payload = CHUNK.min(shared.side.max_message).saturating_sub(1 + ID_LENGTH).max(1);
        let (mut unsent, mut sent) = (Bytes::new(), 0);
        loop {
            // A source and a peer that are always ready would otherwise keep the thread.
            tokio::task::consume_budget().await;
            if unsent.is_empty() {
                let Some(next) = source.try_next().await? else { return Ok(()) };
                unsent = next;
                continue;
            }
            let room = room(&shared.side, &mut self.credit, sent).await?.min(max_payload as u64) as usize;
            let mut chunk = start_chunk(&self.id, room);
            let (start, end) = (chunk.len(), chunk.len() + room);
            // What the source has ready fills the chunk, so that many small items make few messages.
            while chunk.len() < end {
                if unsent.is_empty() {
                    let Some(Some(next)) = source.try_next().now_or_never().transpose()? else { break };
                    unsent = next;
                }
                chunk.extend_from_slice(&unsent.split_to(unsent.len().min(end - chunk.len())));
            }
            chunk.shrink_to_fit();
            sent += (chunk.len() - start) as u64;
            shared.outgoing.lock().expected_grants += 1;
            shared.side.outlet.push_chunk(Packet::binary(chunk)).await;
        }
    }

    /// Sends the last packet: `end` if the source has ended without an error.
    fn finish(&mut self, source_end: Option<Option<&Error>>) {
        let StreamsInner { side, outgoing, .. } = &*self.streams.0;
        if !std::mem::replace(&mut self.is_finished, true) {
            // The driver that this packet wakes must find the count lowered, and must not find that any sooner.
            let mut outgoing = outgoing.lock();
            outgoing.unfinished -= 1;
            side.send(match source_end {
                Some(None) => side.codec.end_stream(&self.id),
                // This may still be written, and is to say what the end of the connection would.
                None if outgoing.closed.is_some() => {
                    side.codec.terminate_stream(&self.id, Some(&Error::disconnected()))
                }
                broken => side.codec.terminate_stream(&self.id, broken.flatten()),
            });
        }
    }
}

/// Waits until more than `sent` bytes are granted, and returns how many more.
async fn room(side: &Side, credit: &mut watch::Receiver<Credit>, sent: u64) -> Result<u64> {
    let granted = async {
        let more = credit.wait_for(|credit| credit.as_ref().is_ok_and(|credit| *credit > sent)).await;
        match more.ok().and_then(|credit| credit.as_ref().ok().copied()) {
            Some(credit) => credit - sent,
            // The stream is refused, which ends this wait from outside.
            None => std::future::pending().await,
        }
    };
    side.clock.timeout(side.credit_timeout, granted).await.ok_or_else(|| {
        bound::UNREAD_TIMEOUT.report();
        Error::refusal(408, "timeout", "The stream was not read in time")
    })
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.finish(None);
        self.streams.0.outgoing.lock().streams.remove(&self.id);
    }
}
