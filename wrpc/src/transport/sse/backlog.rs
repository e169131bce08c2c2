//! A channel's numbered frames: those that wait for a stream, and the last ones sent, for replay.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::{Error, Result};

const REPLAY_FRAMES: usize = 100;
const REPLAY_BYTES: usize = 1 << 20;
/// Past this many unsent bytes a backlog takes no more, and so holds its connection back.
const FULL: usize = 64 << 10;
/// The most that a frame takes besides its packet.
const FRAMING: usize = "id: 18446744073709551615\ndata: \n\n".len();

/// Only frames that were sent ever make room for others.
#[derive(Default)]
pub(super) struct Backlog {
    packets: VecDeque<Bytes>,
    /// The id of the first of `packets`.
    oldest: u64,
    /// How many of `packets` were sent.
    sent: usize,
    sent_bytes: usize,
    unsent_bytes: usize,
}

/// Frames that a reader missed are no longer kept.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Gap {
    pub(super) oldest: u64,
}

impl Backlog {
    pub(super) fn is_full(&self) -> bool {
        self.unsent_bytes > FULL
    }

    pub(super) fn push(&mut self, packet: Bytes) {
        self.unsent_bytes += packet.len();
        self.packets.push_back(packet);
    }

    /// The unsent frames as the text of an event stream. They now count as sent.
    pub(super) fn take(&mut self) -> Vec<u8> {
        let mut text = Vec::with_capacity(self.unsent_bytes + (self.packets.len() - self.sent) * FRAMING);
        for (id, packet) in (self.oldest + self.sent as u64..).zip(self.packets.range(self.sent..)) {
            text.extend_from_slice(b"id: ");
            text.extend_from_slice(itoa::Buffer::new().format(id).as_bytes());
            text.extend_from_slice(b"\ndata: ");
            // Raw JSON from a handler may span lines, but only between its tokens, where a space means the same.
            text.extend(packet.iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }));
            text.extend_from_slice(b"\n\n");
        }
        self.sent = self.packets.len();
        self.sent_bytes += std::mem::take(&mut self.unsent_bytes);
        while self.sent > REPLAY_FRAMES || self.sent_bytes > REPLAY_BYTES {
            self.sent_bytes -= self.packets.pop_front().map_or(0, |packet| packet.len());
            self.sent -= 1;
            self.oldest += 1;
        }
        text
    }

    /// Makes every frame after `last` unsent again. Without one, the reader has seen none.
    pub(super) fn rewind(&mut self, last: Option<u64>) -> Result<Option<Gap>> {
        let next = last.map_or(0, |last| last.saturating_add(1));
        let Some(seen) = next.checked_sub(self.oldest) else { return Ok(Some(Gap { oldest: self.oldest })) };
        self.sent = usize::try_from(seen).ok().filter(|seen| *seen <= self.packets.len()).ok_or_else(unknown_event)?;
        self.sent_bytes = self.packets.range(..self.sent).map(Bytes::len).sum();
        self.unsent_bytes = self.packets.range(self.sent..).map(Bytes::len).sum();
        Ok(None)
    }
}

pub(super) fn unknown_event() -> Error {
    Error::refusal(400, "unknown_event", "`Last-Event-ID` is not the id of a frame of this channel")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(sizes: impl IntoIterator<Item = usize>) -> Backlog {
        let mut backlog = Backlog::default();
        sizes.into_iter().for_each(|size| backlog.push(vec![b'x'; size].into()));
        backlog.take();
        backlog
    }

    #[test]
    fn keeps_a_hundred_frames() {
        assert_eq!(sent([1; 100]).rewind(None).unwrap(), None);
        assert_eq!(sent([1; 101]).rewind(None).unwrap(), Some(Gap { oldest: 1 }));
        assert_eq!(sent([1; 101]).rewind(Some(0)).unwrap(), None);
    }

    #[test]
    fn keeps_a_mebibyte() {
        assert_eq!(sent([1 << 19, 1 << 19]).rewind(None).unwrap(), None);
        assert_eq!(sent([1 << 19, 1 << 19, 1]).rewind(None).unwrap(), Some(Gap { oldest: 1 }));
        assert_eq!(sent([2 << 20]).rewind(Some(0)).unwrap(), None);
    }

    #[test]
    fn an_id_that_was_never_given_changes_nothing() {
        let mut backlog = sent([1; 3]);
        assert!(backlog.rewind(Some(3)).is_err() && backlog.rewind(Some(u64::MAX)).is_err());
        assert_eq!(backlog.take(), b"");
    }
}
