//! The browser client: one ES module with no dependencies, and its TypeScript declarations.
//!
//! ```
//! # let router = wrpc::Router::builder().build()?;
//! let server = wrpc::Server::new(router).routes(wrpc::browser::routes());
//! # Ok::<_, wrpc::BuildError>(())
//! ```
//!
//! A page then has `import { connect } from "/wrpc.js"`. The same source is the npm package in this crate's folder
//! `browser`, which adds React hooks and options for TanStack Query.

mod app;

use std::sync::LazyLock;

use axum::{response::IntoResponse, routing::get};
use http::{HeaderMap, StatusCode, header};
use sha2::{Digest, Sha256};

pub use self::app::app;

/// The module's TypeScript declarations, to save as `wrpc.d.ts` beside it.
pub const TYPES: &str = include_str!("../browser/wrpc.d.ts");

/// The module's text, to save as `wrpc.js` for a static host.
pub fn module() -> &'static str {
    static MODULE: LazyLock<String> = LazyLock::new(|| SOURCES.iter().flat_map(|source| code_of(source)).collect());
    &MODULE
}

/// Serves [`module`] at `/wrpc.js` and [`TYPES`] at `/wrpc.d.ts`, to the pages of any origin.
pub fn routes<S: Clone + Send + Sync + 'static>() -> axum::Router<S> {
    let file = |text: &'static str, content_type| {
        let tag = format!("\"{:.32x}\"", Sha256::digest(text));
        get(async move |request: HeaderMap| {
            // A proxy that compresses the file makes the tag a weak one, which counts too.
            let mut held = request.get_all(header::IF_NONE_MATCH).iter().filter_map(|tags| tags.to_str().ok());
            let answer = if held.any(|tags| tags.contains(&tag)) { Err(StatusCode::NOT_MODIFIED) } else { Ok(text) };
            let headers = [
                (header::CONTENT_TYPE, content_type),
                (header::CACHE_CONTROL, "no-cache"),
                (header::ETAG, &tag),
                (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
            ];
            (headers, answer).into_response()
        })
    };
    axum::Router::new()
        .route("/wrpc.js", file(module(), "text/javascript; charset=utf-8"))
        .route("/wrpc.d.ts", file(TYPES, "application/typescript; charset=utf-8"))
}

/// Each file comes after those that it imports, and an import takes one line. All share one scope for their names.
const SOURCES: &[&str] = &[
    include_str!("../browser/src/error.js"),
    include_str!("../browser/src/json.js"),
    include_str!("../browser/src/wait.js"),
    include_str!("../browser/src/settings.js"),
    include_str!("../browser/src/wire.js"),
    include_str!("../browser/src/attachments.js"),
    include_str!("../browser/src/size.js"),
    include_str!("../browser/src/http.js"),
    include_str!("../browser/src/ws.js"),
    include_str!("../browser/src/sse.js"),
    include_str!("../browser/src/webtransport.js"),
    include_str!("../browser/src/webrtc.js"),
    include_str!("../browser/src/outbox.js"),
    include_str!("../browser/src/streams.js"),
    include_str!("../browser/src/transfer.js"),
    include_str!("../browser/src/inbox.js"),
    include_str!("../browser/src/connection.js"),
    include_str!("../browser/src/subscription.js"),
    include_str!("../browser/src/client.js"),
    include_str!("../browser/wrpc.js"),
];

/// Returns a file's lines without comments, imports, and the exports that only other sources need.
fn code_of(source: &str) -> impl Iterator<Item = &str> {
    let is_code = |line: &&str| {
        let line = line.trim();
        let is_comment = line.starts_with("/**") && (line == "/**" || line.ends_with("*/"));
        !(is_comment || line == "*" || ["//", "* ", "*/", "import "].iter().any(|start| line.starts_with(start)))
    };
    let lines = source.split_inclusive('\n').filter(is_code);
    lines.map(|line| line.strip_prefix("export ").filter(|rest| !rest.starts_with('{')).unwrap_or(line))
}
