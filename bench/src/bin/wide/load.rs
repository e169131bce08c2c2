//! One side of a comparison: a server, its connections, and what they do.

use std::time::{Duration, Instant};

use bytes::Bytes;
use cpu_time::{ProcessTime, ThreadTime};
use tokio::task::JoinSet;
use wrpc::client::dial::Wire;

use crate::{
    Result,
    host::Host,
    script::{self, Script},
};

/// How many events are published before the members read them.
const EVENTS: usize = 4;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sample {
    /// The server's CPU time for one operation.
    pub(crate) cpu_nanos: f64,
    /// Operations a second.
    pub(crate) rate: f64,
}

pub(crate) struct Side {
    load: Load,
    _idle: Vec<Wire>,
    _hosts: Vec<Host>,
}

enum Load {
    /// Each connection plays its script over and over. The script counts the operations.
    Calls(Vec<(Wire, Script)>),
    /// An operation is an event's delivery to one member.
    Room { publisher: Box<(Wire, Script)>, members: Vec<Wire>, event: Bytes },
}

impl Side {
    /// One connection for each script.
    pub(crate) async fn calls(host: Host, scripts: impl IntoIterator<Item = Script>) -> Result<Self> {
        let mut callers = Vec::new();
        for script in scripts {
            callers.push((host.connect().await?, script));
        }
        Ok(Self { load: Load::Calls(callers), _idle: Vec::new(), _hosts: vec![host] })
    }

    /// One connection comes and goes in a room on the first node, in which `size` others stay.
    pub(crate) async fn presence(nodes: Vec<Host>, size: usize, script: Script) -> Result<Self> {
        let (stay, mut members) = (Script::calls(["hall/stay"].into_iter(), "{}", "true"), Vec::new());
        for _ in 0..size {
            stay.play(members.push_mut(nodes[0].connect().await?)).await?;
        }
        Ok(Self { load: Load::Calls(vec![(nodes[0].connect().await?, script)]), _idle: members, _hosts: nodes })
    }

    /// The members are on the first node, and the publisher is on the last.
    pub(crate) async fn room(nodes: Vec<Host>, size: usize, payload: String) -> Result<Self> {
        let (join, mut members) = (Script::calls(["bench/join"].into_iter(), "{}", "true"), Vec::new());
        for _ in 0..size {
            join.play(members.push_mut(nodes[0].connect().await?)).await?;
        }
        let reached = if nodes.len() == 1 { size } else { 0 };
        let publish = Script::calls(["bench/publish"; EVENTS].into_iter(), &payload, &reached.to_string());
        let event = script::event("bench/message", &payload);
        let publisher = Box::new((nodes[nodes.len() - 1].connect().await?, publish));
        Ok(Self { load: Load::Room { publisher, members, event }, _idle: Vec::new(), _hosts: nodes })
    }

    /// All CPU time that is not this thread's is the server's, as the other side is idle meanwhile.
    pub(crate) async fn run(&mut self, length: Duration) -> Result<Sample> {
        let (start, process, thread) = (Instant::now(), ProcessTime::now(), ThreadTime::now());
        let operations = self.load.run_until(start + length).await? as f64;
        let cpu = process.elapsed().saturating_sub(thread.elapsed());
        Ok(Sample { cpu_nanos: cpu.as_nanos() as f64 / operations, rate: operations / start.elapsed().as_secs_f64() })
    }
}

impl Load {
    async fn run_until(&mut self, end: Instant) -> Result<usize> {
        let mut operations = 0;
        match self {
            Self::Calls(callers) => {
                let mut tasks: JoinSet<_> = callers.drain(..).map(|caller| call_until(end, caller)).collect();
                while let Some(ended) = tasks.join_next().await {
                    let (calls, caller) = ended??;
                    operations += calls;
                    callers.push(caller);
                }
            }
            Self::Room { publisher, members, event } => {
                while operations == 0 || Instant::now() < end {
                    operations += publisher.1.play(&mut publisher.0).await? * members.len();
                    for member in &mut *members {
                        for _ in 0..EVENTS {
                            script::expect(&script::next(member).await?, event)?;
                        }
                    }
                }
            }
        }
        Ok(operations)
    }
}

async fn call_until(end: Instant, (mut wire, script): (Wire, Script)) -> Result<(usize, (Wire, Script))> {
    let mut calls = 0;
    while calls == 0 || Instant::now() < end {
        calls += script.play(&mut wire).await?;
    }
    Ok((calls, (wire, script)))
}
