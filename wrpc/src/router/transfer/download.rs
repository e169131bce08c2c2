//! Answers with a download: its headers, and for a file, conditional requests and ranges (RFC 9110, 13 and 14).

use std::{
    ops::{Bound, Range},
    time::{SystemTime, UNIX_EPOCH},
};

use headers::{
    AcceptRanges, ContentRange, ETag, HeaderMapExt, IfMatch, IfModifiedSince, IfNoneMatch, IfRange, IfUnmodifiedSince,
    LastModified,
};
use http::{HeaderMap, HeaderValue, StatusCode, header};

use crate::{
    Context, Download, Error, Result,
    protocol::disposition,
    router::{Answer, in_flight::failure},
    util::unix_time,
};

/// A header that the handler has set is kept. `is_read` says whether the request is a `GET` or a `HEAD`.
pub(in crate::router) fn answer(cx: &Context, mut download: Download, success: StatusCode, is_read: bool) -> Answer {
    let status = cx.connection().head().lock().status.unwrap_or(success);
    let mut answer = Answer::new(cx.connection(), status, Vec::new());
    let (request, headers) = (cx.caller().headers(), &mut answer.headers);
    let version = download.file_version().filter(|_| is_read && status == StatusCode::OK);
    match version.map_or(Ok(status), |version| select(&mut download, version, request, headers)) {
        Ok(StatusCode::NOT_MODIFIED) => answer.status = StatusCode::NOT_MODIFIED,
        Ok(status) => {
            describe(&download, headers);
            (answer.status, answer.stream) = (status, Some(download));
        }
        Err(error) => (answer.status, answer.body) = (error.status(), failure(cx, &error)),
    }
    answer
}

fn describe(download: &Download, headers: &mut HeaderMap) {
    let content_type = download.content_type().and_then(|it| HeaderValue::try_from(it).ok());
    let unknown = download.disposition().map(|_| HeaderValue::from_static("application/octet-stream"));
    if let Some(content_type) = content_type.or(unknown) {
        headers.entry(header::CONTENT_TYPE).or_insert(content_type);
    }
    if let Some(kind) = download.disposition() {
        headers.entry(header::CONTENT_DISPOSITION).or_insert_with(|| disposition::encode(kind, download.name()));
        headers.entry(header::X_CONTENT_TYPE_OPTIONS).or_insert(HeaderValue::from_static("nosniff"));
    }
}

/// Narrows a file to what the request asks for, and returns the status.
pub(crate) fn select(
    file: &mut Download,
    (size, modified): (u64, SystemTime),
    request: &HeaderMap,
    headers: &mut HeaderMap,
) -> Result<StatusCode> {
    // An HTTP date cannot be before 1970, and may not be in the future.
    let date = modified.min(SystemTime::now()).max(UNIX_EPOCH);
    let nanos = unix_time(modified).as_nanos();
    let etag: Option<ETag> = headers.typed_get().or_else(|| format!("\"{size:x}-{nanos:x}\"").parse().ok());
    let last_modified: LastModified = headers.typed_get().unwrap_or_else(|| date.into());
    etag.iter().for_each(|etag| headers.typed_insert(etag.clone()));
    headers.typed_insert(last_modified);
    headers.typed_insert(AcceptRanges::bytes());
    // A browser may keep the file, but has to ask each time, so that access is checked again.
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("private, no-cache"));

    // A tag goes before a date, which counts only whole seconds.
    let is_expected =
        (request.typed_get::<IfMatch>().zip(etag.as_ref()).map(|(it, etag)| it.precondition_passes(etag)))
            .or_else(|| Some(request.typed_get::<IfUnmodifiedSince>()?.precondition_passes(last_modified.into())));
    let is_new = (request.typed_get::<IfNoneMatch>().zip(etag.as_ref()).map(|(it, etag)| it.precondition_passes(etag)))
        .or_else(|| Some(request.typed_get::<IfModifiedSince>()?.is_modified(last_modified.into())));
    if is_expected == Some(false) {
        return Err(Error::refusal(412, "file_changed", "The file has changed"));
    } else if is_new == Some(false) {
        return Ok(StatusCode::NOT_MODIFIED);
    }

    let is_same = |condition: IfRange| {
        condition == IfRange::date(last_modified.into()) || !condition.is_modified(etag.as_ref(), None)
    };
    let may_resume = !request.contains_key(header::IF_RANGE) || request.typed_get().is_some_and(is_same);
    let Some(range) = one_range(request, size).filter(|_| may_resume) else { return Ok(StatusCode::OK) };
    let Some(Ok(content_range)) = (!range.is_empty()).then(|| ContentRange::bytes(range.clone(), size)) else {
        headers.typed_insert(ContentRange::unsatisfied_bytes(size));
        return Err(Error::refusal(416, "invalid_range", format!("The range is outside the file's {size} bytes")));
    };
    headers.typed_insert(content_range);
    file.select(range);
    Ok(StatusCode::PARTIAL_CONTENT)
}

/// The range that is asked for, within the file. Several, or a malformed one, get the whole file, as HTTP allows.
fn one_range(request: &HeaderMap, size: u64) -> Option<Range<u64>> {
    let header = request.typed_get::<headers::Range>()?;
    let mut ranges = header.satisfiable_ranges(size);
    match (ranges.next()?, ranges.next()) {
        ((Bound::Included(first), Bound::Unbounded), None) => Some(first..size),
        ((Bound::Included(first), Bound::Included(last)), None) if first <= last => {
            Some(first..last.saturating_add(1).min(size))
        }
        _ => None,
    }
}
