//! Puts messages on queues, and gives a router its broker.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use serde::Serialize;

use super::{FORMAT, Queues, embedded::Embedded, worker};
use crate::{
    Context, Error, Result, Router, RouterBuilder,
    dispatch::{Consumer, consume::Intake},
    protocol::encode,
    transport::broker::Message,
};

/// Puts messages on queues. Handlers have their router's as [`Context::publisher`]. Clones are cheap.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> wrpc::Result<()> {
/// use wrpc::broker::{MemoryBroker, Publisher};
///
/// let publisher = Publisher::new(MemoryBroker::new());
/// publisher.publish("welcome-mail", &serde_json::json!({ "email": "ada@example.com" })).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Publisher {
    queues: Arc<dyn Queues>,
    embedded: Option<Arc<Embedded>>,
}

impl Publisher {
    /// A publisher that needs no router.
    pub fn new(queues: impl Queues) -> Self {
        Self { queues: Arc::new(queues), embedded: None }
    }

    /// Queues a message with these arguments for a consumer, and returns once the broker has stored it.
    ///
    /// It is a 503 if the broker is full or does not answer. In the second case the message may be stored all the same.
    pub fn publish<'a, T: Serialize + ?Sized>(
        &'a self,
        queue: &'a str,
        args: &T,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        let body = encode::bare(args).map(|body| if body == b"null" { b"{}".into() } else { body });
        async move { self.publish_message(queue, Message::new(body?)).await }
    }

    /// Queues a message whose body is encoded already, with its headers.
    pub async fn publish_message(&self, queue: &str, message: Message) -> Result<()> {
        if let Some(mistake) = Consumer::mistake_in_name(queue) {
            return Err(Error::internal(format!("cannot publish to {queue:?}: {mistake}")));
        }
        if let Some(embedded) = &self.embedded {
            embedded.check(queue, &message)?;
            self.start(std::mem::take(&mut *embedded.unstarted.lock()));
        }
        self.queues.publish(queue, message.with_header(FORMAT.0, FORMAT.1)).await
    }

    fn start(&self, intakes: Vec<Arc<Intake>>) {
        for intake in intakes {
            let (router, embedded) = (intake.router.clone(), self.embedded.clone());
            let stop = async move {
                match embedded {
                    Some(embedded) => embedded.close(&router).await,
                    None => router.draining().await,
                }
            };
            worker::spawn(intake, Arc::clone(&self.queues), stop);
        }
    }
}

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher").field("is_embedded", &self.embedded.is_some()).finish_non_exhaustive()
    }
}

/// The state in which a router keeps the broker that it was given.
struct Chosen(Publisher);

/// The state in which a router keeps its publisher, from the end of `build()` on.
#[derive(Default)]
struct Attached(OnceLock<Publisher>);

impl RouterBuilder {
    /// Keeps queues on this broker, instead of in this process's memory.
    ///
    /// Consumers start when the router is built, and run until it is [shut down](Router::shutdown).
    pub fn queues(self, broker: impl Queues) -> Self {
        self.state(Chosen(Publisher::new(broker)))
    }

    pub(crate) fn with_room_for_publisher(self) -> Self {
        self.state(Attached::default())
    }
}

impl Router {
    /// Puts messages on the router's queues.
    pub fn publisher(&self) -> &Publisher {
        self.state::<Attached>().and_then(|attached| attached.0.get()).expect("`build()` attaches it")
    }

    /// Takes the dead letters that this router has kept of `queue`, oldest first. It keeps the latest 64 MiB of each
    /// queue in its own memory, unless it has a consumer for `<queue>.dlq`.
    ///
    /// It is an error to ask about any other queue. On a [broker](RouterBuilder::queues), read `<queue>.dlq` there.
    ///
    /// ```
    /// /// Gives the mail that failed another chance.
    /// async fn retry(router: &wrpc::Router) -> wrpc::Result<()> {
    ///     for letter in router.take_dead_letters("welcome-mail")? {
    ///         eprintln!("It failed with {:?}", letter.header("x-wrpc-dead-reason"));
    ///         router.publisher().publish_message("welcome-mail", letter).await?;
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub fn take_dead_letters(&self, queue: &str) -> Result<Vec<Message>> {
        let kept = self.publisher().embedded.as_ref().and_then(|embedded| embedded.take_dead_letters(queue));
        kept.unwrap_or_else(|| {
            Err(Error::internal(format!(
                "this router keeps no dead letters of `{queue}`: it has no such consumer, or they go to a broker or to a \
                 consumer of `{queue}.dlq`"
            )))
        })
    }

    /// The last step of `build()`.
    pub(crate) fn start_consumers(&self) -> Result<(), String> {
        let intakes: Vec<_> = self.intakes().collect();
        let publisher = self.state::<Chosen>().map_or_else(|| self.embedded(&intakes), |chosen| chosen.0.clone());
        if let Some(attached) = self.state::<Attached>() {
            attached.0.get_or_init(|| publisher.clone());
        }
        match &publisher.embedded {
            _ if intakes.is_empty() || tokio::runtime::Handle::try_current().is_ok() => publisher.start(intakes),
            Some(embedded) => *embedded.unstarted.lock() = intakes,
            None => return Err("consumers start with their router: build it inside a Tokio runtime".into()),
        }
        Ok(())
    }

    fn embedded(&self, intakes: &[Arc<Intake>]) -> Publisher {
        let embedded = Arc::new(Embedded::new(self, intakes));
        Publisher { queues: Arc::clone(&embedded) as _, embedded: Some(embedded) }
    }
}

impl Context {
    /// Puts messages on the router's queues.
    pub fn publisher(&self) -> &Publisher {
        self.router().publisher()
    }

    /// In a consumer, the message that it was given and which attempt this is.
    pub fn delivery(&self) -> Option<&super::Delivery> {
        self.caller().extensions().get()
    }
}
