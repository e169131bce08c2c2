//! Serves HTTP/2 on a connection.
//!
//! This uses `h2` without hyper, which can neither reset a stream whose peer has stopped reading it nor report the
//! streams that a peer resets.

use std::{
    future::poll_fn,
    io,
    net::SocketAddr,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicIsize, Ordering::Relaxed},
    },
    task::Poll,
    time::{Duration, SystemTime},
};

use axum::{BoxError, body::Body, response::Response};
use bytes::Bytes;
use h2::{
    Reason, RecvStream, SendStream,
    server::{Connection, SendResponse},
};
use http::{HeaderValue, Method, Request, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::JoinSet,
    time::{Instant, sleep},
};
use tokio_util::io::InspectReader;

use super::{
    frame_counter::FrameCounter,
    request_body::RequestBody,
    service::{HttpService, MAX_HEAD_BYTES},
};
use crate::{
    Clock, Result,
    bounds::bound,
    transport::{
        Reservation,
        http::{linger, response},
    },
    util::ProgressDeadline,
};

/// How many streams a connection may have open. Chromium uses no more than this.
const MAX_STREAMS: usize = 256;
/// How many bytes of a request's body may wait unread. A stream counts as a socket, which buffers as much.
const STREAM_WINDOW: u32 = 256 << 10;
/// With any less, uploads that wait for a permit could starve the ones that hold the permits.
const CONNECTION_WINDOW: u32 = STREAM_WINDOW * MAX_STREAMS as u32;
/// How many bytes of one response may wait to be written to the socket.
const SEND_BUFFER: usize = 64 << 10;
/// How long a peer that has nothing left to receive gets to acknowledge a `GOAWAY`.
const GOAWAY_TIMEOUT: Duration = Duration::from_secs(1);
/// Frames that start no request are charged once there are this many, which spares the few of any handshake.
const MIN_WASTED_FRAMES: isize = 32;
/// The headers that HTTP/2 forbids (RFC 9113, section 8.2.2), and that a handler written for HTTP/1.1 may set.
const CONNECTION_HEADERS: [&str; 6] =
    ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"];

/// Serves streams until the connection ends.
///
/// Extended `CONNECT` is not offered, so browsers open each WebSocket on an HTTP/1.1 connection of its own.
pub(super) async fn serve(
    service: &Arc<HttpService>,
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: SocketAddr,
    permit: Reservation,
) -> io::Result<()> {
    let (mut frames, wasted_frames) = (FrameCounter::new(), AtomicIsize::new(0));
    let counted = InspectReader::new(&mut stream, |bytes| _ = wasted_frames.fetch_add(frames.count(bytes), Relaxed));
    let handshake = h2::server::Builder::new()
        .max_concurrent_streams(MAX_STREAMS as u32)
        // A page may cancel all of its requests before the first is accepted.
        .max_pending_accept_reset_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buffer_size(SEND_BUFFER)
        .handshake(counted);
    let connection = service.handshake(async { handshake.await.map_err(io::Error::other) }).await?;
    let permit = Arc::new(permit);
    accept_streams(service, connection, peer, &permit, &wasted_frames).await.map_err(io::Error::other)?;
    linger(stream).await;
    Ok(())
}

/// Answers each stream in a task, until the peer leaves, idles, floods or gives way, or the server has drained.
///
/// `wasted_frames` counts each new stream until it is accepted, so those that `h2` refuses stay in it.
async fn accept_streams(
    service: &Arc<HttpService>,
    mut connection: Connection<impl AsyncRead + AsyncWrite + Unpin, Bytes>,
    peer: SocketAddr,
    socket_permit: &Arc<Reservation>,
    wasted_frames: &AtomicIsize,
) -> Result<(), h2::Error> {
    let (mut streams, mut budget, mut is_closing) = (JoinSet::new(), None, false);
    let registration = service.keep_alive.register(service.client_address(peer), service.draining.child_token());
    let socket = &registration.activity;
    // The deadline applies while no stream is open. A new connection must send its first request promptly.
    let (mut deadline, mut closing) = (pin!(sleep(service.header_timeout)), pin!(registration.closing.cancelled()));
    let has_wasted_frames = || wasted_frames.load(Relaxed) >= MIN_WASTED_FRAMES;
    let reason = loop {
        let (mut wasted, mut restarts_deadline) = (0, true);
        tokio::select! {
            biased;
            Some(first) = streams.join_next() => {
                let ended = std::iter::once(first).chain(std::iter::from_fn(|| streams.try_join_next()));
                wasted = ended.map(|wasted| wasted.unwrap_or(1)).sum();
            }
            () = &mut closing, if !is_closing => {
                connection.graceful_shutdown();
                is_closing = true;
            }
            () = &mut deadline, if streams.is_empty() => {
                if is_closing {
                    break Reason::NO_ERROR;
                }
                connection.graceful_shutdown();
                is_closing = true;
            }
            // A reset stream frees its slot before its task has ended, so the tasks need a limit of their own.
            accepted = connection.accept(), if streams.len() <= MAX_STREAMS => {
                let Some((request, responder)) = accepted.transpose()? else { return Ok(()) };
                wasted_frames.fetch_sub(1, Relaxed);
                socket.set_busy();
                // Each stream counts as a socket, as it would over HTTP/1.1. The real socket's permit covers one.
                let permit = match Arc::strong_count(socket_permit) {
                    1 => Ok(Arc::clone(socket_permit)),
                    _ => service.socket_permit(Some(peer)).map(Arc::new),
                };
                streams.spawn(serve_stream(Arc::clone(service), peer, permit, request, responder));
            }
            // This needs no waker, since frames are read only by the branch above.
            () = poll_fn(|_| if has_wasted_frames() { Poll::Ready(()) } else { Poll::Pending }) => {
                (wasted, restarts_deadline) = (wasted_frames.swap(0, Relaxed).unsigned_abs(), false);
            }
        }
        match service.charge(&mut budget, peer, wasted) {
            Ok(None) => {}
            // The connection is not read meanwhile, which puts backpressure on the peer.
            Ok(Some(until)) => service.pause(until).await,
            Err(_flood) => break Reason::ENHANCE_YOUR_CALM,
        }
        if streams.is_empty() && restarts_deadline {
            socket.set_idle(service.endpoint.router.clock().now());
            let wait = match is_closing {
                false => service.idle_timeout,
                true if connection.has_streams() => service.endpoint.settings.write_timeout,
                true => GOAWAY_TIMEOUT,
            };
            deadline.as_mut().reset(Instant::now() + wait);
        }
    };
    connection.abrupt_shutdown(reason);
    poll_fn(|task| connection.poll_closed(task)).await
}

/// Answers one request, and returns how much to charge to the flood budget. A stream that is reset counts as wasted.
async fn serve_stream(
    service: Arc<HttpService>,
    peer: SocketAddr,
    permit: Result<Arc<Reservation>>,
    request: Request<RecvStream>,
    mut responder: SendResponse<Bytes>,
) -> usize {
    let (is_head, clock) = (request.method() == Method::HEAD, service.endpoint.router.clock());
    let request = convert_request(request, clock);
    let mut response = match &permit {
        Ok(_) => tokio::select! {
            biased;
            _ = poll_fn(|task| responder.poll_reset(task)) => return 1,
            response = service.answer(peer, request) => response,
        },
        Err(error) => response::of(error.into()),
    };
    let wasted = response::waste(&response);
    let has_body = finish_headers(&mut response) && !is_head;
    let (head, body) = response.into_parts();
    let Ok(stream) = responder.send_response(Response::from_parts(head, ()), !has_body) else { return wasted.max(1) };
    let deadline = ProgressDeadline::new(clock.clone(), service.endpoint.settings.write_timeout);
    let mut writer = BodyWriter { stream, deadline, permit: permit.ok() };
    if has_body && let Err(error) = writer.write_body(body).await {
        tracing::debug!(%peer, %error, "a stream failed");
        writer.stream.send_reset(Reason::CANCEL);
        return wasted.max(1);
    }
    wasted
}

/// Gives a request the `Host` and the single `Cookie` header that it would have over HTTP/1.1.
fn convert_request(request: Request<RecvStream>, clock: &Clock) -> Request<RequestBody> {
    let (mut head, stream) = request.into_parts();
    if let Some(Ok(host)) = head.uri.authority().map(|authority| authority.as_str().parse()) {
        head.headers.insert(header::HOST, host);
    }
    let cookies: Vec<_> = head.headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::try_from(cookies.join(&b"; "[..]))
    {
        head.headers.insert(header::COOKIE, joined);
    }
    let body = RequestBody::new(stream, &head.headers, clock.clone());
    Request::from_parts(head, body)
}

/// Makes a response's headers fit for HTTP/2, and returns whether a body follows them.
fn finish_headers(response: &mut Response) -> bool {
    let allows_body = !matches!(response.status(), StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
    let length = response.body().size_hint().exact().filter(|_| allows_body);
    let headers = response.headers_mut();
    for name in CONNECTION_HEADERS {
        headers.remove(name);
    }
    if let Some(length) = length {
        headers.entry(header::CONTENT_LENGTH).or_insert(length.into());
    }
    if let Ok(date) = httpdate::fmt_http_date(SystemTime::now()).try_into() {
        headers.entry(header::DATE).or_insert(date);
    }
    allows_body && !response.body().is_end_stream()
}

/// Sends a response's body no faster than the peer reads it.
struct BodyWriter {
    stream: SendStream<Bytes>,
    deadline: ProgressDeadline,
    permit: Option<Arc<Reservation>>,
}

impl BodyWriter {
    async fn write_body(&mut self, mut body: Body) -> Result<(), BoxError> {
        loop {
            let frame = tokio::select! {
                biased;
                frame = body.frame() => frame.transpose()?,
                reason = poll_fn(|task| self.stream.poll_reset(task)) => return Err(h2::Error::from(reason?).into()),
            };
            match frame.map(Frame::into_data) {
                Some(Ok(data)) if data.is_empty() => {}
                Some(Ok(data)) if body.is_end_stream() => return self.write(data, true).await,
                Some(Ok(data)) => self.write(data, false).await?,
                Some(Err(frame)) => return Ok(self.stream.send_trailers(frame.into_trailers().unwrap_or_default())?),
                None => return Ok(self.stream.send_data(Bytes::new(), true)?),
            }
        }
    }

    async fn write(&mut self, data: Bytes, is_last: bool) -> Result<(), BoxError> {
        let mut data = Bytes::from_owner(PendingData { data, _permit: self.permit.clone() });
        while !data.is_empty() {
            self.stream.reserve_capacity(data.len().min(SEND_BUFFER));
            if self.stream.capacity() == 0 {
                tokio::select! {
                    biased;
                    capacity = poll_fn(|task| self.stream.poll_capacity(task)) => {
                        capacity.ok_or("the peer reset the stream")??;
                    }
                    () = poll_fn(|task| self.deadline.poll_expired(task)) => {
                        bound::WRITE_TIMEOUT.report();
                        return Err("the peer reads too slowly".into());
                    }
                }
            }
            let part = data.split_to(data.len().min(self.stream.capacity()));
            self.deadline.record(part.len());
            self.stream.send_data(part, is_last && data.is_empty())?;
        }
        self.deadline.reset();
        Ok(())
    }
}

/// Holds a stream's permit until `h2` has written the data, which may be long after the stream's task has ended.
struct PendingData {
    data: Bytes,
    _permit: Option<Arc<Reservation>>,
}

impl AsRef<[u8]> for PendingData {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}
