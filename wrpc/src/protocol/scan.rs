//! Finds where JSON values end, without decoding them.
//!
//! A packet's arguments are decoded once, by their own type, after the first limits and hooks have run. Skipping
//! them with a parser would cost nearly as much again, so this looks only at quotes and brackets, 64 bytes at a
//! time. It validates nothing inside a value: whoever takes the value does.

use wide::u8x16;

/// The text of one value.
#[derive(Clone, Copy, Debug)]
pub(super) struct Raw<'a> {
    pub(super) text: &'a str,
    pub(super) form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Form {
    /// A string without escapes or control characters, and so known to be valid.
    Plain,
    /// The contents of a string, as a binary packet has them.
    Bare,
    /// Digits that do not start with a zero, and so a valid number.
    Positive,
    /// Anything else, with how deep its arrays and objects go.
    Unchecked { depth: u32 },
}

pub(super) enum Key<'a> {
    /// An expected key with no escapes, which a comparison finds faster than a search for its end.
    Usual(usize),
    Other(Raw<'a>),
}

/// A position in JSON text. Its methods give `None` where the text cannot be JSON.
pub(super) struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    /// Calls `member` with each key and value of the object that is the whole text.
    #[inline(always)]
    pub(super) fn object<const N: usize>(
        self,
        usual: [&str; N],
        mut member: impl FnMut(Key<'a>, Raw<'a>) -> Option<()>,
    ) -> Option<()> {
        self.list(b'{', b'}', |scanner| {
            scanner.peek()?;
            let key = match usual.iter().position(|key| scanner.eat_key(key)) {
                Some(index) => Key::Usual(index),
                None => Key::Other(scanner.value()?),
            };
            scanner.eat(b':').then_some(())?;
            member(key, scanner.value()?)
        })
    }

    /// Calls `element` with each value of the array that is the whole text.
    pub(super) fn array(self, mut element: impl FnMut(Raw<'a>) -> Option<()>) -> Option<()> {
        self.list(b'[', b']', |scanner| element(scanner.value()?))
    }

    #[inline(always)]
    fn list(mut self, open: u8, close: u8, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.eat(open).then_some(())?;
        if !self.eat(close) {
            loop {
                item(&mut self)?;
                if !self.eat(b',') {
                    break;
                }
            }
            self.eat(close).then_some(())?;
        }
        self.peek().is_none().then_some(())
    }

    /// The next byte that is not white space.
    #[inline(always)]
    pub(super) fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[inline(always)]
    fn eat_key(&mut self, key: &str) -> bool {
        let quoted = self.text.as_bytes().get(self.at..self.at + key.len() + 2);
        let found = matches!(quoted, Some([b'"', text @ .., b'"']) if text == key.as_bytes());
        if found {
            self.at += key.len() + 2;
        }
        found
    }

    #[inline(always)]
    pub(super) fn value(&mut self) -> Option<Raw<'a>> {
        let (first, rest) = (self.peek()?, self.text.as_bytes().get(self.at..)?);
        let (length, form) = match first {
            b'"' => string_length(rest)
                .map(|(length, plain)| (length, if plain { Form::Plain } else { Form::Unchecked { depth: 0 } }))?,
            b'{' | b'[' => container_length(rest).map(|(length, depth)| (length, Form::Unchecked { depth }))?,
            _ => scalar_length(rest)?,
        };
        let text = self.text.get(self.at..self.at + length)?;
        self.at += length;
        Some(Raw { text, form })
    }
}

/// The length of the number or word that `bytes` starts with.
fn scalar_length(bytes: &[u8]) -> Option<(usize, Form)> {
    let digits = bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
    match bytes[digits..].iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count() {
        0 if digits == 0 => None,
        0 if bytes[0] != b'0' => Some((digits, Form::Positive)),
        more => Some((digits + more, Form::Unchecked { depth: 0 })),
    }
}

/// The length of the string that `bytes` starts with, and whether it is plain.
#[inline(always)]
fn string_length(bytes: &[u8]) -> Option<(usize, bool)> {
    let (mut at, mut plain) = (1, true);
    loop {
        at += ordinary_bytes(bytes.get(at..)?);
        match *bytes.get(at)? {
            b'"' => return Some((at + 1, plain)),
            b'\\' => (at, plain) = (at + 2, false),
            _ => return None,
        }
    }
}

/// Whether a byte stands for itself in a string, unlike a quote, a backslash or a control character.
#[inline(always)]
pub(super) fn is_ordinary(byte: u8) -> bool {
    (byte >= 0x20) & (byte != b'"') & (byte != b'\\')
}

/// A bit for each byte that is not [ordinary](is_ordinary).
#[inline(always)]
fn special_bits(lane: [u8; 16]) -> u32 {
    let lane = u8x16::from_array(lane);
    let controls = lane.min(u8x16::splat(0x1f)).simd_eq(lane);
    (lane.simd_eq(u8x16::splat(b'"')) | lane.simd_eq(u8x16::splat(b'\\')) | controls).to_bitmask()
}

/// How many [ordinary](is_ordinary) bytes `bytes` starts with.
#[inline(always)]
pub(super) fn ordinary_bytes(bytes: &[u8]) -> usize {
    let (lanes, rest) = bytes.as_chunks();
    let special = lanes.iter().enumerate().find_map(|(index, lane)| {
        let found = special_bits(*lane);
        (found != 0).then(|| 16 * index + found.trailing_zeros() as usize)
    });
    special.unwrap_or_else(|| bytes.len() - rest.len() + rest.iter().take_while(|byte| is_ordinary(**byte)).count())
}

/// Calls `special` with the position of each byte that is not [ordinary](is_ordinary), and looks at no byte twice.
#[inline(always)]
pub(super) fn for_each_special(bytes: &[u8], mut special: impl FnMut(usize)) {
    let (lanes, rest) = bytes.as_chunks();
    for (index, lane) in lanes.iter().enumerate() {
        let mut found = special_bits(*lane);
        while found != 0 {
            special(16 * index + found.trailing_zeros() as usize);
            found &= found - 1;
        }
    }
    (bytes.len() - rest.len()..bytes.len()).filter(|at| !is_ordinary(bytes[*at])).for_each(special);
}

/// The length and depth of the array or object that `bytes` starts with.
fn container_length(bytes: &[u8]) -> Option<(usize, u32)> {
    let (mut depth, mut deepest) = (0_u32, 0);
    let (mut starts_in_string, mut starts_escaped) = (false, false);
    for (index, chunk) in bytes.chunks(64).enumerate() {
        let block = Block::of(chunk);

        let escaped;
        (escaped, starts_escaped) = after_odd_runs(block.backslashes, starts_escaped);

        // A byte is in a string if an odd number of quotes comes before it.
        let mut in_string = block.quotes & !escaped ^ u64::from(starts_in_string);
        for shift in [1, 2, 4, 8, 16, 32] {
            in_string ^= in_string << shift;
        }
        starts_in_string = in_string >> 63 == 1;

        let mut brackets = (block.opening | block.closing) & !in_string;
        while brackets != 0 {
            let at = brackets.trailing_zeros();
            depth = depth.checked_add(2 * (block.opening >> at & 1) as u32)?.checked_sub(1)?;
            deepest = deepest.max(depth);
            if depth == 0 {
                return Some((index * 64 + at as usize + 1, deepest));
            }
            brackets &= brackets - 1;
        }
    }
    None
}

/// The bytes that follow an odd number of `backslashes`, and whether the next block's first byte does.
#[inline]
fn after_odd_runs(backslashes: u64, starts_escaped: bool) -> (u64, bool) {
    const EVEN: u64 = 0x5555_5555_5555_5555;
    let runs = backslashes & !u64::from(starts_escaped);
    let starts = runs & !(runs << 1);
    // Adding its first bit to a run carries to the byte after it. The run is odd if those two differ in parity.
    let after_even_starts = runs.wrapping_add(starts & EVEN);
    let (after_odd_starts, carries_on) = runs.overflowing_add(starts & !EVEN);
    ((after_even_starts & !EVEN | after_odd_starts & EVEN) & !runs | u64::from(starts_escaped), carries_on)
}

/// One bit for each of up to 64 bytes.
#[derive(Default)]
struct Block {
    quotes: u64,
    backslashes: u64,
    opening: u64,
    closing: u64,
}

impl Block {
    #[inline]
    fn of(chunk: &[u8]) -> Self {
        let bytes: [u8; 64] = chunk.try_into().unwrap_or_else(|_| {
            let mut padded = [0; 64];
            padded[..chunk.len()].copy_from_slice(chunk);
            padded
        });
        let mut block = Self::default();
        for (index, lane) in bytes.as_chunks::<16>().0.iter().enumerate() {
            let find = |lane: u8x16, byte: u8| u64::from(lane.simd_eq(u8x16::splat(byte)).to_bitmask()) << (16 * index);
            let lane = u8x16::from_array(*lane);
            // Square brackets differ from braces in this bit alone.
            let folded = lane | u8x16::splat(0x20);
            block.quotes |= find(lane, b'"');
            block.backslashes |= find(lane, b'\\');
            block.opening |= find(folded, b'{');
            block.closing |= find(folded, b'}');
        }
        block
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_of_backslashes_escapes_a_quote_only_if_it_is_odd() {
        for (before, run) in (0..70).flat_map(|before| (0..140).map(move |run| (before, run))) {
            let rest = if run % 2 == 1 { r#""]"]"# } else { r#""]"# };
            let text = format!(r#"["{}{}{rest}"#, "x".repeat(before), "\\".repeat(run));
            assert_eq!(container_length(text.as_bytes()), Some((text.len(), 1)), "{text}");
        }
    }

    #[test]
    fn a_string_ends_at_its_quote_wherever_that_falls() {
        for (before, after) in (0..40).flat_map(|before| (0..20).map(move |after| (before, after))) {
            let (head, tail) = ("é".repeat(before / 2) + &" ".repeat(before % 2), "x".repeat(after));
            let length = |middle: &str| string_length(format!("\"{head}{middle}\"{tail}").as_bytes());
            assert_eq!(length(""), Some((before + 2, true)));
            assert_eq!(length(r#"\"\\"#), Some((before + 6, false)));
            assert_eq!((length("\u{1f}"), length("\\")), (None, None));
        }
    }
}
