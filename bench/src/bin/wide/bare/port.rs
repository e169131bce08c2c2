//! An echo on two of tokio's channels.

use bytes::Bytes;
use futures_util::{SinkExt, stream};
use tokio::sync::mpsc;
use tokio_util::sync::PollSender;
use wrpc::{
    client::dial::{Wire, unreachable},
    transport::{Packet, join},
};

use crate::Result;

/// As in a port.
const CAPACITY: usize = 32;

pub(crate) fn connect() -> Wire {
    let (to_server, mut calls) = mpsc::channel::<Packet>(CAPACITY);
    let (answers, mut from_server) = mpsc::channel::<Bytes>(CAPACITY);
    tokio::spawn(async move {
        while let Some(call) = calls.recv().await {
            answers.send(super::answer(call.as_bytes())?.into()).await?;
        }
        Result::Ok(())
    });
    let incoming = stream::poll_fn(move |task| from_server.poll_recv(task).map(|answer| answer.map(Ok)));
    Wire::persistent(join(incoming, PollSender::new(to_server).sink_map_err(unreachable)))
}
