//! The answers of a route: its success, its own errors, and the errors that the server gives for any route.

use std::collections::BTreeMap;

use http::StatusCode;
use serde_json::{Map, Value, json};

use super::transfers;
use crate::{
    descriptor::Route,
    limit::{Header, Headers},
    protocol::final_status,
    schema::{catalog::Entry, json, names::COMPONENTS, transfers::Transfer},
};

/// An error response that routes share.
struct Failure {
    status: &'static str,
    name: &'static str,
    schema: &'static str,
    description: &'static str,
    /// Only a route that reads a body gives it.
    needs_body: bool,
}

impl Failure {
    const fn new(status: &'static str, name: &'static str, description: &'static str) -> Self {
        Self { status, name, schema: "WrpcError", description, needs_body: false }
    }
}

const FAILURES: [Failure; 10] = [
    Failure {
        schema: "WrpcInvalidArguments",
        ..Failure::new(
            "400",
            "BadRequest",
            "An argument is missing or wrong (`invalid_arguments`), or the request cannot be read (`malformed_json`, \
             `malformed_form`, `too_deep`, `broken_body`, `invalid_meta`).",
        )
    },
    Failure {
        schema: "WrpcRateLimited",
        ..Failure::new(
            "403",
            "Forbidden",
            "The caller lacks a session (`no_session`, `session_expired`) or a role (`missing_role`), is `banned` by a \
             rate limit, or is a page of another site (`foreign_origin`, `foreign_host`).",
        )
    },
    Failure::new("408", "RequestTimeout", "The body did not arrive in time (`body_timeout`), so the call did not run."),
    Failure::new("413", "TooLarge", "The body or the query is over the server's bounds (`too_large`)."),
    Failure {
        needs_body: true,
        ..Failure::new("415", "UnsupportedMediaType", "The body is not JSON or a form in UTF-8, or is compressed.")
    },
    Failure {
        schema: "WrpcRateLimited",
        ..Failure::new(
            "429",
            "TooManyRequests",
            "A rate limit is used up (`rate_limited`) or is too small for this call (`cost_too_high`), or the caller \
             has too many calls in flight (`concurrency_limited`, or `too_many_calls`, which has no `retry-after`).",
        )
    },
    Failure::new("500", "InternalError", "The handler failed. The cause is in the server's log."),
    Failure::new(
        "503",
        "Unavailable",
        "The server cannot take the call now (`overloaded`, `queue_full`, `draining`, `sessions_unavailable`, \
         `limit_store_unavailable`).",
    ),
    Failure::new("504", "Timeout", "The call took too long (`timeout`, `queue_timeout`). The error's `code` is 408."),
    Failure::new("default", "Error", "An error of the application's own."),
];

pub(super) fn of(member: &Entry, route: Route, headers: Headers) -> Value {
    let reason = StatusCode::from_u16(route.status).ok().and_then(|status| status.canonical_reason());
    let mut success = json!({ "description": reason.unwrap_or("Success"), "headers": limit_headers(headers, false) });
    if route.verb != "HEAD" && !matches!(route.status, 204 | 205 | 304) {
        let result = member.types.value.clone().unwrap_or_else(|| json!({ "type": "null" }));
        success["content"] = json!({ "application/json": { "schema": result } });
    }
    let reads_body = !matches!(route.verb, "GET" | "HEAD");
    let failures = FAILURES.iter().filter(|failure| reads_body || !failure.needs_body).map(|failure| {
        let response = match route.verb {
            "HEAD" => without_body(failure, headers),
            _ => json!({ "$ref": format!("#/components/responses/{}", failure.name) }),
        };
        (failure.status.to_owned(), response)
    });
    let own = own_errors(member)
        .into_iter()
        .map(|(status, variants)| (status.as_str().to_owned(), own_response(status, &variants, route, headers)));
    let successes = match member.types.value.as_ref().and_then(Transfer::of) {
        Some(transfer) => transfers::responses(transfer, route, success),
        None => vec![(route.status.to_string(), success)],
    };
    failures.chain(own).chain(successes).collect()
}

/// Groups the schemas of a member's 4xx variants by status. A masked variant adds only its status.
fn own_errors(member: &Entry) -> BTreeMap<StatusCode, Vec<&Value>> {
    let mut by_status = BTreeMap::<_, Vec<_>>::new();
    for (code, schema) in member.types.errors.iter().flat_map(|error| &error.variants) {
        let status = StatusCode::from_u16(*code).map_or(StatusCode::INTERNAL_SERVER_ERROR, final_status);
        by_status.entry(status).or_default().extend(schema);
    }
    by_status.retain(|status, variants| !variants.is_empty() || shared(*status).is_none());
    by_status
}

/// The server, a hook or a transparent variant may answer with the same status, so the general schema stays an option.
fn own_response(status: StatusCode, variants: &[&Value], route: Route, headers: Headers) -> Value {
    let fallback = Failure::new("", "", status.canonical_reason().unwrap_or("Error"));
    let general = shared(status).unwrap_or(&fallback);
    let reasons = variants.iter().filter_map(|variant| {
        let reason = variant["properties"]["details"]["properties"]["reason"]["const"].as_str()?;
        let doc = variant["description"].as_str().map(|doc| format!(": {doc}")).unwrap_or_default();
        Some(format!("`{reason}`{doc}"))
    });
    let reasons: Vec<_> = reasons.collect();
    let mut response = without_body(general, headers);
    response["description"] =
        json::paragraphs([general.description].into_iter().chain(reasons.iter().map(String::as_str))).into();
    if route.verb != "HEAD" {
        let options: Value = variants.iter().copied().cloned().chain([schema(general.schema)]).collect();
        response["content"] = json!({ "application/json": { "schema": { "anyOf": options } } });
    }
    response
}

fn shared(status: StatusCode) -> Option<&'static Failure> {
    FAILURES.iter().find(|failure| failure.status == status.as_str())
}

fn schema(name: &str) -> Value {
    json!({ "$ref": format!("{COMPONENTS}{name}") })
}

/// The shared answers, with their headers and schemas.
pub(super) fn components(headers: Headers) -> Value {
    let responses = FAILURES.iter().map(|failure| {
        let mut response = without_body(failure, headers);
        response["content"] = json!({ "application/json": { "schema": schema(failure.schema) } });
        (failure.name, response)
    });
    // A handler's own error may have the same code, and any details.
    let with_details = |description: &str, properties: Value| {
        let details = json!({ "properties": { "details": { "properties": properties } } });
        json!({ "description": description, "allOf": [schema("WrpcError"), details] })
    };
    let code = "The HTTP status, except that 408 may be sent as 504, and 407, 421 and 425 are sent as 400.";
    let sent = [false, true].into_iter().flat_map(|refused| headers.sent(refused));
    json!({
        "responses": responses.collect::<Value>(),
        "headers": sent.map(|(name, header)| (name, limit_header(name, header))).collect::<Value>(),
        "schemas": {
            "WrpcError": {
                "type": "object",
                "required": ["message", "code"],
                "properties": {
                    "message": { "type": "string" },
                    "code": { "type": "integer", "minimum": 400, "maximum": 599, "description": code },
                    "details": {
                        "description": "Any JSON. In the framework's own errors, an object with a `reason`.",
                        "properties": { "reason": { "type": "string", "description": "A stable word to match on." } },
                    },
                    "requestId": { "type": "string", "description": "The call's id in the server's logs." },
                },
            },
            "WrpcInvalidArguments": with_details("An error that may name wrong arguments.", json!({
                "issues": {
                    "type": "array",
                    "items": {
                        "type": "object",
                        "required": ["message", "path"],
                        "properties": {
                            "message": { "type": "string" },
                            "path": {
                                "description": "Keys and indexes, from the argument object down.",
                                "type": "array",
                                "items": { "type": ["string", "integer"] },
                            },
                        },
                    },
                },
            })),
            "WrpcRateLimited": with_details("An error that may come from a rate limit.", json!({
                "retryAfterMs": { "type": "integer", "minimum": 0, "description": "How long to wait." },
                "limit": { "type": "integer", "minimum": 0 },
                "policy": { "type": "string", "description": "The name of the limit." },
            })),
        },
    })
}

fn without_body(failure: &Failure, headers: Headers) -> Value {
    let may_be_refusal = failure.schema == "WrpcRateLimited";
    json!({ "description": failure.description, "headers": limit_headers(headers, may_be_refusal) })
}

/// None of them is required: a call that met no limit has none.
fn limit_headers(headers: Headers, refused: bool) -> Map<String, Value> {
    let reference = |name| json!({ "$ref": format!("#/components/headers/{name}") });
    headers.sent(refused).map(|(name, _)| (name.into(), reference(name))).collect()
}

fn limit_header(name: &str, header: Header) -> Value {
    let (number, list) = (json!({ "type": "integer", "minimum": 0 }), json!({ "type": "string" }));
    let (description, schema) = match (name, header) {
        ("ratelimit-policy", _) => ("Each limit that the call met, with its quota and its window in seconds.", list),
        ("ratelimit", _) => ("What is left of each limit, and the seconds until quota comes back.", list),
        (_, Header::Limit) => ("The tightest limit that the call met.", number),
        (_, Header::Remaining) => ("What is left of that limit.", number),
        (_, Header::Reset) => ("The seconds until quota comes back.", number),
        (_, Header::RetryAfter) => ("The seconds to wait before the next attempt.", number),
    };
    json!({ "description": description, "schema": schema })
}
