//! How the argument object becomes a method's parameters.

use std::{borrow::Cow, collections::BTreeMap};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};
use wrpc::{Context, unit};

use super::{connect, error, raw_call, refused_paths, result};

#[derive(Deserialize, Serialize)]
struct Point {
    x: i32,
    y: i32,
}

#[derive(Deserialize, Serialize)]
enum Shape {
    Dot(Point),
}

#[derive(Deserialize, Serialize)]
struct Wrapper(Point);

#[derive(Deserialize)]
struct Note<'a> {
    #[serde(borrow)]
    text: Cow<'a, str>,
}

fn ten() -> u32 {
    10
}

fn shouted<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    String::deserialize(deserializer).map(|text| text.to_uppercase())
}

struct Echo;

#[unit(access = "public")]
impl Echo {
    #[procedure]
    fn nothing(&self) -> bool {
        true
    }

    #[procedure]
    async fn pair(&self, cx: &Context, left: u8, right: Option<String>) -> Value {
        json!([cx.descriptor().name(), left, right])
    }

    #[procedure]
    async fn lent<'a>(&'a self, text: &'a str, maybe: Option<&str>, list: &[u8], point: Option<&Point>) -> Value {
        json!([text, maybe, list, point])
    }

    #[procedure]
    fn borrowed<'a>(&self, note: Note<'a>) -> Cow<'a, str> {
        note.text
    }

    #[procedure]
    fn r#move(&self, r#type: u8, _unused: u8, mut count: u8) -> u8 {
        count += r#type;
        count
    }

    #[procedure]
    fn point(&self, #[args] Point { x, y }: Point) -> i32 {
        x - y
    }

    #[procedure]
    fn shape(&self, #[args] shape: Shape) -> Shape {
        shape
    }

    #[procedure]
    fn wrapper(&self, #[args] wrapper: Wrapper) -> Wrapper {
        wrapper
    }

    #[procedure]
    fn text(&self, #[args] text: &str) -> usize {
        text.len()
    }

    #[procedure]
    fn list(&self, #[args] list: Vec<u8>) -> usize {
        list.len()
    }

    #[procedure]
    fn any(&self, #[args] value: Value) -> Value {
        value
    }

    #[procedure]
    fn tuned(
        &self,
        #[serde(rename = "q", alias = "query")] text: &str,
        #[serde(default)] page: u32,
        #[serde(default = "ten")] size: u32,
        #[serde(deserialize_with = "shouted")] tag: String,
        cursor: Option<u8>,
    ) -> Value {
        json!([text, page, size, tag, cursor])
    }

    #[procedure]
    fn flattened(&self, id: u8, #[serde(flatten)] rest: BTreeMap<String, u8>) -> Value {
        json!([id, rest])
    }

    #[procedure(blocking)]
    fn blocking(&self, cx: &Context, text: &str, maybe: Option<&str>) -> Value {
        json!([cx.descriptor().name(), text, maybe, format!("{:?}", std::thread::current().id())])
    }
}

#[tokio::test]
async fn keys_bind_by_name_in_any_order_and_others_are_ignored() {
    let answer = raw_call(Echo, "echo/pair", r#"{"other":[1,{}],"right":"b","l\u0065ft":1}"#).await;
    assert_eq!(answer["result"], json!(["pair", 1, "b"]));
}

#[tokio::test]
async fn only_an_option_may_be_absent() {
    let client = connect(Echo).await;
    assert_eq!(result(&client, "echo/pair", json!({"left": 1})).await, json!(["pair", 1, null]));
    assert_eq!(refused_paths(&client, "echo/pair", json!({"right": "b"})).await, json!([["left"]]));
    assert_eq!(refused_paths(&client, "echo/pair", ()).await, json!([["left"]]));
    assert_eq!(result(&client, "echo/nothing", ()).await, true);
}

#[tokio::test]
async fn a_wrong_type_is_refused_with_its_path() {
    let args = json!({"text": "a", "list": [], "point": {"x": 1, "y": "2"}});
    assert_eq!(refused_paths(&connect(Echo).await, "echo/lent", args).await, json!([["point", "y"]]));
}

#[tokio::test]
async fn a_key_given_twice_is_refused() {
    let answer = raw_call(Echo, "echo/pair", r#"{"left":1,"left":2}"#).await;
    assert_eq!(answer["error"]["message"], "Invalid arguments: duplicate field `left`");
}

#[tokio::test]
async fn an_array_never_binds_by_position() {
    let client = connect(Echo).await;
    for (method, args) in [
        ("echo/nothing", json!([])),
        ("echo/pair", json!([1, "b"])),
        ("echo/point", json!([1, 2])),
        ("echo/wrapper", json!([1, 2])),
        ("echo/tuned", json!(["a", 1, 2, "b", 3])),
    ] {
        let error = error(&client, method, args).await;
        assert!(error.message().ends_with("expected an object of named arguments"), "{method}: {error}");
    }
}

#[tokio::test]
async fn references_are_lent_even_when_the_text_has_escapes() {
    let client = connect(Echo).await;
    for text in ["plain", "\"quoted\"\n"] {
        let args = json!({"text": text, "maybe": text, "list": [1, 2], "point": {"x": 1, "y": 2}});
        assert_eq!(result(&client, "echo/lent", args).await, json!([text, text, [1, 2], {"x": 1, "y": 2}]));
        assert_eq!(result(&client, "echo/borrowed", json!({"note": {"text": text}})).await, text);
    }
}

#[tokio::test]
async fn raw_identifiers_and_leading_underscores_stay_off_the_wire() {
    assert_eq!(result(&connect(Echo).await, "echo/move", json!({"type": 1, "unused": 0, "count": 2})).await, 3);
}

#[tokio::test]
async fn args_takes_the_whole_object() {
    let (client, point) = (connect(Echo).await, json!({"x": 5, "y": 2}));
    assert_eq!(result(&client, "echo/point", &point).await, 3);
    assert_eq!(result(&client, "echo/wrapper", &point).await, point);
    assert_eq!(result(&client, "echo/shape", json!({"Dot": point})).await, json!({"Dot": point}));
}

#[tokio::test]
async fn args_of_a_type_that_is_no_struct_take_any_json() {
    let client = connect(Echo).await;
    assert_eq!(result(&client, "echo/text", "a\n").await, 2);
    assert_eq!(result(&client, "echo/list", [7, 8, 9]).await, 3);
    assert_eq!(result(&client, "echo/any", json!([1, "b"])).await, json!([1, "b"]));
}

#[tokio::test]
async fn serde_attributes_are_honoured() {
    let client = connect(Echo).await;
    for key in ["q", "query"] {
        assert_eq!(
            result(&client, "echo/tuned", json!({key: "a\n", "tag": "b"})).await,
            json!(["a\n", 0, 10, "B", null])
        );
    }
    assert_eq!(refused_paths(&client, "echo/tuned", json!({"text": "a", "tag": "b"})).await, json!([["q"]]));
    assert_eq!(result(&client, "echo/flattened", json!({"a": 2, "id": 1})).await, json!([1, {"a": 2}]));
}

#[tokio::test]
async fn a_blocking_method_gets_its_arguments_on_another_thread() {
    let answer = result(&connect(Echo).await, "echo/blocking", json!({"text": "a", "maybe": "b"})).await;
    assert_eq!(answer.as_array().unwrap()[..3], ["blocking", "a", "b"]);
    assert_ne!(answer[3], format!("{:?}", std::thread::current().id()));
}
