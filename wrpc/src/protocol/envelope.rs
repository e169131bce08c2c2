//! Reads a message into packets, whose payloads stay encoded.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use smallvec::SmallVec;

use super::{
    Error, Payload, Result, is_packed,
    msgpack::Packed,
    packed::{Head, Kind},
    scan::{Form, Key, Raw, Scanner},
    without_bom,
};

/// The most packets in a batch.
pub(crate) const MAX_BATCH: usize = 128;
/// About how many requests of a refused message are answered, which bounds how much larger the answer can be.
const MAX_REFUSED: usize = 1024;
/// The deepest nesting of a payload, which is as deep as serde_json decodes.
const MAX_DEPTH: u32 = 127;
/// The most bytes of a packet's `meta`.
pub(crate) const MAX_META: usize = 2048;
const MAX_ID: usize = 255;

/// What one frame or body holds.
pub(crate) enum Message<'a> {
    Single(Envelope<'a>),
    /// The text of each packet, known to be JSON.
    Batch(Vec<&'a str>),
}

impl<'a> Message<'a> {
    #[inline]
    pub(super) fn from_json(bytes: &'a [u8]) -> Result<Self> {
        let text = simdutf8::compat::from_utf8(without_bom(bytes)).map_err(Error::malformed)?;
        if Scanner::new(text).peek() != Some(b'[') {
            return Envelope::parse(text).map(Self::Single);
        }
        let mut packets = Vec::new();
        Scanner::new(text).array(|packet| {
            packets.push(packet.text);
            (packets.len() <= MAX_BATCH).then_some(())
        });
        if packets.len() <= MAX_BATCH {
            validate(text)?;
        }
        if !(1..=MAX_BATCH).contains(&packets.len()) {
            return Err(Error::refusal(400, "batch_size", format!("A batch holds 1 to {MAX_BATCH} packets")));
        }
        Ok(Self::Batch(packets))
    }

    pub(crate) fn is_batch(bytes: &[u8]) -> bool {
        without_bom(bytes).trim_ascii_start().starts_with(b"[")
    }
}

/// A packet whose sender waits for an answer with its id.
pub(crate) enum Request {
    Call(Id),
    Subscribe(Id),
}

impl Request {
    /// The requests in a message that is refused whole, as far as it can be read. It may be malformed or cut short.
    pub(crate) fn find(bytes: &[u8]) -> Vec<Self> {
        let read = |text: &[u8]| {
            let packet = Envelope::parse_prefix(text);
            match packet.kind().ok()? {
                PacketType::Call => packet.id().ok().map(Self::Call),
                PacketType::Subscribe => packet.id().ok().map(Self::Subscribe),
                _ => None,
            }
        };
        if is_packed(bytes) {
            return read(bytes).into_iter().collect();
        }
        let text = valid_prefix(without_bom(bytes));
        let (mut requests, mut rest) = (Vec::new(), text);
        Scanner::new(text).array(|packet| {
            requests.extend(read(packet.text.as_bytes()));
            rest = &text[packet.text.as_ptr().addr() - text.as_ptr().addr() + packet.text.len()..];
            (requests.len() < MAX_REFUSED).then_some(())
        });
        // This is the whole of a single packet, or the one at which a batch breaks off.
        requests.extend(read(rest.trim_start_matches(['[', ',', ' ', '\t', '\r', '\n']).as_bytes()));
        requests
    }
}

/// The `type` of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PacketType {
    Call,
    Callback,
    Event,
    Subscribe,
    Unsubscribe,
    Cancel,
    Ping,
    Pong,
    Data,
    Position,
    End,
    Stream,
    Unknown,
}

/// The fields of a packet. All but `args`, `data` and `result` are known to be JSON.
#[derive(Default)]
pub(crate) struct Envelope<'a> {
    kind: Option<Raw<'a>>,
    id: Option<Raw<'a>>,
    method: Option<Raw<'a>>,
    args: Option<Raw<'a>>,
    name: Option<Raw<'a>>,
    data: Option<Raw<'a>>,
    /// The payload of a binary packet, which takes the place of `args`, `data` or `result`.
    packed: Option<Packed<'a>>,
    /// The fields that few packets have.
    rare: Option<Box<[Option<Raw<'a>>; RARE_KEYS.len()]>>,
}

/// A field that few packets have.
#[derive(Clone, Copy)]
pub(crate) enum Field {
    Meta,
    Timeout,
    LastEventId,
    EventId,
    Position,
    TraceParent,
    TraceState,
    Result,
    Error,
    Size,
    Status,
    Cancel,
    Credit,
    ContentType,
}

/// The keys of the fields of [`Envelope`], in its order.
const USUAL_KEYS: [&str; 6] = ["type", "id", "method", "args", "name", "data"];
/// The keys of [`Field`], in its order.
const RARE_KEYS: [&str; 14] = [
    "meta",
    "timeout",
    "lastEventId",
    "eventId",
    "position",
    "tp",
    "ts",
    "result",
    "error",
    "size",
    "status",
    "cancel",
    "credit",
    "contentType",
];

impl<'a> Envelope<'a> {
    #[inline]
    pub(crate) fn parse(text: &'a str) -> Result<Self> {
        let mut envelope = Self::default();
        if envelope.fill(text).is_none() {
            validate(text)?;
            return Err(Error::invalid_packet("a packet must be a JSON object"));
        }
        Ok(envelope)
    }

    /// Reads a packet in its binary form.
    #[inline(always)]
    pub(super) fn from_packed(packet: &'a [u8]) -> Result<Self> {
        let (head, payload) = Head::read(packet)?;
        let mut envelope = if head.fields.is_empty() { Self::default() } else { Self::parse(head.fields)? };
        let bare = |text| Some(Raw { text, form: Form::Bare });
        (envelope.kind, envelope.packed) = (bare(head.kind.name()), Some(payload));
        *(if head.kind == Kind::Event { &mut envelope.name } else { &mut envelope.method }) = bare(head.name);
        envelope.id = match head.id.as_bytes() {
            [] => None,
            [b'1'..=b'9', rest @ ..] if rest.iter().all(u8::is_ascii_digit) => {
                Some(Raw { text: head.id, form: Form::Positive })
            }
            _ => validate(head.id).map(|()| Scanner::new(head.id).value())?,
        };
        Ok(envelope)
    }

    /// The fields that come before the packet breaks off or stops being well-formed.
    pub(super) fn parse_prefix(packet: &'a [u8]) -> Self {
        if is_packed(packet) {
            return Self::from_packed(packet).unwrap_or_default();
        }
        let mut envelope = Self::default();
        envelope.fill(valid_prefix(packet));
        envelope
    }

    fn fill(&mut self, text: &'a str) -> Option<()> {
        Scanner::new(text).object(USUAL_KEYS, |key, value| {
            let (field, is_payload) = match key {
                Key::Usual(index) => self.usual_field(index),
                Key::Other(key) => self.other_field(&string(key)?),
            };
            if matches!(value.form, Form::Unchecked { .. }) && !is_payload {
                validate(value.text).ok()?;
            }
            let Some(field) = field else { return Some(()) };
            // Nothing else will read a payload that a later one replaces.
            if let Some(earlier) = field {
                validate(earlier.text).ok()?;
            }
            *field = Some(value).filter(|value| value.text != "null");
            Some(())
        })
    }

    /// Where a value is kept, and whether it is a payload, which whoever takes it checks.
    #[inline(always)]
    fn usual_field(&mut self, index: usize) -> (Option<&mut Option<Raw<'a>>>, bool) {
        match index {
            0 => (Some(&mut self.kind), false),
            1 => (Some(&mut self.id), false),
            2 => (Some(&mut self.method), false),
            3 => (Some(&mut self.args), true),
            4 => (Some(&mut self.name), false),
            _ => (Some(&mut self.data), true),
        }
    }

    fn other_field(&mut self, key: &str) -> (Option<&mut Option<Raw<'a>>>, bool) {
        if let Some(index) = USUAL_KEYS.iter().position(|usual| *usual == key) {
            return self.usual_field(index);
        }
        let index = RARE_KEYS.iter().position(|rare| *rare == key);
        (index.map(|index| &mut self.rare.get_or_insert_default()[index]), key == "result")
    }

    #[inline]
    pub(crate) fn kind(&self) -> Result<PacketType> {
        Ok(match &*required(self.kind, "type")? {
            "call" => PacketType::Call,
            "callback" => PacketType::Callback,
            "event" => PacketType::Event,
            "subscribe" => PacketType::Subscribe,
            "unsubscribe" => PacketType::Unsubscribe,
            "cancel" => PacketType::Cancel,
            "ping" => PacketType::Ping,
            "pong" => PacketType::Pong,
            "data" => PacketType::Data,
            "position" => PacketType::Position,
            "end" => PacketType::End,
            "stream" => PacketType::Stream,
            _ => PacketType::Unknown,
        })
    }

    pub(crate) fn has_id(&self) -> bool {
        self.id.is_some()
    }

    #[inline(always)]
    pub(crate) fn id(&self) -> Result<Id> {
        let valid = |id: &Raw<'_>| match string(*id) {
            Some(text) => !text.is_empty() && (text.len() <= MAX_ID || text.chars().count() <= MAX_ID),
            None => {
                id.text.len() <= MAX_ID && (id.form == Form::Positive || id.text.parse().is_ok_and(|id: f64| id != 0.0))
            }
        };
        let id = self.id.filter(valid).map(|id| Id(SmallVec::from_slice(id.text.as_bytes())));
        id.ok_or_else(|| Error::invalid_packet("`id` must be a string of 1 to 255 characters or a non-zero number"))
    }

    /// The id, if it is a string, as that of a stream is.
    pub(super) fn text_id(&self) -> Option<Cow<'a, str>> {
        string(self.id?)
    }

    /// The id, if it is a whole number, as those of this crate's client are.
    #[inline]
    pub(crate) fn serial(&self) -> Option<u64> {
        self.id?.text.parse().ok()
    }

    #[inline]
    pub(crate) fn method(&self) -> Result<Cow<'a, str>> {
        required(self.method, "method")
    }

    pub(crate) fn name(&self) -> Result<Cow<'a, str>> {
        required(self.name, "name")
    }

    #[inline]
    pub(crate) fn args(&self) -> Result<Option<Payload<'a>>> {
        Ok(self.payload(self.args.map(shallow).transpose()?))
    }

    pub(crate) fn data(&self) -> Result<Option<Payload<'a>>> {
        Ok(self.payload(self.data.map(shallow).transpose()?))
    }

    /// `data` or `null`, which may yet prove too deep.
    pub(crate) fn any_data(&self) -> Payload<'a> {
        self.payload(self.data.map(|data| data.text)).unwrap_or(Payload::NULL)
    }

    /// `result` or `null`, which may yet prove too deep.
    #[inline]
    pub(crate) fn result(&self) -> Payload<'a> {
        self.payload(self.raw(Field::Result)).unwrap_or(Payload::NULL)
    }

    #[inline(always)]
    fn payload(&self, json: Option<&'a str>) -> Option<Payload<'a>> {
        self.packed.map(Payload::Packed).or(json.map(Payload::Json))
    }

    pub(crate) fn has_rare_fields(&self) -> bool {
        self.rare.is_some()
    }

    /// The JSON text of a field.
    pub(crate) fn raw(&self, field: Field) -> Option<&'a str> {
        Some(self.rare.as_ref()?[field as usize]?.text)
    }

    /// The value of a field that has to be a string.
    pub(crate) fn string(&self, field: Field) -> Result<Option<Cow<'a, str>>> {
        let value = self.rare.as_ref().and_then(|rare| rare[field as usize]);
        value.map(|value| required(Some(value), RARE_KEYS[field as usize])).transpose()
    }
}

/// A packet's id, as the JSON text that it came in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Id(SmallVec<[u8; 40]>);

impl Id {
    /// The id of an answer to something that has none.
    pub(crate) fn none() -> Self {
        Self(b"\"\""[..].into())
    }

    /// A string id that this side makes.
    pub(crate) fn serial(number: u64) -> Self {
        Self(format!("\"{number}\"").as_bytes().into())
    }

    pub(crate) fn text(text: &str) -> Self {
        Self(serde_json::Value::from(text).to_string().as_bytes().into())
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Refuses JSON text that is nested deeper than [`MAX_DEPTH`].
pub(crate) fn check_depth(text: &str) -> Result<()> {
    Scanner::new(text).value().map(shallow).transpose().map(drop)
}

#[inline]
fn shallow(value: Raw<'_>) -> Result<&str> {
    if matches!(value.form, Form::Unchecked { depth } if depth > MAX_DEPTH) {
        return Err(Error::refusal(400, "too_deep", format!("JSON is nested deeper than {MAX_DEPTH} levels")));
    }
    Ok(value.text)
}

#[inline(always)]
fn string(value: Raw<'_>) -> Option<Cow<'_, str>> {
    match value.form {
        Form::Plain => value.text.get(1..value.text.len() - 1).map(Cow::Borrowed),
        Form::Bare => Some(Cow::Borrowed(value.text)),
        Form::Positive => None,
        Form::Unchecked { .. } => unescaped(value.text).map(Cow::Owned),
    }
}

#[cold]
fn unescaped(text: &str) -> Option<String> {
    text.starts_with('"').then(|| serde_json::from_str(text).ok())?
}

#[inline]
fn required<'a>(value: Option<Raw<'a>>, key: &str) -> Result<Cow<'a, str>> {
    value.and_then(string).ok_or_else(|| Error::invalid_packet(format_args!("`{key}` must be a string")))
}

fn valid_prefix(bytes: &[u8]) -> &str {
    bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid())
}

fn validate(text: &str) -> Result<()> {
    serde_json::from_str::<IgnoredAny>(text).map(drop).map_err(Error::malformed)
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };
    use serde_json::{Value, json};

    use super::{super::checks::reads_as_serde_json_does, *};

    fn any_json() -> impl Strategy<Value = Value> {
        let text =
            || prop::collection::vec(prop::sample::select(vec!['"', '\\', '{', ']', '[', '}', 'é', 'a', '\n']), 0..70);
        let leaf =
            prop_oneof![any::<i32>().prop_map(Value::from), text().prop_map(|text| String::from_iter(text).into())];
        leaf.prop_recursive(4, 24, 4, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((text().prop_map(String::from_iter), inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    #[test]
    fn a_payload_that_is_replaced_must_be_json_too() {
        assert!(Envelope::parse(r#"{"args":[#],"args":{}}"#).is_err_and(|error| error.is_malformed()));
        assert_eq!(
            Envelope::parse(r#"{"args":[1],"args":{}}"#).unwrap().args().unwrap().unwrap().to_json().unwrap(),
            "{}"
        );
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn fields_are_found_as_a_parser_finds_them(args in any_json(), other in any_json(), pretty: bool) {
            let packet = json!({"args": args, "extra": other, "id": 7, "method": "a/\"b", "type": "call"});
            let text = if pretty { format!("{packet:#}") } else { packet.to_string() };
            let envelope = Envelope::parse(&text).unwrap();
            prop_assert_eq!(envelope.args().unwrap().unwrap().decode::<Value>().unwrap(), args);
            prop_assert_eq!(envelope.method().unwrap(), "a/\"b");
            prop_assert_eq!(envelope.kind().unwrap(), PacketType::Call);
            prop_assert_eq!(envelope.id().unwrap().0.to_vec(), b"7");
        }

        #[test]
        fn noise_is_split_as_a_parser_splits_it(
            noise in r#"(\[|\[\{|\{"id":|\{"x":)([\[\]{}",:\\ \n1é-]|"id":|"x":|"a"|\},\{|null|\\u00e9){0,12}[\]}]"#,
        ) {
            reads_as_serde_json_does(noise.as_bytes());
        }

        #[test]
        fn a_damaged_packet_is_accepted_only_if_it_is_json(args in any_json(), at: prop::sample::Index, byte in 0_u8..128) {
            let mut bytes = json!({"args": args, "id": "x", "meta": {"k": [1.5e3, true]}}).to_string().into_bytes();
            let at = at.index(bytes.len());
            bytes[at] = byte;
            reads_as_serde_json_does(&bytes);
        }
    }
}
