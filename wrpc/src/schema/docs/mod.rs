//! Writes an API's documentation as one page, and serves it.

use axum::{response::Html, routing::get};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::header;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    Api,
    catalog::{Catalog, Entry},
    json,
    transfers::Transfer,
    typescript::Writer,
};
use crate::descriptor::{Access, Kind};

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

impl Api {
    /// Routes that serve browsable documentation at `path`, and the [OpenAPI document](Self::openapi) at
    /// `{path}/openapi.json`.
    ///
    /// The page shows every member and event with its types, route, access and limits, and has a form to call a
    /// procedure. It loads nothing from another host. Anyone can read it, unless you put a layer on these routes.
    ///
    /// ```
    /// # let (router, api) = (wrpc::Router::builder().build()?, wrpc::schema::Api::new("Shop", "1.0.0"));
    /// let server = wrpc::Server::new(router).routes(api.docs("/docs"));
    /// # Ok::<_, wrpc::BuildError>(())
    /// ```
    pub fn docs<S: Clone + Send + Sync + 'static>(&self, path: &str) -> axum::Router<S> {
        let path = format!("/{}", path.trim_matches('/'));
        let openapi_path = format!("{}/openapi.json", path.trim_end_matches('/'));
        let [style, script] = [STYLE, SCRIPT].map(|text| BASE64_STANDARD.encode(Sha256::digest(text)));
        let policy = format!(
            "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; connect-src *; \
             base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
        );
        let server = self.servers.first().map_or("/api", |url| url.trim_end_matches('/'));
        let page = Page { api: self, catalog: &self.catalog(), server }.write(&openapi_path);
        axum::Router::new()
            .route(&path, get(([(header::CONTENT_SECURITY_POLICY, policy)], Html(Bytes::from(page)))))
            .route(&openapi_path, get(([(header::CONTENT_TYPE, "application/json")], Bytes::from(self.openapi()))))
    }
}

struct Page<'a> {
    api: &'a Api,
    catalog: &'a Catalog,
    server: &'a str,
}

impl Page<'_> {
    fn write(&self, openapi_path: &str) -> String {
        let (title, version, openapi_path) = (escape(&self.api.title), escape(&self.api.version), escape(openapi_path));
        let introduction = prose(&self.api.description);
        let links: String =
            self.api.units.keys().map(|key| format!("<a href=\"#{0}/\">{0}</a>", escape(key))).collect();
        let units: String = self.api.units.iter().map(|(key, unit)| self.unit(key, unit.doc())).collect();
        let types = self.catalog.definitions.iter().map(|(name, schema)| {
            let doc = prose(schema["description"].as_str().unwrap_or_default());
            format!("<div id=\"{}\">{doc}{}</div>", escape(name), self.code(&Writer(self.catalog).alias(name, schema)))
        });
        let types: String = types.collect();
        format!(
            "<!doctype html><html lang=en><meta name=viewport content=\"width=device-width\"><title>{title}</title>\
             <style>{STYLE}</style>\
             <header><h1>{title} <small>{version}</small></h1>{introduction}\
             <nav>{links}<a href=\"#-types\">Types</a><a href=\"{openapi_path}\">OpenAPI</a></nav>\
             <label>Token <input id=-token autocomplete=off spellcheck=false \
             placeholder=\"Without one, calls use your cookie\"></label></header>\
             <main>{units}<section id=-types><h2>Types</h2>{types}</section></main>\
             <script type=module>{SCRIPT}</script></html>"
        )
    }

    fn unit(&self, key: &str, doc: &str) -> String {
        let members = self.catalog.members.iter().filter(|member| member.unit.key() == key);
        let members = members.filter_map(|member| self.member(member));
        let emitted = self.catalog.emitted.iter().filter(|it| it.name.split('/').next() == Some(key)).map(|event| {
            let body = prose(event.doc) + &self.code(&Writer(self.catalog).emitted(event));
            entry(event.name, "server event", "", &body)
        });
        let entries: String = members.chain(emitted).collect();
        format!("<section id=\"{0}/\"><h2>{0}</h2>{1}{entries}</section>", escape(key), prose(doc))
    }

    fn member(&self, member: &Entry) -> Option<String> {
        let descriptor = member.descriptor;
        let kind = match descriptor.kind() {
            Kind::Procedure => "procedure",
            Kind::Subscription => "subscription",
            Kind::Event => "client event",
            _ => return None,
        };
        let access = match (descriptor.role(), descriptor.access()) {
            (Some(role), _) => format!("Needs the role `{role}`."),
            (None, Access::Public) => "Anyone may call it.".into(),
            (None, _) => "Needs a session.".into(),
        };
        let deprecated = member.types.deprecated.then(|| "Deprecated.".into());
        let limits = member.limit_remarks();
        let facts = deprecated.into_iter().chain([access]).chain(limits);
        let facts: String = facts.map(|fact| format!("<li>{}</li>", inline(&fact))).collect();
        let (doc, types) = (prose(descriptor.doc()), self.code(&Writer(self.catalog).member(member)));
        let route = descriptor.route().map(|route| format!("{} {}{}", route.verb, self.server, route.path));
        let body = format!("{doc}<ul>{facts}</ul>{types}{}", self.form(member).unwrap_or_default());
        Some(entry(descriptor.method(), kind, &route.unwrap_or_default(), &body))
    }

    /// A form that calls a procedure, if its arguments and its result are JSON.
    fn form(&self, member: &Entry) -> Option<String> {
        let is_json =
            member.descriptor.body().is_none() && member.types.value.as_ref().and_then(Transfer::of).is_none();
        (member.descriptor.kind() == Kind::Procedure && is_json).then(|| {
            let action = escape(&format!("{}/{}", self.server, member.descriptor.method()));
            let args = escape(&format!("{:#}", self.blank(&member.types.arguments.schema, 4)));
            format!(
                "<form action=\"{action}\"><label>Arguments <textarea name=args spellcheck=false>{args}</textarea>\
                 </label><button>Call</button><output></output></form>"
            )
        })
    }

    /// A value of the schema's shape for the reader to fill in. `depth` ends the descent into a recursive type.
    fn blank(&self, schema: &Value, depth: u8) -> Value {
        let Some(depth) = depth.checked_sub(1) else { return Value::Null };
        let schema = self.catalog.referent(schema).map_or(schema, |(_, referent)| referent);
        if let Some(value) = schema.get("const").or(json::list(schema, "enum").first()) {
            return value.clone();
        }
        match json::types(schema).next() {
            Some("object") => json::entries(schema, "properties")
                .filter(|(name, _)| json::is_required(schema, name))
                .map(|(name, field)| (name.clone(), self.blank(field, depth)))
                .collect(),
            Some("array") => json!([]),
            Some("string") => json!(""),
            Some("boolean") => json!(false),
            Some("integer" | "number") => json!(0),
            _ => json::alternatives(schema).next().map_or(Value::Null, |first| self.blank(first, depth)),
        }
    }

    /// TypeScript, with its comments marked and the names of types linked.
    fn code(&self, text: &str) -> String {
        let is_separator = |it: char| !it.is_alphanumeric() && it != '_';
        let link = |piece: &str| match piece.trim_end_matches(is_separator) {
            name if self.catalog.definitions.contains_key(name) => {
                format!("<a href=\"#{name}\">{name}</a>{}", escape(&piece[name.len()..]))
            }
            _ => escape(piece),
        };
        let lines = text.split_inclusive('\n').map(|line| match line.trim_start().starts_with(['/', '*']) {
            true => format!("<i>{}</i>", escape(line)),
            false => line.split_inclusive(is_separator).map(link).collect(),
        });
        format!("<pre>{}</pre>", lines.collect::<String>())
    }
}

fn entry(name: &str, kind: &str, route: &str, body: &str) -> String {
    let (name, route) = (escape(name), escape(route));
    let summary = format!("<b>{name}</b> <small>{kind}</small> <code>{route}</code>");
    format!("<details id=\"{name}\"><summary>{summary}</summary>{body}</details>")
}

/// A doc comment as paragraphs.
fn prose(text: &str) -> String {
    text.split("\n\n").filter(|it| !it.trim().is_empty()).map(|it| format!("<p>{}</p>", inline(it))).collect()
}

/// Text in which backticks enclose code.
fn inline(text: &str) -> String {
    let is_code = [false, true].into_iter().cycle();
    let part = |(text, is_code)| if is_code { format!("<code>{}</code>", escape(text)) } else { escape(text) };
    text.split('`').zip(is_code).map(part).collect()
}

/// Makes text safe in an element, and in an attribute within double quotes.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;")
}
