//! Dials plain HTTP.

use std::sync::{
    Arc,
    atomic::{AtomicU8, Ordering::Relaxed},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{
    Method, Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE},
};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};

use super::{BATCH_TOO_LARGE, Dial, Options, Wire, http_client::HttpClient, size_limit::SizeLimit, unreachable};
use crate::{
    Error, Result,
    protocol::{Capabilities, Codec, Message, attachments, capabilities::VERSION_HEADER, is_packed},
    transport::http_names::ATTACHMENTS,
};

/// Sends each packet or batch as a `POST`, over a pool of connections. It carries calls, and nothing else.
#[derive(Clone, Debug)]
pub struct Http {
    url: String,
}

impl Http {
    /// Dials the server's base URL, such as `https://example.com/api`.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into() }
    }
}

impl Dial for Http {
    fn transport(&self) -> &'static str {
        "http"
    }

    fn dial<'a>(&'a self, options: &'a Options) -> BoxFuture<'a, Result<Wire>> {
        Box::pin(async move {
            let client = HttpClient::new(&self.url, options)?;
            let limit = SizeLimit(options.message_bytes);
            let known = options.capabilities.contains(Capabilities::ATTACHMENTS).then(Arc::default);
            let fetch = client.clone().into_fetch();
            let wire = Wire::stateless(move |message| post(client.clone(), message, limit, known.clone()));
            Ok(wire.with_fetch(fetch).taking(options.capabilities & Capabilities::PACKED))
        })
    }
}

/// With `known` the client speaks revision 2. It holds the capabilities in the server's latest answer.
async fn post(client: HttpClient, message: Bytes, limit: SizeLimit, known: Option<Arc<AtomicU8>>) -> Result<Bytes> {
    let calls = match message.starts_with(b"[").then(|| Codec::Json.parse(&message)) {
        Some(Ok(Message::Batch(calls))) => calls.len(),
        _ => 1,
    };
    // Only text lets the size limit apply to each answer of a batch.
    let response = send(&client, message, known.as_deref().filter(|_| calls == 1)).await?;
    if calls > 1 && response.status() == StatusCode::PAYLOAD_TOO_LARGE {
        return Err(Error::new(413, "The batch is too large for the server").with_reason(BATCH_TOO_LARGE).received());
    } else if !response.headers().contains_key(VERSION_HEADER) {
        return Err(client.refusal(response).await);
    }
    let failed = !response.status().is_success();
    let fits = response.body().size_hint().upper().is_some_and(|size| size <= limit.0 as u64);
    if calls > 1 && !failed && !fits {
        return read_batch(response.into_body(), calls, limit).await;
    }
    let answer = limit.check(client.read(response).await?)?;
    if attachments::is_binary(&answer) {
        return attachments::to_text(&answer).map(Bytes::from).map_err(unreachable);
    }
    // A callback is passed on whatever its status. A bare error comes from outside the base path.
    failed.then(|| serde_json::from_slice(&answer).ok()).flatten().map_or(Ok(answer), Err)
}

async fn send(client: &HttpClient, message: Bytes, known: Option<&AtomicU8>) -> Result<Response<Incoming>> {
    let mut assumed = known.map_or(Capabilities::NONE, |known| Capabilities(known.load(Relaxed)));
    loop {
        let packet = Codec::of(assumed).adopt(Codec::Packed.packet(message.clone()))?;
        let packet = if assumed.contains(Capabilities::ATTACHMENTS) { packet.with_attachments() } else { packet };
        let (is_binary, is_packed) = (packet.is_binary(), is_packed(packet.as_bytes()));
        let mut request = client.request(Method::POST, "", packet.into_bytes())?;
        let Some(known) = known else { return client.send(request).await };
        request.headers_mut().insert(ACCEPT, ATTACHMENTS);
        if is_binary {
            request.headers_mut().insert(CONTENT_TYPE, ATTACHMENTS);
        }
        let response = client.send(request).await?;
        if !response.headers().contains_key(VERSION_HEADER) {
            return Ok(response);
        }
        let declared = Capabilities::of_headers(|name| response.headers().get(name)?.to_str().ok());
        known.store(declared.0, Relaxed);
        // An older server, as during a rolling deploy, has not understood the call and so has not run it.
        let was_not_understood = match is_packed {
            true => !declared.contains(Capabilities::PACKED) && response.status() == StatusCode::UNSUPPORTED_MEDIA_TYPE,
            false => is_binary && !declared.contains(Capabilities::ATTACHMENTS),
        };
        if !was_not_understood {
            return Ok(response);
        }
        assumed = assumed & declared;
    }
}

/// Reads the answers to a batch, and applies the limit to each one as it arrives.
async fn read_batch(mut body: Incoming, calls: usize, limit: SizeLimit) -> Result<Bytes> {
    let (mut answers, mut answer, mut nesting) = (Vec::new(), Vec::new(), Nesting::default());
    let append = |answer: &mut Vec<u8>, part: &[u8]| {
        // The array's own brackets and commas belong to no answer.
        let start = if answer.is_empty() { memchr::memchr(b'{', part).unwrap_or(part.len()) } else { 0 };
        limit.append(answer, &part[start..]);
    };
    while let Some(frame) = body.frame().await {
        let mut chunk = frame.map_err(unreachable)?.into_data().unwrap_or_default();
        while let Some(end) = chunk.iter().position(|&byte| nesting.ends_object(byte)) {
            if answers.len() == calls {
                return Err(unreachable("it sent more answers than there were calls"));
            }
            append(&mut answer, &chunk.split_to(end + 1));
            answers.push(limit.check(std::mem::take(&mut answer).into())?);
        }
        append(&mut answer, &chunk);
    }
    Ok(Codec::batch(&answers.iter().map(|answer| &answer[..]).collect::<Vec<_>>()).into())
}

/// Follows the objects and strings of JSON text that is too large to hold.
#[derive(Default)]
struct Nesting {
    depth: usize,
    in_string: bool,
    is_escaped: bool,
}

impl Nesting {
    /// Takes the next byte, and returns whether it closes an outermost object.
    fn ends_object(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.is_escaped => self.is_escaped = false,
            b'\\' => self.is_escaped = true,
            b'"' => self.in_string = !self.in_string,
            b'{' if !self.in_string => self.depth += 1,
            b'}' if !self.in_string && self.depth > 0 => {
                self.depth -= 1;
                return self.depth == 0;
            }
            _ => {}
        }
        false
    }
}
