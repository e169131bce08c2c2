//! How long calls take when they arrive at a steady rate, whether or not the earlier ones have been answered.

use std::time::{Duration, Instant};

use futures_util::{FutureExt, SinkExt};
use wrpc::client::dial::Wire;

use crate::{
    ROUND, ROUNDS, Result,
    host::{Host, Transport},
    load::Side,
    median,
    script::{self, Script},
    turns,
};

pub(crate) const NAME: &str = "latency at half load";
const MOST_IN_FLIGHT: usize = 512;

/// Both sides get half the rate that one WebSocket to wrpc reaches with 64 calls in flight.
pub(crate) async fn table() -> Result<String> {
    let payload = script::items(1)?;
    let echo = |count| Script::echo("bench/echo", &payload, count);
    let mut flat_out = Side::calls(Host::wrpc(Transport::WebSocket).await?, [echo(64)]).await?;
    let rate = flat_out.run(ROUND * 4).await?.rate / 2.0;

    let hosts = [Host::wrpc(Transport::WebSocket).await?, Host::bare(Transport::WebSocket).await?];
    let (mut wires, script) = ([hosts[0].connect().await?, hosts[1].connect().await?], echo(MOST_IN_FLIGHT));
    let mut rounds = [[[0.0; 2]; 2]; ROUNDS];
    for (number, round) in rounds.iter_mut().enumerate() {
        for side in turns(number) {
            let mut waits = steadily(&mut wires[side], &script, rate).await?;
            waits.sort();
            round[side] = [50, 99].map(|percent| waits[waits.len() * percent / 100].as_secs_f64() * 1e6);
        }
    }
    let mut table = format!("| Latency at half load, {rate:.0} calls a second | p50, µs | p99, µs |\n|---|--:|--:|");
    for (side, name) in ["wrpc", "tungstenite"].into_iter().enumerate() {
        let [p50, p99] = [0, 1].map(|percentile| median(rounds.map(|round| round[side][percentile])));
        table += &format!("\n| {name} | {p50:.0} | {p99:.0} |");
    }
    Ok(table)
}

/// Each wait counts from when its call was due, so a stall shows in all the calls that it held up.
async fn steadily(wire: &mut Wire, script: &Script, rate: f64) -> Result<Vec<Duration>> {
    let (start, count) = (Instant::now(), 1 + (2.0 * rate * ROUND.as_secs_f64()) as usize);
    let due = |call: usize| start + Duration::from_secs_f64(call as f64 / rate);
    let (mut sent, mut waits) = (0, Vec::with_capacity(count));
    while waits.len() < count {
        while sent < count.min(waits.len() + MOST_IN_FLIGHT) && due(sent) <= Instant::now() {
            wire.feed(script.messages[sent % MOST_IN_FLIGHT].clone()).await?;
            sent += 1;
        }
        wire.flush().await?;
        while let Some(answer) = script::next(wire).now_or_never() {
            if script.check(&answer?)? != waits.len() % MOST_IN_FLIGHT {
                return Err("an answer came out of turn".into());
            }
            waits.push(due(waits.len()).elapsed());
        }
        // A timer's millisecond is too coarse to pace by.
        tokio::task::yield_now().await;
    }
    Ok(waits)
}
