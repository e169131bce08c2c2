use wrpc::Hooks;

use super::*;

#[tokio::test]
async fn events_go_both_ways_in_order() {
    let lab = Lab::new();
    let server = lab.serve().await;
    let client = ws(&server).max_calls(2).connect().await.unwrap();
    assert!(client.emit_lossy("lab/note", json!({ "text": "lossy" })).unwrap());
    for text in ["a", "b", "c", "d"] {
        client.emit("lab/note", json!({ "text": text })).await.unwrap();
    }
    lab.expect(&["lossy", "a", "b", "c", "d"]).await;

    let (mut first, mut second, mut mistyped) =
        (client.events(Lab::SAID), client.on::<String>("lab/said"), client.on::<u8>("lab/said"));
    client.call::<()>("lab/say", json!({ "texts": ["x", "y"] })).await.unwrap();
    for text in ["x", "y"] {
        assert_eq!([next(&mut first).await.unwrap(), next(&mut second).await.unwrap()], [text; 2]);
        assert_fails(next(&mut mistyped).await, 502, "unexpected_value");
    }
}

#[tokio::test]
async fn a_listener_added_before_connecting_hears_the_welcome() {
    let hooks = Hooks::new().on_connect(|cx: &Context| cx.connection().emit(Lab::SAID, "hello".to_owned()).map(drop));
    let server = crate::support::serve(&Lab::new().builder().hooks(hooks).build().unwrap()).await;
    let mut said = ws(&server).build().unwrap().events(Lab::SAID);
    assert_eq!(next(&mut said).await.unwrap(), "hello");
}

#[tokio::test]
async fn a_listener_that_falls_behind_is_told_once_and_goes_on() {
    let server = Lab::new().serve().await;
    let client = ws(&server).max_unread_bytes(3000).connect().await.unwrap();
    let mut said = client.events(Lab::SAID);
    client.call::<()>("lab/say", json!({ "texts": vec!["x".repeat(1000); 10] })).await.unwrap();
    for _ in 0..3 {
        assert_eq!(next(&mut said).await.unwrap().len(), 1000);
    }
    assert_fails(next(&mut said).await, 507, "overflow");
    client.call::<()>("lab/say", json!({ "texts": ["later"] })).await.unwrap();
    assert_eq!(next(&mut said).await.unwrap(), "later");
}

#[tokio::test]
async fn asks_are_answered() {
    let server = Lab::new().serve().await;
    let client = ws(&server).connect().await.unwrap();
    let ask =
        async |question: &str| soon(client.call::<Value>("lab/ask", json!({ "question": question }))).await.unwrap();
    assert_eq!(ask("anyone?").await, "The client does not answer this (501)");

    let caller = client.clone();
    client.answer(Lab::CONFIRM, move |question| {
        let caller = caller.clone();
        async move {
            match &*question {
                "refuse" => Err(Error::new(403, "No")),
                "fail" => Err(Error::internal("a secret")),
                "panic" => panic!("a secret"),
                _ => Ok(echo(&caller, 1).await? == 1),
            }
        }
    });
    assert_eq!(ask("refuse").await, "No (403)");
    assert_eq!([ask("fail").await, ask("panic").await], ["Internal Server Error (500)"; 2]);
    assert_eq!(ask("sure?").await, true);
    client.close().await;
}
