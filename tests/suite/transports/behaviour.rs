//! What every transport must do.

use std::{sync::atomic::Ordering::SeqCst, time::Duration};

use futures_util::{
    SinkExt, StreamExt, TryStreamExt,
    future::{select, try_join_all},
};
use serde_json::{Value, json};
use wrpc::{Client, Identity, Result, transport::Packet};

use super::{
    lab::Lab,
    stage::{Stage, Transport},
};
use crate::support::{
    eventually,
    peer::{call, refusal, settle, subscribe},
};

async fn echo(client: &Client, text: &str) -> Result<String> {
    client.call("lab/echo", json!({"text": text})).await
}

pub(super) async fn calls_of_any_size_come_back_whole(stage: &Stage, transport: Transport) {
    let client = stage.client(transport).await;
    let odd = "\"\\\n\r\u{0}data: é😀\u{2028}";
    let texts: Vec<String> = (0..100).chain([1200, 10_000]).map(|times| odd.repeat(times)).collect();
    let answers = try_join_all(texts.iter().map(|text| echo(&client, text))).await.unwrap();
    assert!(answers == texts);
}

pub(super) async fn errors_keep_their_codes(stage: &Stage, transport: Transport) {
    let client = stage.client(transport).await;
    let fail = async |method: &str, args: Value| client.call::<()>(method, args).await.unwrap_err();
    let conflict = fail("lab/fail", json!({"code": 409})).await;
    assert_eq!((conflict.code(), conflict.message(), conflict.reason()), (409, "a secret", Some("on_purpose")));
    let failure = fail("lab/fail", json!({"code": 500})).await;
    assert_eq!((failure.code(), failure.message(), failure.details()), (500, "Internal Server Error", None));
    assert_eq!(fail("lab/fail", json!({"code": "x"})).await.details().unwrap()["issues"][0]["path"], json!(["code"]));
    assert_eq!(fail("lab/none", json!({})).await.code(), 404);
    assert_eq!(fail("lab/count", json!({})).await.code(), 400);
    assert_eq!(fail("lab/me", json!({})).await.reason(), Some("no_session"));
}

pub(super) async fn bad_packets_are_refused_one_by_one(stage: &Stage, transport: Transport) {
    let mut raw = stage.raw(transport).await;
    let nested = |depth: usize| {
        let args = format!(r#"{{"text":"a","more":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
        format!(r#"{{"type":"call","id":1,"method":"lab/echo","args":{args}}}"#)
    };
    let batch = |size: u32| Value::from_iter((1..=size).map(|id| call(id, "lab/echo", json!({"text": ""}))));
    assert_eq!(refusal(&raw.ask("{\"type\":").await), (400, "malformed_json"));
    assert_eq!(refusal(&raw.ask(r#"{"type":"shout","id":1}"#).await), (500, "unknown_packet"));
    assert_eq!(refusal(&raw.ask(nested(128)).await), (400, "too_deep"));
    assert_eq!(raw.ask(nested(127)).await["result"], "a");
    raw.send(batch(129)).await;
    assert!(raw.packets(129).await.iter().all(|answer| refusal(answer) == (400, "batch_size")));
    raw.send(batch(128)).await;
    assert!(raw.packets(128).await.iter().all(|answer| answer["result"] == ""));
}

pub(super) async fn a_batch_meets_the_limit_call_by_call(stage: &Stage, transport: Transport) {
    let mut raw = stage.raw(transport).await;
    raw.send(Value::from_iter((1..=8).map(|id| call(id, "lab/limited", json!({}))))).await;
    let answers = raw.packets(8).await;
    let refused: Vec<_> =
        answers.iter().filter(|answer| answer["error"]["code"] == 429).map(|answer| &answer["id"]).collect();
    assert_eq!(refused, [6, 7, 8]);
    assert_eq!(stage.lab.journal.lines().len(), 5);
}

pub(super) async fn a_reconnect_restores_no_quota(stage: &Stage, transport: Transport) {
    let attempt = async || stage.client(transport).await.call::<()>("lab/limited", ()).await;
    for _ in 0..5 {
        attempt().await.unwrap();
    }
    let refusal = attempt().await.unwrap_err().rate_limited().unwrap();
    assert_eq!((refusal.retry_after, refusal.limit), (Duration::from_secs(60), Some(5)));
    stage.router.clock().advance(refusal.retry_after);
    attempt().await.unwrap();
}

pub(super) async fn an_open_call_holds_a_lease(stage: &Stage, transport: Transport) {
    let attempt = async || stage.client(transport).await.call::<bool>("lab/alone", ()).await;
    let meanwhile = async {
        stage.lab.journal.take(1).await;
        assert_eq!(attempt().await.unwrap_err().reason(), Some("concurrency_limited"));
        stage.lab.gate.open(2);
    };
    tokio::join!(attempt(), meanwhile).0.unwrap();
    attempt().await.unwrap();
}

pub(super) async fn a_held_call_holds_up_no_other(stage: &Stage, transport: Transport) {
    let client = stage.client(transport).await;
    let attempt = || Box::pin(client.call::<()>("lab/paced", ()));
    attempt().await.unwrap();
    // The first is held, which leaves no room in time for the second. Each has a request of its own.
    let mut held = attempt();
    tokio::select! {
        biased;
        answer = &mut held => panic!("it was not held: {answer:?}"),
        () = settle() => {}
    }
    let (refused, held) = select(held, attempt()).await.factor_first();
    assert_eq!(refused.unwrap_err().reason(), Some("rate_limited"));
    assert_eq!(echo(&client, "meanwhile").await.unwrap(), "meanwhile");
    stage.router.clock().advance(Duration::from_secs(60));
    held.await.unwrap();
}

pub(super) async fn a_token_restores_its_session(stage: &Stage, transport: Transport) {
    let (token, session) = stage.router.sessions().start(Identity::new("ada")).await.unwrap();
    let client = stage.builder(transport).token(token).connect().await.unwrap();
    assert_eq!(client.call::<String>("lab/me", ()).await.unwrap(), "ada");
    stage.router.sessions().end(&session).await.unwrap();
    assert_eq!(client.call::<String>("lab/me", ()).await.unwrap_err().reason(), Some("session_expired"));
}

pub(super) async fn shutdown_answers_accepted_calls(stage: &Stage, transport: Transport) {
    let client = stage.client(transport).await;
    let (answer, drained) = tokio::join!(client.call::<bool>("lab/wait", ()), async {
        stage.lab.journal.take(1).await;
        let finish = async {
            stage.router.draining().await;
            stage.lab.gate.open(1);
        };
        tokio::join!(stage.router.shutdown(Duration::from_secs(20)), finish).0
    });
    assert!(answer.unwrap() && drained);
    assert_eq!(stage.lab.journal.lines(), [""; 0], "it was not cancelled");
    // A broker gives a late request to the service's other instances, and here there are none.
    if transport != Transport::NatsStateless {
        assert_eq!(echo(&client, "late").await.unwrap_err().code(), 503);
    }
}

pub(super) async fn what_needs_a_connection_is_refused(stage: &Stage, transport: Transport) {
    let mut raw = stage.raw(transport).await;
    for packet in [
        subscribe(1, "lab/limited_feed", json!({})),
        json!({"type": "event", "name": "lab/limited_event"}),
        json!({"type": "cancel", "id": 1}),
        call(1, "lab/join", json!({})),
    ] {
        assert_eq!(refusal(&raw.ask(&packet).await), (400, "needs_connection"), "{packet}");
    }
}

pub(super) async fn a_dropped_call_is_cancelled(stage: &Stage, transport: Transport) {
    let client = stage.client(transport).await;
    tokio::select! {
        _ = client.call::<bool>("lab/wait", ()) => panic!("the gate is shut"),
        _ = stage.lab.journal.take(1) => {}
    }
    assert_eq!(stage.lab.journal.take(1).await, ["cancelled"]);
    assert_eq!(echo(&client, "still here").await.unwrap(), "still here");
}

async fn speaker_and_listener(stage: &Stage, transport: Transport) -> (Client, Client) {
    let (speaker, listener) = (stage.client(transport).await, stage.client(transport).await);
    listener.call::<bool>("lab/join", ()).await.unwrap();
    (speaker, listener)
}

pub(super) async fn events_go_both_ways(stage: &Stage, transport: Transport) {
    let (speaker, listener) = speaker_and_listener(stage, transport).await;
    let heard = listener.events(Lab::SAID);
    let said: Vec<String> = (0..200).map(|line| line.to_string()).collect();
    for text in &said {
        speaker.emit("lab/say", json!({"text": text, "lossy": false})).await.unwrap();
    }
    assert_eq!(heard.take(200).try_collect::<Vec<_>>().await.unwrap(), said);
}

pub(super) async fn lossy_events_go_both_ways(stage: &Stage, transport: Transport) {
    let (speaker, listener) = speaker_and_listener(stage, transport).await;
    let mut heard = listener.events(Lab::MOVED);
    // The second is too large for a datagram.
    for text in ["here".to_owned(), "x".repeat(5000)] {
        assert!(speaker.emit_lossy("lab/say", json!({"text": text, "lossy": true})).unwrap());
        assert_eq!(heard.next().await.unwrap().unwrap(), text);
    }
}

pub(super) async fn asks_are_answered(stage: &Stage, transport: Transport) {
    let client = stage.client(transport).await;
    let confirm = async || client.call::<bool>("lab/confirmed", json!({"question": "Sure?"})).await;
    assert_eq!(confirm().await.unwrap_err().reason(), Some("ask_failed"));
    client.answer(Lab::CONFIRM, async |question| Ok(question == "Sure?"));
    assert!(confirm().await.unwrap());
}

pub(super) async fn subscriptions_deliver_and_end(stage: &Stage, transport: Transport) {
    let client = stage.client(transport).await;
    let values = client.subscribe::<u32>("lab/count", json!({"to": 3000, "fail": false})).await.unwrap();
    assert!(values.try_collect::<Vec<_>>().await.unwrap().into_iter().eq(0..3000));

    let resumed = client.with_last_event_id("6").subscribe::<u32>("lab/count", json!({"to": 9, "fail": true})).await;
    let items: Vec<_> = resumed.unwrap().map_err(|error| error.code()).collect().await;
    assert_eq!(items, [Ok(7), Ok(8), Err(409)]);

    // Each is admitted under `max_open = 1` only if dropping the one before ended it.
    for _ in 0..2 {
        let mut endless = client.subscribe::<(u64, String)>("lab/endless", json!({"size": 1000})).await.unwrap();
        endless.next().await.unwrap().unwrap();
    }
}

pub(super) async fn a_reader_that_stops_pauses_its_subscription(stage: &Stage, transport: Transport) {
    const SIZE: u64 = 16 << 10;
    let (mut slow, other) = (stage.raw(transport).await, stage.client(transport).await);
    slow.ask(subscribe(1, "lab/endless", json!({"size": SIZE}))).await;
    let produced = || stage.lab.produced.load(SeqCst);
    loop {
        let before = produced();
        for _ in 0..20 {
            assert_eq!(echo(&other, "not held up").await.unwrap(), "not held up");
        }
        assert!(produced() * SIZE < 32 << 20, "the stream was not paused");
        if produced() == before {
            break;
        }
    }
    for expected in 1..produced() + 20 {
        assert_eq!(slow.packets(1).await[0]["data"][0], expected);
    }
}

pub(super) async fn a_session_started_on_a_connection_lives_and_ends_there(stage: &Stage, transport: Transport) {
    let client = stage.client(transport).await;
    client.call::<String>("lab/sign_in", json!({"user": "ada"})).await.unwrap();
    let mut inbox = client.subscribe::<u32>("lab/inbox", ()).await.unwrap();
    assert_eq!(inbox.next().await.unwrap().unwrap(), 1);
    stage.router.sessions().end_user("ada").await.unwrap();
    assert_eq!(inbox.next().await.unwrap().unwrap_err().reason(), Some("session_expired"));
}

pub(super) async fn a_disconnect_frees_everything(stage: &Stage, transport: Transport) {
    let mut raw = stage.raw(transport).await;
    raw.ask(json!([call(1, "lab/wait", json!({})), call(2, "lab/join", json!({}))])).await;
    drop(raw);
    assert_eq!(stage.lab.journal.take(2).await, ["started", "cancelled"]);
    eventually(async || stage.router.connections().is_empty() && stage.router.rooms().members("room").is_empty()).await;
}

pub(super) async fn an_oversize_message_ends_at_most_its_own_connection(stage: &Stage, transport: Transport) {
    let (mut raw, other) = (stage.raw(transport).await, stage.client(transport).await);
    let of_size = |size: usize| {
        let empty = call(1, "lab/fail", json!({"code": 409, "pad": ""})).to_string();
        empty.replace(r#""pad":"""#, &format!(r#""pad":"{}""#, "x".repeat(size - empty.len())))
    };
    let most = stage.router.bounds().message_bytes;
    assert_eq!(refusal(&raw.ask(of_size(most)).await).0, 409);

    // The server may stop reading before the last byte, so a failed send is no fault.
    let sent = raw.0.send(Packet::new(of_size(most + 1))).await;
    let code = match (sent, raw.0.next().await) {
        (_, Some(Ok(answer))) => refusal(&serde_json::from_slice(&answer).unwrap()).0,
        (Err(error), _) | (_, Some(Err(error))) => error.code().into(),
        (Ok(()), None) => panic!("the connection ended with no reason"),
    };
    assert_eq!(code, 413);
    assert_eq!(echo(&other, "unharmed").await.unwrap(), "unharmed");
}
