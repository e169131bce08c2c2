use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use wrpc::Server;

use super::shop;
use crate::support::{serve, start};

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";

fn head(path: &str, framing: &str) -> String {
    format!("POST {path} HTTP/1.1\r\nhost: localhost\r\n{framing}\r\n\r\n")
}

#[tokio::test]
async fn bodies_are_read_as_people_send_them() {
    let server = serve(&shop::router()).await;
    for (content_type, body) in [
        (JSON, "\u{feff}{\"price\":2,\r\n\"name\":\"café\"}\r\n"),
        ("Application/JSON ; Charset=\"UTF-8\"", r#"{"name":"café","price":2}"#),
        ("application/vnd.shop+json;charset=utf8", r#"{"name":"café","price":2}"#),
        ("application/json; charset=ISO-8859-1", r#"{"name":"caf\u00e9","price":2}"#),
        (FORM, "name=caf%C3%A9&price=2\r\n"),
        ("application/x-www-form-urlencoded; charset=UTF-8", "\u{feff}price=2.0&name=café"),
    ] {
        let reply = server.post("/api/items").body(content_type, body).await;
        assert_eq!(reply.json(), json!(["café", 2.0]), "{content_type}");
    }
    assert_eq!(server.post("/api").body(JSON, "\u{feff}{\"type\":\"ping\"}").await.status, 200);

    let mut unlabelled = server.raw(head("/api/sum", "content-length: 7") + r#"{"a":3}"#).await;
    assert!(unlabelled.response().await.ends_with("\r\n3"));
}

#[tokio::test]
async fn an_unreadable_body_gets_a_message_that_names_the_cause() {
    let server = serve(&shop::router()).await;
    let utf16: Vec<u8> = "\u{feff}{}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let deep =
        format!(r#"{{"type":"call","id":1,"method":"shop/create","args":{}{}}}"#, "[".repeat(5000), "]".repeat(5000));
    let unsupported = "unsupported_media_type";
    for path in ["/api", "/api/items", "/api/shop/create?price=1"] {
        for (content_type, body, status, reason, words) in [
            ("text/plain", &b"{}"[..], 415, unsupported, "text/plain"),
            ("multipart/form-data; boundary=x", b"--x--", 415, unsupported, "multipart"),
            ("nonsense", b"{}", 415, unsupported, "nonsense"),
            (FORM, br#"{"name":"pen"}"#, 415, unsupported, "application/json"),
            (JSON, &utf16, 415, unsupported, "UTF-8"),
            ("application/json; charset=latin1", b"{\"name\":\"caf\xe9\"}", 415, unsupported, "UTF-8"),
            (JSON, b"{\"name\":\"caf\xe9\"}", 400, "malformed_json", "Malformed JSON"),
            (JSON, br#"{"name":"#, 400, "malformed_json", "EOF"),
            (JSON, br#"{"name":"pen","price":1} {}"#, 400, "malformed_json", "trailing"),
            (JSON, deep.as_bytes(), 400, "too_deep", "nested"),
        ] {
            server.post(path).body(content_type, body.to_vec()).await.assert_refused(status, reason, words);
        }
    }
    let compressed = server.post("/api/items").json(json!({})).header("content-encoding", "gzip");
    compressed.await.assert_refused(415, unsupported, "Content-Encoding");
    server.post("/api/items").form(&"a=1&".repeat(10_001)).await.assert_refused(413, "too_large", "10000 values");
    server.post("/api").await.assert_refused(400, "malformed_json", "Malformed JSON");
}

#[tokio::test]
async fn malformed_json_is_located_in_the_body_as_it_was_sent() {
    let server = serve(&shop::router()).await;
    let reply = server.post("/api/items").body(JSON, "\n{\n\"price\": NaN}").await;
    reply.assert_refused(400, "malformed_json", "line 3 column 10");
}

#[tokio::test]
async fn a_body_may_be_as_large_as_the_bound_and_no_larger() {
    const MOST: usize = 200_000;
    let server = serve(&shop::router_for_messages_of(MOST)).await;
    let body = |size: usize| format!(r#"{{"text":"{}"}}"#, "x".repeat(size - 11));
    assert_eq!(server.post("/api/shop/echo").body(JSON, body(MOST)).await.status, 200);
    server.post("/api/shop/echo").body(JSON, body(MOST + 1)).await.assert_refused(413, "too_large", "200000 bytes");

    for (size, status) in [(MOST, "200"), (MOST + 1, "413")] {
        let chunks = format!("{size:x}\r\n{}\r\n0\r\n\r\n", body(size));
        let response =
            server.raw(head("/api/shop/echo", "transfer-encoding: chunked") + &chunks).await.response().await;
        assert_eq!(&response[9..12], status);
    }
}

#[tokio::test]
async fn a_client_that_writes_all_before_it_reads_still_gets_its_413() {
    let server = serve(&shop::router()).await;
    let body = " ".repeat(16 << 20);
    let mut socket = server.raw(head("/api", &format!("content-length: {}", body.len())) + &body).await;
    let response = socket.response().await;
    assert!(response.starts_with("HTTP/1.1 413") && response.contains("connection: close"), "{response}");
}

#[tokio::test]
async fn a_refused_call_does_not_wait_for_its_body() {
    let server = serve(&shop::router()).await;
    assert_eq!(server.get("/api/limited").await.status, 200);
    for framing in ["content-length: 10", "content-length: 1000000", "content-length: 10\r\nexpect: 100-continue"] {
        let response = server.raw(head("/api/shop/limited", framing)).await.response().await;
        assert!(response.starts_with("HTTP/1.1 429") && response.contains("connection: close"), "{response}");
    }
}

#[tokio::test]
async fn one_socket_carries_requests_that_succeed_fail_and_wait_to_continue() {
    let server = serve(&shop::router()).await;
    let mut socket = server.raw(head("/api/sum", "content-length: 7\r\nexpect: 100-continue")).await;
    assert!(socket.response().await.starts_with("HTTP/1.1 100"));
    socket
        .write(
            [
                r#"{"a":1}"#,
                &head("/api/nothing", "content-length: 2"),
                "{}",
                &head("/api/sum", "content-length: 7"),
                r#"{"a":2}"#,
            ]
            .concat(),
        )
        .await;
    for status in ["200", "404", "200"] {
        let response = socket.response().await;
        assert!(&response[9..12] == status && !response.contains("connection: close"), "{response}");
    }
}

#[tokio::test]
async fn small_chunked_bodies_count_at_their_true_size() {
    let router = shop::router();
    let server = serve(&router).await;
    let request = head("/api/shop/wait", "transfer-encoding: chunked") + "1\r\n{\r\n";
    let mut sockets = join_all((0..40).map(|_| server.raw(&request))).await;
    // The rest is a round trip behind.
    tokio::time::sleep(Duration::from_millis(200)).await;
    join_all(sockets.iter_mut().map(|socket| socket.write("1\r\n}\r\n0\r\n\r\n"))).await;
    let shop = router.state::<shop::Shop>().unwrap();
    crate::support::eventually(async || shop.entered.load(std::sync::atomic::Ordering::SeqCst) == 40).await;
    shop.door.add_permits(40);
    for socket in &mut sockets {
        assert!(socket.response().await.starts_with("HTTP/1.1 200"));
    }
}

#[tokio::test]
async fn a_body_that_stalls_or_breaks_is_refused() {
    let server = start(Server::new(shop::router()).body_timeout(Duration::from_millis(50))).await;
    for path in ["/api", "/api/sum"] {
        let stalled = server.raw(head(path, "content-length: 9") + "[1").await.response().await;
        assert!(stalled.starts_with("HTTP/1.1 408") && stalled.contains("body_timeout"), "{stalled}");
        let broken = server.raw(head(path, "transfer-encoding: chunked") + "zz\r\n").await.response().await;
        assert!(broken.starts_with("HTTP/1.1 400") && broken.contains("broken_body"), "{broken}");
    }
}
