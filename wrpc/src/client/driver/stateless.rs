//! Sends calls over a stateless transport, where each message is one request with one response.

use std::{
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Poll, ready},
};

use bytes::Bytes;
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio_util::sync::CancellationToken;

use super::receive::Receiver;
use crate::{
    Error, Result,
    client::{
        dial::{BATCH_TOO_LARGE, Exchange, MAX_EXCHANGES, unreachable},
        state::Core,
    },
    protocol::{Codec, MAX_BATCH, Packet},
};

/// Up to this many exchanges carry one call each, since a batch is answered only when its slowest call is.
const MAX_UNBATCHED: usize = MAX_EXCHANGES / 2;
/// The size limit of a batch, until the server turns out to accept less.
const MAX_BATCH_BYTES: usize = 256 << 10;

/// Checks that a server answers.
pub(super) async fn probe(core: &Arc<Core>, codec: Codec, exchange: &Exchange) -> Result<()> {
    Receiver::new(core, codec).receive(&exchange(codec.ping().into()).await?)
}

/// Runs until the server is gone or the client closes, and returns the reason.
pub(super) async fn run(core: &Arc<Core>, exchange: &Exchange) -> Error {
    let max_bytes = &AtomicUsize::new(MAX_BATCH_BYTES);
    let mut in_flight = FuturesUnordered::new();
    let mut failure = None;
    let serving = poll_fn(|task| {
        loop {
            let mut table = core.table();
            table.register_driver(task.waker());
            while failure.is_none() && in_flight.len() < MAX_EXCHANGES && table.sendable() > 0 {
                let max_calls = if in_flight.len() < MAX_UNBATCHED { 1 } else { MAX_BATCH };
                let abort = CancellationToken::new();
                let batch = table.take_batch(max_calls, max_bytes.load(Relaxed), abort.clone().drop_guard());
                in_flight.push(send(core, exchange, batch, abort, max_bytes));
            }
            drop(table);
            match ready!(in_flight.poll_next_unpin(task)) {
                Some(outcome) => failure = failure.take().or(outcome.err()),
                None => return failure.take().map_or(Poll::Pending, Poll::Ready),
            }
        }
    });
    core.closing().run_until_cancelled(serving).await.unwrap_or_else(Error::disconnected)
}

/// Settles each call of a batch, or queues them again to go in smaller batches. It fails if the server is gone.
async fn send(
    core: &Arc<Core>,
    exchange: &Exchange,
    batch: Vec<(u64, Packet)>,
    abort: CancellationToken,
    max_bytes: &AtomicUsize,
) -> Result<()> {
    let codec = core.codec();
    let message: Bytes = match &batch[..] {
        [] => return Ok(()),
        [(_, packet)] => codec.adopt(packet.clone())?.into_bytes(),
        _ => {
            let texts =
                batch.iter().map(|(_, packet)| Codec::Json.adopt(packet.clone())).collect::<Result<Vec<_>>>()?;
            Codec::batch(&texts.iter().map(Packet::as_bytes).collect::<Vec<_>>()).into()
        }
    };
    let size = message.len();
    let Some(response) = abort.run_until_cancelled(exchange(message)).await else { return Ok(()) };
    if response.as_ref().is_err_and(|error| error.reason() == Some(BATCH_TOO_LARGE)) {
        max_bytes.fetch_min(size / 2, Relaxed);
        core.table().requeue_batch(batch);
        return Ok(());
    }
    let mut receiver = Receiver::new(core, codec);
    let failure = response.and_then(|response| receiver.receive(&response)).err();
    if receiver.take_answered() == batch.len() {
        return Ok(());
    }
    let may_be_gone = failure.as_ref().is_some_and(|failure| failure.reason() == Some("unreachable"));
    let error = failure.or(receiver.into_error()).unwrap_or_else(|| unreachable("its answer leaves out the call"));
    core.table().fail_batch(&batch, &error);
    // One broken request does not prove that the server is gone.
    if may_be_gone { core.config().with_connect_timeout(probe(core, codec, exchange)).await } else { Ok(()) }
}
