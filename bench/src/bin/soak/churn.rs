//! Connections that are dropped with a room, a quota and a running call must leave none of them behind.

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use crate::{
    Result, ensure, in_time,
    server::QUOTA,
    site::{Raw, Site, Way, packet},
};

/// One cycle in this many goes over each of the transports that are costlier to open than a WebSocket.
const RARE: usize = 200;
/// What the allocator may keep: at 10,000 cycles, less than any connection's own record.
const SLACK_KIB: usize = 3 << 10;

pub(crate) async fn run(site: &Site, cycles: usize) -> Result {
    let idle = site.vitals().await?;
    repeat(site, cycles / 10).await?;
    let before = site.back_to(idle).await?;
    repeat(site, cycles).await?;
    let after = site.back_to(before).await?;
    println!("{cycles} connections opened and dropped\n  before: {before:?}\n  after:  {after:?}");
    ensure(after.memory_kib <= before.memory_kib + SLACK_KIB, || "dropped connections left memory behind".into())?;

    // The broker's callers have a quota of their own.
    for way in [site.persistent.first(), site.persistent.last()].into_iter().flatten() {
        let free = in_time("counting the quota", free_quota(way)).await?;
        ensure(free == QUOTA, || format!("{free} of {QUOTA} subscriptions can be opened over {}", way.0))?;
    }
    site.back_to(before).await.map(drop)
}

async fn repeat(site: &Site, cycles: usize) -> Result {
    let cycles = stream::iter(0..cycles).map(|number| {
        let way = site.persistent.get(number % RARE).unwrap_or(&site.persistent[0]);
        in_time(way.0, cycle(way, number))
    });
    cycles.buffer_unordered(8).try_collect().await
}

async fn cycle(way: &Way, number: usize) -> Result {
    let mut raw = Raw::open(way).await?;
    let join = packet("call", 3, "join", json!({"room": number.to_string()}));
    raw.send(&json!([packet("subscribe", 1, "watch", json!({})), packet("call", 2, "wait", json!({})), join])).await?;
    loop {
        if let Some(joined) = raw.receive().await?.iter().find(|answer| answer["id"] == 3) {
            return ensure(joined["result"] == true, || format!("the room was not joined: {joined}"));
        }
    }
}

async fn free_quota(way: &Way) -> Result<usize> {
    let (mut raw, mut free) = (Raw::open(way).await?, 0);
    for id in (1..).take(QUOTA + 1) {
        raw.send(&packet("subscribe", id, "watch", json!({}))).await?;
        free += raw.receive().await?.iter().filter(|answer| answer["type"] == "data").count();
    }
    Ok(free)
}
