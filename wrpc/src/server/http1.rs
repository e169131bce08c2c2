//! Serves HTTP/1.1 on a connection.

use std::{
    convert::Infallible,
    future::poll_fn,
    net::SocketAddr,
    num::Wrapping,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use axum::response::Response;
use futures_util::FutureExt;
use http::{HeaderValue, header::CONNECTION};
use hyper::{
    rt::{Sleep, Timer},
    server::conn::http1::Builder,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::InspectReader;

use super::{
    keep_alive::Activity,
    service::{HttpService, MAX_HEAD_BYTES},
    wakes::Wakes,
};
use crate::{
    Clock,
    bounds::FloodBudget,
    transport::{
        Reservation,
        http::{linger, response::waste},
    },
    util::poll_on_wake,
};

/// A connection yields after this many refusals. hyper alone would answer about a thousand pipelined requests first.
const REFUSALS_PER_YIELD: u8 = 8;

/// Serves requests until the connection ends or is upgraded.
pub(super) async fn serve(
    service: &HttpService,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    peer: SocketAddr,
    permit: Reservation,
) -> hyper::Result<()> {
    let registration = service.keep_alive.register(service.client_address(peer), service.draining.child_token());
    let (socket, clock) = (&registration.activity, service.endpoint.router.clock().clone());
    let wakes = Wakes::of_task().await;
    let timer =
        HeadTimer { header_timeout: service.header_timeout, socket: socket.clone(), clock, wakes: Arc::clone(&wakes) };
    let mut builder = Builder::new();
    builder.timer(timer).header_read_timeout(service.idle_timeout).max_header_size(MAX_HEAD_BYTES);
    // The stream owns the permit, because an upgrade hands it on to another task.
    let reading = socket.clone();
    let stream = InspectReader::new(stream, move |_| {
        let _ = &permit;
        reading.set_busy();
    });
    let throttle = &Mutex::new(RefusalThrottle::default());
    let answer = service_fn(|request| async move {
        // A pipelined request was read along with an earlier one.
        socket.set_busy();
        let mut response = service.answer(peer, request).await;
        if waste(&response) > 0 {
            let delay = throttle.lock().charge(service, peer, &mut response);
            if let Some(delay) = delay {
                delay.await;
            }
        }
        Ok::<_, Infallible>(response)
    });
    let mut connection = builder.serve_connection(TokioIo::new(stream), answer).with_upgrades();

    let outcome = {
        let closing = pin!(registration.closing.cancelled());
        let mut closing = poll_on_wake(closing).fuse();
        poll_fn(|task| {
            if closing.poll_unpin(task).is_ready() {
                Pin::new(&mut connection).graceful_shutdown();
            }
            wakes.poll(&mut connection)
        })
        .await
    };
    let answered = outcome.as_ref().err().is_none_or(hyper::Error::is_parse);
    if let Some(stream) = connection.into_parts().filter(|_| answered).map(|parts| parts.io.into_inner()) {
        Box::pin(linger(stream)).await;
    }
    outcome
}

/// Slows a connection whose requests keep being refused, and at last closes it.
#[derive(Default)]
struct RefusalThrottle {
    budget: Option<FloodBudget>,
    refusals: Wrapping<u8>,
}

impl RefusalThrottle {
    /// Charges a refusal, and returns what to wait for before it is sent, if anything.
    fn charge<'a>(
        &mut self,
        service: &'a HttpService,
        peer: SocketAddr,
        response: &mut Response,
    ) -> Option<impl Future<Output = ()> + use<'a>> {
        let until = service.charge(&mut self.budget, peer, waste(response)).unwrap_or_else(|_flood| {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            None
        });
        self.refusals += 1;
        (until.is_some() || self.refusals.0.is_multiple_of(REFUSALS_PER_YIELD)).then(|| {
            Box::pin(async move {
                match until {
                    Some(until) => service.pause(until).await,
                    None => tokio::task::yield_now().await,
                }
            })
        })
    }
}

/// The timer of one connection.
///
/// hyper has a single deadline for the whole wait for a request's head. That one is set to the long idle timeout, and
/// this timer brings it forward to the short header timeout once the head has begun to arrive.
#[derive(Clone)]
struct HeadTimer {
    header_timeout: Duration,
    socket: Activity,
    clock: Clock,
    wakes: Arc<Wakes>,
}

impl Timer for HeadTimer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn Sleep>> {
        self.sleep_until(Instant::now() + duration)
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn Sleep>> {
        let sleep = Box::pin(tokio::time::sleep_until(deadline.into()));
        Box::pin(HeadDeadline { timer: self.clone(), sleep, idle: true })
    }

    fn reset(&self, sleep: &mut Pin<Box<dyn Sleep>>, deadline: Instant) {
        // hyper wakes its own task when a request's body is taken. It is now done with that request, and polls for the
        // next one after this, so that wake would only make it poll again.
        self.wakes.forget();
        self.socket.set_idle(self.clock.now());
        match sleep.as_mut().downcast_mut_pin::<HeadDeadline>() {
            Some(mut head) => {
                head.idle = true;
                head.sleep.as_mut().reset(deadline.into());
            }
            None => *sleep = self.sleep_until(deadline),
        }
    }
}

struct HeadDeadline {
    timer: HeadTimer,
    sleep: Pin<Box<tokio::time::Sleep>>,
    idle: bool,
}

impl Sleep for HeadDeadline {}

impl Future for HeadDeadline {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<()> {
        if self.idle && self.timer.socket.is_busy() {
            self.idle = false;
            let deadline = tokio::time::Instant::now() + self.timer.header_timeout;
            self.sleep.as_mut().reset(deadline);
        }
        self.sleep.as_mut().poll(task)
    }
}
