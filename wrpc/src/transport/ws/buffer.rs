//! A socket's buffer, which it holds only while there are bytes in it.

use std::{cell::RefCell, mem};

use bytes::BytesMut;

/// The size of a new buffer.
pub(super) const SIZE: usize = 64 << 10;
/// A buffer that has grown past this size is freed instead of being used again.
const MAX_SPARE_SIZE: usize = 4 * SIZE;
/// One for input and one for output.
const MAX_SPARES: usize = 2;

thread_local! {
    /// The sockets of a thread take turns with these, which also keeps them in the processor's cache.
    static SPARES: RefCell<Vec<Buffer>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub(super) struct Buffer {
    pub(super) bytes: BytesMut,
    /// The size of the allocation. `bytes` no longer counts what has been taken from its front.
    allocated: usize,
}

impl Buffer {
    /// Makes room for this many more bytes.
    #[inline]
    pub(super) fn reserve(&mut self, additional: usize) {
        if self.bytes.capacity() - self.bytes.len() < additional {
            self.grow(additional);
        }
    }

    fn grow(&mut self, additional: usize) {
        if self.allocated < SIZE && self.bytes.len() + additional <= SIZE {
            let spare = SPARES.try_with(|spares| spares.borrow_mut().pop()).ok().flatten();
            // A message that was cut from a spare buffer may still be in use.
            let spare = spare.and_then(|mut spare| spare.bytes.try_reclaim(spare.allocated).then_some(spare));
            let larger = spare.unwrap_or_else(|| Self { bytes: BytesMut::with_capacity(SIZE), allocated: SIZE });
            let smaller = mem::replace(self, larger);
            self.bytes.extend_from_slice(&smaller.bytes);
        } else {
            self.bytes.reserve(additional);
            self.allocated = self.allocated.max(self.bytes.capacity());
        }
    }

    /// Gives up the allocation if it is mostly empty, so that a peer cannot hold much memory with a few bytes.
    #[inline]
    pub(super) fn trim(&mut self) {
        if self.bytes.len() < self.allocated / 4 {
            self.shrink();
        }
    }

    /// Whether it is too large to be a spare, and so too large for a socket to keep between two messages.
    #[inline]
    pub(super) fn is_oversized(&self) -> bool {
        self.allocated > MAX_SPARE_SIZE
    }

    fn shrink(&mut self) {
        let mut spare = mem::replace(self, Self { bytes: self.bytes[..].into(), allocated: self.bytes.len() });
        if (SIZE..=MAX_SPARE_SIZE).contains(&spare.allocated) {
            spare.bytes.clear();
            // This fails only while the thread is ending.
            let _ = SPARES.try_with(|spares| {
                let mut spares = spares.borrow_mut();
                spares.truncate(MAX_SPARES - 1);
                spares.push(spare);
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(bytes: &[u8]) -> Buffer {
        let mut buffer = Buffer::default();
        buffer.reserve(bytes.len());
        buffer.bytes.extend_from_slice(bytes);
        buffer
    }

    #[test]
    fn a_few_bytes_keep_only_their_own_room_and_leave_the_rest_to_the_next_socket() {
        let mut first = holding(b"abc");
        let address = first.bytes.as_ptr();
        first.trim();
        assert_eq!((&first.bytes[..], first.bytes.capacity()), (&b"abc"[..], 3));

        let second = holding(b"d");
        assert_eq!((&second.bytes[..], second.bytes.as_ptr()), (&b"d"[..], address));
        first.reserve(1);
        assert_eq!((&first.bytes[..], first.bytes.capacity()), (&b"abc"[..], SIZE));
    }

    #[test]
    fn a_buffer_is_not_used_again_while_a_message_is_in_it_or_once_it_is_large() {
        let mut buffer = holding(b"abc");
        let message = buffer.bytes.split().freeze();
        buffer.trim();
        assert_ne!(holding(b"def").bytes.as_ptr(), message.as_ptr());

        let mut large = holding(&[0; MAX_SPARE_SIZE + 1]);
        large.bytes.clear();
        large.trim();
        assert_eq!((large.bytes.capacity(), holding(b"abc").bytes.capacity()), (0, SIZE));
    }
}
