//! Values in a query or a form are read rightly or refused, whatever shape serde gives their type.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wrpc::{Router, unit};

use crate::support::{Served, serve};

macro_rules! echoed {
    ($($item:item)*) => {$(
        #[derive(Serialize, Deserialize)]
        $item
    )*};
}

echoed! {
    struct Page { page: u8, size: Option<u8>, after: Option<String>, from: Option<std::net::Ipv4Addr>, id: Option<Id> }

    struct Listing {
        #[serde(flatten)]
        paging: Option<Page>,
    }

    #[serde(rename_all = "lowercase")]
    enum Color { Red, Blue }

    #[serde(deny_unknown_fields)]
    struct Point { x: i32, y: Option<f64> }

    struct Filter {
        name: Option<String>,
        all: Option<bool>,
        ids: Option<Vec<u32>>,
        tags: Option<Vec<String>>,
        colors: Option<Vec<Color>>,
        color: Option<Color>,
        near: Option<Point>,
        path: Option<Vec<Point>>,
        labels: Option<BTreeMap<String, String>>,
        id: Option<Id>,
        #[serde(rename = "hub.mode")]
        mode: Option<u8>,
    }

    #[serde(untagged)]
    enum Id { Number(u8), Flag(bool), Name(String) }

    #[serde(untagged)]
    enum Lookup { ById { id: u32 }, ByName { name: String } }

    #[serde(tag = "kind", rename_all = "lowercase")]
    enum Shape { Circle { radius: f32 } }
}

struct Search;

#[unit(access = "public")]
impl Search {
    #[procedure]
    fn optional(&self, #[serde(flatten)] paging: Option<Page>) -> Option<Page> {
        paging
    }

    #[procedure(http = "PUT /shelves/{id}")]
    fn shelf(&self, id: u8, #[serde(flatten)] paging: Option<&Page>) -> (u8, Option<u8>) {
        (id, paging.map(|paging| paging.page))
    }

    #[procedure]
    fn listing(&self, #[args] listing: Listing) -> Option<Page> {
        listing.paging
    }

    #[procedure]
    fn plain(&self, #[args] filter: Filter) -> Filter {
        filter
    }

    #[procedure]
    fn flat(&self, #[serde(flatten)] filter: Filter) -> Filter {
        filter
    }

    #[procedure]
    fn maybe(&self, #[serde(flatten)] filter: Option<Filter>) -> Option<Filter> {
        filter
    }

    #[procedure]
    fn lookup(&self, #[serde(flatten)] lookup: Lookup) -> Lookup {
        lookup
    }

    #[procedure]
    fn shape(&self, #[args] shape: Shape) -> Shape {
        shape
    }

    #[procedure]
    fn counts(&self, #[serde(flatten)] counts: BTreeMap<String, u8>) -> BTreeMap<String, u8> {
        counts
    }

    #[procedure(http = "PUT /pages/{page}")]
    fn put(&self, #[serde(flatten)] page: Page) -> Page {
        page
    }
}

async fn start() -> Served {
    serve(&Router::builder().unit(Search).build().unwrap()).await
}

/// Sends the text as a query and as a form. Gives the result without its nulls, or the first issue.
async fn read(server: &Served, method: &str, text: &str) -> Value {
    let path = format!("/api/search/{method}");
    let replies = [server.get(&format!("{path}?{text}")).await, server.post(&path).form(text).await];
    let [query, form] = replies.map(|reply| match reply.status {
        400 => reply.error()["details"]["issues"][0].clone(),
        _ => without_nulls(reply.json()["result"].take()),
    });
    assert_eq!(query, form, "{method}?{text}");
    query
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(all) => {
            all.into_iter().filter(|(_, it)| !it.is_null()).map(|(key, it)| (key, without_nulls(it))).collect()
        }
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

async fn assert_refused(server: &Served, method: &str, text: &str, path: Value, words: &str) {
    let issue = read(server, method, text).await;
    let has_words = issue["message"].as_str().is_some_and(|message| message.contains(words));
    assert!(has_words && issue["path"] == path, "{method}?{text}: {issue}");
}

#[tokio::test]
async fn an_optional_flattened_struct_is_read() {
    let server = start().await;
    for (text, expected) in [
        ("page=2", json!({ "page": 2 })),
        ("page=2&after=2&size=&other=2", json!({ "page": 2, "after": "2" })),
        ("page=2&after=a&id=300", json!({ "page": 2, "after": "a", "id": "300" })),
        ("other=1", Value::Null),
        ("page=&size=&after=", Value::Null),
    ] {
        for method in ["optional", "listing"] {
            assert_eq!(read(&server, method, text).await, expected, "{method}?{text}");
        }
    }
}

#[tokio::test]
async fn an_optional_flattened_struct_never_hides_a_mistake() {
    let server = start().await;
    for (text, name, words) in [
        ("page=x", "page", "expected u8"),
        ("page=x&size=y&after=a", "page", "expected u8"),
        ("page=2&size=256", "size", "256"),
        ("after=a&page=2&from=nowhere", "from", "IPv4"),
        ("page=1&page=2", "page", "expected u8"),
        ("size=10", "size", "missing field `page`"),
        ("id=a", "id", "missing field `page`"),
    ] {
        for method in ["optional", "listing"] {
            assert_refused(&server, method, text, json!([name]), words).await;
        }
    }
}

#[tokio::test]
async fn an_optional_flattened_parameter_never_hides_a_mistake_in_json() {
    let server = start().await;
    let client = wrpc::Client::connect(&server.url("ws")).await.unwrap();
    for (mut args, expected) in [
        (json!({ "page": 2 }), json!([1, 2])),
        (json!({ "page": 2.0 }), json!([1, 2])),
        (json!({ "size": null, "other": 3 }), json!([1, null])),
        (json!({ "page": "2" }), json!(["page"])),
        (json!({ "page": 2, "size": 256 }), json!(["size"])),
        (json!({ "size": 3 }), json!(["page"])),
    ] {
        let path_of = |details: &Value| details["issues"][0]["path"].clone();
        let reply = server.request("PUT", "/api/shelves/1").json(args.clone()).await;
        let routed = if reply.status == 400 { path_of(&reply.error()["details"]) } else { reply.json() };
        args["id"] = json!(1);
        let packed = client.call::<Value>("search/shelf", &args).await;
        let packed = packed.unwrap_or_else(|error| path_of(&json!(error)["details"]));
        assert_eq!([&routed, &packed], [&expected; 2], "{args}");
    }
}

#[tokio::test]
async fn common_spellings_are_read_with_and_without_flatten() {
    let server = start().await;
    for (texts, expected) in [
        (&["ids=1&ids=2", "ids[]=1&ids[]=2", "ids[0]=1&ids[1]=2", "ids=1,2"][..], json!({ "ids": [1, 2] })),
        (&["ids%5B10%5D=2&ids%5B9%5D=1", "ids=1&ids=&ids=2"], json!({ "ids": [1, 2] })),
        (&["ids=7&name=7&tags=7", "ids[]=7&name=7&tags[0]=7"], json!({ "ids": [7], "name": "7", "tags": ["7"] })),
        (&["tags=a,b"], json!({ "tags": ["a,b"] })),
        (&["colors=red,blue"], json!({ "colors": ["red", "blue"] })),
        (&["all=True", "all=on", "all=1", "all"], json!({ "all": true })),
        (&["all=&ids=&color=&near=", "utm.source=a&b[c]=1"], json!({})),
        (&["near[x]=-1&near[y]=0.5", "near.x=-1&near.y=.5"], json!({ "near": { "x": -1, "y": 0.5 } })),
        (&["near=%7B%22x%22:1%7D", "near[x]=1&near[y]="], json!({ "near": { "x": 1 } })),
        (&["path[0][x]=1&path[1][x]=2", "path[0].x=1&path[1].x=2"], json!({ "path": [{ "x": 1 }, { "x": 2 }] })),
        (&["labels[app.name]=1"], json!({ "labels": { "app.name": "1" } })),
        (&["hub.mode=1&near.x=1"], json!({ "hub.mode": 1, "near": { "x": 1 } })),
    ] {
        for (method, text) in texts.iter().flat_map(|text| [("plain", text), ("flat", text)]) {
            assert_eq!(read(&server, method, text).await, expected, "{method}?{text}");
        }
    }
}

#[tokio::test]
async fn any_two_fields_are_read_alike_with_and_without_flatten() {
    let server = start().await;
    let fields: [&[&str]; 8] = [
        &["all=on", "all=2"],
        &["color=", "color=5"],
        &["hub.mode=1", "hub.mode=x"],
        &["id=300", "id=3"],
        &["ids=1,2", "ids[0]=x"],
        &["name=1", "name[0]=1"],
        &["near.x=1", "near[y]=1"],
        &["tags=1", "tags[a]=1"],
    ];
    for (index, firsts) in fields.iter().enumerate() {
        for second in fields[index + 1..].concat() {
            for text in firsts.iter().map(|first| format!("{first}&{second}")) {
                let plain = read(&server, "plain", &text).await;
                for method in ["flat", "maybe"] {
                    let flat = read(&server, method, &text).await;
                    let both_refused = plain["message"].is_string() && flat["message"].is_string();
                    assert!(both_refused || plain == flat, "{method}?{text}: {flat}, not {plain}");
                }
            }
        }
    }
}

#[tokio::test]
async fn a_spelling_that_cannot_be_read_is_named() {
    let server = start().await;
    for (text, path, words) in [
        ("all=maybe", json!(["all"]), "boolean"),
        ("all=1&name=a&name=b&tags=c", json!(["name"]), "expected"),
        ("color=green", json!(["color"]), "`red` or `blue`"),
        ("near[x]=a", json!(["near", "x"]), "expected i32"),
        ("path[0][x]=1.5", json!(["path", 0, "x"]), "1.5"),
        ("name[0]=a", json!(["name"]), "expected"),
        ("near[x]=1&near.x=2", json!(["near", "x"]), "more than one way"),
        ("ids=1&ids[0]=2", json!(["ids"]), "more than one way"),
    ] {
        for method in ["plain", "flat", "maybe"] {
            assert_refused(&server, method, text, path.clone(), words).await;
        }
    }
    assert_refused(&server, "plain", "path[][x]=1", json!(["path"]), "index").await;
    assert_refused(&server, "plain", "ids=1,5&ids=2,5", json!(["ids", 0]), "1,5").await;
}

#[tokio::test]
async fn enums_and_maps_take_numbers_and_booleans() {
    let server = start().await;
    for (method, text, expected) in [
        ("plain", "id=1", json!({ "id": 1 })),
        ("flat", "id=true", json!({ "id": true })),
        ("flat", "id=300&ids=300", json!({ "id": "300", "ids": [300] })),
        ("plain", "id=007", json!({ "id": "007" })),
        ("lookup", "id=007", json!({ "id": 7 })),
        ("lookup", "name=7", json!({ "name": "7" })),
        ("shape", "kind=circle&radius=2", json!({ "kind": "circle", "radius": 2.0 })),
        ("counts", "a=1&b.c=2", json!({ "a": 1, "b.c": 2 })),
    ] {
        assert_eq!(read(&server, method, text).await, expected, "{method}?{text}");
    }
    assert_refused(&server, "lookup", "id=x&name=a", json!(["id"]), "expected u32").await;
}

#[tokio::test]
async fn a_path_and_a_json_body_fill_one_flattened_struct() {
    let reply = start().await.request("PUT", "/api/pages/2?size=3&after=a").json(json!({ "after": "b" })).await;
    assert_eq!(without_nulls(reply.json()), json!({ "page": 2, "size": 3, "after": "b" }));
}

#[tokio::test]
async fn the_work_of_reading_is_bounded() {
    let server = start().await;
    let form = |pair: fn(u32) -> String| (0..5000).map(pair).collect::<Vec<_>>().join("&");
    let listed = server.post("/api/search/flat").form(&form(|n| format!("ids[{n}]={n}"))).await;
    assert_eq!(listed.json()["result"]["ids"], json!((0..5000).collect::<Vec<_>>()));
    let counted = server.post("/api/search/counts").form(&form(|n| format!("k{n}=1"))).await;
    counted.assert_refused(413, "too_large", "JSON");
    let deep = server.get(&format!("/api/search/plain?near{}=1", "[x]".repeat(100))).await;
    deep.assert_refused(400, "too_deep", "32");
}
