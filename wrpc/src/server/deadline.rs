//! The deadlines of a connection that is waiting for a request.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
    time::{Duration, Instant},
};

use hyper::rt::{Sleep, Timer};

/// The timer of one connection.
///
/// hyper has a single deadline for the whole wait for a request's head. That one is set to the long idle timeout, and
/// this timer brings it forward to the short header timeout once the head has begun to arrive.
#[derive(Clone)]
pub(super) struct HeadTimer {
    header_timeout: Duration,
    begun: Arc<AtomicBool>,
}

impl HeadTimer {
    pub(super) fn new(header_timeout: Duration) -> Self {
        // A new connection owes its first request at once.
        Self { header_timeout, begun: Arc::new(AtomicBool::new(true)) }
    }

    pub(super) fn note_input(&self) {
        self.begun.store(true, Ordering::Relaxed);
    }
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
        self.begun.store(false, Ordering::Relaxed);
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
        if self.idle && self.timer.begun.load(Ordering::Relaxed) {
            self.idle = false;
            let deadline = tokio::time::Instant::now() + self.timer.header_timeout;
            self.sleep.as_mut().reset(deadline);
        }
        self.sleep.as_mut().poll(task)
    }
}
