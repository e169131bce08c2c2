//! An echo on hyper, that takes calls by `POST` and answers on an event stream.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, Either, Empty, StreamBody, combinators::BoxBody};
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Frame, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc;
use wrpc::client::dial;

use super::{Call, decode};
use crate::Result;

/// A channel's id is its index.
type Channels = Arc<Mutex<Vec<mpsc::Sender<Bytes>>>>;
type Body = Either<BoxBody<Bytes, Infallible>, Empty<Bytes>>;

pub(crate) async fn listen() -> Result<dial::Sse> {
    let channels = Channels::default();
    let serve = move |socket| {
        let channels = Arc::clone(&channels);
        let service = service_fn(move |request| respond(Arc::clone(&channels), request));
        let serving = http1::Builder::new().serve_connection(TokioIo::new(socket), service);
        futures_util::TryFutureExt::err_into(serving)
    };
    super::listen_tcp(serve).await.map(dial::Sse::new)
}

async fn respond(channels: Channels, request: Request<Incoming>) -> Result<Response<Body>> {
    let lock = || channels.lock().map_err(|_| "the channels are poisoned");
    if request.method() == Method::GET {
        let (sender, mut events) = mpsc::channel(16);
        let mut channels = lock()?;
        sender.try_send(format!("event: ready\ndata: {{\"channel\":\"{}\"}}\n\n", channels.len()).into())?;
        channels.push(sender);
        let frames = stream::poll_fn(move |task| events.poll_recv(task).map(|text| text.map(Frame::data).map(Ok)));
        return Ok(Response::new(Either::Left(StreamBody::new(frames).boxed())));
    }
    let id: usize = request.headers().get("x-wrpc-channel").ok_or("no channel")?.to_str()?.parse()?;
    let channel = lock()?.get(id).cloned().ok_or("an unknown channel")?;
    let message = request.collect().await?.to_bytes();
    let calls: Vec<Call> = if message.starts_with(b"[") { decode(&message)? } else { vec![decode(&message)?] };
    let mut events = Vec::with_capacity(message.len());
    for call in calls {
        events.extend_from_slice(b"data: ");
        call.answer(&mut events)?;
        events.extend_from_slice(b"\n\n");
    }
    channel.send(events.into()).await?;
    Ok(Response::builder().status(StatusCode::ACCEPTED).body(Either::Right(Empty::new()))?)
}
