//! Looks for slow corners: each transport beside a bare echo on its own library, each feature beside a plain call, and
//! each size beside a tenth of it.
//!
//! `cargo run --release -p wrpc-bench --bin wide [--redis URL] [filter]`
//!
//! The cases that need Redis run if they are given one. Its CPU time is not counted, so judge them by their rates.
//!
//! The two sides of a row take turns, the server on a thread of its own and the load on another. Figures are medians of
//! the rounds, and a ratio above 1 is in favour of the case. Every answer is compared with the one expected.

mod bare;
mod cases;
mod host;
mod latency;
mod load;
mod profile;
mod script;
mod units;

use std::time::Duration;

use self::load::{Sample, Side};

const ROUNDS: usize = 9;
const ROUND: Duration = Duration::from_millis(150);
/// When a case that waits for a lost answer is given up.
const PATIENCE: Duration = Duration::from_secs(60);

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let mut args = pico_args::Arguments::from_env();
    let redis = args.opt_value_from_str("--redis")?;
    let filter: String = args.opt_free_from_str()?.unwrap_or_default();
    let (mut cases, with_latency) = (cases::all(redis)?, latency::NAME.contains(&filter));
    cases.retain(|case| case.name.contains(&filter));
    if cases.is_empty() && !with_latency {
        return Err(format!("no case has {filter:?} in its name\nusage: wide [--redis URL] [filter]").into());
    }
    if !cases.is_empty() {
        println!("| Case | Beside | Server CPU, ns | Beside | Ratio | Per second | Beside | Ratio |");
        println!("|---|---|--:|--:|--:|--:|--:|--:|");
    }
    for cases::Case { name, beside, sides: [case, reference] } in cases {
        let figures = in_time(&name, async { compare([case.await?, reference.await?]).await }).await?;
        println!("| {name} | {beside} | {figures} |");
    }
    if with_latency {
        println!("\n{}", in_time(latency::NAME, latency::table()).await?);
    }
    Ok(())
}

async fn in_time<T>(name: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(|late| Err(late.into()));
    outcome.map_err(|error| format!("{name}: {error}").into())
}

async fn compare(mut sides: [Side; 2]) -> Result<String> {
    let mut rounds = [[Sample::default(); 2]; 1 + ROUNDS];
    for (number, round) in rounds.iter_mut().enumerate() {
        for side in turns(number) {
            round[side] = sides[side].run(ROUND).await?;
        }
    }
    let [_warm_up, rounds @ ..] = rounds;
    let of = |figure: fn([Sample; 2]) -> f64| median(rounds.map(figure));
    Ok(format!(
        "{:.0} | {:.0} | {:.2} | {:.0} | {:.0} | {:.2}",
        of(|[case, _]| case.cpu_nanos),
        of(|[_, beside]| beside.cpu_nanos),
        of(|[case, beside]| beside.cpu_nanos / case.cpu_nanos),
        of(|[case, _]| case.rate),
        of(|[_, beside]| beside.rate),
        of(|[case, beside]| case.rate / beside.rate),
    ))
}

/// The order of the sides in a round, so that neither always goes first.
fn turns(round: usize) -> [usize; 2] {
    [round % 2, 1 - round % 2]
}

fn median(mut figures: [f64; ROUNDS]) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[ROUNDS / 2]
}
