//! Sees a transfer's bytes as they are taken, and leaves the transfer what it is: a file keeps its ranges and version.

use std::task::{Context, Poll, ready};

use bytes::Bytes;

use super::{Download, Upload};
use crate::{Result, call::panics};

/// A watched transfer moves in steps of at most this many bytes.
const PIECE_BYTES: usize = 256 << 10;

/// Counts the bytes of a transfer, and may hold them up or refuse them.
pub(crate) trait Meter: Send {
    /// How many of the next `wanted` bytes may move now, at least 1. After `Pending` it is asked about the same ones.
    fn poll_take(&mut self, task: &mut Context<'_>, wanted: usize) -> Poll<Result<usize>>;
}

/// Hands a chunk out in pieces, each of which has passed the meter and has been reported.
#[derive(Default)]
pub(crate) struct Watch {
    /// What is left of the chunk.
    pub(crate) rest: Bytes,
    meter: Option<Box<dyn Meter>>,
    reports: Vec<Box<dyn FnMut(u64) + Send>>,
}

impl Watch {
    #[cfg(feature = "http")]
    pub(crate) fn of(meter: Box<dyn Meter>) -> Self {
        Self { meter: Some(meter), ..Self::default() }
    }

    /// The next piece of `rest`, which is not empty.
    pub(crate) fn poll_piece(&mut self, task: &mut Context<'_>) -> Poll<Result<Bytes>> {
        // Both the reports and a limiter's callbacks are the application's code.
        let polled = panics::catch(|| {
            let wanted = self.rest.len().min(PIECE_BYTES);
            let size = match &mut self.meter {
                Some(meter) => ready!(meter.poll_take(task, wanted))?,
                None => wanted,
            };
            self.reports.iter_mut().for_each(|report| report(size as u64));
            Poll::Ready(Ok(self.rest.split_to(size)))
        });
        polled.unwrap_or_else(|panic| Poll::Ready(Err(panic)))
    }
}

macro_rules! watched {
    ($($type:ident),*) => {$(
        impl $type {
            /// Calls `report` with the number of bytes so far, each time that more of them are taken.
            #[must_use]
            pub fn on_progress(mut self, mut report: impl FnMut(u64) + Send + 'static) -> Self {
                let mut taken = 0;
                self.0.watch.get_mut().get_or_insert_default().reports.push(Box::new(move |size| {
                    taken += size;
                    report(taken);
                }));
                self
            }

            pub(crate) fn set_meter(&mut self, meter: Box<dyn Meter>) {
                self.0.watch.get_mut().get_or_insert_default().meter = Some(meter);
            }
        }
    )*};
}

watched!(Upload, Download);

impl Upload {
    /// The same bytes, with large chunks cut up.
    pub(crate) fn in_pieces(mut self) -> Self {
        self.0.watch.get_mut().get_or_insert_default();
        self
    }
}
