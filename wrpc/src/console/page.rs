//! The page, as one document. Its content security policy admits its own script and style by their hashes.

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, header};
use sha2::{Digest, Sha256};

use crate::Context;

/// Each file comes after those that it imports, and an import takes one line. All share one scope for their names.
const SCRIPTS: [&str; 7] = [
    include_str!("page/dom.js"),
    include_str!("page/api.js"),
    include_str!("page/plot.js"),
    include_str!("page/dialogs.js"),
    include_str!("page/views.js"),
    include_str!("page/lookup.js"),
    include_str!("page/main.js"),
];

static PAGE: LazyLock<(String, HeaderValue)> = LazyLock::new(|| {
    // A browser hashes the text with its line ends normalized, as `lines` leaves them.
    let join = |files: &[&str]| {
        let lines = files.iter().flat_map(|file| file.lines()).filter(|line| !line.starts_with("import "));
        lines.collect::<Vec<_>>().join("\n")
    };
    let (script, style) = (join(&SCRIPTS), join(&[include_str!("page/style.css")]));
    let hash = |text: &str| BASE64_STANDARD.encode(Sha256::digest(text));
    let policy = format!(
        "default-src 'none'; script-src 'sha256-{}'; style-src 'sha256-{}'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
         trusted-types 'none'",
        hash(&script),
        hash(&style),
    );
    let assets = format!("<style>{style}</style><script type=\"module\">{script}</script>");
    let document = include_str!("page/index.html").replacen("<!-- assets -->", &assets, 1);
    (document, policy.try_into().expect("the policy is ASCII"))
});

pub(super) fn serve(cx: &Context) -> &'static str {
    let (document, policy) = &*PAGE;
    cx.add_header(header::CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
    cx.add_header(header::CONTENT_SECURITY_POLICY, policy.clone());
    cx.add_header(header::REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
    document
}
