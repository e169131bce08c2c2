//! Event logs on JetStream: a stream for each feed, and in it a subject for each log.
//!
//! A stream is costly, above all on a cluster, while a subject is cheap. An entry is stored only if the one that it names
//! is still the last of its subject, which is what keeps writers on several nodes in one order.
//!
//! A cluster of NATS 2.9 checks that before it replicates the entry, so two writers can both pass. An entry's message id
//! therefore names its predecessor too, and the server drops the second as a duplicate.

use std::{
    collections::HashSet,
    error::Error,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use async_nats::{
    HeaderMap,
    header::{NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, NATS_MESSAGE_ID},
    jetstream::{
        self, ErrorCode,
        context::{PublishError, PublishErrorKind},
        stream,
    },
};
use futures_util::{StreamExt, future::BoxFuture, stream::BoxStream};
use parking_lot::Mutex;
use tokio::{
    sync::Mutex as AsyncMutex,
    time::{sleep, timeout},
};

use super::{NatsBroker, connection::CONFIRM_TIMEOUT, convert::token, disconnected, streams::Wanted};
use crate::{
    Result,
    broker::{
        logs::{BATCH_BYTES, BATCH_ENTRIES, ENTRY_HEADER, Entry, Log, Logs},
        unavailable,
    },
};

/// The subject on which writers announce the logs that they have changed.
const CHANGES: &str = "wrpc.logs";
/// How long the server remembers a message id. That must cover the time that an entry takes to be replicated.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(30);
/// How long a writer that was refused waits if the log has not grown since.
const RETRY_DELAY: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Writers {
    /// The feeds whose streams have been given their retention.
    configured: Mutex<HashSet<&'static str>>,
    /// This node's writers to one log take turns, since all but one of them would have to try again.
    turns: [AsyncMutex<()>; 32],
    hasher: RandomState,
}

fn stream_name(log: &Log) -> String {
    token("wrpc-log-v1_", log.feed)
}

fn subject_prefix(log: &Log) -> String {
    token("wrpc.log.v1.", log.feed)
}

/// The underscore makes a token of the empty key too.
fn subject(log: &Log) -> String {
    subject_prefix(log) + &token("._", &log.key)
}

impl NatsBroker {
    /// Creates the stream of a feed, or gives the one that exists the feed's retention.
    async fn configure(&self, log: &Log) -> Result<()> {
        let config = stream::Config {
            name: stream_name(log),
            subjects: vec![subject_prefix(log) + ".*"],
            max_messages_per_subject: log.max_entries() as i64,
            max_age: log.max_age,
            // The server refuses a window that is longer than `max_age`.
            duplicate_window: DUPLICATE_WINDOW.min(log.max_age),
            ..Default::default()
        };
        let stream = self.get_or_create(config.clone()).await.map_err(unavailable)?;
        let current = &stream.cached_info().config;
        if (current.max_messages_per_subject, current.max_age) != (config.max_messages_per_subject, config.max_age) {
            let retention = [
                ("max_msgs_per_subject", log.max_entries()),
                ("max_age", config.max_age.as_nanos() as u64),
                ("duplicate_window", config.duplicate_window.as_nanos() as u64),
            ];
            self.update(&config.name, &retention).await.map_err(unavailable)?;
        }
        self.inner.writers.configured.lock().insert(log.feed);
        Ok(())
    }

    async fn entry(&self, log: &Log, wanted: Wanted) -> Result<Option<Entry>> {
        let found = self.get_message(&stream_name(log), &subject(log), wanted).await?;
        found.map(|(sequence, message)| Entry::decode(sequence, &message)).transpose()
    }

    async fn append_in_turn(&self, log: &Log, entry: Entry) -> Result<Entry> {
        let Writers { configured, turns, hasher } = &self.inner.writers;
        let _turn = turns[hasher.hash_one((log.feed, &log.key)) as usize % turns.len()].lock().await;
        let mut tried_after = None;
        loop {
            if !configured.lock().contains(log.feed) {
                self.configure(log).await?;
            }
            let mut entry = entry.clone().after(self.entry(log, Wanted::Last).await?.as_ref());
            if tried_after.replace(entry.previous.sequence) == Some(entry.previous.sequence) {
                sleep(RETRY_DELAY).await;
            }
            let mut headers = HeaderMap::new();
            headers.insert(ENTRY_HEADER, entry.header());
            headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, entry.previous.sequence.to_string());
            headers.insert(NATS_MESSAGE_ID, format!("{}@{}", subject(log), entry.previous.sequence));
            let connection = self.manager.current();
            let sent = connection.jetstream.publish_with_headers(subject(log), headers, entry.body.clone());
            match async { sent.await?.await }.await {
                Ok(ack) if ack.duplicate => {}
                Ok(ack) => {
                    entry.position.sequence = ack.sequence;
                    // Followers also poll, so a lost announcement only delays them.
                    drop(connection.client.publish(CHANGES, log.name().into()).await);
                    return Ok(entry);
                }
                Err(error) => match error.kind() {
                    PublishErrorKind::WrongLastSequence => {}
                    PublishErrorKind::StreamNotFound => _ = configured.lock().remove(log.feed),
                    PublishErrorKind::MaxPayloadExceeded => return Err(self.too_large()),
                    _ if is_conflict(&error) => {}
                    _ => return Err(unavailable(error)),
                },
            }
        }
    }
}

/// Whether a server later than 2.9 says that a rival entry is still being replicated.
fn is_conflict(error: &PublishError) -> bool {
    let code = error.source().and_then(|cause| cause.downcast_ref()).map(jetstream::Error::error_code);
    matches!(code, Some(ErrorCode::STREAM_DUPLICATE_MESSAGE_CONFLICT | ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT))
}

fn has_room(batch: &[Entry], max_entries: usize) -> bool {
    batch.len() < max_entries && batch.iter().map(|entry| entry.body.len()).sum::<usize>() < BATCH_BYTES
}

impl Logs for NatsBroker {
    fn append<'a>(&'a self, log: &'a Log, entry: Entry) -> BoxFuture<'a, Result<Entry>> {
        Box::pin(async move {
            if !self.manager.current().is_connected() {
                return Err(disconnected());
            }
            let appended = timeout(CONFIRM_TIMEOUT, self.append_in_turn(log, entry)).await;
            appended.map_err(|_| unavailable("JetStream has not stored the value in time"))?
        })
    }

    fn read<'a>(&'a self, log: &'a Log, mut first: u64, last: u64) -> BoxFuture<'a, Result<Vec<Entry>>> {
        Box::pin(async move {
            let mut batch = Vec::new();
            while first <= last && has_room(&batch, BATCH_ENTRIES) {
                let entry = self.entry(log, Wanted::From(first)).await?;
                let Some(entry) = entry.filter(|entry| entry.position.sequence <= last) else { break };
                first = entry.position.sequence + 1;
                batch.push(entry);
            }
            Ok(batch)
        })
    }

    fn read_back<'a>(&'a self, log: &'a Log, mut last: Option<u64>, count: usize) -> BoxFuture<'a, Result<Vec<Entry>>> {
        Box::pin(async move {
            let mut batch = Vec::new();
            while last != Some(0) && has_room(&batch, count) {
                let Some(entry) = self.entry(log, last.map_or(Wanted::Last, Wanted::At)).await? else { break };
                last = Some(entry.previous.sequence);
                batch.push(entry);
            }
            Ok(batch)
        })
    }

    fn changes(&self) -> BoxFuture<'_, Result<BoxStream<'static, Option<String>>>> {
        Box::pin(async move {
            let changes = self.subscribe(CHANGES.into()).await?;
            Ok(changes.map(|change| String::from_utf8(change.body.into()).ok()).boxed())
        })
    }
}
