//! Binary packets, beside JSON and beside msgpackr.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    process::Stdio,
    sync::{Arc, Mutex},
};

use axum::response::IntoResponse;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{SinkExt, Stream, StreamExt, future::BoxFuture, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use tokio::{io::AsyncWriteExt, process::Command};
use wrpc::{
    Blob, Bounds, Caller, Client, Context, Error, Event, Hooks, Next, Reply, Result, Router, RouterBuilder, Tracked,
    client::dial::{self, Dial, Options, Wire},
    cluster::MemoryBackplane,
    transport::{Capabilities, Packet},
    unit,
};

use crate::{
    support::{self, soon},
    transports::stage::{Stage, Transport},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Row {
    a_rather_long_name: String,
    quantity: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    weight: Option<f32>,
}

fn rows(count: u32) -> Vec<Row> {
    let row = |n| Row { a_rather_long_name: format!("\"é{n}"), quantity: n * 7, weight: (n % 3 == 0).then_some(0.25) };
    (0..count).map(row).collect()
}

const ROWS: Event<Vec<Row>> = Event::new("shop/rows");
const COUNT: Event<Vec<Row>, Vec<u32>> = Event::new("shop/count");

struct Shop;

#[unit(access = "public")]
impl Shop {
    #[procedure]
    async fn echo(&self, rows: Vec<Row>) -> Vec<Row> {
        rows
    }

    #[procedure]
    async fn any(&self, value: Option<Value>) -> Option<Value> {
        value
    }

    #[procedure]
    async fn raw(&self, value: Box<RawValue>) -> Box<RawValue> {
        value
    }

    #[procedure]
    async fn wide(&self, value: BTreeMap<i128, (f64, IpAddr)>) -> String {
        format!("{value:?}")
    }

    #[procedure(rate_limit(limit = 1, window = "1h", key = arg(user), trust_key))]
    async fn limited(&self, user: Value) -> Value {
        user
    }

    #[procedure]
    async fn packs(&self, cx: &Context) -> bool {
        cx.connection().capabilities().contains(Capabilities::PACKED)
    }

    #[procedure]
    async fn ask(&self, cx: &Context) -> Result<Vec<u32>> {
        cx.connection().ask(COUNT, rows(3)).await
    }

    #[procedure]
    async fn meta(&self, cx: &Context) -> Value {
        json!(cx.meta("tenant"))
    }

    #[subscription]
    fn feed(&self) -> impl Stream<Item = Tracked<Vec<Row>>> {
        stream::iter([Tracked::new("\"1", rows(2))])
    }
}

fn shop() -> RouterBuilder {
    Router::builder().unit(Shop)
}

/// A client of each codec.
async fn clients(router: &Router) -> [Client; 2] {
    let builder = || Client::builder().dial(dial::Port::new(router, Caller::named("test")));
    [builder().connect().await.unwrap(), builder().json().connect().await.unwrap()]
}

async fn packed_wire(dialer: impl Dial) -> Wire {
    let mut options = Options::default();
    options.capabilities = Capabilities::ALL;
    dialer.dial(&options).await.unwrap()
}

/// A binary call with the id 1, written by hand.
fn call(method: &str, omitted: u32, args: &[u8]) -> Packet {
    let head = [1, 0xa1, b'1', 0xa0 + method.len() as u8];
    Packet::binary([&[0, 0x10][..], &omitted.to_be_bytes(), &head, method.as_bytes(), &[0xa0], args].concat())
}

async fn exchange(wire: &mut Wire, packet: Packet) -> Packet {
    wire.send(packet).await.unwrap();
    soon(wire.recv()).await.unwrap().unwrap()
}

#[tokio::test]
async fn it_is_the_default_wherever_there_are_bytes() {
    use Transport::*;
    let transports = [Http, Port, WebSocket, WebTransport, WebRtc, NatsSession, Sse, NatsStateless];
    let stage = Stage::start_with(shop(), &transports).await;
    for transport in transports {
        let (client, json) = (stage.client(transport).await, stage.builder(transport).json().connect().await.unwrap());
        let packs = !matches!(transport, Sse | NatsStateless);
        assert_eq!(soon(client.call::<bool>("shop/packs", ())).await.unwrap(), packs, "{transport:?}");
        assert!(!soon(json.call::<bool>("shop/packs", ())).await.unwrap(), "{transport:?}");
        // Over HTTP, this many calls at once go in batches.
        let echo = async |count| {
            let echoed: Vec<Row> = client.call("shop/echo", BTreeMap::from([("rows", rows(count))])).await.unwrap();
            assert_eq!(echoed, rows(count), "{transport:?}");
        };
        soon(futures_util::future::join_all((0..80).chain([3000]).map(echo))).await;
    }
}

#[tokio::test]
async fn both_codecs_give_the_same_values_and_refusals() {
    async fn same(clients: &[Client; 2], method: &str, args: impl Serialize) -> String {
        let mut outcomes = Vec::new();
        for client in clients {
            outcomes.push(match client.call::<Box<RawValue>>(method, &args).await {
                Ok(value) => value.get().to_owned(),
                Err(error) => format!("{} {} {:?}", error.code(), error.message(), error.details()),
            });
        }
        assert_eq!(outcomes[0], outcomes[1]);
        outcomes.remove(0)
    }
    fn value<T>(value: T) -> BTreeMap<&'static str, T> {
        [("value", value)].into()
    }

    let clients = &clients(&shop().build().unwrap()).await;
    let row = |quantity: Value| json!({ "rows": [{ "a_rather_long_name": "", "quantity": quantity, "new": [1] }] });
    assert!(same(clients, "shop/echo", row(json!(21.0))).await.contains(r#""quantity":21}"#));
    for wrong in [json!(-1), json!("1"), json!(1.5), json!(null), json!(1_u64 << 32)] {
        assert!(same(clients, "shop/echo", row(wrong)).await.starts_with("400 Invalid arguments: rows.0.quantity"));
    }
    assert!(same(clients, "shop/echo", ()).await.contains("missing field `rows`"));
    assert!(same(clients, "shop/echo", [1]).await.contains("an object of named arguments"));
    assert_eq!(same(clients, "shop/any", ()).await, "null");
    assert_eq!(same(clients, "shop/any", value((0.1_f32, f64::NAN, Some(())))).await, "[0.1,null,null]");
    assert!(same(clients, "shop/any", value(BTreeMap::from([((1, 2), 3)]))).await.starts_with("500"));

    let text = r#"[1.50, 1e999, {"a":1, "a":2}]"#;
    assert_eq!(same(clients, "shop/raw", value(serde_json::from_str::<&RawValue>(text).unwrap())).await, text);
    assert_eq!(same(clients, "shop/raw", value(u128::MAX)).await, u128::MAX.to_string());
    let twice = serde_json::from_str::<&RawValue>(r#"{"value":1,"value":2}"#).unwrap();
    assert!(same(clients, "shop/any", twice).await.contains("duplicate field `value`"));
    let wide = BTreeMap::from([(i128::MIN, (0.1_f32, IpAddr::from([10, 0, 0, 1])))]);
    assert_eq!(same(clients, "shop/wide", value(&wide)).await, format!("\"{wide:?}\""));

    let nested = |depth| value((0..depth).fold(json!(1), |inner, _| json!([inner])));
    assert!(same(clients, "shop/any", nested(126)).await.starts_with("[[["));
    assert!(same(clients, "shop/any", nested(127)).await.contains("too_deep"));

    let [packed, json] = clients.each_ref().map(|client| client.call::<Vec<u8>>("shop/any", value([1, 256])));
    assert_eq!(packed.await.unwrap_err().message(), json.await.unwrap_err().message());
}

#[tokio::test]
async fn a_limit_counts_an_argument_alike_in_both() {
    let [packed, json] = clients(&shop().build().unwrap()).await;
    let args = BTreeMap::from([("user", (0.1_f32, rows(2)))]);
    packed.call::<Value>("shop/limited", &args).await.unwrap();
    assert_eq!(json.call::<Value>("shop/limited", &args).await.unwrap_err().code(), 429);
}

#[tokio::test]
async fn optional_fields_asks_and_event_ids_are_carried() {
    let [client, _] = clients(&shop().build().unwrap()).await;
    let tagged = client.with_meta("tenant", "acme").with_timeout(std::time::Duration::from_secs(60));
    assert_eq!(tagged.call::<Value>("shop/meta", ()).await.unwrap(), "acme");
    client.answer(COUNT, async |rows: Vec<Row>| Ok(rows.iter().map(|row| row.quantity).collect()));
    assert_eq!(client.call::<Vec<u32>>("shop/ask", ()).await.unwrap(), [0, 7, 14]);
    let mut feed = client.subscribe::<Vec<Row>>("shop/feed", ()).await.unwrap();
    assert_eq!(soon(feed.next()).await.unwrap().unwrap(), rows(2));
    assert_eq!(feed.last_event_id(), Some("\"1"));
}

#[tokio::test]
async fn a_room_of_both_kinds_shares_one_packet_for_each() {
    let router = shop().build().unwrap();
    let dialer = dial::Port::new(&router, Caller::named("test"));
    let mut wires = vec![packed_wire(dialer.clone()).await, packed_wire(dialer.clone()).await];
    wires.extend([dialer.dial(&Options::default()).await.unwrap(), dialer.dial(&Options::default()).await.unwrap()]);
    assert_eq!(router.rooms().to_everyone().emit(ROWS, rows(4)).unwrap(), 4);
    let mut events = Vec::new();
    for wire in &mut wires {
        events.push(soon(wire.recv()).await.unwrap().unwrap());
    }
    assert_eq!(events.iter().map(Packet::is_binary).collect::<Vec<_>>(), [true, true, false, false]);
    assert!(events.chunks(2).all(|pair| std::ptr::eq(pair[0].as_bytes(), pair[1].as_bytes())));
    let text = format!(r#"{{"type":"event","name":"shop/rows","data":{}}}"#, serde_json::to_string(&rows(4)).unwrap());
    assert_eq!(events[2].as_bytes(), text.as_bytes());
}

#[tokio::test]
async fn a_binary_event_reaches_other_nodes_as_json_and_browsers_with_attachments() {
    const ICON: Event<(f32, Blob)> = Event::new("shop/icon");
    let backplane = MemoryBackplane::new();
    let [near, far] = [(); 2].map(|()| shop().backplane(backplane.clone()).build().unwrap());
    let ([packed, _], [remote, _]) = (clients(&near).await, clients(&far).await);
    let mut options = Options::default();
    options.capabilities = Capabilities::ATTACHMENTS;
    let mut browser = dial::Port::new(&near, Caller::named("test")).dial(&options).await.unwrap();
    let (streams, icon) = ([packed.events(ICON), remote.events(ICON)], (0.1, Blob::from(b"bytes".to_vec())));
    near.rooms().to_everyone().emit(ICON, &icon).unwrap();
    for mut events in streams {
        assert_eq!(soon(events.next()).await.unwrap().unwrap(), icon);
    }
    let event = soon(browser.recv()).await.unwrap().unwrap();
    assert!(event.as_bytes().ends_with(br#""data":[0.1,null]},[[["data",1],5]]]bytes"#), "{event:?}");
}

#[tokio::test]
async fn over_http_a_call_goes_again_as_json_to_a_server_that_has_lost_the_codec() {
    let bodies = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&bodies);
    let answer = move |body: bytes::Bytes| {
        let version = ("wrpc-version", "2");
        seen.lock().unwrap().push(body[0]);
        std::future::ready(match serde_json::from_slice::<Value>(&body) {
            Ok(ping) if ping["type"] == "ping" => {
                ([version, ("wrpc-extensions", "packed")], r#"{"type":"pong"}"#).into_response()
            }
            Ok(call) => {
                ([version], json!({ "type": "callback", "id": call["id"], "result": call["args"] }).to_string())
                    .into_response()
            }
            Err(_) => (http::StatusCode::UNSUPPORTED_MEDIA_TYPE, [version]).into_response(),
        })
    };
    let listener = tokio::net::TcpListener::bind((support::LOCALHOST, 0)).await.unwrap();
    let dialer = dial::Http::new(format!("http://{}/api", listener.local_addr().unwrap()));
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    let client = Client::builder().dial(dialer).connect().await.unwrap();
    for _ in 0..2 {
        assert_eq!(client.call::<Vec<Row>>("shop/echo", rows(3)).await.unwrap(), rows(3));
    }
    assert_eq!(*bodies.lock().unwrap(), b"{\0{{");
}

#[tokio::test]
async fn a_reply_is_read_stored_and_replayed_across_codecs() {
    static KEPT: Mutex<Option<Reply>> = Mutex::new(None);
    async fn cache(_: &Context, next: Next<'_>) -> Result<Reply> {
        if let Some(reply) = KEPT.lock().unwrap().clone() {
            return Ok(reply);
        }
        assert_eq!(next.args::<BTreeMap<String, Vec<Row>>>()?["rows"], rows(3));
        let reply = next.run().await?;
        assert_eq!(reply.value::<Vec<Row>>()?, rows(3));
        assert_eq!(reply.to_bytes()?, Reply::new(&rows(3))?.to_bytes()?);
        Ok(KEPT.lock().unwrap().insert(reply).clone())
    }

    let router = shop().hooks(Hooks::new().around(cache)).build().unwrap();
    for first in [0, 1] {
        *KEPT.lock().unwrap() = None;
        let clients = clients(&router).await;
        // The first two calls have the same id, and the others another.
        for (turn, count) in [3, 0, 0, 0].into_iter().enumerate() {
            let echo = clients[(first + turn) % 2].call::<Vec<Row>>("shop/echo", json!({ "rows": rows(count) }));
            assert_eq!(echo.await.unwrap(), rows(3));
        }
    }
}

#[tokio::test]
async fn what_records_leave_out_counts_against_both_size_limits() {
    let args = BTreeMap::from([("rows", rows(200))]);
    let mut bounds = Bounds::default();
    bounds.message_bytes = 6000;
    let served = support::serve(&shop().bounds(bounds).build().unwrap()).await;
    let client = Client::connect(&served.url("ws")).await.unwrap();
    assert_eq!(client.call::<Value>("shop/echo", &args).await.unwrap_err().code(), 413);
    assert!(client.call::<bool>("shop/packs", ()).await.unwrap());

    let router = shop().build().unwrap();
    let served = support::serve(&router).await;
    let dialer = dial::WebSocket::new(served.url("ws"));
    let client = Client::builder().dial(dialer).max_message_bytes(6000).connect().await.unwrap();
    let mut events = client.events(ROWS);
    assert!(client.call::<bool>("shop/packs", ()).await.unwrap());
    for count in [200, 5000, 2] {
        router.rooms().to_everyone().emit(ROWS, rows(count)).unwrap();
        let expected = if count == 2 { Ok(rows(2)) } else { Err(413) };
        assert_eq!(soon(events.next()).await.unwrap().map_err(|error| error.code()), expected);
    }
}

#[tokio::test]
async fn short_floats_that_fit_as_json_pass_the_default_size_limits() {
    let (router, value) = (shop().build().unwrap(), vec![0.5; 500_000]);
    let [client, _] = clients(&router).await;
    assert_eq!(client.call::<Vec<f64>>("shop/any", &BTreeMap::from([("value", &value)])).await.unwrap(), value);
}

#[tokio::test]
async fn a_malformed_packet_is_refused_and_the_connection_stays() {
    let served = support::serve(&shop().build().unwrap()).await;
    let mut wire = packed_wire(dial::WebSocket::new(served.url("ws"))).await;
    let two_records = b"\x92\xd4r\x40\x91\xa1k\x01\x40\x02";
    let malformed: [&[u8]; 8] = [
        b"",
        b"\xdd\xff\xff\xff\xff",
        b"\xdb\xff\xff\xff\xffa",
        b"\xa1\xff",
        b"\x81\x01\x01",
        b"\x01\x01",
        b"\xc7\x07J1,\"a\":2",
        two_records,
    ];
    for value in malformed {
        let answer = exchange(&mut wire, call("shop/any", 0, &[b"\x81\xa5value", value].concat())).await;
        let answer: Value = serde_json::from_slice(answer.as_bytes()).unwrap();
        assert_eq!([&answer["id"], &answer["error"]["details"]["reason"]], [&json!(1), &json!("malformed_binary")]);
    }
    let valid = call("shop/any", 2, &[&b"\x81\xa5value"[..], two_records].concat());
    assert!(exchange(&mut wire, valid.clone()).await.as_bytes().ends_with(b"\x92\x81\xa1k\x01\x81\xa1k\x02"));

    let mut wire = dial::WebSocket::new(served.url("ws")).dial(&Options::default()).await.unwrap();
    let answer: Value = serde_json::from_slice(exchange(&mut wire, valid).await.as_bytes()).unwrap();
    assert_eq!(answer["error"]["details"]["reason"], "invalid_packet");
}

#[tokio::test]
async fn a_call_that_waits_for_a_server_without_the_codec_goes_as_json() {
    /// Its first wire takes nothing, and ends when told to.
    struct Downgrade(dial::Port, Mutex<Option<Wire>>);

    impl Dial for Downgrade {
        fn transport(&self) -> &'static str {
            "port"
        }

        fn dial<'a>(&'a self, _: &'a Options) -> BoxFuture<'a, Result<Wire>> {
            let first = self.1.lock().unwrap().take();
            Box::pin(async { if let Some(first) = first { Ok(first) } else { self.0.dial(&Options::default()).await } })
        }
    }

    let ended = Arc::new(tokio::sync::Notify::new());
    let end = stream::once(Arc::clone(&ended).notified_owned()).map(|()| Err(Error::new(503, "gone")));
    let sink = futures_util::sink::drain().sink_map_err(|never| -> Error { match never {} });
    let first = Wire::binary(wrpc::transport::join(Box::pin(end), sink), Capabilities::ALL);
    let (router, clock) = (shop().build().unwrap(), wrpc::Clock::manual());
    let dialer = Downgrade(dial::Port::new(&router, Caller::named("test")), Mutex::new(Some(first)));
    let client = Client::builder().dial(dialer).clock(clock.clone()).connect().await.unwrap();
    ended.notify_one();
    soon(client.state().wait_for(|state| matches!(state, wrpc::client::State::Reconnecting { .. }))).await.unwrap();

    let tagged = client.with_meta("tenant", "acme");
    let mut call = std::pin::pin!(tagged.call::<Value>("shop/meta", rows(1).pop()));
    assert!(futures_util::FutureExt::now_or_never(&mut call).is_none());
    clock.advance(std::time::Duration::from_secs(2));
    assert_eq!(soon(call).await.unwrap(), "acme");
}

#[tokio::test]
async fn msgpackr_reads_what_is_written_and_writes_what_is_read() {
    #[derive(Serialize)]
    struct Sample {
        rows: Vec<Row>,
        integers: Vec<i64>,
        texts: Vec<String>,
        floats: Vec<f32>,
        map: BTreeMap<u8, (bool, (), f64)>,
        inner: Option<Box<Sample>>,
    }

    let sample = |inner| Sample {
        rows: rows(40),
        integers: (0..31).flat_map(|power| [1 << power, (1 << power) - 1, -(1 << power) - 1]).collect(),
        floats: vec![0.5, -1.25, 0.125, 1024.5],
        texts: [0, 15, 16, 127, 128, 40_000].map(|len| "é".repeat(len)).into(),
        map: (0..20).map(|key| (key, (key % 2 == 0, (), f64::from(key) + 0.1))).collect(),
        inner,
    };
    let sample = sample(Some(Box::new(sample(None))));
    let (router, expected) = (shop().build().unwrap(), json!({ "value": sample }));
    let mut wire = packed_wire(dial::Port::new(&router, Caller::named("test"))).await;
    router
        .rooms()
        .to_everyone()
        .emit(Event::<BTreeMap<_, _>>::new("a/b"), BTreeMap::from([("value", sample)]))
        .unwrap();
    let event = soon(wire.recv()).await.unwrap().unwrap();
    let ours = event.as_bytes()[6..].strip_prefix(b"\x03\xa0\xa3a/b\xa0").unwrap();

    for mode in ["records", "maps"] {
        let mut node = Command::new("node");
        node.args([concat!(env!("CARGO_MANIFEST_DIR"), "/msgpackr/relay.js"), mode]);
        let mut node = node.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        node.stdin.take().unwrap().write_all(ours).await.unwrap();
        let output = String::from_utf8(node.wait_with_output().await.unwrap().stdout).unwrap();
        let (json, theirs) = output.trim_end().split_once('\n').unwrap();
        assert_eq!(serde_json::from_str::<Value>(json).unwrap(), expected);

        let theirs = exchange(&mut wire, call("shop/any", 10_000, &BASE64_STANDARD.decode(theirs).unwrap())).await;
        assert!(theirs.is_binary(), "{theirs:?}");
        assert_eq!(theirs.as_bytes(), exchange(&mut wire, call("shop/any", 10_000, ours)).await.as_bytes());
    }
}
