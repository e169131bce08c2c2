//! Who is counted, under which policy, in a fixed number of bytes.

use std::{fmt, net::IpAddr};

use sha2::{Digest, Sha256};

/// Room for a policy's name in a key. The name is there for people; a digest tells policies apart.
const LABEL: usize = 32;

/// The keys of one policy. Making one hashes the name, so keep it.
///
/// Equal names and parts give equal keys on every node and in every process.
///
/// ```
/// use wrpc::limit::{Keyspace, Part};
///
/// let login = Keyspace::new("auth/login");
/// let address = Part::Address("192.0.2.7".parse()?);
/// assert_eq!(login.key(&[address]), Keyspace::new("auth/login").key(&[address]));
/// assert_ne!(login.key(&[address]), login.key(&[Part::Bytes("header", b"192.0.2.7")]));
/// # Ok::<_, std::net::AddrParseError>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Keyspace {
    id: u64,
    label: [u8; LABEL],
}

/// One of the values that a key is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part<'a> {
    /// An address, already cut to the prefix that it counts by. An IPv4-mapped address is its IPv4 address.
    Address(IpAddr),
    /// A connection's number.
    Connection(u64),
    /// A kind of value, such as `"header"` or `"user"`, and the value. Kinds never collide.
    Bytes(&'a str, &'a [u8]),
}

/// Names one counter. Made by a [`Keyspace`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    space: Keyspace,
    /// With `low`, 96 bits: the tag and value of a lone part that fits, or else a digest of the parts.
    high: u32,
    low: u64,
}

impl Keyspace {
    /// The keys of the policy called `name`.
    pub fn new(name: &str) -> Self {
        let mut label = [0; LABEL];
        for (shown, byte) in label.iter_mut().zip(name.bytes()) {
            *shown = if byte.is_ascii_alphanumeric() || b"/.-".contains(&byte) { byte } else { b'_' };
        }
        Self { id: truncate(Sha256::new_with_prefix(name)) as u64, label }
    }

    /// The key for these parts, in this order. With no parts, it is the key that everyone shares.
    #[inline]
    pub fn key(&self, parts: &[Part<'_>]) -> Key {
        self.key_of(subject_of(parts))
    }

    /// The key for whoever `other` counts.
    pub(crate) fn key_like(&self, other: Key) -> Key {
        Key { space: *self, ..other }
    }

    /// The key whose [`subject`](Key::subject) this is.
    #[inline]
    pub(in crate::limit) fn key_of(&self, (high, low): (u32, u64)) -> Key {
        Key { space: *self, high, low }
    }

    /// A digest of the policy's name.
    #[inline]
    pub(in crate::limit) fn id(&self) -> u64 {
        self.id
    }

    fn label(&self) -> &str {
        str::from_utf8(&self.label).expect("labels are ASCII").trim_end_matches('\0')
    }
}

impl Part<'_> {
    /// A tag and the value itself, if it fits: the usual keys then need no hashing.
    #[inline]
    fn short(&self) -> Option<(u32, u64)> {
        match self {
            Self::Address(IpAddr::V4(address)) => Some((1, address.to_bits().into())),
            Self::Address(IpAddr::V6(address)) => match address.to_ipv4_mapped() {
                Some(address) => Some((1, address.to_bits().into())),
                None => (address.to_bits() as u64 == 0).then(|| (2, (address.to_bits() >> 64) as u64)),
            },
            Self::Connection(id) => Some((3, *id)),
            Self::Bytes(..) => None,
        }
    }
}

#[inline(always)]
fn subject_of(parts: &[Part<'_>]) -> (u32, u64) {
    let short = match parts {
        [] => Some((0, 0)),
        [part] => part.short(),
        _ => None,
    };
    short.unwrap_or_else(|| digest(parts))
}

/// Callers choose these values, so the hash is cryptographic, and every field is tagged and delimited.
fn digest(parts: &[Part<'_>]) -> (u32, u64) {
    let mut hasher = Sha256::new();
    let mut field = |tag: u8, bytes: &[u8]| {
        hasher.update([tag]);
        hasher.update((bytes.len() as u64).to_be_bytes());
        hasher.update(bytes);
    };
    for part in parts {
        match *part {
            Part::Address(IpAddr::V4(address)) => field(0, &address.to_ipv6_mapped().octets()),
            Part::Address(IpAddr::V6(address)) => field(0, &address.octets()),
            Part::Connection(id) => field(1, &id.to_be_bytes()),
            Part::Bytes(kind, value) => {
                field(2, kind.as_bytes());
                field(3, value);
            }
        }
    }
    let bits = truncate(hasher);
    ((bits >> 64) as u32, bits as u64)
}

fn truncate(hasher: Sha256) -> u128 {
    hasher.finalize()[..16].iter().fold(0, |bits, &byte| bits << 8 | u128::from(byte))
}

impl Key {
    #[inline]
    pub(in crate::limit) fn space(&self) -> &Keyspace {
        &self.space
    }

    /// Makes this its keyspace's key for these parts.
    #[inline(always)]
    pub(in crate::limit) fn set_parts(&mut self, parts: &[Part<'_>]) {
        (self.high, self.low) = subject_of(parts);
    }

    /// The key in 128 bits, of which the top 32 depend on the policy alone.
    #[inline]
    pub(super) fn bits(&self) -> u128 {
        u128::from(self.space.id ^ u64::from(self.high)) << 64 | u128::from(self.low)
    }

    /// Moves the key into a period, or back out. The bits that stand for the policy stay as they are.
    pub(super) fn toggle_period(mut self, number: u32) -> Self {
        // Multiplying keeps neighbouring numbers from cancelling out against the tags in `high`.
        self.space.id ^= u64::from(number.wrapping_mul(0x9e37_79b1));
        self
    }

    /// Who is counted, whatever the policy.
    #[inline]
    pub(in crate::limit) fn subject(&self) -> (u32, u64) {
        (self.high, self.low)
    }
}

/// A name for the counter in a shared store: `policy:digest:{digest}`. The digests have no secret, so a guess at
/// a part's value can be tested. The braces hold what depends on the parts alone, so that Redis Cluster keeps one
/// caller's counters together.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = truncate(Sha256::new_with_prefix(self.high.to_be_bytes()).chain_update(self.low.to_be_bytes()));
        write!(f, "{}:{:016x}:{{{:024x}}}", self.space.label(), self.space.id, subject >> 32)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({self})")
    }
}

impl fmt::Debug for Keyspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Keyspace").field(&self.label()).finish()
    }
}
