//! Serving a built front end.

use std::fs;

use tempfile::TempDir;
use wrpc::{Router, Server};

use crate::support::{Served, start};

const NAVIGATION: &str = "text/html,application/xhtml+xml,*/*;q=0.8";

async fn site() -> (Served, TempDir) {
    let root = tempfile::tempdir().unwrap();
    for name in ["secret", "dist/index.html", "dist/assets/größe 1.js", "dist/.env", "dist/.well-known/security.txt"]
    {
        fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
        fs::write(root.path().join(name), name).unwrap();
    }
    let server = Server::new(Router::builder().build().unwrap()).routes(wrpc::browser::app(root.path().join("dist")));
    (start(server.routes(wrpc::browser::routes())).await, root)
}

#[tokio::test]
async fn files_have_their_types_and_are_revalidated() {
    let (server, root) = site().await;
    let script = server.get("/assets/gr%C3%B6%C3%9Fe%201.js?v=2").await;
    assert_eq!(script.body, "dist/assets/größe 1.js");
    assert_eq!(script.header("content-type"), Some("text/javascript"));
    assert_eq!(server.get("/.well-known/security.txt").await.status, 200);
    assert_eq!(server.get("/").header("range", "bytes=0-3").await.body, "dist");

    let page = server.get("/").await;
    assert_eq!((page.header("content-type"), page.header("cache-control")), (Some("text/html"), Some("no-cache")));
    let again = || server.get("/").header("if-none-match", page.header("etag").unwrap());
    assert_eq!(again().await.status, 304);
    fs::write(root.path().join("dist/index.html"), "a new build").unwrap();
    assert_eq!(again().await.body, "a new build");
}

#[tokio::test]
async fn only_a_navigation_falls_back_to_the_page() {
    let (server, _root) = site().await;
    for path in ["/orgs/7", "/users/ada.lovelace", "/assets/"] {
        assert_eq!(server.get(path).header("accept", NAVIGATION).await.body, "dist/index.html", "{path}");
        assert_eq!(server.get(path).header("accept", "*/*").await.status, 404, "{path}");
    }
    assert_eq!(server.get("/api/nothing").header("accept", NAVIGATION).await.status, 404);
    assert_eq!(server.get("/wrpc.js").await.body, wrpc::browser::module());
    assert_eq!(server.post("/orgs/7").await.status, 405);
}

#[tokio::test]
async fn nothing_hidden_or_outside_the_directory_is_served() {
    let (server, root) = site().await;
    let absolute = format!("/%2F{}", root.path().join("secret").display());
    for path in ["/.env", "/%2Eenv", "/../secret", "/assets/%2e%2e/%2e%2e/secret", "/..%5Csecret", "/%00", &absolute] {
        assert_eq!(server.get(path).await.status, 404, "{path}");
    }
}
