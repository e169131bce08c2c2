//! The task that keeps a client connected.

use std::{future::pending, sync::Arc, time::Duration};

use super::{
    Client,
    builder::Settings,
    calls,
    dial::{Form, unreachable},
    persistent, stateless,
    table::Shared,
};
use crate::{Error, Result};

/// A connection that lasted this long starts the backoff afresh. One that did not counts as a failure.
const STABLE: Duration = Duration::from_secs(10);

/// Where a [`Client`] stands with its server.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum State {
    /// The first round of transports is not over.
    Connecting,
    /// Calls go out.
    #[non_exhaustive]
    Connected {
        /// The transport's name.
        transport: &'static str,
    },
    /// The connection was lost or could not be made, and the client is waiting or trying again.
    #[non_exhaustive]
    Reconnecting {
        /// How many times in a row that has happened, from 1.
        attempt: u32,
        /// The wait before this attempt.
        wait: Duration,
        /// What went wrong last.
        error: Error,
    },
    /// The client was closed or has given up. Everything fails with this error from now on.
    Closed(Error),
}

/// Why there is no connection.
struct Failure {
    error: Error,
    /// Trying again cannot help.
    is_final: bool,
}

impl Failure {
    /// A failure to connect or to sign in.
    fn at_opening(error: Error) -> Self {
        let is_refused = matches!(error.code(), 400..500) && !matches!(error.code(), 408 | 429);
        let is_final = (is_refused && error.rate_limited().is_none()) || error.reason() == Some("misconfigured");
        Self { error, is_final }
    }
}

pub(super) fn spawn(shared: Arc<Shared>) {
    let mut ending = Ending(shared, Error::disconnected());
    tokio::spawn(async move {
        let error = tokio::select! {
            biased;
            error = stay_connected(&ending.0) => error,
            never = calls::expire(&ending.0) => match never {},
        };
        ending.1 = error;
        drop(ending);
    });
}

/// Closes the client however its task ends: also by a hook's panic, or with the runtime.
struct Ending(Arc<Shared>, Error);

impl Drop for Ending {
    fn drop(&mut self) {
        let Self(shared, error) = self;
        let mut table = shared.table.lock();
        table.close(error);
        table.ready = false;
        let responders = std::mem::take(&mut table.responders);
        drop(table);
        drop(responders);
        shared.room.iter().for_each(|room| room.close());
        shared.stop.cancel();
        shared.state.send_replace(State::Closed(error.clone()));
    }
}

async fn stay_connected(shared: &Arc<Shared>) -> Error {
    let settings = &shared.settings;
    let mut attempt = 0_u32;
    loop {
        let Failure { error, is_final } = match shared.stop.run_until_cancelled(dial_any(shared)).await {
            None => return Error::disconnected(),
            Some(Err(failure)) => failure,
            Some(Ok((wire, transport))) => {
                let since = settings.clock.now();
                let failure = serve(shared, wire, transport).await;
                shared.table.lock().lose_wire(&failure.error);
                if settings.clock.now() - since >= STABLE {
                    attempt = 0;
                }
                failure
            }
        };
        if is_final || !settings.reconnects || shared.stop.is_cancelled() {
            return error;
        }
        let asked = error.rate_limited().map_or(Duration::ZERO, |refusal| refusal.retry_after);
        let wait = asked.saturating_add(backoff(settings, attempt));
        attempt = attempt.saturating_add(1);
        tracing::debug!(%error, attempt, ?wait, "the client will reconnect");
        let waited = settings.clock.sleep(wait);
        shared.state.send_replace(State::Reconnecting { attempt, wait, error });
        shared.stop.run_until_cancelled(waited).await;
    }
}

/// A random wait, so that the clients of a server that restarts do not all come back at once.
pub(super) fn backoff(settings: &Settings, failures: u32) -> Duration {
    let ceiling = settings.first_backoff.saturating_mul(2_u32.saturating_pow(failures)).min(settings.longest_backoff);
    ceiling / u32::from(u16::MAX) * (getrandom::u32().unwrap_or(u32::MAX) >> 16)
}

/// Gives one transport its time to reach the server.
pub(super) async fn in_time<T>(shared: &Shared, work: impl Future<Output = Result<T>>) -> Result<T> {
    let Settings { clock, connect_timeout, .. } = &shared.settings;
    let late = || Err(unreachable(format!("no answer in {}", humantime::format_duration(*connect_timeout))));
    clock.timeout(*connect_timeout, work).await.unwrap_or_else(late)
}

/// Tries the transports in order.
async fn dial_any(shared: &Arc<Shared>) -> Result<(Form, &'static str), Failure> {
    let needs_persistent = shared.table.lock().persistent == Some(true);
    let mut failures = Vec::new();
    for dialer in &shared.settings.dialers {
        let dialing = async {
            let wire = dialer.dial(&shared.settings.options).await?.0;
            match &wire {
                Form::Stateless(_) if needs_persistent => return Ok(None),
                Form::Stateless(wire) => stateless::probe(shared, &wire.exchange).await?,
                Form::Persistent(_) => {}
            }
            Ok(Some(wire))
        };
        match in_time(shared, dialing).await {
            Ok(Some(wire)) => return Ok((wire, dialer.transport())),
            Ok(None) => {}
            // Every transport meets the same limit.
            Err(error) if error.rate_limited().is_some() => return Err(Failure::at_opening(error)),
            Err(error) => {
                tracing::debug!(%error, transport = dialer.transport(), "the client could not connect");
                failures.push(Failure::at_opening(error));
            }
        }
    }
    // A 403 on one transport may be a proxy's, so it is final only if no other might yet work.
    let is_final = failures.iter().all(|failure| failure.is_final);
    let most_telling = failures.into_iter().min_by_key(|failure| failure.error.reason() == Some("unreachable"));
    Err(Failure { error: most_telling.map_or_else(Error::needs_connection, |failure| failure.error), is_final })
}

async fn serve(shared: &Arc<Shared>, wire: Form, transport: &'static str) -> Failure {
    shared.table.lock().persistent = Some(matches!(wire, Form::Persistent(_)));
    let moving = async {
        match wire {
            Form::Persistent(duplex) => persistent::run(shared, duplex).await,
            Form::Stateless(wire) => stateless::run(shared, wire.exchange).await,
        }
    };
    let opening = async {
        if let Some(hook) = &shared.settings.on_connect {
            hook(Client::for_hook(Arc::clone(shared))).await?;
        }
        shared.table.lock().open();
        shared.state.send_replace(State::Connected { transport });
        pending::<Result<()>>().await
    };
    tokio::select! {
        biased;
        error = moving => Failure { error, is_final: false },
        Err(error) = opening => Failure::at_opening(error),
    }
}
