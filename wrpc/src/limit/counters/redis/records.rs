//! Calls `records.lua`.

use std::{sync::LazyLock, time::Duration};

use redis::FromRedisValue;

use crate::{
    Eager,
    limit::counters::{Records, StoreError, records::RECORDS_DEADLINE},
    redis::{Connection, Script},
};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("records.lua")));

pub(super) struct RedisRecords {
    connection: Connection,
    prefix: String,
}

impl RedisRecords {
    /// It has a socket of its own, so that no charge waits behind a large table.
    pub(super) fn new(connection: &Connection, prefix: &str) -> Self {
        Self { connection: connection.dedicated().with_timeout(RECORDS_DEADLINE), prefix: prefix.to_owned() }
    }

    async fn eval<T: FromRedisValue>(&self, table: &str, args: &[&[u8]]) -> Result<T, StoreError> {
        let keys = ["records", "revisions", "ends", "revision"].map(|key| format!("{}:{{{table}}}:{key}", self.prefix));
        self.connection.eval(&SCRIPT, &keys, args).await.map_err(StoreError::new)
    }
}

impl Records for RedisRecords {
    fn put<'a>(
        &'a self,
        table: &'a str,
        name: &'a str,
        record: &'a str,
        keep_for: Option<Duration>,
    ) -> Eager<'a, Result<(), StoreError>> {
        let keep_for = keep_for.map(|keep_for| keep_for.as_millis().to_string()).unwrap_or_default();
        Eager::later(async move { self.eval(table, &[name, record, &keep_for].map(str::as_bytes)).await })
    }

    fn read<'a>(&'a self, table: &'a str, after: u64) -> Eager<'a, Result<(u64, Vec<String>), StoreError>> {
        Eager::later(async move { self.eval(table, &[after.to_string().as_bytes()]).await })
    }
}
