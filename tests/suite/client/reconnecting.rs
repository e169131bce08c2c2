use super::*;

async fn hang_up(client: &Client) {
    drop(soon(client.call::<()>("lab/hang_up", ())).await);
}

#[tokio::test]
async fn a_restart_in_mid_subscription_leaves_no_gap_or_duplicate() {
    let (lab, clock) = (Lab::new(), Clock::manual());
    let mut server = lab.serve().await;
    let client = ws(&server).clock(clock.clone()).connect().await.unwrap();
    let mut feed = client.subscribe::<u64>("lab/feed", ()).await.unwrap();
    let mut numbers = 0..;
    let mut push = |count| numbers.by_ref().take(count).for_each(|number| drop(lab.log.push(number)));
    for round in 0..3 {
        lab.expect(&["following"]).await;
        // Some are read, some are on their way as the server stops, and some come while it is down.
        push(100);
        assert_eq!(next(&mut feed).await.unwrap(), round);
        push(100);
        clock.advance(Duration::from_secs(10));
        soon(server.handle.shutdown()).await;
        push(100);
        server = lab.serve_again(&server).await;
        reconnect(&client, &clock).await;
    }
    push(1);
    for expected in 3..=900 {
        assert_eq!(next(&mut feed).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_subscription_that_has_had_no_value_misses_nothing() {
    // The second is refused once as it resumes.
    for method in ["lab/feed", "lab/scarce"] {
        let (lab, clock) = (Lab::new(), Clock::manual());
        let server = crate::support::serve(&lab.builder().clock(clock.clone()).build().unwrap()).await;
        let client = ws(&server).clock(clock.clone()).connect().await.unwrap();
        let mut feed = client.subscribe::<u64>(method, ()).await.unwrap();
        hang_up(&client).await;
        reconnecting(&client, 1).await;
        lab.log.push(1);
        let value = tokio::spawn(async move { next(&mut feed).await });
        reconnect(&client, &clock).await;
        echo(&client, 1).await.unwrap();
        settle().await;
        clock.advance(Duration::from_secs(60));
        assert_eq!(value.await.unwrap().unwrap(), 1, "{method}");
    }
}

#[tokio::test]
async fn a_subscription_without_event_ids_tells_of_its_gap_unless_it_allows_gaps() {
    let (server, clock) = (Lab::new().serve().await, Clock::manual());
    let client = ws(&server).clock(clock.clone()).connect().await.unwrap();
    let open = async |client: &Client| client.subscribe::<u64>("lab/openings", ()).await.unwrap();
    // An id that the values do not carry on is no place to resume from.
    let strict = [open(&client).await, open(&client.with_last_event_id("7")).await];
    let mut latest = open(&client).await.allow_gaps();
    assert_eq!(next(&mut latest).await.unwrap(), 3);
    hang_up(&client).await;
    for (mut values, first) in strict.into_iter().zip(1..) {
        assert_eq!(next(&mut values).await.unwrap(), first);
        assert_fails(next(&mut values).await, 503, "interrupted");
        assert!(values.next().await.is_none());
    }

    let mut not_begun = open(&client).await;
    reconnect(&client, &clock).await;
    assert_eq!(next(&mut not_begun).await.unwrap(), 4);
    assert_eq!(next(&mut latest).await.unwrap(), 5);
}

#[tokio::test]
async fn a_server_that_cannot_resume_says_so() {
    let (lab, clock) = (Lab::new(), Clock::manual());
    let server = lab.serve().await;
    let client = ws(&server).clock(clock.clone()).connect().await.unwrap();
    let mut feed = client.subscribe::<u64>("lab/feed", ()).await.unwrap();
    lab.expect(&["following"]).await;
    lab.log.push(1);
    assert_eq!(next(&mut feed).await.unwrap(), 1);
    server.handle.shutdown().await;
    let _server = Lab::new().serve_again(&server).await;
    reconnect(&client, &clock).await;
    assert_fails(next(&mut feed).await, 410, "cannot_resume");
}

#[tokio::test]
async fn a_call_in_flight_fails_and_an_unsent_one_waits() {
    let (lab, clock) = (Lab::new(), Clock::manual());
    let server = lab.serve().await;
    let client = ws(&server).clock(clock.clone()).connect().await.unwrap();
    let in_flight = spawn_call(&client, "lab/hang", Value::Null);
    lab.expect(&["hanging"]).await;
    hang_up(&client).await;
    assert_fails(in_flight.await.unwrap(), 503, "disconnected");
    let cause = assert_fails::<()>(Err(reconnecting(&client, 1).await.1), 503, "closed");
    assert_eq!((cause.message(), &cause.details().unwrap()["closeCode"]), ("asked to", &json!(1008)));
    lab.expect(&["cancelled"]).await;

    let unsent = spawn_call(&client, "lab/echo", json!({ "value": 1 }));
    let dropped = spawn_call(&client, "lab/hang", Value::Null);
    settle().await;
    dropped.abort();
    settle().await;
    assert!(!client.emit_lossy("lab/note", json!({ "text": "stale" })).unwrap());
    client.emit("lab/note", json!({ "text": "kept" })).await.unwrap();
    reconnect(&client, &clock).await;
    assert_eq!(unsent.await.unwrap().unwrap(), 1);
    lab.expect(&["kept"]).await;
}

#[tokio::test]
async fn waits_are_random_and_grow_to_their_bound() {
    let (lab, clock) = (Lab::new(), Clock::manual());
    let server = lab.serve().await;
    let client = ws(&server).clock(clock.clone()).connect().await.unwrap();
    server.handle.shutdown().await;
    let mut waits = Vec::new();
    for attempt in 1..=30 {
        let (wait, _) = reconnecting(&client, attempt).await;
        assert!(wait <= Duration::from_secs(30.min(1 << attempt)), "{wait:?} at attempt {attempt}");
        waits.push(wait);
        clock.advance(wait);
    }
    assert!(waits[4..].iter().any(|wait| wait.as_secs() < 15) && waits.iter().any(|wait| wait.as_secs() >= 15));
}

#[tokio::test]
async fn a_session_that_began_on_the_old_socket_goes_on() {
    let (lab, clock) = (Lab::new(), Clock::manual());
    let server = lab.serve().await;
    let client = ws(&server).clock(clock.clone()).connect().await.unwrap();
    client.authenticate(&login(&client).await.unwrap()).await.unwrap();
    assert_fails(client.authenticate("unknown").await, 403, "no_session");
    let mut feed = client.subscribe::<u64>("lab/private", ()).await.unwrap();
    lab.expect(&["following"]).await;
    hang_up(&client).await;
    reconnect(&client, &clock).await;
    lab.expect(&["following"]).await;
    lab.log.push(7);
    assert_eq!(next(&mut feed).await.unwrap(), 7);
    assert_eq!(client.call::<String>("lab/whoami", ()).await.unwrap(), "ada");
}

#[tokio::test]
async fn the_hook_signs_in_before_anything_else_goes_out() {
    let (lab, clock) = (Lab::new(), Clock::manual());
    let server = lab.serve().await;
    let builder = ws(&server).clock(clock.clone()).max_calls(1);
    let client = builder.on_connect(async |client| login(&client).await.map(drop)).connect().await.unwrap();
    let mut feed = client.subscribe::<u64>("lab/private", ()).await.unwrap();
    lab.expect(&["following"]).await;
    lab.log.push(1);
    assert_eq!(next(&mut feed).await.unwrap(), 1);

    // The new server knows none of the old one's sessions.
    server.handle.shutdown().await;
    reconnecting(&client, 1).await;
    let waiting = spawn_call(&client, "lab/whoami", Value::Null);
    lab.log.push(2);
    let _server = lab.serve_again(&server).await;
    reconnect(&client, &clock).await;
    assert_eq!(waiting.await.unwrap().unwrap(), "ada");
    assert_eq!(next(&mut feed).await.unwrap(), 2);
}

#[tokio::test]
async fn a_hook_that_is_rate_limited_waits_and_one_that_is_refused_gives_up() {
    let clock = Clock::manual();
    let server = crate::support::serve(&Lab::new().builder().clock(clock.clone()).build().unwrap()).await;
    let builder = ws(&server).clock(clock.clone()).on_connect(async |client| login(&client).await.map(drop));
    let client = builder.connect().await.unwrap();
    login(&client).await.unwrap();
    hang_up(&client).await;
    clock.advance(reconnecting(&client, 1).await.0);
    let (wait, error) = reconnecting(&client, 2).await;
    assert!(wait >= error.rate_limited().unwrap().retry_after);
    clock.advance(wait);
    soon(client.connected()).await.unwrap();

    let client = ws(&server).on_connect(async |client| client.call("lab/fail", ()).await).build().unwrap();
    assert_fails(soon(client.connected()).await, 409, "taken");
}

#[tokio::test]
async fn a_resumption_that_is_rate_limited_waits() {
    let (lab, clock) = (Lab::new(), Clock::manual());
    let server = crate::support::serve(&lab.builder().clock(clock.clone()).build().unwrap()).await;
    let client = ws(&server).clock(clock.clone()).connect().await.unwrap();
    let mut feed = client.subscribe::<u64>("lab/scarce", ()).await.unwrap();
    lab.expect(&["following"]).await;
    lab.log.push(1);
    assert_eq!(next(&mut feed).await.unwrap(), 1);
    hang_up(&client).await;
    lab.log.push(2);
    let value = tokio::spawn(async move { next(&mut feed).await });
    reconnect(&client, &clock).await;
    echo(&client, 1).await.unwrap();
    settle().await;
    assert!(!value.is_finished());
    clock.advance(Duration::from_secs(60));
    assert_eq!(value.await.unwrap().unwrap(), 2);
}

#[tokio::test]
async fn a_resumption_waits_for_room_under_max_open_and_a_first_attempt_does_not() {
    let (lab, clock) = (Lab::new(), Clock::manual());
    let server = lab.serve().await;
    let client = ws(&server).clock(clock.clone()).connect().await.unwrap();
    let mut feed = client.subscribe::<u64>("lab/single", ()).await.unwrap();
    lab.expect(&["following"]).await;
    lab.log.push(1);
    assert_eq!(next(&mut feed).await.unwrap(), 1);
    hang_up(&client).await;
    reconnecting(&client, 1).await;
    lab.log.push(2);

    // It stands for a connection whose loss the server has not noticed.
    let other = ws(&server).connect().await.unwrap();
    let held = other.subscribe::<u64>("lab/single", ()).await.unwrap();
    lab.expect(&["following"]).await;
    let mut newer = client.subscribe::<u64>("lab/single", ()).await.unwrap();
    let value = tokio::spawn(async move { next(&mut feed).await });
    reconnect(&client, &clock).await;
    assert_fails(next(&mut newer).await, 429, "too_many_subscriptions");
    settle().await;
    assert!(!value.is_finished());
    drop(held);
    echo(&other, 1).await.unwrap();
    clock.advance(Duration::from_secs(4));
    assert_eq!(value.await.unwrap().unwrap(), 2);
}

#[tokio::test]
async fn a_client_that_had_a_connection_does_not_settle_for_http() {
    let (lab, clock) = (Lab::new(), Clock::manual());
    let (first, second) = (lab.serve().await, lab.serve().await);
    let client = ws(&first).dial(dial::Http::new(second.url("http"))).clock(clock.clone()).connect().await.unwrap();
    first.handle.shutdown().await;
    clock.advance(reconnecting(&client, 1).await.0);
    assert_eq!(reconnecting(&client, 2).await.1.reason(), Some("unreachable"));
}

#[tokio::test]
async fn over_http_a_server_that_is_gone_is_noticed_and_found_again() {
    let (lab, clock) = (Lab::new(), Clock::manual());
    let server = lab.serve().await;
    let client = http(&server).clock(clock.clone()).connect().await.unwrap();
    server.handle.shutdown().await;
    assert_fails(echo(&client, 1).await, 503, "unreachable");
    reconnecting(&client, 1).await;
    let _server = lab.serve_again(&server).await;
    reconnect(&client, &clock).await;
    assert_eq!(echo(&client, 2).await.unwrap(), 2);
}

#[tokio::test]
async fn without_reconnection_the_client_closes() {
    let server = Lab::new().serve().await;
    let client = ws(&server).reconnect(false).connect().await.unwrap();
    let mut feed = client.subscribe::<u64>("lab/feed", ()).await.unwrap();
    hang_up(&client).await;
    assert!(closed(&client).await.message().contains("asked to"));
    assert_fails(next(&mut feed).await, 503, "closed");
}
