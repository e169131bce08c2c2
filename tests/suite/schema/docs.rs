//! The browsable documentation. The example application's tests use its form in Chromium.

use wrpc::{Router, Server, unit};

use super::api;
use crate::support::start;

struct Markup;

/// A unit about <script>alert(1)</script>.
#[unit(schema, emits(sent = String))]
impl Markup {
    /// Takes `<b>` & more.
    #[procedure(role = "editor", http = "POST /markup", rate_limit(limit = 3, window = "1m"))]
    fn send(&self, #[schemars(description = "</pre><img>")] _text: String, _draft: Option<bool>) {}
}

#[tokio::test]
async fn the_page_describes_every_member_and_keeps_text_as_text() {
    let api = api().unit::<Markup>();
    let server = start(Server::new(Router::builder().build().unwrap()).routes(api.docs("reference/"))).await;
    assert_eq!(server.get("/reference/openapi.json").await.body, api.openapi());

    let reply = server.get("/reference").await;
    assert!(reply.header("content-security-policy").unwrap().starts_with("default-src 'none'"));
    let page = String::from_utf8(reply.body.into()).unwrap();
    let expected = [
        "A unit about &lt;script>alert(1)&lt;/script>.",
        "Takes <code>&lt;b></code> &amp; more.",
        "/** &lt;/pre>&lt;img> */",
        "POST /api/markup",
        "Needs the role <code>editor</code>.",
        "Rate limit: 3 per 1m by ip.",
        "<b>markup/sent</b> <small>server event</small>",
        "{\n  &quot;text&quot;: &quot;&quot;\n}</textarea>",
        "<a href=\"#Item\">Item</a>[]",
        r#""wrpc-call": "1""#,
    ];
    expected.iter().for_each(|text| assert!(page.contains(text), "{text} is not in {page}"));
    for target in page.split("href=\"#").skip(1).map(|rest| rest.split('"').next().unwrap()) {
        assert!(page.contains(&format!("id=\"{target}\"")) || page.contains(&format!("id={target}>")), "{target}");
    }
}
