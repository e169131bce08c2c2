//! Raw packets to and from a server.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use futures_util::{Sink, SinkExt, Stream, StreamExt, future::BoxFuture, stream::FuturesUnordered};

use crate::{Error, Result, protocol::Packet};

/// The most exchanges that a stateless wire has under way.
pub(crate) const MAX_EXCHANGES: usize = 64;

/// An open way to a server: a stream of incoming messages and a sink of outgoing [`Packet`]s, which it does not check.
///
/// A message is the JSON text of a packet or a batch. Dropping the wire disconnects.
pub struct Wire(pub(crate) Form);

pub(crate) enum Form {
    Persistent(Pin<Box<dyn Duplex>>),
    Stateless(Stateless),
}

pub(crate) trait Duplex: Stream<Item = Result<Bytes>> + Sink<Packet, Error = Error> + Send {}

impl<T: Stream<Item = Result<Bytes>> + Sink<Packet, Error = Error> + Send> Duplex for T {}

pub(crate) type Exchange = Box<dyn Fn(Bytes) -> BoxFuture<'static, Result<Bytes>> + Send + Sync>;

pub(crate) struct Stateless {
    pub(crate) exchange: Exchange,
    under_way: FuturesUnordered<BoxFuture<'static, Result<Bytes>>>,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Wire {
    /// A connection. [`join`](crate::transport::join) makes `duplex` of two halves.
    ///
    /// The stream ends when the connection does, after an error if there is more to say. The client feeds the sink all
    /// that is ready and then flushes once. [Lossy](Packet::is_lossy) packets may go as datagrams.
    pub fn persistent(
        duplex: impl Stream<Item = Result<Bytes>> + Sink<Packet, Error = Error> + Send + 'static,
    ) -> Self {
        Self(Form::Persistent(Box::pin(duplex)))
    }

    /// A wire on which each message stands alone, and `exchange` fetches its answer. It carries only calls.
    ///
    /// Exchanges run side by side while the stream is read. An error in the stream is that of one exchange.
    pub fn stateless<F>(exchange: impl Fn(Bytes) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Bytes>> + Send + 'static,
    {
        let exchange: Exchange = Box::new(move |message| Box::pin(exchange(message)));
        Self(Form::Stateless(Stateless { exchange, under_way: FuturesUnordered::new(), reader: None, writer: None }))
    }

    /// Whether this is a connection, which also carries subscriptions, events and cancellation.
    pub fn is_persistent(&self) -> bool {
        matches!(self.0, Form::Persistent(_))
    }
}

impl Stream for Wire {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        match &mut self.0 {
            Form::Persistent(duplex) => duplex.poll_next_unpin(task),
            Form::Stateless(wire) => match wire.under_way.poll_next_unpin(task) {
                Poll::Ready(Some(answer)) => {
                    wire.writer.take().into_iter().for_each(Waker::wake);
                    Poll::Ready(Some(answer))
                }
                Poll::Ready(None) | Poll::Pending => {
                    wire.reader = Some(task.waker().clone());
                    Poll::Pending
                }
            },
        }
    }
}

impl Sink<Packet> for Wire {
    type Error = Error;

    fn poll_ready(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<()>> {
        match &mut self.0 {
            Form::Persistent(duplex) => duplex.poll_ready_unpin(task),
            Form::Stateless(wire) if wire.under_way.len() < MAX_EXCHANGES => Poll::Ready(Ok(())),
            Form::Stateless(wire) => {
                wire.writer = Some(task.waker().clone());
                Poll::Pending
            }
        }
    }

    fn start_send(mut self: Pin<&mut Self>, packet: Packet) -> Result<()> {
        match &mut self.0 {
            Form::Persistent(duplex) => duplex.start_send_unpin(packet),
            Form::Stateless(wire) => {
                wire.under_way.push((wire.exchange)(packet.into_bytes()));
                wire.reader.take().into_iter().for_each(Waker::wake);
                Ok(())
            }
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<()>> {
        match &mut self.0 {
            Form::Persistent(duplex) => duplex.poll_flush_unpin(task),
            Form::Stateless(_) => Poll::Ready(Ok(())),
        }
    }

    fn poll_close(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<()>> {
        match &mut self.0 {
            Form::Persistent(duplex) => duplex.poll_close_unpin(task),
            Form::Stateless(_) => Poll::Ready(Ok(())),
        }
    }
}

impl fmt::Debug for Wire {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wire").field("persistent", &self.is_persistent()).finish()
    }
}
