//! How what a method returns becomes the answer.

use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use wrpc::{Context, Error, Result, Tracked, testing::Client, unit};

use super::{caller, connect, error, raw_call, result, router};

struct Taken;

impl From<Taken> for Error {
    fn from(Taken: Taken) -> Self {
        Self::new(409, "Taken")
    }
}

type Outcome = std::result::Result<u8, Taken>;
type Nothing = ();

mod lookalike {
    #[derive(serde::Serialize)]
    pub(super) struct Result {
        pub(super) score: u8,
    }
}

struct Answers(String);

#[unit(access = "public")]
impl Answers {
    #[procedure]
    fn aliased(&self, fail: bool) -> Outcome {
        if fail { Err(Taken) } else { Ok(1) }
    }

    #[procedure]
    fn lookalike(&self) -> lookalike::Result {
        lookalike::Result { score: 3 }
    }

    #[procedure]
    fn nothing(&self) -> Nothing {}

    #[procedure]
    async fn fallible_nothing(&self, fail: bool) -> Result<()> {
        if fail { Err(Taken.into()) } else { Ok(()) }
    }

    #[procedure]
    fn none(&self) -> Option<u8> {
        None
    }

    #[procedure]
    fn lent(&self) -> &str {
        &self.0
    }

    #[procedure]
    fn desugared(&self) -> impl Future<Output = Outcome> {
        std::future::ready(Ok(2))
    }

    #[procedure]
    fn hidden(&self) -> impl Serialize {
        Err::<u8, _>("secret")
    }

    #[subscription]
    fn words<'a>(&'a self, cx: &'a Context, last: &'a str) -> impl Stream<Item = String> {
        stream::iter([self.0.as_str(), cx.descriptor().name(), last]).map(str::to_owned)
    }

    #[subscription]
    async fn fallible(&self, refuse: bool) -> Result<impl Stream<Item = Outcome>> {
        if refuse { Err(Error::new(404, "No such feed")) } else { Ok(stream::iter([Ok(1), Err(Taken), Ok(2)])) }
    }

    #[subscription]
    fn tracked(&self) -> stream::BoxStream<'static, Result<Tracked<u8>>> {
        stream::iter([Ok(Tracked::new("first", 1))]).boxed()
    }
}

fn answers() -> Answers {
    Answers("own".into())
}

/// A subscription's values, then the code of its error if it has one.
async fn drain(client: &Client, method: &str, args: Value) -> Value {
    let mut values = match client.subscribe::<Value>(method, args).await {
        Ok(values) => values,
        Err(refusal) => return json!([refusal.code()]),
    };
    let mut seen = Vec::new();
    while let Some(value) = values.next().await {
        seen.push(value.unwrap_or_else(|error| error.code().into()));
    }
    seen.into()
}

#[tokio::test]
async fn a_result_is_known_by_its_type_and_not_by_its_name() {
    let client = connect(answers()).await;
    assert_eq!(result(&client, "answers/aliased", json!({"fail": false})).await, 1);
    assert_eq!(error(&client, "answers/aliased", json!({"fail": true})).await.code(), 409);
    assert_eq!(error(&client, "answers/fallible_nothing", json!({"fail": true})).await.code(), 409);
    assert_eq!(result(&client, "answers/lookalike", ()).await, json!({"score": 3}));
}

#[tokio::test]
async fn nothing_has_no_result_and_none_has_null() {
    let empty = json!({"type": "callback", "id": 1});
    assert_eq!(raw_call(answers(), "answers/nothing", "{}").await, empty);
    assert_eq!(raw_call(answers(), "answers/fallible_nothing", r#"{"fail":false}"#).await, empty);
    assert_eq!(raw_call(answers(), "answers/none", "{}").await.get("result"), Some(&Value::Null));
}

#[tokio::test]
async fn a_method_may_lend_its_result_or_return_a_future() {
    let client = connect(answers()).await;
    assert_eq!(result(&client, "answers/lent", ()).await, "own");
    assert_eq!(result(&client, "answers/desugared", ()).await, 2);
}

#[tokio::test]
async fn an_err_that_the_compiler_cannot_see_is_no_success() {
    assert_eq!(error(&connect(answers()).await, "answers/hidden", ()).await.code(), 500);
}

#[tokio::test]
async fn a_stream_may_borrow_the_unit_the_context_and_the_arguments() {
    let words = drain(&connect(answers()).await, "answers/words", json!({"last": "a\n"})).await;
    assert_eq!(words, json!(["own", "words", "a\n"]));
}

#[tokio::test]
async fn an_err_ends_a_subscription_before_it_starts_or_midway() {
    let client = connect(answers()).await;
    assert_eq!(drain(&client, "answers/fallible", json!({"refuse": true})).await, json!([404]));
    assert_eq!(drain(&client, "answers/fallible", json!({"refuse": false})).await, json!([1, 409]));
}

#[tokio::test]
async fn a_tracked_item_carries_its_event_id() {
    let mut port = router(answers()).port(caller()).await.unwrap();
    port.send(json!({"type": "subscribe", "id": 1, "method": "answers/tracked"}).to_string()).await.unwrap();
    let packet: Value = serde_json::from_slice(port.recv().await.unwrap().as_bytes()).unwrap();
    assert_eq!(packet, json!({"type": "data", "id": 1, "data": 1, "eventId": "first"}));
}

struct Inbox(mpsc::Sender<String>);

#[unit(access = "public")]
impl Inbox {
    #[event]
    async fn post(&self, #[garde(length(min = 1))] text: String) -> Result<()> {
        self.0.send(text).await.map_err(Error::internal)
    }
}

#[tokio::test]
async fn an_event_runs_only_with_valid_data() {
    let (sender, mut received) = mpsc::channel(2);
    let client = connect(Inbox(sender)).await;
    for text in ["", "hello"] {
        client.emit("inbox/post", json!({"text": text})).await.unwrap();
    }
    assert_eq!(received.recv().await.unwrap(), "hello");
}
