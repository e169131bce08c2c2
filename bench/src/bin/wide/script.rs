//! What a connection sends at once, and what it must get back.

use bytes::Bytes;
use futures_util::{SinkExt, Stream, StreamExt, future::try_join};
use wrpc::{client::dial::Wire, transport::Packet};
use wrpc_bench::Payload;

use crate::Result;

const CALLBACK: &str = r#"{"type":"callback","id":"#;

#[derive(Clone, Debug)]
pub(crate) struct Script {
    pub(crate) messages: Vec<Packet>,
    /// The answer to the call with the id `n` is at `n - 1`.
    answers: Vec<Bytes>,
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
        Self { messages, answers }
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
        let calls = self.messages.iter().map(Packet::as_bytes).collect::<Vec<_>>().join(&b',');
        Self { messages: vec![Packet::new([b"[", &calls[..], b"]"].concat())], ..self }
    }

    /// Sends all, and gives the number of answers once each has come.
    pub(crate) async fn play(&self, wire: &mut Wire) -> Result<usize> {
        let (mut outgoing, mut incoming) = wire.split();
        let sending = async {
            for message in &self.messages {
                outgoing.feed(message.clone()).await?;
            }
            Ok(outgoing.flush().await?)
        };
        let receiving = async {
            let mut answered = vec![false; self.answers.len()];
            for _ in &self.answers {
                if std::mem::replace(&mut answered[self.check(&next(&mut incoming).await?)?], true) {
                    return Err("a call was answered twice".into());
                }
            }
            Result::Ok(())
        };
        try_join(sending, receiving).await.map(|_| self.answers.len())
    }

    /// The index of the call that this is the right answer to.
    pub(crate) fn check(&self, answer: &[u8]) -> Result<usize> {
        let digits = answer.iter().skip(CALLBACK.len()).take(9).take_while(|byte| byte.is_ascii_digit());
        let index = digits.fold(0, |id, digit| id * 10 + usize::from(digit - b'0')).wrapping_sub(1);
        expect(answer, self.answers.get(index).map_or(CALLBACK.as_bytes(), |expected| expected)).map(|()| index)
    }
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
