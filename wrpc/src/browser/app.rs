//! Serves a front end that a bundler has built.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
    routing::get,
};
use http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use percent_encoding::percent_decode_str;

use crate::{Download, Result, router::select};

/// Serves a single-page application from a directory, such as Vite's `dist`, on every path that has no other route.
///
/// A browser that navigates to a path without a file gets `index.html`, so the page can have routes of its own. Any
/// other request for such a path is a 404, and so is one for a hidden file outside `.well-known`. Browsers keep the
/// files but revalidate them at each use, so a new build shows at once.
///
/// ```
/// # let router = wrpc::Router::builder().build()?;
/// let server = wrpc::Server::new(router).routes(wrpc::browser::app("web/dist"));
/// # Ok::<_, wrpc::BuildError>(())
/// ```
pub fn app<S: Clone + Send + Sync + 'static>(directory: impl Into<PathBuf>) -> axum::Router<S> {
    let directory: Arc<Path> = directory.into().into();
    if !directory.join("index.html").is_file() {
        tracing::warn!(?directory, "the front end has no index.html: build it, or correct the path");
    }
    axum::Router::new().fallback_service(get(async move |uri: Uri, request: HeaderMap| {
        match find(&directory, uri.path(), &request).await {
            Ok(file) => respond(file, &request),
            Err(error) if error.code() < 500 => StatusCode::NOT_FOUND.into_response(),
            Err(error) => {
                tracing::error!(?error, "a file of the front end cannot be read");
                error.status().into_response()
            }
        }
    }))
}

async fn find(directory: &Path, path: &str, request: &HeaderMap) -> Result<Download> {
    let name = percent_decode_str(path.trim_start_matches('/')).decode_utf8_lossy();
    if name.split('/').any(|part| part.starts_with('.') && part != ".well-known") {
        return Err(crate::Error::new(404, "There is no such file"));
    }
    let accept = request.get(header::ACCEPT).and_then(|accept| accept.to_str().ok()).unwrap_or_default();
    match Download::file_in(directory, &name).await {
        Err(error) if error.code() < 500 && (name.is_empty() || accept.contains("text/html")) => {
            Download::file(directory.join("index.html")).await
        }
        found => found,
    }
}

fn respond(mut file: Download, request: &HeaderMap) -> Response {
    let mut headers = HeaderMap::from_iter([
        (header::CACHE_CONTROL, HeaderValue::from_static("no-cache")),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
    ]);
    let selected = file.file_version().map(|version| select(&mut file, version, request, &mut headers));
    let status = selected.unwrap_or(Ok(StatusCode::OK)).unwrap_or_else(|error| error.status());
    if !status.is_success() {
        return (status, headers).into_response();
    }
    let content_type = file.content_type().and_then(|content_type| content_type.parse().ok());
    headers.extend(content_type.map(|content_type| (header::CONTENT_TYPE, content_type)));
    headers.extend(file.size().map(|size| (header::CONTENT_LENGTH, size.into())));
    (status, headers, Body::from_stream(file)).into_response()
}
