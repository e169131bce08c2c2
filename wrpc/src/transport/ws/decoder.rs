//! Cuts the bytes that a WebSocket has received into messages (RFC 6455, section 5).
//!
//! tungstenite parses each frame's header. Its own reader is not used, because that one keeps a buffer for each socket,
//! allocates whatever length a header claims, and does not tell how much of an unfinished message it holds.

use std::io::Cursor;

use bytes::{Buf, Bytes, BytesMut};
use tungstenite::protocol::{
    CloseFrame, Role,
    frame::{
        FrameHeader,
        coding::{Control, Data, OpCode},
    },
};

/// The most bytes in a ping, a pong or a close.
pub(super) const MAX_CONTROL_BYTES: usize = 125;

#[derive(Debug, PartialEq)]
pub(crate) enum Message {
    /// Valid UTF-8.
    Text(Bytes),
    Binary(Bytes),
    Ping(Bytes),
    Pong,
    Close(Option<Box<CloseFrame>>),
}

/// Why nothing more can be read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Violation {
    TooLarge,
    Protocol(&'static str),
}

pub(crate) struct Decoder {
    /// The end of the connection that is reading.
    pub(super) role: Role,
    max_message: usize,
    fragments: Option<Box<Fragments>>,
}

/// The frames so far of a message that has several.
struct Fragments {
    kind: Data,
    payload: Vec<u8>,
    /// With their headers, so that empty frames count too.
    received: usize,
}

impl Decoder {
    pub(crate) fn new(role: Role, max_message: usize) -> Self {
        Self { role, max_message, fragments: None }
    }

    /// How many bytes it has taken of a message that is not yet whole.
    #[cfg_attr(not(feature = "ws"), allow(dead_code, reason = "only the server counts them"))]
    pub(super) fn unfinished(&self) -> usize {
        self.fragments.as_ref().map_or(0, |fragments| fragments.received)
    }

    /// Takes whole frames from the front of `input`, until they make a message.
    #[inline]
    pub(crate) fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Message>, Violation> {
        while !input.is_empty() {
            let mut cursor = Cursor::new(&input[..]);
            let header = FrameHeader::parse(&mut cursor).map_err(|_| Violation::Protocol("an opcode is unknown"))?;
            let Some((header, length)) = header else { break };
            let (start, length) = (cursor.position() as usize, self.check(&header, length)?);
            if input.len() - start < length {
                break;
            }
            input.advance(start);
            if let Some(key) = header.mask {
                mask(&mut input[..length], key);
            }
            let payload = input.split_to(length).freeze();
            match header.opcode {
                OpCode::Data(kind) if header.is_final && kind != Data::Continue => {
                    return data(kind, payload).map(Some);
                }
                OpCode::Data(kind) => {
                    let first = || Box::new(Fragments { kind, payload: Vec::new(), received: 0 });
                    let fragments = self.fragments.get_or_insert_with(first);
                    fragments.payload.extend_from_slice(&payload);
                    fragments.received = fragments.received.saturating_add(start + length);
                    if let Some(whole) = self.fragments.take_if(|_| header.is_final) {
                        return data(whole.kind, whole.payload.into()).map(Some);
                    }
                }
                OpCode::Control(Control::Ping) => return Ok(Some(Message::Ping(payload))),
                OpCode::Control(Control::Close) => return close(payload).map(Some),
                OpCode::Control(_) => return Ok(Some(Message::Pong)),
            }
        }
        Ok(None)
    }

    /// Refuses a frame by its header, before any of its payload is awaited. Returns the payload's length.
    #[inline]
    fn check(&self, header: &FrameHeader, length: u64) -> Result<usize, Violation> {
        let gathered = self.fragments.as_ref().map(|fragments| fragments.payload.len());
        let cause = match header.opcode {
            _ if header.rsv1 || header.rsv2 || header.rsv3 => "a frame uses an extension that was not agreed on",
            _ if header.mask.is_some() != (self.role == Role::Server) => {
                "a client must mask frames, and a server must not"
            }
            OpCode::Control(_) if header.is_final && length <= MAX_CONTROL_BYTES as u64 => return Ok(length as usize),
            OpCode::Control(_) => "a control frame is fragmented or too long",
            OpCode::Data(kind) if (kind == Data::Continue) != gathered.is_some() => "fragments are out of order",
            OpCode::Data(_) => {
                let room = self.max_message - gathered.unwrap_or(0);
                return usize::try_from(length).ok().filter(|length| *length <= room).ok_or(Violation::TooLarge);
            }
        };
        Err(Violation::Protocol(cause))
    }
}

/// Masks a payload, or unmasks it.
#[inline]
pub(super) fn mask(payload: &mut [u8], key: [u8; 4]) {
    let (words, rest) = payload.as_chunks_mut();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(key)).to_ne_bytes();
    }
    rest.iter_mut().zip(key).for_each(|(byte, key)| *byte ^= key);
}

#[inline]
fn data(kind: Data, payload: Bytes) -> Result<Message, Violation> {
    match kind {
        Data::Text if simdutf8::basic::from_utf8(&payload).is_err() => Err(Violation::Protocol("text is not UTF-8")),
        Data::Text => Ok(Message::Text(payload)),
        _ => Ok(Message::Binary(payload)),
    }
}

#[cold]
fn close(mut payload: Bytes) -> Result<Message, Violation> {
    if payload.is_empty() {
        return Ok(Message::Close(None));
    }
    match (payload.try_get_u16(), payload.try_into()) {
        // These are the codes of IANA's registry that may be sent.
        (Ok(code @ (1000..=1003 | 1007..=1014 | 3000..=4999)), Ok(reason)) => {
            Ok(Message::Close(Some(Box::new(CloseFrame { code: code.into(), reason }))))
        }
        _ => Err(Violation::Protocol("a close frame is malformed")),
    }
}

#[cfg(any(test, fuzzing))]
pub(crate) mod checks {
    use std::io::{self, Read, Write};

    use tungstenite::protocol::{WebSocketConfig, WebSocketContext};

    use super::*;

    const MAX_MESSAGE: usize = 70_000;

    /// Gives its bytes and then nothing, and takes anything.
    struct Peer<'a>(&'a [u8]);

    impl Read for Peer<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            if self.0.is_empty() { Err(io::ErrorKind::WouldBlock.into()) } else { self.0.read(buffer) }
        }
    }

    impl Write for Peer<'_> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    /// Returns how many messages there are up to the first close or violation.
    pub(crate) fn reads_as_tungstenite_does(stream: &[u8], piece: usize, role: Role) -> usize {
        let config = WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE)).max_frame_size(Some(MAX_MESSAGE));
        let (mut reference, mut peer) = (WebSocketContext::new(role, Some(config)), Peer(stream));
        let (mut decoder, mut input, mut pieces) =
            (Decoder::new(role, MAX_MESSAGE), BytesMut::new(), stream.chunks(piece));
        let mut count = 0;
        loop {
            let ours = match decoder.decode(&mut input) {
                Ok(None) if pieces.next().map(|piece| input.extend_from_slice(piece)).is_some() => continue,
                ours => ours,
            };
            let theirs = match reference.read(&mut peer) {
                Ok(tungstenite::Message::Text(text)) => Message::Text(text.into()),
                Ok(tungstenite::Message::Binary(bytes)) => Message::Binary(bytes),
                Ok(tungstenite::Message::Ping(bytes)) => Message::Ping(bytes),
                Ok(tungstenite::Message::Pong(_)) => Message::Pong,
                // tungstenite puts a frame of its own in place of one with a code that it does not know, such as 1014.
                Ok(tungstenite::Message::Close(Some(frame))) if frame.reason == "Protocol violation" => break,
                Ok(tungstenite::Message::Close(frame)) => Message::Close(frame.map(Box::new)),
                // tungstenite checks text fragment by fragment, and the decoder once the message is whole.
                Err(tungstenite::Error::Utf8(_)) if decoder.fragments.is_some() => break,
                // One of the two may see a violation before its frame or message is whole, while the other still waits.
                _ => {
                    assert!(!matches!(ours, Ok(Some(_))), "{ours:?}");
                    break;
                }
            };
            let is_last = matches!(theirs, Message::Close(_));
            assert_eq!(ours, Ok(Some(theirs)));
            count += 1;
            if is_last {
                break;
            }
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select, test_runner::RngSeed};
    use tungstenite::protocol::frame::Frame;

    use super::{checks::reads_as_tungstenite_does, *};

    /// A message in these fragments, with a ping after each but the last.
    fn message(fragments: &[usize], role: Role) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (index, &length) in fragments.iter().enumerate() {
            let (kind, last) = (if index == 0 { Data::Text } else { Data::Continue }, index + 1 == fragments.len());
            let data = Frame::message(vec![b'a'; length], OpCode::Data(kind), last);
            for mut frame in std::iter::once(data).chain((!last).then(|| Frame::ping("ping"))) {
                frame.header_mut().mask = (role == Role::Server).then_some([1, 2, 3, 4]);
                frame.format(&mut bytes).unwrap();
            }
        }
        bytes
    }

    #[test]
    fn a_violation_is_refused_as_soon_as_it_shows() {
        let decode = |bytes: &[u8]| Decoder::new(Role::Client, 10).decode(&mut bytes.into());
        let violations: [&[u8]; 10] = [
            b"\xc1\x01",
            b"\x83\x01",
            b"\x81\x81mask",
            b"\x09\x01",
            b"\x89\x7e\0\x7e",
            b"\x80\x01",
            b"\x01\x00\x81\x01",
            b"\x01\x01\xc3\x80\x01a",
            b"\x88\x01a",
            b"\x88\x02\x03\xed",
        ];
        for bytes in violations {
            assert!(matches!(decode(bytes), Err(Violation::Protocol(_))), "{bytes:?}");
        }
        for bytes in [&b"\x82\x0b"[..], b"\x82\x7f\xff\xff\xff\xff\xff\xff\xff\xff", b"\x02\x05abcde\x80\x06"] {
            assert_eq!(decode(bytes), Err(Violation::TooLarge), "{bytes:?}");
        }
        assert_eq!(decode(b"\x01\x01\xc3\x80\x09\xa9abcdefgh"), Ok(Some(Message::Text("éabcdefgh".into()))));
    }

    #[test]
    fn a_gateway_s_close_keeps_its_code_and_reason() {
        let frame = CloseFrame { code: 1014.into(), reason: "no".into() };
        let decoded = Decoder::new(Role::Client, 10).decode(&mut b"\x88\x04\x03\xf6no"[..].into());
        assert_eq!(decoded, Ok(Some(Message::Close(Some(Box::new(frame))))));
    }

    #[test]
    fn empty_fragments_count_as_unfinished() {
        let mut decoder = Decoder::new(Role::Client, 10);
        assert_eq!((decoder.decode(&mut b"\x01\x00\x00\x00"[..].into()), decoder.unfinished()), (Ok(None), 4));
        let whole = decoder.decode(&mut b"\x80\x00"[..].into());
        assert_eq!((whole, decoder.unfinished()), (Ok(Some(Message::Text(Bytes::new()))), 0));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn messages_come_whole_however_they_are_cut(
            messages in prop::collection::vec(prop::collection::vec(select(&[0, 1, 125, 126, 32768]), 1..3), 1..4),
            piece in select(&[3, 7, 4096]),
            role in select(&[Role::Server, Role::Client]),
        ) {
            let stream: Vec<u8> = messages.iter().flat_map(|fragments| message(fragments, role)).collect();
            prop_assert_eq!(reads_as_tungstenite_does(&stream, piece, role), messages.concat().len());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2048, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn noise_reads_as_it_does_to_tungstenite(
            noise in prop::collection::vec(prop_oneof![0..4_u8, 0..4_u8, 126..132_u8, 136..139_u8, Just(232)], 1..40),
            piece in 1..20_usize,
        ) {
            reads_as_tungstenite_does(&noise, piece, Role::Client);
            reads_as_tungstenite_does(&noise, piece, Role::Server);
        }
    }
}
