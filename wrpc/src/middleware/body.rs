//! The bodies of a request and its response, where limits count their bytes or last as long as they do.

use std::{
    any::Any,
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http_body::{Frame, SizeHint};

use crate::{
    Error, Result,
    call::{Meter, Watch},
    limit::Tail,
};

/// Passes on a body with its size and trailers.
struct Limited {
    body: Body,
    watch: Option<Watch>,
    tail: Option<Tail>,
}

/// Counts the bytes of a request's body. The service behind the layer takes the same type, so it must be axum's.
pub(super) fn meter_request(body: &mut dyn Any, meter: Option<Box<dyn Meter>>) -> Result<()> {
    if meter.is_some() {
        let other = || Error::internal("a layer with `cost = \"bytes\"` needs requests with an `axum::body::Body`");
        limit(body.downcast_mut().ok_or_else(other)?, meter, None);
    }
    Ok(())
}

/// Counts the bytes of `body`, and keeps `tail` until it has ended or is dropped.
pub(super) fn limit(body: &mut Body, meter: Option<Box<dyn Meter>>, tail: Option<Tail>) {
    if (meter.is_some() || tail.is_some()) && !body.is_end_stream() {
        *body = Body::new(Limited { body: mem::take(body), watch: meter.map(Watch::of), tail });
    }
}

impl Limited {
    fn poll_watched(&mut self, task: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        loop {
            if let Some(watch) = self.watch.as_mut().filter(|watch| !watch.rest.is_empty()) {
                return watch.poll_piece(task).map(|piece| Some(piece.map(Frame::data).map_err(axum::Error::new)));
            }
            match (ready!(Pin::new(&mut self.body).poll_frame(task)), &mut self.watch) {
                (Some(Ok(frame)), Some(watch)) if frame.is_data() => watch.rest = frame.into_data().unwrap_or_default(),
                (frame, _) => return Poll::Ready(frame),
            }
        }
    }

    fn held_back(&self) -> u64 {
        self.watch.as_ref().map_or(0, |watch| watch.rest.len() as u64)
    }
}

impl HttpBody for Limited {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = ready!(self.poll_watched(task));
        // The call is settled before its last bytes leave, so the caller's next one cannot overtake that.
        if frame.is_none() || self.is_end_stream() {
            (self.watch, self.tail) = (None, None);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.held_back() == 0 && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let (inner, mut hint) = (self.body.size_hint(), SizeHint::new());
        hint.set_lower(inner.lower().saturating_add(self.held_back()));
        if let Some(upper) = inner.upper() {
            hint.set_upper(upper.saturating_add(self.held_back()));
        }
        hint
    }
}
