//! Durable event logs, in memory and on each broker.

use std::{ops::Range, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, future::join_all};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use wrpc::{
    Clock, Context, DurableLog, Feed, Result, Router, Tracked,
    broker::{MemoryBroker, Queues},
    cluster::{Backplane, MemoryBackplane, NatsBackplane, RedisBackplane},
    unit,
};

use super::{Durable, Server, connect};
use crate::support::{
    LOCALHOST, dial, eventually,
    nats::Nats,
    peer::{Peer, host, refusal, settle, subscribe},
    process::free_port,
    redis::Redis,
    soon,
};

const NUMBERS: Feed<u32> = Feed::new("numbers");
const SHORT: Feed<u32> = Feed::new("short").max_values(3);
const HOUR: Duration = Duration::from_secs(3600);

pub(super) struct Numbers;

#[unit(access = "public")]
impl Numbers {
    #[subscription]
    async fn follow(&self, cx: &Context, key: &str, history: u32) -> Result<impl Stream<Item = Result<Tracked<u32>>>> {
        cx.event_log(NUMBERS, key).follow_with_history(cx, history).await
    }

    #[procedure]
    async fn push(&self, cx: &Context, key: &str, n: u32) -> Result<String> {
        cx.event_log(NUMBERS, key).push(&n).await
    }
}

fn node(queues: impl Queues) -> Router {
    Router::builder().queues(queues).unit(Numbers).build().unwrap()
}

async fn nodes(url: &str) -> [Router; 2] {
    [node(connect(url).await), node(connect(url).await)]
}

async fn push_all(log: &DurableLog<u32>, values: Range<u32>) -> Vec<String> {
    let mut ids = Vec::new();
    for value in values {
        ids.push(log.push(&value).await.unwrap());
    }
    ids
}

async fn next(values: &mut (impl Stream<Item = Result<Tracked<u32>>> + Unpin), count: usize) -> Vec<u32> {
    soon(values.take(count).map(|tracked| tracked.unwrap().value).collect()).await
}

async fn resume(log: &DurableLog<u32>, id: &str, count: usize) -> Result<Vec<u32>, u16> {
    let values = log.after(id).await.map_err(|error| error.code())?;
    Ok(next(&mut Box::pin(values), count).await)
}

/// Subscribes, and returns the position that the subscriber is told.
async fn follow(router: &Router, key: &str, history: u32) -> (Peer, String) {
    let mut peer = Peer::new(router, host(1)).await;
    let mut packet = subscribe(1, "numbers/follow", json!({ "key": key, "history": history }));
    packet["position"] = true.into();
    let told = peer.ask(packet).await;
    assert_eq!(told["type"], "position", "{told}");
    (peer, told["eventId"].as_str().unwrap().to_owned())
}

#[tokio::test]
async fn with_no_set_up() {
    let router = Router::builder().unit(Numbers).build().unwrap();
    conforms(&[router.clone(), router]).await;
}

#[tokio::test]
async fn memory() {
    let broker = MemoryBroker::new();
    conforms(&[node(broker.clone()), node(broker)]).await;
}

#[tokio::test]
async fn redis() {
    let redis = Redis::start().await;
    conforms(&nodes(&redis.url()).await).await;
    assert!(redis.query::<u32>("XLEN wrpc:log:v1:short/trimmed").await < 12);
    assert!((1..=7 * 24 * 3600).contains(&redis.query::<i64>("TTL wrpc:log:v1:short/trimmed").await));
    assert!(redis.query::<String>("CLIENT LIST").await.lines().count() < 10, "tenants share their sockets");
}

#[tokio::test]
async fn redis_cluster_with_resp3() {
    let cluster = Redis::cluster().await;
    conforms(&nodes(&format!("{}?protocol=resp3", cluster.url())).await).await;
}

#[tokio::test]
async fn jetstream() {
    let nats = Nats::start().await;
    conforms(&nodes(&nats.url()).await).await;
    let jetstream = nats.jetstream().await;
    assert_eq!(jetstream.stream_names().count().await, 3, "tenants share their feed's stream");
    assert!(jetstream.get_stream("wrpc-log-v1_short").await.unwrap().cached_info().state.messages < 12);

    let longer = node(connect(&nats.url()).await).event_log(SHORT.max_values(30).max_age(HOUR), "");
    let ids = push_all(&longer, 0..30).await;
    assert_eq!(resume(&longer, &ids[0], 1).await, Ok(vec![1]), "a new retention reaches the stream");
}

#[tokio::test]
async fn jetstream_cluster() {
    let servers = Nats::cluster("").await;
    let nodes = [node(servers[0].broker().await), node(servers[1].broker().await)];
    eventually(async || nodes[0].event_log(NUMBERS, "first").push(&0).await.is_ok()).await;
    writers_on_both_nodes_make_one_order(&nodes).await;
    let stream = servers[2].jetstream().await.get_stream("wrpc-log-v1_numbers").await.unwrap();
    assert_eq!(stream.cached_info().config.num_replicas, 3);
}

async fn conforms(nodes: &[Router; 2]) {
    a_subscriber_starts_now_or_with_a_history(nodes).await;
    writers_on_both_nodes_make_one_order(nodes).await;
    a_trimmed_position_is_gone(nodes).await;
    tenants_are_apart(nodes).await;
    sizes_are_bounded(nodes).await;
}

async fn a_subscriber_starts_now_or_with_a_history([here, there]: &[Router; 2]) {
    let (log, (mut first, empty)) = (there.event_log(NUMBERS, "start"), follow(here, "start", 5).await);
    let ids = push_all(&log, 0..300).await;
    assert_eq!(first.recv().await, json!({"type": "data", "id": 1, "data": 0, "eventId": ids[0]}));
    assert_eq!(resume(&log, &empty, 300).await, Ok((0..300).collect()));

    let mut peers = Vec::new();
    for (history, start) in [(0, 300), (2, 298), (280, 20), (u32::MAX, 0)] {
        peers.push((follow(here, "start", history).await.0, start));
    }
    log.push(&300).await.unwrap();
    for (mut peer, start) in peers {
        for value in start..=300 {
            assert_eq!(peer.recv().await["data"], value);
        }
    }
}

async fn writers_on_both_nodes_make_one_order(nodes: &[Router; 2]) {
    let logs = nodes.each_ref().map(|node| node.event_log(NUMBERS, "order"));
    let start = logs[0].push(&0).await.unwrap();
    let mut live = Box::pin(logs[0].after(&start).await.unwrap());
    join_all((0..10).map(|writer| push_all(&logs[writer as usize % 2], writer * 10..writer * 10 + 10))).await;
    let mut seen = next(&mut live, 100).await;
    assert_eq!(resume(&logs[1], &start, 100).await.unwrap(), seen);
    seen.sort_unstable();
    assert!(seen.into_iter().eq(0..100));
}

async fn a_trimmed_position_is_gone([here, there]: &[Router; 2]) {
    let (writer, reader) = (here.event_log(SHORT, "trimmed"), there.event_log(SHORT, "trimmed"));
    let ids = push_all(&writer, 0..30).await;
    assert_eq!(resume(&reader, &ids[26], 3).await, Ok(vec![27, 28, 29]));
    assert_eq!(resume(&reader, &ids[29], 0).await, Ok(vec![]));
    let (tag, sequence) = ids[28].split_once('-').unwrap();
    let (other_tag, far) = (format!("1-{sequence}"), format!("{tag}-{}", u64::MAX));
    for lost in [&ids[25], &ids[0], "", "junk", "0-0", &other_tag, &far] {
        assert_eq!(resume(&reader, lost, 1).await, Err(410), "{lost}");
    }
}

async fn tenants_are_apart([here, there]: &[Router; 2]) {
    let odd = ["", "a.b", "a~2Eb", "*", ">", "{a}", "a b\r\n", "Zoë", "a/b"].map(String::from);
    let keys: Vec<_> = odd.into_iter().chain((0..100).map(|tenant| tenant.to_string())).collect();
    let mut followers = join_all(keys.iter().map(|key| follow(here, key, 0))).await;
    for round in [0, 1000] {
        for (key, tenant) in keys.iter().zip(round..) {
            there.event_log(NUMBERS, key).push(&tenant).await.unwrap();
        }
    }
    for ((peer, _), tenant) in followers.iter_mut().zip(0..) {
        assert_eq!([&peer.recv().await["data"], &peer.recv().await["data"]], [tenant, tenant + 1000]);
    }
    assert_eq!(resume(&there.event_log(NUMBERS, "1"), &followers[0].1, 1).await, Err(410));
}

async fn sizes_are_bounded([here, there]: &[Router; 2]) {
    const TEXTS: Feed<String> = Feed::new("texts");
    let (log, largest) = (here.event_log(TEXTS, ""), "x".repeat((512 << 10) - 2));
    let start = log.push(&String::new()).await.unwrap();
    for _ in 0..4 {
        log.push(&largest).await.unwrap();
    }
    let values = there.event_log(TEXTS, "").after(&start).await.unwrap();
    assert!(soon(values.take(4).all(async |tracked| tracked.unwrap().value == largest)).await);
    assert_eq!(log.push(&(largest + "x")).await.unwrap_err().code(), 413);
    assert_eq!(here.event_log(NUMBERS, "k".repeat(257)).push(&0).await.unwrap_err().code(), 400);
}

#[tokio::test]
async fn old_values_expire_and_an_idle_follower_stays() {
    let clock = Clock::manual();
    let router = Router::builder().clock(clock.clone()).build().unwrap();
    let log = router.event_log(NUMBERS.max_age(HOUR), "");
    let ids = push_all(&log, 0..2).await;
    let mut idle = Box::pin(log.after(&ids[1]).await.unwrap());
    for _ in 0..20 {
        clock.advance(HOUR / 4);
        settle().await;
        assert!(futures_util::poll!(idle.next()).is_pending());
    }
    assert_eq!(resume(&log, &ids[0], 1).await, Err(410));
    log.push(&2).await.unwrap();
    assert_eq!(next(&mut idle, 1).await, [2]);

    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    drop(idle);
    clock.advance(HOUR);
    eventually(async || tasks() == before - 1).await;
}

#[tokio::test]
async fn brokers_delete_an_idle_log_and_keep_a_followed_one() {
    const BRIEF: Feed<u32> = NUMBERS.max_age(Duration::from_secs(2));
    let check = async |server: Server| {
        let router = node(connect(&server.url()).await);
        let (followed, idle) = (router.event_log(BRIEF, "followed"), router.event_log(BRIEF, "idle"));
        let mut values = Box::pin(followed.after(&followed.push(&0).await.unwrap()).await.unwrap());
        let reading = tokio::spawn(async move { next(&mut values, 1).await });
        let ids = push_all(&idle, 0..2).await;
        eventually(async || match &server {
            Server::Redis(redis) => !redis.query::<bool>("EXISTS wrpc:log:v1:numbers/idle").await,
            Server::Nats(nats) => {
                let stream = nats.jetstream().await.get_stream("wrpc-log-v1_numbers").await.unwrap();
                stream.get_last_raw_message_by_subject("wrpc.log.v1.numbers._idle").await.is_err()
            }
        })
        .await;
        assert_eq!(resume(&idle, &ids[0], 1).await, Err(410));
        followed.push(&1).await.unwrap();
        assert_eq!(reading.await.unwrap(), [1]);
    };
    tokio::join!(check(Server::redis().await), check(Server::nats().await));
}

#[tokio::test]
async fn a_value_of_an_earlier_type_ends_a_resume_and_locks_nobody_out() {
    let router = node(MemoryBroker::new());
    let (old, new) = (router.event_log(Feed::<&str>::new("numbers"), ""), router.event_log(NUMBERS, ""));
    let start = old.push(&"one").await.unwrap();
    old.push(&"two").await.unwrap();
    new.push(&3).await.unwrap();
    let values: Vec<_> = new.after(&start).await.unwrap().map(|value| value.unwrap_err().code()).collect().await;
    assert_eq!(values, [410]);
    assert_eq!(follow(&router, "", 10).await.0.recv().await["data"], 3);
}

#[tokio::test]
async fn a_router_that_cannot_share_its_logs_says_so() {
    let error = node(Durable::default()).event_log(NUMBERS, "").push(&0).await.unwrap_err();
    assert!(format!("{error:?}").contains("use Redis or NATS"), "{error:?}");
}

#[tokio::test]
async fn nodes_with_no_shared_broker_use_their_backplane() {
    let (redis, nats) = (Redis::start().await, Nats::start().await);
    let backplanes: [Arc<dyn Backplane>; 3] = [
        Arc::new(MemoryBackplane::new()),
        Arc::new(RedisBackplane::connect(&redis.url(), "wrpc").await.unwrap()),
        Arc::new(NatsBackplane::new(nats.broker().await, "wrpc")),
    ];
    for backplane in backplanes {
        let builder = || Router::builder().backplane(Arc::clone(&backplane));
        let [here, there] = [builder(), builder().queues(MemoryBroker::new())].map(|node| node.build().unwrap());
        let ids = push_all(&here.event_log(NUMBERS, ""), 0..3).await;
        assert_eq!(resume(&there.event_log(NUMBERS, ""), &ids[0], 2).await, Ok(vec![1, 2]));
    }
    assert_eq!(redis.query::<u32>("XLEN wrpc:log:v1:numbers/").await, 3, "a broker that is added later finds the log");
}

#[tokio::test]
async fn full_memory_refuses_until_values_expire() {
    let clock = Clock::manual();
    let router = Router::builder().clock(clock.clone()).build().unwrap();
    // A raw value is copied and not scanned, which keeps this quick.
    let value = serde_json::value::to_raw_value(&"x".repeat(500 << 10)).unwrap();
    let push = async |tenant: u32| router.event_log(Feed::new("large").max_age(HOUR), tenant).push(&value).await;
    let codes: Vec<_> = join_all((0..530).map(push)).await.into_iter().filter_map(Result::err).collect();
    assert!((1..10).contains(&codes.len()) && codes.iter().all(|error| error.code() == 503));
    clock.advance(HOUR * 2);
    push(0).await.unwrap();
}

/// After `lose`, the broker gives the numbers of the lost values to new ones.
async fn a_loss_is_no_gap(url: &str, kept: impl AsyncFnOnce(), lose: impl AsyncFnOnce()) {
    let router = node(connect(url).await);
    let log = router.event_log(NUMBERS, "");
    let (mut live, _) = follow(&router, "", 0).await;
    push_all(&log, 0..2).await;
    kept().await;
    let lost = push_all(&log, 2..4).await;
    for value in 0..4 {
        assert_eq!(live.recv().await["data"], value);
    }
    lose().await;
    eventually(async || log.push(&100).await.is_ok()).await;
    let ids = push_all(&log, 101..110).await;
    assert_eq!(refusal(&live.recv().await), (410, "cannot_resume"));
    for log in [log, node(connect(url).await).event_log(NUMBERS, "")] {
        for id in &lost {
            assert_eq!(resume(&log, id, 1).await, Err(410));
        }
        assert_eq!(resume(&log, &ids[0], 1).await, Ok(vec![102]));
    }
}

#[tokio::test]
async fn redis_that_loses_all_or_the_latest() {
    let redis = Redis::start().await;
    a_loss_is_no_gap(&redis.url(), async || {}, async || redis.flush().await).await;

    let redis = tokio::sync::Mutex::new(Redis::start().await);
    let url = redis.lock().await.url();
    let save = async || redis.lock().await.query::<()>("SAVE").await;
    a_loss_is_no_gap(&url, save, async || redis.lock().await.restart().await).await;
}

#[tokio::test]
async fn jetstream_that_loses_all() {
    let nats = Nats::start().await;
    let lose = async || assert!(nats.jetstream().await.delete_stream("wrpc-log-v1_numbers").await.unwrap().success);
    a_loss_is_no_gap(&nats.url(), async || {}, lose).await;
}

/// Counts the requests that a broker gets while 50 values reach this many followers, one value after the other.
async fn requests_for(followers: usize, queues: Arc<dyn Queues>, requests: impl AsyncFn() -> u64) -> u64 {
    let log = node(queues).event_log(NUMBERS, followers);
    let ids = push_all(&log, 0..21).await;
    let before = requests().await;
    let mut streams = join_all((0..followers).map(async |_| Box::pin(log.after(&ids[0]).await.unwrap()))).await;
    for values in &mut streams {
        assert!(next(values, 20).await.into_iter().eq(1..21));
    }
    for value in 21..51 {
        log.push(&value).await.unwrap();
        for values in &mut streams {
            assert_eq!(next(values, 1).await, [value]);
        }
    }
    requests().await - before
}

async fn a_thousand_followers_read_once(url: &str, requests: impl AsyncFn() -> u64) {
    let one = requests_for(1, connect(url).await, &requests).await;
    let thousand = requests_for(1000, connect(url).await, &requests).await;
    println!("{url}: {one} requests with one follower, {thousand} with 1,000");
    // On a slow machine the log is also polled a few times.
    assert!(one >= 60 && thousand <= one + 10, "{one} and {thousand}");
}

#[tokio::test]
async fn a_thousand_followers_read_redis_once() {
    let redis = Redis::start().await;
    let scripts = async || {
        let stats: String = redis.query("INFO commandstats").await;
        stats.split_once("cmdstat_evalsha:calls=").unwrap().1.split_once(',').unwrap().0.parse().unwrap()
    };
    a_thousand_followers_read_once(&redis.url(), scripts).await;
}

#[tokio::test]
async fn a_thousand_followers_read_jetstream_once() {
    let port = free_port();
    let nats = Nats::with_config(&format!("http: \"127.0.0.1:{port}\"")).await;
    let received = async || {
        let (mut socket, mut answer) = (dial(LOCALHOST, (LOCALHOST, port).into()).await, String::new());
        socket.write_all(b"GET /varz HTTP/1.0\r\n\r\n").await.unwrap();
        socket.read_to_string(&mut answer).await.unwrap();
        serde_json::from_str::<Value>(answer.split_once("\r\n\r\n").unwrap().1).unwrap()["in_msgs"].as_u64().unwrap()
    };
    a_thousand_followers_read_once(&nats.url(), received).await;
}
