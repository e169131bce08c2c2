use serde_json::json;
use wrpc::{Router, unit};

use super::shop;
use crate::support::serve;

#[tokio::test]
async fn a_route_answers_bare_with_its_status_and_headers() {
    let server = serve(&shop::router()).await;
    let created = server.post("/api/items").json(json!({ "name": "pen", "price": 1.5 })).await;
    assert_eq!(
        (created.status, created.json(), created.header("location")),
        (201, json!(["pen", 1.5]), Some("/api/items/7"))
    );

    let removed = server.request("DELETE", "/api/items/7").await;
    assert_eq!((removed.status, removed.body.len(), removed.header("content-type")), (204, 0, None));
    let missing = server.request("DELETE", "/api/items/8").await;
    assert_eq!(missing.json(), json!({ "message": "No such item", "code": 404, "details": { "reason": "no_item" } }));
}

#[tokio::test]
async fn the_path_outranks_the_body_and_the_body_the_query() {
    let server = serve(&shop::router()).await;
    let put = || server.request("PUT", "/api/items/7?id=8&name=query&draft=true");
    assert_eq!(put().json(json!({ "id": 9, "name": "a\"b" })).await.json(), json!([7, "a\"b", true]));
    assert_eq!(put().body("application/json", r#"{"n\u0061me":"a","draft":null}"#).await.json(), json!([7, "a", null]));
    assert_eq!(put().form("id=9&name=a+b%26c").await.json(), json!([7, "a b&c", true]));
    assert_eq!(put().await.json(), json!([7, "query", true]));
    put().json(json!([1])).await.assert_refused(400, "invalid_arguments", "an object");
    assert_eq!(server.post("/api/sum?a=100&b=2").json(json!({ "a": 1 })).await.json(), 3);
}

#[tokio::test]
async fn a_query_takes_the_types_of_the_parameters() {
    let server = serve(&shop::router()).await;
    for (query, expected) in [
        ("", json!([null, null, null, null, null])),
        ("tags=a&page=2&tags=007&all=FALSE&order=cheapest", json!([["a", "007"], 2, false, "cheapest", null])),
        ("tags%5B%5D=a&tags[]=b&all", json!([["a", "b"], null, true, null, null])),
        ("tags=a,b&&page=&all=on&other=1", json!([["a,b"], null, true, null, null])),
        ("price=%7B%22least%22%3A5%7D", json!([null, null, null, null, { "least": 5 }])),
    ] {
        assert_eq!(server.get(&format!("/api/items?{query}")).await.json(), expected, "{query}");
    }
    assert_eq!(server.get("/api/files/a+b%2Fcaf%C3%A9/").await.json(), "a+b/café");
}

#[tokio::test]
async fn a_wrong_value_is_a_400_that_names_its_field() {
    let server = serve(&shop::router()).await;
    for (url, path, words) in [
        ("/api/items?page=x", json!(["page"]), "expected u8"),
        ("/api/items?page=256", json!(["page"]), "256"),
        ("/api/items?page=1&page=2", json!(["page"]), "2 were given"),
        ("/api/items?all=maybe", json!(["all"]), "boolean"),
        ("/api/items?order=oldest", json!(["order"]), "`newest` or `cheapest`"),
        ("/api/items?price=5", json!(["price"]), "JSON object"),
        ("/api/items?tags=caf%E9", json!(["tags"]), "UTF-8"),
        ("/api/files/%FF", json!(["name"]), "UTF-8"),
        ("/api/shop/add?a=1", json!(["b"]), "missing field"),
        ("/api/shop/create?name=pen&price=NaN", json!(["price"]), "NaN"),
    ] {
        let reply = server.get(url).await;
        reply.assert_refused(400, "invalid_arguments", words);
        assert_eq!(reply.error()["details"]["issues"][0]["path"], path, "{url}");
    }
}

#[tokio::test]
async fn head_follows_get_from_the_same_bucket() {
    let server = serve(&shop::router()).await;
    let head = server.request("HEAD", "/api/files/abc").await;
    assert_eq!((head.status, head.body.len(), head.header("content-length")), (200, 0, Some("5")));
    assert_eq!(server.request("HEAD", "/api/limited").await.status, 200);
    assert_eq!(server.get("/api/limited/?again").await.status, 429);
}

#[tokio::test]
async fn a_wrong_verb_is_a_405_that_lists_the_right_ones() {
    let server = serve(&shop::router()).await;
    for (verb, path, allow) in [("PUT", "/api/items", "GET, HEAD, POST"), ("GET", "/api/items/7", "PUT, DELETE")] {
        let reply = server.request(verb, path).await;
        reply.assert_refused(405, "wrong_verb", allow);
        assert_eq!(reply.header("allow"), Some(allow));
    }
}

#[tokio::test]
async fn a_get_is_not_cached_unless_its_handler_says_so_and_has_no_body() {
    let server = serve(&shop::router()).await;
    assert_eq!(server.get("/api/who").await.header("cache-control"), Some("no-store"));
    assert_eq!(server.get("/api/files/a").await.header("cache-control"), Some("max-age=60"));
    assert_eq!(server.get("/api/items").json(json!({ "page": 2 })).await.json()[1], json!(null));
}

#[tokio::test]
async fn three_part_arguments_go_through_the_binder() {
    let server = serve(&shop::router()).await;
    let expected = json!([7, ["a", "5"], true, "pen"]);
    let parts =
        json!({ "params": { "id": "7" }, "query": { "tags": ["a", 5], "notify": true }, "body": { "name": "pen" } });
    assert_eq!(server.call("ported/update", parts.clone()).await.json()["result"], expected);
    assert_eq!(server.ws().await.call("ported/update", parts).await["result"], expected);
    let rest = server.request("PATCH", "/api/ported/7?tags=a&tags=5&notify=1").json(json!({ "name": "pen" }));
    assert_eq!(rest.await.json(), expected);
    server.call("ported/update", json!({ "id": 7 })).await.assert_refused(400, "invalid_arguments", "`params`");
}

struct Users;

#[unit(access = "public")]
impl Users {
    #[procedure(http = "GET /{group}/{name}")]
    fn find(&self, group: String, name: String) -> [String; 2] {
        [group, name]
    }

    #[procedure]
    fn purge(&self) -> &'static str {
        "purged"
    }
}

#[tokio::test]
async fn a_path_parameter_never_names_a_procedure() {
    let server = serve(&Router::builder().unit(Users).build().unwrap()).await;
    assert_eq!(server.get("/api/users/purge").await.json(), json!(["users", "purge"]));
    assert_eq!(server.post("/api/users/purge").await.json()["result"], "purged");
    assert!(server.get("/api/system/introspect").await.json()["result"]["users"].is_object());
}

struct Clashing;

#[unit]
impl Clashing {
    #[procedure(http = "GET /{team}/{id}")]
    fn member(&self, team: u8, id: u8) -> [u8; 2] {
        [team, id]
    }

    #[procedure(http = "GET /events")]
    fn events(&self) {}
}

#[test]
fn build_names_both_sides_of_every_clash() {
    let error = Router::builder().unit(Users).unit(Clashing).build().unwrap_err();
    let [between_units, built_in] = error.mistakes() else { panic!("{error}") };
    assert!(between_units.contains("clashing/member") && between_units.contains("users/find"), "{between_units}");
    assert_eq!(between_units.matches("rest.rs:").count(), 2, "{between_units}");
    assert!(built_in.contains("server-sent events"), "{built_in}");
}

#[derive(serde::Deserialize, serde::Serialize)]
struct Tree(Vec<Tree>);

struct Shapes;

#[unit(access = "public")]
impl Shapes {
    #[procedure(http = "GET /path")]
    fn path(&self, points: Vec<(u8, u8)>) -> Vec<(u8, u8)> {
        points
    }

    #[procedure(http = "GET /tree")]
    fn tree(&self, tree: Tree) -> Tree {
        tree
    }
}

#[tokio::test]
async fn a_list_in_a_list_is_json_even_if_its_type_has_no_end() {
    let server = serve(&Router::builder().unit(Shapes).build().unwrap()).await;
    assert_eq!(server.get("/api/path?points=[1,2]&points=[3,4]").await.json(), json!([[1, 2], [3, 4]]));
    assert_eq!(server.get("/api/tree?tree=[[]]").await.json(), json!([[[]]]));
    assert_eq!(server.get("/api/tree?tree=x").await.status, 400);
}

#[tokio::test]
async fn the_system_unit_takes_a_query_like_any_other() {
    let server = serve(&Router::builder().build().unwrap()).await;
    assert!(server.get("/api/system/introspect?_=1").await.json()["result"]["system"].is_object());
    assert_eq!(server.get("/api/system/transports?_=1").await.status, 200);
}
