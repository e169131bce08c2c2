//! A backplane within the process.

use bytes::Bytes;
use futures_util::{
    StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use tokio::sync::broadcast::{self, error::RecvError};

use super::Backplane;
use crate::{
    Result,
    broker::{LogStore, MemoryBroker, Queues},
};

/// How many messages wait for a subscription. Past that it loses the oldest.
const MAX_UNREAD: usize = 1024;

/// A backplane for the routers of one process, with which a test plays several nodes. Clones are the same channel.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), wrpc::BuildError> {
/// use wrpc::{Router, cluster::MemoryBackplane};
///
/// let backplane = MemoryBackplane::new();
/// let east = Router::builder().backplane(backplane.clone()).build()?;
/// let west = Router::builder().backplane(backplane).build()?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct MemoryBackplane {
    channel: broadcast::Sender<Bytes>,
    /// Keeps the event logs.
    broker: MemoryBroker,
}

impl MemoryBackplane {
    /// Creates a channel that only its clones share.
    pub fn new() -> Self {
        Self { channel: broadcast::Sender::new(MAX_UNREAD), broker: MemoryBroker::new() }
    }
}

impl Default for MemoryBackplane {
    fn default() -> Self {
        Self::new()
    }
}

impl Backplane for MemoryBackplane {
    fn publish(&self, message: Bytes) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            // Sending fails only if there are no subscribers.
            drop(self.channel.send(message));
            Ok(())
        })
    }

    fn subscribe(&self) -> BoxFuture<'_, Result<BoxStream<'static, Bytes>>> {
        let messages = stream::unfold(self.channel.subscribe(), async |mut receiver| {
            loop {
                match receiver.recv().await {
                    Ok(message) => return Some((message, receiver)),
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return None,
                }
            }
        });
        Box::pin(async { Ok(messages.boxed()) })
    }

    fn logs(&self) -> Option<LogStore> {
        self.broker.logs()
    }
}
