//! What a client's handles and its driver share.

mod inboxes;
mod responder;
mod streams;
mod table;

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU8, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, Semaphore, oneshot, watch};
use tokio_util::sync::CancellationToken;

use self::table::Table;
pub(super) use self::{
    inboxes::{Cursor, Item},
    responder::Responder,
    streams::Carrier,
    table::{Lane, Outgoing},
};
use super::{config::Config, dial::Wire, payload::Answer};
use crate::{
    Error, Result,
    protocol::{Codec, Packet, expanded_size},
};

/// A packet takes one permit for each so many bytes, so that `max_calls` also bounds memory.
const BYTES_PER_PERMIT: usize = 8 << 10;
/// From this length on, a timeout does not need the exact time at which it began.
const LONG_TIMEOUT: Duration = Duration::from_secs(5);

/// Where a [`Client`](crate::Client) stands with its server.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum State {
    /// The first round of transports is not over.
    Connecting,
    /// Calls go out.
    #[non_exhaustive]
    Connected {
        /// The transport's name.
        transport: &'static str,
    },
    /// The connection was lost or could not be made, and the client is waiting or trying again.
    #[non_exhaustive]
    Reconnecting {
        /// How many times in a row that has happened, from 1.
        attempt: u32,
        /// The wait before this attempt.
        wait: Duration,
        /// What went wrong last.
        error: Error,
    },
    /// The client was closed or has given up. Everything fails with this error from now on.
    Closed(Error),
}

pub(super) struct Core {
    config: Config,
    table: Mutex<Table>,
    state: watch::Sender<State>,
    /// Bounds the calls in flight and the unsent events of each [`Lane`].
    permits: [Arc<Semaphore>; 2],
    pub(super) uploads: Semaphore,
    earlier_deadline: Notify,
    closing: CancellationToken,
    last_id: AtomicU64,
    /// An index into [`Codec::ALL`], so that callers can read it without the lock.
    codec: AtomicU8,
}

impl Core {
    pub(super) fn new(config: Config) -> Self {
        Self {
            table: Mutex::new(Table::new(config.max_unread_bytes)),
            state: watch::Sender::new(State::Connecting),
            permits: [(); 2].map(|()| Arc::new(Semaphore::new(config.max_calls as usize))),
            uploads: Semaphore::new(streams::MAX_UPLOADS),
            earlier_deadline: Notify::new(),
            closing: CancellationToken::new(),
            last_id: AtomicU64::new(0),
            codec: AtomicU8::new(Codec::default() as u8),
            config,
        }
    }

    #[inline]
    pub(super) fn config(&self) -> &Config {
        &self.config
    }

    #[inline]
    pub(super) fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock()
    }

    pub(super) fn state(&self) -> &watch::Sender<State> {
        &self.state
    }

    /// Cancelling this token makes the driver close the client.
    pub(super) fn closing(&self) -> &CancellationToken {
        &self.closing
    }

    #[inline]
    pub(super) fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed) + 1
    }

    /// The codec of the latest connection.
    #[inline]
    pub(super) fn codec(&self) -> Codec {
        Codec::ALL[usize::from(self.codec.load(Relaxed))]
    }

    pub(super) fn connected(self: &Arc<Self>, wire: &Wire) {
        self.codec.store(wire.codec() as u8, Relaxed);
        let carrier = self.open_streams(wire).map(Carrier::Streams).or_else(|| wire.fetch().map(Carrier::Http));
        self.table().connected(wire.is_persistent(), carrier);
    }

    /// Makes a packet with the latest connection's codec.
    #[inline]
    pub(super) fn encode(&self, write: impl FnOnce(Codec) -> Result<Vec<u8>>) -> Result<Packet> {
        let codec = self.codec();
        self.check_size(codec.packet(write(codec)?))
    }

    /// Refuses a packet that is too large, since the server would close the connection over it.
    #[inline]
    pub(super) fn check_size(&self, packet: Packet) -> Result<Packet> {
        let max_bytes = self.config.options.message_bytes;
        if expanded_size(packet.as_bytes()) > max_bytes { Err(Error::too_large(max_bytes)) } else { Ok(packet) }
    }

    /// Waits for `duration`, counted from this call, or until the client closes.
    pub(super) fn sleep(&self, duration: Duration) -> impl Future<Output = Option<()>> + Send + Sync + use<> {
        let clock = self.config.clock.clone();
        let deadline = clock.now().saturating_add(duration);
        self.closing.clone().run_until_cancelled_owned(async move { clock.sleep_until(deadline).await })
    }

    /// Sends a call and waits for its result. Dropping the future cancels the call.
    pub(super) async fn call(&self, lane: Lane, id: u64, packet: Packet, timeout: Duration) -> Result<Answer> {
        let clock = &self.config.clock;
        let deadline = if timeout < LONG_TIMEOUT { clock.now() } else { clock.coarse() }.saturating_add(timeout);
        let (permits, count) = (&self.permits[lane as usize], self.permits_for(&packet));
        let _permit = match permits.try_acquire_many(count) {
            Ok(permit) => permit,
            // Boxing the rare path keeps every call's future small.
            Err(_) => {
                let permit = Box::pin(clock.timeout_at(deadline, permits.acquire_many(count))).await;
                permit.ok_or_else(Error::timeout)?.map_err(|_| Error::disconnected())?
            }
        };
        let (reply, result) = oneshot::channel();
        {
            let mut table = self.table();
            table.require_open()?;
            if table.start_call(id, deadline, reply) {
                self.earlier_deadline.notify_one();
            }
            table.push(lane, Outgoing::Call(id, packet));
        }
        let cancel = CancelOnDrop(self, id);
        let result = result.await;
        // Whoever sent the result has already removed the call from the table.
        std::mem::forget(cancel);
        result.unwrap_or_else(|_| Err(Error::disconnected()))
    }

    /// Queues an event, and waits for a permit if the queue is full.
    pub(super) async fn emit(&self, lane: Lane, packet: Packet, timeout: Duration) -> Result<()> {
        let permit = Arc::clone(&self.permits[lane as usize]).acquire_many_owned(self.permits_for(&packet));
        let permit = self.config.clock.timeout(timeout, permit).await.ok_or_else(Error::timeout)?;
        let mut table = self.table();
        table.require_open()?;
        table.push(lane, Outgoing::Event(packet, permit.map_err(|_| Error::disconnected())?));
        Ok(())
    }

    /// Queues an event only if there is a connection and a free permit, and returns whether it did.
    pub(super) fn try_emit(&self, lane: Lane, packet: Packet) -> Result<bool> {
        let permit = Arc::clone(&self.permits[lane as usize]).try_acquire_many_owned(self.permits_for(&packet));
        let mut table = self.table();
        table.require_open()?;
        if table.is_persistent() == Some(false) {
            return Err(Error::needs_connection());
        }
        let permit = permit.ok().filter(|_| table.is_ready());
        Ok(permit.map(|permit| table.push(lane, Outgoing::Event(packet, permit))).is_some())
    }

    fn permits_for(&self, packet: &Packet) -> u32 {
        packet.as_bytes().len().div_ceil(BYTES_PER_PERMIT).min(self.config.max_calls as usize) as u32
    }

    /// Times out calls, with one timer for them all.
    pub(super) async fn expire_calls(&self) -> Infallible {
        let clock = &self.config.clock;
        loop {
            let next = self.table().next_deadline();
            tokio::select! {
                // Under Tokio's paused time, a sleep ends before the system's clock reaches its deadline.
                () = clock.sleep_until(next) => self.table().expire(clock.now().max(next)),
                () = self.earlier_deadline.notified() => {}
            }
        }
    }

    /// Fails everything that is pending, and everything that is started later.
    pub(super) fn close(&self, error: &Error) {
        self.table().close(error);
        self.close_streams(error);
        let responders = self.table().take_responders();
        // They are dropped outside the lock, since they may own streams that take it.
        drop(responders);
        self.permits.iter().for_each(|permits| permits.close());
        self.closing.cancel();
        self.state.send_replace(State::Closed(error.clone()));
    }
}

struct CancelOnDrop<'a>(&'a Core, u64);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.0.table().cancel(self.1);
    }
}
