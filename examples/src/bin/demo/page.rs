//! The page's files, built into the program.

use axum::{Router, http::header, routing::get};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; base-uri 'none'; \
    form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/lobby.js", SCRIPT, include_str!("page/lobby.js")),
    ("/login.js", SCRIPT, include_str!("page/login.js")),
];

pub(crate) fn routes(webtransport_port: u16) -> Router {
    let policy = format!("{POLICY}; connect-src 'self' https://*:{webtransport_port}");
    FILES.iter().fold(wrpc::browser::routes(), |routes, &(path, content_type, text)| {
        let headers = [
            (header::CONTENT_TYPE, content_type.to_owned()),
            (header::CONTENT_SECURITY_POLICY, policy.clone()),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff".to_owned()),
        ];
        routes.route(path, get((headers, text)))
    })
}
