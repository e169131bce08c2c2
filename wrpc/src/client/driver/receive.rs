//! Parses the server's messages, and hands each packet to whoever waits for it.

use std::{panic::AssertUnwindSafe, sync::Arc};

use bytes::Bytes;
use futures_util::FutureExt;

use crate::{
    Download, Error, Result,
    client::{
        dial::unreachable,
        payload::{Answer, Payload},
        state::{Core, Outgoing},
    },
    protocol::{self, Binary, Codec, Envelope, Field, Id, Message, PacketType, attachments},
    streams::Streams,
};

pub(super) struct Receiver<'a> {
    core: &'a Arc<Core>,
    codec: Codec,
    answered: usize,
    got_pong: bool,
    error: Option<Error>,
    /// Is set by the first packet that may be about a stream, so that other connections pay nothing for streams.
    streams: Option<Streams>,
}

impl<'a> Receiver<'a> {
    pub(super) fn new(core: &'a Arc<Core>, codec: Codec) -> Self {
        Self { core, codec, answered: 0, got_pong: false, error: None, streams: None }
    }

    pub(super) fn streams_if_any(&self) -> Option<&Streams> {
        self.streams.as_ref()
    }

    fn streams(&mut self) -> Option<&Streams> {
        if self.streams.is_none() {
            self.streams = self.core.table().streams();
        }
        self.streams.as_ref()
    }

    /// How many calls were answered since this was last asked.
    pub(super) fn take_answered(&mut self) -> usize {
        std::mem::take(&mut self.answered)
    }

    /// Whether a pong has arrived since this was last asked.
    pub(super) fn take_pong(&mut self) -> bool {
        std::mem::take(&mut self.got_pong)
    }

    /// The error in the latest message, if it belongs to no call in particular, as a 413 does.
    pub(super) fn into_error(self) -> Option<Error> {
        self.error
    }

    /// Handles a packet or a batch. It fails if the server does not speak the protocol.
    #[inline]
    pub(super) fn receive(&mut self, message: &[u8]) -> Result<()> {
        self.error = None;
        // A wire that wraps another may pass on binary packets without knowing of them.
        let handled = Codec::Packed.parse(message).and_then(|message| match message {
            Message::Single(packet) => self.handle(&packet),
            Message::Batch(packets) => packets.into_iter().try_for_each(|text| self.handle(&Envelope::parse(text)?)),
        });
        handled.map_err(not_wrpc)
    }

    /// Handles a binary message.
    pub(super) fn binary(&mut self, message: Bytes) -> Result<()> {
        self.error = None;
        match Binary::of(&message).map_err(not_wrpc)? {
            Binary::Chunk => {
                self.streams().inspect(|streams| streams.receive_chunk(&message));
                Ok(())
            }
            Binary::Packed => self.receive(&message),
            Binary::Attachments => self.receive(&attachments::to_text(&message).map_err(not_wrpc)?),
        }
    }

    #[inline]
    fn handle(&mut self, packet: &Envelope<'_>) -> Result<()> {
        let (core, codec) = (self.core, self.codec);
        let data = || Payload::new(packet.any_data());
        let error = || {
            let error = Payload::new(protocol::Payload::Json(packet.raw(Field::Error)?));
            Some(error.decode::<Error>("the server, as an error").unwrap_or_else(|undecodable| undecodable))
        };
        // A transport puts an error in place of data that is over the size limit.
        let data_or_error = || error().map_or_else(|| Ok(data()), Err);
        match (packet.kind()?, packet.serial()) {
            (PacketType::Callback, Some(id)) => {
                // If nobody waits for the call, dropping a download stops it.
                let answer = error().map_or_else(|| self.answer_in(packet), Err);
                let Some(reply) = core.table().finish_call(id) else { return Ok(()) };
                drop(reply.send(answer));
                self.answered += 1;
            }
            (PacketType::Callback, None) if self.streams().is_some_and(|streams| streams.receive_refusal(packet)) => {}
            (PacketType::Callback, None) => self.error = error(),
            (PacketType::Stream, _) => _ = self.streams().inspect(|streams| streams.receive_packet(packet)),
            (PacketType::Data, Some(id)) => {
                let (value, event_id) = (data_or_error(), packet.string(Field::EventId)?.map(Arc::from));
                let mut table = core.table();
                let has_ended = match value {
                    Ok(value) => table.inboxes().push_value(id, value, event_id),
                    Err(error) => table.inboxes().push_end(id, Some(error)),
                };
                if has_ended {
                    table.unsubscribe(id);
                }
            }
            (PacketType::Position, Some(id)) => {
                if let Some(event_id) = packet.string(Field::EventId)? {
                    core.table().inboxes().push_position(id, event_id.into());
                }
            }
            (PacketType::End, Some(id)) => match error() {
                // The connection is about to end, and the next one will open the subscription.
                Some(error) if (error.code(), error.reason()) == (503, Some("draining")) && core.config().reconnect => {
                    core.table().inboxes().mark_unsent(id);
                }
                error => _ = core.table().inboxes().push_end(id, error),
            },
            (PacketType::Event, _) if packet.has_id() => {
                let (id, name) = (packet.id()?, packet.name()?);
                if let Err(refusal) = data_or_error().and_then(|data| self.answer(id.clone(), &name, data)) {
                    core.table()
                        .push_control(Outgoing::Callback(codec.packet(codec.empty_callback(&id, Some(&refusal)))));
                }
            }
            (PacketType::Event, _) => core.table().inboxes().push_event(&packet.name()?, data_or_error),
            (PacketType::Ping, _) => core.table().push_control(Outgoing::Pong),
            (PacketType::Pong, _) => self.got_pong = true,
            _ => {}
        }
        Ok(())
    }

    /// A callback's result, or the download that it names.
    #[inline]
    fn answer_in(&self, callback: &Envelope<'_>) -> Result<Answer> {
        match self.streams.as_ref().and_then(|streams| streams.claim_result(callback.result())) {
            Some(claimed) => claimed.map(|(head, reader)| Answer::Download(Download::of(head, reader))),
            None => Ok(Answer::Plain(Payload::new(callback.result()))),
        }
    }

    /// Answers an ask in a task of its own, or returns the refusal to send instead.
    fn answer(&self, id: Id, name: &str, data: Payload) -> Result<()> {
        let responder = self.core.table().responder(name);
        let responder =
            responder.ok_or_else(|| Error::refusal(501, "not_implemented", "The client does not answer this"))?;
        let (permit, core, epoch) = (responder.try_acquire()?, Arc::clone(self.core), self.core.table().epoch());
        let codec = self.codec;
        tokio::spawn(async move {
            let answer = AssertUnwindSafe(responder.respond(codec, id.clone(), data)).catch_unwind().await;
            let answer = answer.unwrap_or_else(|_| Err(Error::internal("the responder panicked")));
            let packet = answer.and_then(|packet| core.check_size(packet)).unwrap_or_else(|error| {
                if error.is_masked() {
                    tracing::error!(?error, "an ask could not be answered");
                }
                codec.packet(codec.empty_callback(&id, Some(&error)))
            });
            let mut table = core.table();
            // On a later connection, the id may belong to another ask.
            if table.epoch() == epoch {
                table.push_control(Outgoing::Callback(packet));
            }
            drop(permit);
        });
        Ok(())
    }
}

fn not_wrpc(cause: Error) -> Error {
    unreachable(format!("what it sent is not wRPC: {}", cause.message()))
}
