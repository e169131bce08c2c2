use std::time::Duration;

use futures_util::future::{join, join_all};
use wrpc::limit::{Charge, Keyspace, Part, RedisStore, Rule, Store, conformance};

use super::{ALGORITHMS, MINUTE, START, admitted, charge};
use crate::support::{eventually, process::free_port, redis::Redis};

const FIVE: Rule = Rule::new(5, MINUTE);

/// A store on Redis's clock.
async fn connect(redis: &Redis) -> RedisStore {
    RedisStore::builder(redis.url()).deadline(Duration::from_secs(30)).connect().await.unwrap()
}

async fn conforms(redis: Redis) {
    let (on_its_own_clock, on_ours) = (connect(&redis).await, redis.store().await);
    conformance::check(&on_its_own_clock).await;
    conformance::check_timing(&on_ours).await;
    assert_eq!((on_its_own_clock.failures(), on_ours.failures()), (0, 0));
}

/// How often the script has run since the last time this was asked.
async fn scripts_run(redis: &Redis) -> u32 {
    let stats: String = redis.query("INFO commandstats").await;
    redis.query::<()>("CONFIG RESETSTAT").await;
    let calls = stats.split_once("cmdstat_evalsha:calls=").and_then(|(_, rest)| rest.split_once(','));
    calls.map_or(0, |(calls, _)| calls.parse().unwrap())
}

#[tokio::test]
async fn one_server_conforms() {
    conforms(Redis::start().await).await;
}

#[tokio::test]
async fn a_cluster_conforms() {
    conforms(Redis::cluster().await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_admit_exactly_the_limit_between_them() {
    for redis in [Redis::start().await, Redis::cluster().await] {
        let (one, other) = (connect(&redis).await, connect(&redis).await);
        for algorithm in ALGORITHMS {
            let charge = charge("p", 0, Rule::new(700, MINUTE * 60 * 24 * 365).with_algorithm(algorithm));
            let (here, there) = join(admitted(&one, charge, 1000), admitted(&other, charge, 1000)).await;
            assert_eq!(here + there, 700);
        }
    }
}

#[tokio::test]
async fn a_cluster_spreads_callers_and_gives_back_across_slots() {
    let redis = Redis::cluster().await;
    let store = connect(&redis).await;
    let everyone = Charge::new(Keyspace::new("everyone").key(&[]), FIVE.with_limit(40));
    let own = |caller| charge("own", caller, FIVE);
    let answers = join_all((0..100).map(|caller| store.charge(&[own(caller), everyone], START))).await;
    for (caller, verdicts) in (0..).zip(answers) {
        let (verdicts, left) = (verdicts.unwrap(), if caller < 40 { 4 } else { 5 });
        assert_eq!((verdicts[0].remaining, verdicts[1].is_allowed()), (left, caller < 40));
        assert_eq!(store.peek(&own(caller), START).await.unwrap().remaining, left);
    }
    assert!(redis.query_all::<u32>("DBSIZE").await.iter().all(|&keys| keys > 0));
}

#[tokio::test]
async fn it_goes_by_the_clock_of_redis() {
    let redis = Redis::start().await;
    let store = connect(&redis).await;
    let slow = charge("slow", 0, Rule::new(1, MINUTE * 60));
    assert_eq!(admitted(&store, slow, 1).await, 1);
    assert!(!store.charge(&[slow], MINUTE * 600).await.unwrap()[0].is_allowed());

    let brief = charge("brief", 0, Rule::new(1, Duration::from_millis(20)));
    assert_eq!(admitted(&store, brief, 1).await, 1);
    eventually(async || redis.query::<u32>("DBSIZE").await == 1).await;
    assert_eq!(admitted(&store, brief, 1).await, 1);
}

#[tokio::test]
async fn keys_are_namespaced_versioned_opaque_and_expire() {
    let redis = Redis::start().await;
    let key = Keyspace::new("auth/login").key(&[Part::Bytes("arg", b"ada@example.com")]);
    for namespace in ["shop", "blog"] {
        let store = RedisStore::builder(redis.url()).namespace(namespace).deadline(MINUTE).connect().await.unwrap();
        assert_eq!(admitted(&store, Charge::new(key, FIVE), 9).await, 5);
        let names: Vec<String> = redis.query(&format!("KEYS {namespace}:*")).await;
        assert_eq!(names, [format!("{namespace}:limit:v1:{key}:sliding")]);
        assert!(names[0].contains("auth/login") && !names[0].contains("example"));
        assert!((1..=60_001).contains(&redis.query::<i64>(&format!("PTTL {}", names[0])).await));
    }
}

#[tokio::test]
async fn a_key_found_with_no_ttl_gets_one() {
    let redis = Redis::start().await;
    let (store, charge) = (connect(&redis).await, charge("p", 0, FIVE));
    let name = format!("wrpc:limit:v1:{}:sliding", charge.key);
    for (damage, expected) in [("SET @ nonsense", 5), ("PERSIST @", 0)] {
        redis.query::<()>(&damage.replace('@', &name)).await;
        assert_eq!(admitted(&store, charge, 5).await, expected);
        assert!(redis.query::<i64>(&format!("PTTL {name}")).await > 0);
    }
    assert_eq!(store.failures(), 0);
}

#[tokio::test]
async fn concurrent_calls_and_their_limits_share_a_round_trip() {
    let redis = Redis::start().await;
    let store = redis.store().await;
    scripts_run(&redis).await;
    let calls = (0..100).map(|caller| store.charge(&[charge("a", caller, FIVE), charge("b", caller + 1, FIVE)], START));
    assert!(join_all(calls).await.iter().all(Result::is_ok));
    assert_eq!(scripts_run(&redis).await, 1);
}

#[tokio::test]
async fn a_flood_from_a_refused_caller_reaches_redis_once_a_second() {
    let redis = Redis::start().await;
    let (store, other_node) = (redis.store().await, redis.store().await);
    let charge = charge("p", 0, FIVE);
    assert_eq!(admitted(&store, charge, 5).await, 5);
    scripts_run(&redis).await;
    for now in (0..3000).map(Duration::from_millis) {
        let verdicts = store.charge(&[charge], now).await.unwrap();
        assert_eq!((verdicts[0].is_allowed(), verdicts[0].wait), (false, MINUTE - now));
        assert_eq!(store.peek(&charge, now).await.unwrap(), verdicts[0]);
    }
    assert_eq!(scripts_run(&redis).await, 3);

    let now = Duration::from_secs(3);
    other_node.reset(&charge, now).await.unwrap();
    assert!(store.charge(&[charge], now).await.unwrap()[0].is_allowed());
}

#[tokio::test]
async fn a_refund_overtakes_a_refusal_on_its_way_and_needs_no_polling() {
    let redis = Redis::start().await;
    let (store, charge) = (redis.store().await, charge("p", 0, FIVE.with_limit(1)));
    let receipt = store.charge(&[charge], START).await.unwrap().remove(0).receipt.unwrap();
    let refused = store.charge(&[charge], START);
    drop(store.refund(&charge, receipt, START));
    assert!(!refused.await.unwrap()[0].is_allowed());
    assert_eq!(admitted(&store, charge, 2).await, 1);
}

#[tokio::test]
async fn it_speaks_tls_and_checks_the_certificate() {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let [certificate, key] =
        [("cert", identity.cert.pem()), ("key", identity.signing_key.serialize_pem())].map(|file| {
            let path = directory.path().join(file.0);
            std::fs::write(&path, file.1).unwrap();
            path.display().to_string()
        });
    let port = free_port().to_string();
    let tls =
        ["--tls-port", &port, "--tls-cert-file", &certificate, "--tls-key-file", &key, "--tls-auth-clients", "no"];
    let redis = Redis::with_options(&tls).await;

    let builder = RedisStore::builder(format!("rediss://127.0.0.1:{port}")).deadline(MINUTE);
    assert!(builder.clone().connect().await.is_err());
    let store = builder.root_certificates(identity.cert.pem()).connect().await.unwrap();
    assert_eq!(admitted(&store, charge("p", 0, FIVE), 9).await, 5);
    assert_eq!(redis.query::<u32>("DBSIZE").await, 1);
}

#[tokio::test]
async fn connecting_fails_with_the_cause_and_without_the_password() {
    let redis = Redis::start().await;
    redis.query::<()>("ACL SETUSER app on >secret ~wrpc:* +@all -@dangerous").await;
    redis.query::<()>("ACL SETUSER reader on >secret ~* +@read").await;
    let url = |credentials| redis.url().replace("//", &format!("//{credentials}@"));
    for (url, cause) in [
        (url("app:not-secret"), "password"),
        (url("reader:secret"), "evalsha"),
        (format!("redis://:secret@127.0.0.1:{}", free_port()), "refused"),
        ("127.0.0.1:secret".to_owned(), "url"),
    ] {
        let message = RedisStore::connect(url).await.unwrap_err().to_string().to_lowercase();
        assert!(message.contains(cause) && !message.contains("secret"), "{message}");
    }
    assert!(RedisStore::builder(redis.url()).namespace("{app}").connect().await.is_err());

    let store = RedisStore::builder(url("app:secret")).deadline(MINUTE).connect().await.unwrap();
    assert_eq!((admitted(&store, charge("p", 0, FIVE), 9).await, store.failures()), (5, 0));
}
