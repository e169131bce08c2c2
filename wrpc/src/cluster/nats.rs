//! Core NATS as a backplane.

use async_nats::Subject;
use bytes::Bytes;
use futures_util::{StreamExt, future::BoxFuture, stream::BoxStream};

use super::Backplane;
use crate::{
    Result,
    broker::{LogStore, NatsBroker, Queues, nats::token},
};

/// A [`Backplane`] on core NATS, which shares a [`NatsBroker`]'s connection.
///
/// ```no_run
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// use wrpc::{Router, broker::NatsBroker, cluster::NatsBackplane};
///
/// let nats = NatsBroker::connect("nats://127.0.0.1:4222").await?;
/// let router = Router::builder().backplane(NatsBackplane::new(nats, "shop")).build()?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct NatsBackplane {
    broker: NatsBroker,
    subject: Subject,
}

impl NatsBackplane {
    /// The backplane of the nodes that give this namespace. Its subject is `wrpc.events.{namespace}`.
    pub fn new(broker: NatsBroker, namespace: &str) -> Self {
        Self { broker, subject: token("wrpc.events.", namespace).into() }
    }
}

impl Backplane for NatsBackplane {
    fn publish(&self, message: Bytes) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.broker.broadcast(self.subject.clone(), message))
    }

    fn subscribe(&self) -> BoxFuture<'_, Result<BoxStream<'static, Bytes>>> {
        Box::pin(async { Ok(self.broker.subscribe(self.subject.clone()).await?.map(|message| message.body).boxed()) })
    }

    fn logs(&self) -> Option<LogStore> {
        self.broker.logs()
    }
}
