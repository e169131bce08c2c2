//! What a connection sends at once, and what it must get back.

use bytes::Bytes;
use futures_util::{SinkExt, Stream, StreamExt, future::try_join};
use serde::Deserialize;
use serde_json::value::RawValue;
use wrpc::{client::dial::Wire, transport::Packet};
use wrpc_bench::Payload;

use crate::Result;

const CALLBACK: &str = r#"{"type":"callback","id":"#;

#[derive(Clone, Debug)]
pub(crate) struct Script {
    pub(crate) messages: Vec<Packet>,
    answers: Vec<Bytes>,
    flow: Flow,
}

#[derive(Clone, Debug)]
enum Flow {
    /// The answer to the call with the id `n` is at `n - 1`, and they come in any order.
    Calls,
    /// As `Calls`, but the server first asks for this payload once for each call. An ask is an operation too.
    Asks(String),
    /// The answers come in order, and make so many operations.
    InOrder(usize),
}

#[derive(Deserialize)]
struct Ask<'a> {
    #[serde(borrow)]
    id: &'a RawValue,
    data: &'a RawValue,
}

impl Script {
    /// `count` calls of one method that echoes `payload`.
    pub(crate) fn echo(method: &str, payload: &str, count: usize) -> Self {
        Self::calls(std::iter::repeat_n(method, count), payload, payload)
    }

    /// One call of each method.
    pub(crate) fn calls<'a>(methods: impl Iterator<Item = &'a str>, args: &str, result: &str) -> Self {
        let call = |(method, id)| format!(r#"{{"type":"call","id":{id},"method":"{method}","args":{args}}}"#);
        let messages: Vec<_> = methods.zip(1..).map(call).map(Packet::new).collect();
        let answers = (1..=messages.len()).map(|id| format!(r#"{CALLBACK}{id},"result":{result}}}"#).into()).collect();
        Self { messages, answers, flow: Flow::Calls }
    }

    /// `count` calls of a method that asks the caller for `payload`.
    pub(crate) fn asks(method: &str, payload: &str, count: usize) -> Self {
        Self { flow: Flow::Asks(payload.into()), ..Self::echo(method, payload, count) }
    }

    /// `count` events, for each of which the server sends one named `back`.
    pub(crate) fn events(name: &str, back: &str, payload: &str, count: usize) -> Self {
        let (messages, answers) = (vec![Packet::new(event(name, payload)); count], vec![event(back, payload); count]);
        Self { messages, answers, flow: Flow::InOrder(count) }
    }

    /// A subscription that resumes after the first of these event ids, and gets `payload` for each of the others.
    pub(crate) fn subscription(method: &str, payload: &str, ids: &[Option<String>]) -> Self {
        let field = |key, id: &Option<String>| id.as_ref().map(|id| format!(r#","{key}":"{id}""#)).unwrap_or_default();
        let subscribe =
            format!(r#"{{"type":"subscribe","id":1,"method":"{method}"{}}}"#, field("lastEventId", &ids[0]));
        let value = |id| format!(r#"{{"type":"data","id":1,"data":{payload}{}}}"#, field("eventId", id)).into();
        let answers = ids[1..].iter().map(value).chain([r#"{"type":"end","id":1}"#.into()]).collect();
        Self { messages: vec![Packet::new(subscribe)], answers, flow: Flow::InOrder(ids.len() - 1) }
    }

    /// The same calls as Python's `json.dumps` writes them, if none of their strings holds a comma or a colon.
    pub(crate) fn spaced(mut self) -> Self {
        for message in &mut self.messages {
            *message = Packet::new(String::from_utf8_lossy(message.as_bytes()).replace(',', ", ").replace(':', ": "));
        }
        self
    }

    /// The same calls with their keys sorted, those of the arguments too.
    pub(crate) fn sorted(mut self) -> Result<Self> {
        for message in &mut self.messages {
            let mut call: serde_json::Value = serde_json::from_slice(message.as_bytes())?;
            call.sort_all_objects();
            *message = Packet::new(call.to_string());
        }
        Ok(self)
    }

    /// The same calls in one batch.
    pub(crate) fn batched(self) -> Self {
        Self { messages: vec![Packet::new(array(self.messages.iter().map(Packet::as_bytes)))], ..self }
    }

    /// The same calls in one batch that has one answer, as over HTTP.
    pub(crate) fn batched_both_ways(self) -> Self {
        let answers = vec![array(self.answers.iter().map(AsRef::as_ref))];
        Self { answers, flow: Flow::InOrder(self.answers.len()), ..self.batched() }
    }

    /// Sends all, and gives the number of operations once each answer has come.
    pub(crate) async fn play(&self, wire: &mut Wire) -> Result<usize> {
        let count = self.answers.len();
        let mut answered = vec![false; count];
        let callback = |_, answer: &[u8]| match std::mem::replace(&mut answered[self.check(answer)?], true) {
            true => Err("a call was answered twice".into()),
            false => Ok(()),
        };
        match &self.flow {
            Flow::Calls => exchange(wire, &self.messages, count, callback).await.map(|()| count),
            Flow::Asks(payload) => {
                let mut replies = Vec::new();
                let reply = |_, ask: &[u8]| {
                    let Ask { id, data } = serde_json::from_slice(ask)?;
                    replies.push(Packet::new(format!(r#"{CALLBACK}{id},"result":{data}}}"#)));
                    expect(data.get().as_bytes(), payload.as_bytes())
                };
                exchange(wire, &self.messages, count, reply).await?;
                exchange(wire, &replies, count, callback).await.map(|()| 2 * count)
            }
            Flow::InOrder(operations) => {
                let in_order = |index: usize, answer: &[u8]| expect(answer, &self.answers[index]);
                exchange(wire, &self.messages, count, in_order).await.map(|()| *operations)
            }
        }
    }

    /// The index of the call that this is the right answer to.
    pub(crate) fn check(&self, answer: &[u8]) -> Result<usize> {
        let digits = answer.iter().skip(CALLBACK.len()).take(9).take_while(|byte| byte.is_ascii_digit());
        let index = digits.fold(0, |id, digit| id * 10 + usize::from(digit - b'0')).wrapping_sub(1);
        expect(answer, self.answers.get(index).map_or(CALLBACK.as_bytes(), |expected| expected)).map(|()| index)
    }
}

/// Sends `messages` while it gives the next `count` that come to `take`, each with its index.
async fn exchange(
    wire: &mut Wire,
    messages: &[Packet],
    count: usize,
    mut take: impl FnMut(usize, &[u8]) -> Result,
) -> Result {
    let (mut outgoing, mut incoming) = wire.split();
    let sending = async {
        for message in messages {
            outgoing.feed(message.clone()).await?;
        }
        Ok(outgoing.flush().await?)
    };
    let receiving = async {
        for index in 0..count {
            take(index, &next(&mut incoming).await?)?;
        }
        Ok(())
    };
    try_join(sending, receiving).await.map(drop)
}

fn array<'a>(packets: impl Iterator<Item = &'a [u8]>) -> Bytes {
    [b"[", &packets.collect::<Vec<_>>().join(&b',')[..], b"]"].concat().into()
}

pub(crate) fn event(name: &str, payload: &str) -> Bytes {
    format!(r#"{{"type":"event","name":"{name}","data":{payload}}}"#).into()
}

pub(crate) async fn next(incoming: &mut (impl Stream<Item = wrpc::Result<Bytes>> + Unpin)) -> Result<Bytes> {
    Ok(incoming.next().await.ok_or("the connection closed")??)
}

pub(crate) fn expect(packet: &[u8], expected: &[u8]) -> Result {
    if packet == expected {
        Ok(())
    } else {
        Err(format!("unexpected: {:.300}", String::from_utf8_lossy(packet)).into())
    }
}

/// The JSON of a payload with this many items.
pub(crate) fn items(count: u32) -> Result<String> {
    Ok(serde_json::to_string(&Payload::with_items(count))?)
}

/// The JSON of a payload whose name is 64 KiB of `phrase`.
pub(crate) fn text(phrase: &str) -> Result<String> {
    let mut payload = serde_json::to_value(Payload::with_items(1))?;
    payload["name"] = phrase.repeat((64 << 10) / phrase.len()).into();
    Ok(serde_json::to_string(&serde_json::from_value::<Payload>(payload)?)?)
}
