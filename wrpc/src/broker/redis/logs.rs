//! Event logs on Redis Streams. `logs.lua` describes how they are stored.

use std::sync::LazyLock;

use futures_util::{StreamExt, future::BoxFuture, stream::BoxStream};

use super::{RedisBroker, items, read_entry};
use crate::{
    Result,
    broker::{
        logs::{BATCH_BYTES, BATCH_ENTRIES, ENTRY_HEADER, Entry, Log, Logs},
        unavailable,
    },
    redis::Script,
};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("logs.lua")));

impl RedisBroker {
    /// Unlike keys, channels are common to all of a server's databases.
    fn log_channel(&self) -> String {
        format!("{}:logs:{}", self.namespace, self.connection.database())
    }

    async fn run_on_log(&self, log: &Log, args: &[&[u8]]) -> Result<Vec<Entry>> {
        let key = format!("{}:log:v1:{}", self.namespace, log.name());
        let entries = self.connection.eval(&SCRIPT, &[key], args).await.map_err(unavailable)?;
        let entries = items(entries).into_iter().filter_map(read_entry);
        let sequence = |id: &str| id.strip_suffix("-0").and_then(|sequence| sequence.parse().ok()).unwrap_or(0);
        entries.map(|(id, message, _)| Entry::decode(sequence(&id), &message)).collect()
    }

    async fn read_range(&self, log: &Log, command: &str, ends: [String; 2], count: usize) -> Result<Vec<Entry>> {
        let (count, bytes) = (count.to_string(), BATCH_BYTES.to_string());
        self.run_on_log(log, &[command, &ends[0], &ends[1], &count, &bytes].map(str::as_bytes)).await
    }
}

impl Logs for RedisBroker {
    fn append<'a>(&'a self, log: &'a Log, entry: Entry) -> BoxFuture<'a, Result<Entry>> {
        Box::pin(async move {
            let (header, channel, name) = (entry.header(), self.log_channel(), log.name());
            let (max_entries, max_age) = (log.max_entries().to_string(), log.max_age.as_millis().to_string());
            let stored = [b"append", ENTRY_HEADER.as_bytes(), header.as_bytes(), &entry.body];
            let args = [stored, [&max_entries, &max_age, &channel, &name].map(String::as_bytes)].concat();
            self.run_on_log(log, &args).await?.pop().ok_or_else(|| unavailable("Redis did not return the new entry"))
        })
    }

    fn read<'a>(&'a self, log: &'a Log, first: u64, last: u64) -> BoxFuture<'a, Result<Vec<Entry>>> {
        Box::pin(self.read_range(log, "XRANGE", [first, last].map(|end| end.to_string()), BATCH_ENTRIES))
    }

    fn read_back<'a>(&'a self, log: &'a Log, last: Option<u64>, count: usize) -> BoxFuture<'a, Result<Vec<Entry>>> {
        let last = last.map_or_else(|| "+".to_owned(), |last| last.to_string());
        Box::pin(self.read_range(log, "XREVRANGE", [last, "-".to_owned()], count))
    }

    fn changes(&self) -> BoxFuture<'_, Result<BoxStream<'static, Option<String>>>> {
        Box::pin(async move {
            let changes = self.connection.subscribe(&self.log_channel()).await.map_err(unavailable)?;
            Ok(changes.map(|change| change.get_payload().ok()).boxed())
        })
    }
}
