//! What is logged on this thread, from the info level up.

use std::{
    io,
    sync::{Arc, Mutex},
};

use tracing::{
    Dispatch,
    subscriber::{DefaultGuard, NoSubscriber},
};

/// Collects lines until it is dropped.
pub(crate) struct Log {
    lines: Lines,
    _installed: (Dispatch, DefaultGuard),
}

#[derive(Clone, Default)]
struct Lines(Arc<Mutex<Vec<u8>>>);

impl Log {
    pub(crate) fn capture() -> Self {
        let lines = Lines::default();
        let writer = lines.clone();
        // With a single subscriber, tracing lets whichever thread logs a line first decide for all whether it is wanted.
        let second = Dispatch::new(NoSubscriber::new());
        let subscriber = tracing_subscriber::fmt().with_writer(move || writer.clone()).finish();
        Self { lines, _installed: (second, tracing::subscriber::set_default(subscriber)) }
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8(self.lines.0.lock().unwrap().clone()).unwrap()
    }
}

impl io::Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
