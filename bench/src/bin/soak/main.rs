//! Mixed traffic over every transport, against a server process under a memory cap. It needs Linux and `nats-server`.
//!
//! `cargo run --release -p wrpc-bench --features soak --bin soak`
//!
//! It fails unless each call gets one answer, memory and tasks stay flat, the log stays short, and nothing is left at
//! the end. With `--floods` it measures instead what each kind of flood does to another client's latency.

mod churn;
mod floods;
mod mix;
mod server;
mod site;

use std::{process::ExitCode, time::Duration};

use site::Site;

const USAGE: &str = "usage: soak [--seconds 600] [--cycles 10000] [--memory-mib 512] | soak --floods [--seconds 5]";

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("soak: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run() -> Result {
    let mut args = pico_args::Arguments::from_env();
    if let Some(nats) = args.opt_value_from_str::<_, String>("--serve")? {
        return runtime(args.value_from_str("--workers")?)?.block_on(server::serve(&nats));
    }
    let floods = args.contains("--floods");
    let seconds = args.opt_value_from_str("--seconds")?.unwrap_or(if floods { 5 } else { 600 });
    let cycles = args.opt_value_from_str("--cycles")?.unwrap_or(10_000);
    let memory_mib = args.opt_value_from_str("--memory-mib")?.unwrap_or(512);
    if !args.finish().is_empty() || seconds == 0 {
        return Err(USAGE.into());
    }
    let duration = Duration::from_secs(seconds);
    runtime(2)?.block_on(async {
        // With one worker, a flood and its bystander have to share it.
        let site = Site::start(memory_mib, if floods { 1 } else { 2 }).await?;
        if floods {
            floods::measure(&site, duration).await?;
        } else {
            churn::run(&site, cycles).await?;
            mix::run(&site, duration).await?;
        }
        site.stop().await
    })
}

fn runtime(workers: usize) -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()
}

fn ensure(holds: bool, complaint: impl FnOnce() -> String) -> Result {
    if holds { Ok(()) } else { Err(complaint().into()) }
}

/// Fails instead of hanging.
async fn in_time<T>(what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = tokio::time::timeout(Duration::from_secs(60), work).await;
    outcome.unwrap_or_else(|_| Err("nothing for a minute".into())).map_err(|error| format!("{what}: {error}").into())
}
