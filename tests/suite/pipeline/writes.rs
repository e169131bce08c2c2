//! Answers that are ready together share a write.

use std::{
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::{Sink, StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use wrpc::{
    Router,
    transport::{Frame, Packet, join},
};

use super::Work;
use crate::support::{
    peer::{call, host},
    soon,
};

/// Tells how many packets each flush holds.
struct Writes(usize, mpsc::UnboundedSender<usize>);

impl Sink<Packet> for Writes {
    type Error = Infallible;

    fn poll_ready(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn start_send(mut self: Pin<&mut Self>, _: Packet) -> Result<(), Infallible> {
        self.0 += 1;
        Ok(())
    }

    fn poll_flush(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        let packets = std::mem::take(&mut self.0);
        self.1.send(packets).unwrap();
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.poll_flush(task)
    }
}

/// Only the multi-threaded runtime runs a woken task ahead of those that are ready.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn handlers_that_end_together_share_a_write() {
    let (work, (sender, mut writes)) = (Work::default(), mpsc::unbounded_channel());
    let link = Router::builder().unit(work.clone()).build().unwrap().connect(host(1)).await.unwrap();
    let calls = Value::from_iter((1..=40).map(|id| call(id, "work/wait", json!({})))).to_string();
    let incoming = stream::iter([Frame::Message(calls)]).chain(stream::pending());
    tokio::spawn(async move { link.run(&mut join(incoming, Writes(0, sender))).await });
    work.journal.take(40).await;
    tokio::spawn(async move { work.gate.open(40) });
    let first = soon(writes.recv()).await.unwrap();
    assert!(first >= 20, "{first}");
}
