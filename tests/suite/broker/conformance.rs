//! What every `Bus` does.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::StreamExt;
use wrpc::broker::{Bus, MemoryBroker, Message};

use crate::support::{nats::Nats, soon};

#[tokio::test(flavor = "multi_thread")]
async fn memory() {
    let bus = MemoryBroker::new();
    conforms(&bus, &bus).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nats() {
    let nats = Nats::start().await;
    conforms(&nats.broker().await, &nats.broker().await).await;
}

async fn conforms(sending: &impl Bus, listening: &impl Bus) {
    soon(messages_arrive_whole_and_in_order(sending, listening)).await;
    soon(addresses_are_plain_text(sending, listening)).await;
    soon(listeners_compete_and_leave_without_loss(sending, listening)).await;
}

async fn messages_arrive_whole_and_in_order(sending: &impl Bus, listening: &impl Bus) {
    sending.send("whole", Message::new("before anyone listens")).await.unwrap();
    sending.flush().await.unwrap();
    let mut listener = listening.listen("whole").await.unwrap();
    for n in 0..100 {
        let mut message = Message::new(vec![n, 0xff, b'\r', b'\n']).with_header("x-name", "Zoë: 1");
        message.reply_to = Some("wrpc.back".into());
        sending.send("whole", message.clone()).await.unwrap();
        assert_eq!(listener.next().await.unwrap(), message);
    }
}

async fn addresses_are_plain_text(sending: &impl Bus, listening: &impl Bus) {
    for address in ["a.b", "a.*", ">", "a b\r\nPING", "a~2Eb"] {
        let mut listener = listening.listen(address).await.unwrap();
        sending.send("a.c", Message::new("another's")).await.unwrap();
        sending.send(address, Message::new("own")).await.unwrap();
        assert_eq!(listener.next().await.unwrap().body, "own", "{address}");
    }
}

async fn listeners_compete_and_leave_without_loss(sending: &impl Bus, listening: &impl Bus) {
    let mut staying = listening.listen("group").await.unwrap();
    let has_left = AtomicBool::new(false);
    let leave = async {
        let mut received = Vec::new();
        for _ in 0..10 {
            let mut leaving = listening.listen("group").await.unwrap();
            received.extend((&mut leaving).take(20).collect::<Vec<_>>().await);
            leaving.leave().await.unwrap();
            received.extend(leaving.collect::<Vec<_>>().await);
        }
        has_left.store(true, Relaxed);
        sending.flush().await.unwrap();
        received
    };
    let send = async {
        let mut sent = 0;
        while !has_left.load(Relaxed) {
            for _ in 0..50 {
                sending.send("group", Message::new(sent.to_string())).await.unwrap();
                sent += 1;
            }
            sending.flush().await.unwrap();
            tokio::task::yield_now().await;
        }
        sending.send("group", Message::new("end")).await.unwrap();
        sent
    };
    let stay = (&mut staying).take_while(|message| std::future::ready(message.body != "end")).collect::<Vec<_>>();
    let (left, sent, stayed) = tokio::join!(leave, send, stay);

    let number = |message: &Message| str::from_utf8(&message.body).unwrap().parse::<u32>().unwrap();
    let mut received: Vec<_> = left.iter().chain(&stayed).map(number).collect();
    received.sort_unstable();
    assert!(received.iter().copied().eq(0..sent), "{} of {sent} arrived", received.len());
}
