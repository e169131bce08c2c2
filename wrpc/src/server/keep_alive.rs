//! The HTTP sockets of a listener, of which those between requests give way when it is full.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::bounds::{Evictable, Evictor, Idle};

const BUSY: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct KeepAliveSockets {
    open: Mutex<HashMap<usize, Socket>>,
    evictor: Mutex<Evictor<usize>>,
}

struct Socket {
    address: Option<IpAddr>,
    activity: Activity,
    closing: CancellationToken,
}

/// Since when a socket has waited for a request, in milliseconds by the router's clock, or [`BUSY`].
#[derive(Clone)]
pub(super) struct Activity(Arc<AtomicU64>);

/// Keeps a socket listed until it is dropped.
pub(super) struct Registration<'a> {
    sockets: &'a KeepAliveSockets,
    pub(super) activity: Activity,
    /// Is cancelled once the socket is to take no further request.
    pub(super) closing: CancellationToken,
}

impl KeepAliveSockets {
    /// Lists a new socket. It counts as busy, since it must send its first request promptly.
    pub(super) fn register(&self, address: Option<IpAddr>, closing: CancellationToken) -> Registration<'_> {
        let activity = Activity(Arc::new(AtomicU64::new(BUSY)));
        let socket = Socket { address, activity: activity.clone(), closing: closing.clone() };
        self.open.lock().insert(activity.key(), socket);
        Registration { sockets: self, activity, closing }
    }

    pub(super) fn make_room(&self, newcomer: Option<IpAddr>, now: Duration) -> bool {
        self.evictor.lock().make_room(&self.open.lock(), newcomer, now)
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.sockets.open.lock().remove(&self.activity.key());
    }
}

impl Activity {
    fn key(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(super) fn set_idle(&self, now: Duration) {
        self.0.store(now.as_millis() as u64, Relaxed);
    }

    pub(super) fn set_busy(&self) {
        self.0.store(BUSY, Relaxed);
    }

    pub(super) fn is_busy(&self) -> bool {
        self.0.load(Relaxed) == BUSY
    }
}

impl Evictable for Socket {
    fn address(&self) -> Option<IpAddr> {
        self.address
    }

    fn idle(&self) -> Option<Idle> {
        let since = self.activity.0.load(Relaxed);
        (since != BUSY && !self.closing.is_cancelled()).then(|| Idle::Since(Duration::from_millis(since)))
    }

    fn evict(&self) {
        self.closing.cancel();
    }
}
