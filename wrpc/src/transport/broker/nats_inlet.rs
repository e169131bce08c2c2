//! The connection on which a [`NatsBroker`](super::NatsBroker) listens.
//!
//! NATS cannot slow a sender, and under a flood `async-nats` reads for tens of milliseconds at a time, writes nothing,
//! and logs each message that it drops. So listening has its own connection, thread and log.

use std::future::ready;

use async_nats::{Client, ConnectOptions, Event, ServerAddr};
use tokio::sync::oneshot;
use tracing::{Dispatch, dispatcher, subscriber::NoSubscriber};

use super::unavailable;
use crate::{Result, sparse::SparseLog};

/// Connects on a new thread, which ends with the connection.
pub(super) async fn connect(options: ConnectOptions, address: ServerAddr) -> Result<Client> {
    let ((connected, client), (alive, closed)) = (oneshot::channel(), oneshot::channel::<()>());
    let (subscriber, log) = (dispatcher::get_default(Dispatch::clone), SparseLog::new());
    let options = options.event_callback(move |event| {
        let _until_the_last_event = &alive;
        dispatcher::with_default(&subscriber, || report(&event, &log));
        ready(())
    });
    let serve = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime.block_on(async {
            let _silence = tracing::subscriber::set_default(NoSubscriber::new());
            drop(connected.send(options.connect(address).await.map_err(unavailable)));
            let _ = closed.await;
        }),
        Err(error) => drop(connected.send(Err(unavailable(error)))),
    };
    std::thread::Builder::new().name("wrpc-nats".into()).spawn(serve).map_err(unavailable)?;
    client.await.map_err(unavailable)?
}

fn report(event: &Event, log: &SparseLog) {
    match event {
        Event::SlowConsumer(_) => metrics::counter!("wrpc_broker_dropped_total", "cause" => "overflow").increment(1),
        Event::Connected | Event::Closed => return,
        _ => {}
    }
    if let Some(unlogged) = log.admit_now() {
        tracing::warn!(%event, unlogged, "trouble on the connection that listens to NATS");
    }
}
