//! The queue to Redis. Operations that arrive during one round trip are sent together in the next, in order.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, TryFutureExt, stream::FuturesUnordered};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout},
};

use super::{
    job::Job,
    records::RedisRecords,
    script::{Action, Runner, Step},
};
use crate::{
    Eager,
    limit::counters::{
        Charge, Claim, Feature, Receipt, Records, Store, StoreError, Verdict64, Verdicts64,
        breaker::Remote,
        store::{Stamp, narrow_methods},
    },
    redis::has_code,
};

const MAX_QUEUED: usize = 32_768;

/// Operations in one round trip: few enough that Redis's other clients wait only a few milliseconds for the script.
const MAX_BATCH: usize = 256;

pub(super) struct Pipeline {
    queue: mpsc::Sender<Request>,
    runner: Arc<Runner>,
    records: RedisRecords,
}

struct Request {
    job: Job,
    queued: Instant,
    reply: oneshot::Sender<Result<Verdicts64, StoreError>>,
}

impl Pipeline {
    /// The task ends with the pipeline.
    pub(super) fn start(runner: Runner, deadline: Duration) -> Self {
        let ((queue, requests), runner) = (mpsc::channel(MAX_QUEUED), Arc::new(runner));
        tokio::spawn(send_in_rounds(requests, Arc::clone(&runner), deadline));
        Self { queue, records: RedisRecords::new(runner.connection(), &runner.prefix), runner }
    }

    /// Queues the operation now, whether or not the future is polled.
    fn submit(&self, step: Step) -> impl Future<Output = Result<Verdicts64, StoreError>> + use<> {
        let (reply, answer) = oneshot::channel();
        let request = Request { job: Job::new(step, &self.runner), queued: Instant::now(), reply };
        let queued = self.queue.try_send(request).map_err(|error| match error {
            mpsc::error::TrySendError::Full(_) => StoreError::new("too many calls are waiting for Redis"),
            mpsc::error::TrySendError::Closed(_) => StoreError::new("the runtime that connected to Redis has ended"),
        });
        async move {
            queued?;
            answer.await.unwrap_or_else(|_| Err(StoreError::new("the call waited too long to be sent to Redis")))
        }
    }
}

/// Each round takes the next step of every request that is ready, and waits for the answers, which keeps the order.
///
/// One shard that hangs must not hold up the others. So after a round that takes a tenth of the deadline, rounds do
/// not wait for each other until that deadline has passed, by which time the shard's circuit is open.
async fn send_in_rounds(mut queue: mpsc::Receiver<Request>, runner: Arc<Runner>, deadline: Duration) {
    let (mut ready, mut in_flight, mut last_slow_round) = (Vec::<Request>::new(), FuturesUnordered::new(), None);
    loop {
        if ready.is_empty() {
            tokio::select! {
                biased;
                Some(answered) = in_flight.next() => ready = answered,
                1.. = queue.recv_many(&mut ready, MAX_BATCH), if in_flight.len() < MAX_QUEUED => {
                    // Requests that are past their deadline have been decided without Redis.
                    ready.retain(|request| request.queued.elapsed() < deadline);
                }
                else => return,
            }
        }
        ready.sort_by_key(|request| request.queued);
        let mut scripts: HashMap<_, (Vec<Request>, Vec<Step>)> = HashMap::new();
        for mut request in ready.drain(..) {
            let Some(step) = request.job.next_step() else {
                drop(request.reply.send(request.job.finish()));
                continue;
            };
            let (requests, steps) = scripts.entry(runner.hash_tag(&step.charges[0])).or_default();
            requests.push(request);
            steps.push(step);
        }
        in_flight.extend(scripts.into_values().map(|(requests, steps)| run_script(&runner, requests, steps, deadline)));

        let round = async {
            while let Some(answered) = in_flight.next().await {
                ready.extend(answered);
            }
        };
        if !runner.connection().is_sharded() {
            round.await;
        } else if last_slow_round.is_none_or(|at: Instant| at.elapsed() > deadline)
            && timeout(deadline / 10, round).await.is_err()
        {
            last_slow_round = Some(Instant::now());
        }
    }
}

/// Runs one step for each request, and returns the requests with the answers recorded.
async fn run_script(runner: &Runner, mut requests: Vec<Request>, steps: Vec<Step>, deadline: Duration) -> Vec<Request> {
    let mut answer = runner.run(&steps).await.map(Vec::into_iter);
    for (request, step) in requests.iter_mut().zip(steps) {
        match &mut answer {
            Ok(verdicts) => request.job.record_answer(verdicts.take(step.charges.len())),
            // This error reveals a sharded service behind one endpoint. The script has not run.
            Err(error) if has_code(error, "CROSSSLOT") && request.queued.elapsed() < deadline => {
                request.job.regroup(runner);
            }
            Err(error) => request.job.fail(StoreError::new(error.clone())),
        }
    }
    requests
}

impl Remote for Pipeline {
    fn store(&self) -> &impl Store {
        self
    }

    async fn probe(&self, charge: &Charge, _: Duration) -> Result<(), StoreError> {
        self.runner.probe(charge).await.map_err(StoreError::new)
    }

    fn shard(&self, charge: &Charge) -> u64 {
        self.runner.connection().server_of(&self.runner.key(charge)).unwrap_or(u64::MAX)
    }

    fn disruptions(&self) -> u64 {
        self.runner.connection().disruptions()
    }
}

impl Store for Pipeline {
    narrow_methods!();

    fn records(&self) -> Option<&dyn Records> {
        Some(&self.records)
    }

    fn supports(&self, _: Feature) -> bool {
        true
    }

    fn charge_u64(&self, charges: &[Charge], now: Duration) -> Eager<'_, Result<Verdicts64, StoreError>> {
        Eager::later(self.submit(Step::new(Action::Charge, charges, now)))
    }

    fn peek_u64(&self, charge: &Charge, now: Duration) -> Eager<'_, Result<Verdict64, StoreError>> {
        Eager::later(self.submit(Step::new(Action::Peek, &[*charge], now)).map_ok(|mut verdicts| verdicts.remove(0)))
    }

    fn refund(&self, charge: &Charge, receipt: Receipt, now: Duration) -> Eager<'_, Result<(), StoreError>> {
        Eager::later(self.submit(Step::new(Action::Refund(receipt.stamp), &[*charge], now)).map_ok(drop))
    }

    fn settle(
        &self,
        charge: &Charge,
        receipt: Option<Receipt>,
        cost: u64,
        now: Duration,
    ) -> Eager<'_, Result<Verdict64, StoreError>> {
        let action = Action::Settle(receipt.map_or(Stamp::NONE, |receipt| receipt.stamp), cost);
        Eager::later(self.submit(Step::new(action, &[*charge], now)).map_ok(|mut verdicts| verdicts.remove(0)))
    }

    fn lease(&self, claim: &Claim, now: Duration) -> Eager<'_, Result<u64, StoreError>> {
        Eager::later(self.runner.lease(*claim, now))
    }

    fn reset(&self, charge: &Charge, now: Duration) -> Eager<'_, Result<(), StoreError>> {
        Eager::later(self.submit(Step::new(Action::Reset, &[*charge], now)).map_ok(drop))
    }
}
