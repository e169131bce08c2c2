//! The binding's sessions: connections made of numbered messages.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::Poll,
};

use bytes::Bytes;
use futures_util::{sink, stream};
use tokio::sync::mpsc;

use super::{
    Binding, Bus, Message,
    frames::{self, Channel, Kind, Sequence},
};
use crate::{
    Error, Result,
    transport::{Close, Frame, Link, Packet, join},
};

pub(super) struct Sessions {
    binding: Arc<Binding>,
    bus: Arc<dyn Bus>,
    /// This instance's own address.
    inbox: String,
    /// An entry stays until its task has ended, but is `None` once nothing more may be read.
    open: HashMap<String, Option<Inlet>>,
}

/// A broker cannot be told to pause one sender, so a session's packets wait here, up to a bound in bytes.
struct Inlet {
    frames: mpsc::UnboundedSender<Frame<Bytes>>,
    unread: Arc<AtomicUsize>,
    received: Sequence,
}

struct Outlet {
    frames: mpsc::UnboundedReceiver<Frame<Bytes>>,
    unread: Arc<AtomicUsize>,
}

impl Sessions {
    pub(super) fn new(binding: &Arc<Binding>, bus: &Arc<dyn Bus>, inbox: String) -> Self {
        Self { binding: Arc::clone(binding), bus: Arc::clone(bus), inbox, open: HashMap::new() }
    }

    /// The whole life of the session that `hello` asks for. It gives the id to [forget](Self::forget), if any.
    pub(super) fn open(&mut self, back: Channel, hello: &Message) -> impl Future<Output = Option<String>> + use<> {
        let outlet = self.enter(&back.id);
        let (caller, readable) = self.binding.caller(hello);
        let (binding, welcome) =
            (Arc::clone(&self.binding), Message::default().with_header(frames::INBOX, &self.inbox));
        async move {
            let is_entered = outlet.is_ok();
            let session = async {
                let outlet = outlet?;
                readable?;
                let link = binding.router.connect(caller).await?;
                back.send(Kind::Welcome, welcome).await?;
                Ok::<_, Error>(run(&binding, link, back.clone(), outlet).await)
            };
            match session.await {
                Ok(close) => back.bye(close.reason(), None).await,
                Err(refusal) => back.bye(refusal.reason().unwrap_or("refused"), Some(&refusal)).await,
            }
            is_entered.then_some(back.id)
        }
    }

    fn enter(&mut self, id: &str) -> Result<Outlet> {
        if id.is_empty() || self.open.contains_key(id) {
            let problem = "A session needs a `wrpc-correlation` of its own, of 1 to 255 bytes";
            return Err(Error::refusal(400, "invalid_session", problem));
        } else if self.open.len() >= self.binding.max_sessions {
            return Err(Error::refusal(503, "overloaded", "The service has too many sessions"));
        }
        let ((sender, frames), unread) = (mpsc::unbounded_channel(), Arc::default());
        let inlet = Inlet { frames: sender, unread: Arc::clone(&unread), received: Sequence::default() };
        self.open.insert(id.to_owned(), Some(inlet));
        Ok(Outlet { frames, unread })
    }

    pub(super) fn forget(&mut self, id: &str) {
        self.open.remove(id);
    }

    /// Gives a `packet` or `bye` to its session. The sender of a packet for no session is to be told so.
    pub(super) fn pass_on(&mut self, mut message: Message) -> Option<impl Future<Output = ()> + use<>> {
        let is_packet = Kind::of(&message) == Some(Kind::Packet);
        let Some(entry) = frames::correlation(&message).and_then(|id| self.open.get_mut(id)) else {
            let back = Channel::back(&self.bus, &mut message).filter(|_| is_packet)?;
            return Some(async move { back.bye("unknown session", None).await });
        };
        let inlet = entry.as_mut()?;
        let frame = if !is_packet {
            Frame::Closed(Close::Gone)
        } else if !inlet.received.follows(&message) {
            Frame::Closed(Close::Protocol)
        } else if inlet.unread.fetch_add(weight(&message.body), Relaxed)
            > self.binding.router.bounds().bytes_per_connection
        {
            Frame::Closed(Close::Application("sending too fast".into()))
        } else {
            Frame::Message(message.body)
        };
        let is_last = matches!(frame, Frame::Closed(_));
        if inlet.frames.send(frame).is_err() || is_last {
            *entry = None;
        }
        None
    }
}

fn weight(packet: &Bytes) -> usize {
    packet.len() + size_of::<Frame<Bytes>>()
}

async fn run(binding: &Binding, link: Link, back: Channel, mut outlet: Outlet) -> Close {
    let clock = binding.router.clock();
    let mut heard = clock.now();
    let mut idle = Box::pin(clock.sleep(binding.idle_timeout));
    let incoming = stream::poll_fn(move |task| {
        if let Poll::Ready(frame) = outlet.frames.poll_recv(task) {
            if let Some(Frame::Message(packet)) = &frame {
                outlet.unread.fetch_sub(weight(packet), Relaxed);
                heard = clock.now();
            }
            return Poll::Ready(frame);
        }
        // The timer is set again only when it has run out, not for each packet.
        while idle.as_mut().poll(task).is_ready() {
            match binding.idle_timeout.checked_sub(clock.now().saturating_sub(heard)).filter(|left| !left.is_zero()) {
                Some(left) => idle.set(clock.sleep(left)),
                None => return Poll::Ready(Some(Frame::Closed(Close::Silent))),
            }
        }
        Poll::Pending
    });
    let outgoing = pin!(sink::unfold((back, Sequence::default()), |(back, mut sent), packet: Packet| async move {
        let packet = packet.into_bytes();
        if let Err(error) = back.send_packet(&mut sent, packet.clone()).await {
            let failure = frames::in_place_of(&packet, error);
            let failure =
                failure.inspect_err(|error| tracing::warn!(?error, "a packet was not sent: closing its session"));
            back.send_packet(&mut sent, failure?).await?;
        }
        Ok::<_, Error>((back, sent))
    }));
    link.run(&mut join(incoming, outgoing)).await
}
