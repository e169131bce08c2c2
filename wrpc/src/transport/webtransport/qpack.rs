//! Decodes a block of HTTP/3 headers (RFC 9204, section 4.5).

use bytes::Buf;
use wtransport::proto::{frame::Frame, headers::Headers};

/// No index or length in a block of any allowed size needs more bytes after its first.
const LONGEST_INTEGER: usize = 4;

pub(super) fn decode(block: &[u8]) -> Option<Headers> {
    check_integers(block)?;
    Headers::with_frame(&Frame::new_headers(block.into())).ok()
}

/// wtransport shifts by however long an integer is, which panics in a build with overflow checks.
fn check_integers(mut rest: &[u8]) -> Option<()> {
    integer(&mut rest, 8)?;
    integer(&mut rest, 7)?;
    while let Some(first) = rest.first() {
        match first.leading_zeros() {
            0 => integer(&mut rest, 6).map(drop)?,
            1 => integer(&mut rest, 4).and_then(|_name| skip_string(&mut rest, 7))?,
            2 => skip_string(&mut rest, 3).and_then(|()| skip_string(&mut rest, 7))?,
            // These refer to a dynamic table, and there is none.
            _ => return None,
        }
    }
    Some(())
}

fn skip_string(rest: &mut &[u8], bits: u8) -> Option<()> {
    let length = integer(rest, bits)?;
    rest.split_off(..length).map(drop)
}

/// Reads an integer that begins in the low `bits` of a byte.
fn integer(rest: &mut &[u8], bits: u8) -> Option<usize> {
    let full = (1 << bits) - 1;
    let first = usize::from(rest.try_get_u8().ok()?) & full;
    if first < full {
        return Some(first);
    }
    let last = rest.iter().take(LONGEST_INTEGER).position(|byte| byte & 0x80 == 0)?;
    Some(full + rest.split_off(..=last)?.iter().rfold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_field_is_read() {
        let long = "X".repeat(300);
        let sent = Headers::from_iter([(":method", "CONNECT"), (":path", "/api"), ("x-a-name-of-its-own", &long)]);
        assert_eq!(decode(sent.generate_frame().payload()).unwrap().as_ref(), sent.as_ref());
    }

    #[test]
    fn an_endless_integer_is_refused_wherever_it_stands() {
        let starts: [&[u8]; 7] =
            [b"\xff", b"\0\x7f", b"\0\0\xff", b"\0\0\x5f", b"\0\0\x51\x7f", b"\0\0\x27", b"\0\0\x21a\x7f"];
        for start in starts {
            assert!(decode(&[start, &[0x80; 12], &[0]].concat()).is_none(), "{start:?}");
        }
    }
}
