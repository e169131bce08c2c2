//! Writes the OpenAPI document of the declared routes.

mod events;
mod fields;
mod request;
mod responses;
mod transfers;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::{
    Api,
    catalog::{Catalog, Entry},
    json::{self, described},
    names::COMPONENTS,
};
use crate::{
    descriptor::{Access, Kind, Route},
    limit::Policy,
};

pub(super) fn document(api: &Api, catalog: &Catalog) -> Value {
    let (mut paths, mut templates, mut tags) = (json!({}), BTreeMap::new(), BTreeMap::new());
    for (member, route) in catalog.members.iter().filter_map(|member| Some((member, member.descriptor.route()?))) {
        // Paths that differ only in the names of their parameters are one path to OpenAPI, so the first names them.
        let shape: Vec<_> = route.path.split('/').map(|it| parameter_in(it).map_or(it, |_| "{}")).collect();
        let template = *templates.entry(shape).or_insert(route.path);
        let slot = &mut paths[template.replace("{*", "{")][route.verb.to_lowercase()];
        let (earlier, method) = (&slot["operationId"], member.descriptor.method());
        assert!(earlier.is_null(), "the route `{} {}` of \"{method}\" clashes with {earlier}", route.verb, route.path);
        *slot = operation(api, catalog, member, route, template);
        tags.insert(member.unit.key(), described(json!({ "name": member.unit.key() }), member.unit.doc()));
    }

    let mut components = responses::components(api.headers);
    components["securitySchemes"] = security_schemes(api).collect();
    let mut document = json!({
        "openapi": "3.1.0",
        "info": described(json!({ "title": api.title, "version": api.version }), &api.description),
        "servers": match api.servers.as_slice() {
            [] => json!([{ "url": "/api" }]),
            urls => urls.iter().map(|url| json!({ "url": url })).collect(),
        },
        "tags": tags.into_values().collect::<Value>(),
        "paths": paths,
        "components": components,
    });
    let used = used_definitions(&mut document["paths"], catalog);
    json::keywords(&mut document["components"]["schemas"]).extend(used);
    document
}

fn operation(api: &Api, catalog: &Catalog, member: &Entry, route: Route, template: &str) -> Value {
    let descriptor = member.descriptor;
    let request = request::Request::new(catalog, member, route, template);
    let limits: Vec<_> = member.limits().collect();
    let roles: Vec<_> = descriptor.role().into_iter().collect();
    let anonymous = (descriptor.access() == Access::Public).then(|| json!({}));
    let signed_in = security_schemes(api).map(|(name, _)| json!({ name: roles }));

    let mut operation = json!({
        "operationId": descriptor.method(),
        "tags": [member.unit.key()],
        "security": anonymous.into_iter().chain(signed_in).collect::<Value>(),
        "responses": responses::of(member, route, api.headers),
    });
    let (summary, rest) = descriptor.doc().split_once("\n\n").unwrap_or((descriptor.doc(), ""));
    let role = descriptor.role().map(|role| format!("Needs the role `{role}`."));
    let link =
        route.cross_site_session.then(|| "A visitor who navigates here from another site has their session.".into());
    let form = route.cross_site_form.then(|| "Another site's form may post here, without the session.".into());
    let remarks = role.into_iter().chain(link).chain(form).chain(request.remark).chain(member.limit_remarks());
    let remarks: Vec<_> = remarks.collect();
    let optional = [
        ("summary", (!summary.is_empty()).then(|| summary.replace('\n', " ").into())),
        ("deprecated", member.types.deprecated.then_some(true.into())),
        ("parameters", (!request.parameters.is_empty()).then(|| request.parameters.into())),
        ("requestBody", request.body),
        ("x-rate-limits", (!limits.is_empty()).then(|| limits.into_iter().map(limit).collect())),
    ];
    json::keywords(&mut operation).extend(optional.into_iter().filter_map(|(key, value)| Some((key.into(), value?))));
    if descriptor.kind() == Kind::Subscription {
        events::describe(&mut operation, member);
    }
    described(operation, &json::paragraphs([rest].into_iter().chain(remarks.iter().map(String::as_str))))
}

/// The ways to present a session's token.
fn security_schemes(api: &Api) -> impl Iterator<Item = (&'static str, Value)> {
    let bearer = json!({ "type": "http", "scheme": "bearer", "description": "It wins over the cookie." });
    let cookie =
        json!({ "type": "apiKey", "in": "cookie", "name": api.cookie_name, "description": "Set by signing in." });
    let header = api.token_header.as_ref().map(|name| json!({ "type": "apiKey", "in": "header", "name": name }));
    [("bearer", bearer), ("cookie", cookie)].into_iter().chain(header.map(|header| ("header", header)))
}

fn limit(policy: &Policy) -> Value {
    let (limit, window) = (policy.rule().limit_u64(), policy.rule().window());
    if policy.is_concurrency() {
        return json!({ "concurrency": limit, "description": policy.to_string() });
    }
    let window = u64::try_from(window.as_millis()).unwrap_or(u64::MAX);
    json!({ "limit": limit, "windowMs": window, "description": policy.to_string() })
}

/// The definitions that `paths` refers to, directly or not.
fn used_definitions(paths: &mut Value, catalog: &Catalog) -> Map<String, Value> {
    let (mut used, mut wanted) = (Map::new(), BTreeSet::new());
    let collect = |value: &mut Value, wanted: &mut BTreeSet<String>| {
        json::visit_references(value, |target| wanted.extend(target.strip_prefix(COMPONENTS).map(String::from)));
    };
    collect(paths, &mut wanted);
    while let Some(name) = wanted.pop_first() {
        if let Some(mut schema) = catalog.definitions.get(&name).filter(|_| !used.contains_key(&name)).cloned() {
            collect(&mut schema, &mut wanted);
            used.insert(name, schema);
        }
    }
    used
}

/// What is between the braces, if this segment of a path is a parameter.
fn parameter_in(segment: &str) -> Option<&str> {
    segment.strip_prefix('{')?.strip_suffix('}')
}
