//! Creates JetStream's streams, keeps them replicated, and reads and deletes single messages.

use std::{error::Error, time::Duration};

use async_nats::jetstream::{
    self, ErrorCode,
    context::CreateStreamErrorKind,
    message::StreamMessage,
    response::Response,
    stream::{self, DiscardPolicy, RawMessage, RetentionPolicy},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{
    NatsBroker,
    connection::ConnectionManager,
    convert::{read_headers, token},
    delayed,
};
use crate::{
    Result,
    broker::{Message, dead_letters::MAX_DEAD_LETTERS, unavailable},
};

/// How long to wait before a cluster is asked again for replicas that it could not place.
const REPLICATION_RETRY: Duration = Duration::from_secs(5);

/// Which of a subject's messages to get.
pub(super) enum Wanted {
    /// The one with this sequence number.
    At(u64),
    /// The first from this sequence number on.
    From(u64),
    Last,
}

pub(super) fn subject(queue: &str) -> String {
    token("wrpc.queue.", queue)
}

pub(super) fn stream_name(queue: &str) -> String {
    token("wrpc_", queue)
}

/// Whether JetStream has said no, as opposed to being silent or without a leader.
pub(super) fn is_refusal(error: &(dyn Error + 'static)) -> bool {
    const TRANSIENT: [ErrorCode; 5] = [
        // A server that has just lost its leadership gives no code.
        ErrorCode(0),
        ErrorCode::CLUSTER_NOT_AVAILABLE,
        ErrorCode::CLUSTER_NOT_LEADER,
        ErrorCode::STREAM_OFFLINE,
        ErrorCode::STREAM_DUPLICATE_MESSAGE_CONFLICT,
    ];
    match error.downcast_ref::<jetstream::Error>() {
        Some(error) => !TRANSIENT.contains(&error.error_code()),
        None => error.source().is_some_and(is_refusal),
    }
}

impl NatsBroker {
    /// Gets or creates the stream of a queue.
    pub(super) async fn stream(&self, queue: &str) -> Result<stream::Stream, async_nats::Error> {
        let config = stream::Config {
            name: stream_name(queue),
            subjects: vec![subject(queue)],
            retention: RetentionPolicy::WorkQueue,
            discard: DiscardPolicy::New,
            max_messages: match queue {
                _ if queue.ends_with(delayed::SUFFIX) => delayed::MAX_DELAYED,
                _ if queue.ends_with(".dlq") => MAX_DEAD_LETTERS,
                _ => 0,
            },
            ..Default::default()
        };
        self.get_or_create(config).await
    }

    /// Gets or creates a stream, with as many of its replicas as can be placed. One that exists keeps its limits.
    pub(super) async fn get_or_create(&self, mut config: stream::Config) -> Result<stream::Stream, async_nats::Error> {
        config.num_replicas = self.replicas;
        let stream = loop {
            match self.manager.current().jetstream.get_or_create_stream(&config).await {
                Ok(stream) => break stream,
                Err(error) => match error.kind() {
                    CreateStreamErrorKind::JetStream(cause) if is_refusal(&cause) && config.num_replicas > 1 => {
                        config.num_replicas -= 1;
                    }
                    CreateStreamErrorKind::JetStream(cause) => return Err(cause.into()),
                    _ => return Err(error.into()),
                },
            }
        };
        if stream.cached_info().config.num_replicas < self.replicas {
            self.inner.replications.lock().remove(&config.name);
            self.replicate(config.name);
        }
        Ok(stream)
    }

    /// Starts a task, once for each stream, that adds the replicas which the stream lacks.
    pub(super) fn replicate(&self, name: String) {
        let mut replications = self.inner.replications.lock();
        if self.replicas <= 1 || replications.contains_key(&name) {
            return;
        }
        let (manager, replicas) = (self.manager.clone(), self.replicas);
        let stop = CancellationToken::new();
        replications.insert(name.clone(), stop.clone().drop_guard());
        tokio::spawn(stop.run_until_cancelled_owned(async move {
            let mut failures = 0_u32;
            while let Err(error) = add_replicas(&manager, &name, replicas).await {
                failures = failures.saturating_add(1);
                if failures.is_power_of_two() {
                    tracing::warn!(stream = name, replicas, %error, "cannot give a queue its `NatsBroker::replicas` yet");
                }
                tokio::time::sleep(REPLICATION_RETRY).await;
            }
        }));
    }

    /// Changes settings of a stream.
    pub(super) async fn update(&self, name: &str, settings: &[(&str, u64)]) -> Result<(), async_nats::Error> {
        edit_config(&self.manager, name, |info| {
            settings.iter().for_each(|&(setting, value)| info["config"][setting] = value.into());
            true
        })
        .await
    }

    /// Gets a message with its sequence number, from the leader of the stream.
    pub(super) async fn get_message(
        &self,
        stream: &str,
        subject: &str,
        wanted: Wanted,
    ) -> Result<Option<(u64, Message)>> {
        #[derive(Deserialize)]
        struct Found {
            message: RawMessage,
        }
        let request = match wanted {
            Wanted::At(sequence) => json!({ "seq": sequence }),
            Wanted::From(sequence) => json!({ "seq": sequence, "next_by_subj": subject }),
            Wanted::Last => json!({ "last_by_subj": subject }),
        };
        let found = ask::<Found>(&self.manager, format!("STREAM.MSG.GET.{stream}"), &request).await;
        let stored = found.and_then(|found| found.map(|found| StreamMessage::try_from(found.message)).transpose());
        Ok(stored.map_err(unavailable)?.filter(|stored| &*stored.subject == subject).map(|stored| {
            (stored.sequence, Message { headers: read_headers(&stored.headers), ..Message::new(stored.payload) })
        }))
    }

    pub(super) async fn delete_message(&self, queue: &str, sequence: u64) -> Result<()> {
        let stream = stream_name(queue);
        let request = json!({ "seq": sequence, "no_erase": true });
        match ask::<Value>(&self.manager, format!("STREAM.MSG.DELETE.{stream}"), &request).await {
            // The server has no code of its own for a message that is gone already.
            Err(error) if self.get_message(&stream, &subject(queue), Wanted::At(sequence)).await?.is_some() => {
                Err(unavailable(error))
            }
            _ => Ok(()),
        }
    }
}

/// Makes a request of JetStream's API. Returns `None` if there is no such stream or message.
async fn ask<T: DeserializeOwned>(
    manager: &ConnectionManager,
    subject: String,
    request: &Value,
) -> Result<Option<T>, async_nats::Error> {
    const NOT_FOUND: [ErrorCode; 2] = [ErrorCode::STREAM_NOT_FOUND, ErrorCode::NO_MESSAGE_FOUND];
    match manager.current().jetstream.request(subject, request).await? {
        Response::Ok(answer) => Ok(Some(answer)),
        Response::Err { error } if NOT_FOUND.contains(&error.error_code()) => Ok(None),
        Response::Err { error } => Err(error.into()),
    }
}

async fn add_replicas(manager: &ConnectionManager, name: &str, replicas: usize) -> Result<(), async_nats::Error> {
    edit_config(manager, name, |info| {
        let is_clustered = info["cluster"]["name"].is_string();
        let is_lacking = |current: &&mut Value| is_clustered && current.as_u64() < Some(replicas as u64);
        info.pointer_mut("/config/num_replicas").filter(is_lacking).map(|current| *current = replicas.into()).is_some()
    })
    .await
}

/// Edits the configuration in a stream's information as JSON, so that settings which the client does not know are kept.
/// `edit` returns whether it has changed anything.
async fn edit_config(
    manager: &ConnectionManager,
    name: &str,
    edit: impl FnOnce(&mut Value) -> bool,
) -> Result<(), async_nats::Error> {
    let Some(mut info) = ask(manager, format!("STREAM.INFO.{name}"), &Value::Null).await? else { return Ok(()) };
    if edit(&mut info) {
        ask::<Value>(manager, format!("STREAM.UPDATE.{name}"), &info["config"]).await?;
    }
    Ok(())
}
