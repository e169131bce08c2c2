//! The options that both a unit and its members take.

use syn::{Attribute, Expr, parse_quote};

use super::{
    function, limit,
    options::{Entry, Options, Usage},
};
use crate::{
    errors::Errors,
    model::{Access, Common, Hook, Kind, Meta},
    tokens::bare_expr,
};

pub(super) const OPTIONS: &[Usage] = &[
    r#"access = "public""#,
    r#"role = "admin""#,
    r#"rate_limit(limit = 5, window = "60s")"#,
    r#"concurrency_limit(limit = 2, key = "user")"#,
    "hooks(on_request = audit)",
    "meta(tier = \"gold\")",
    "guard = member_of(org)",
];

const HOOKS: &[Usage] = &[
    "on_connect = greet",
    "on_request = audit",
    "pre_validation = load_tenant",
    "pre_handler = check_plan",
    "around = transaction",
    "on_response = record",
    "on_error = record",
    "on_subscribe = count_in",
    "on_unsubscribe = count_out",
    "on_disconnect = forget",
];

/// `kind` is that of the member, or `None` for the unit.
pub(super) fn common(options: &mut Options, kind: Option<Kind>, errors: &mut Errors) -> Common {
    let access = options
        .read("access", errors, |entry| entry.choice(&[("public", Access::Public), ("session", Access::Session)]));
    let role = options.read("role", errors, |entry| {
        entry.text().and_then(|role| if role.value.is_empty() { Err(entry.wrong("cannot be empty")) } else { Ok(role) })
    });
    let mut common = Common { access, role, ..Common::default() };
    for entry in options.take_all("rate_limit") {
        limit::rate_limit(&entry, &mut common, errors);
    }
    for entry in options.take_all("concurrency_limit") {
        limit::concurrency_limit(&entry, &mut common, errors);
    }
    common.limits_incomplete |= !options.lacks("rate_limit") || !options.lacks("concurrency_limit");
    for entry in options.take_all("guard") {
        common.guards.extend(errors.keep(function::of_option(&entry)));
    }
    for entry in options.take_all("hooks") {
        common.hooks.extend(hooks(&entry, kind, errors));
    }
    for entry in options.take_all("meta") {
        meta(&entry, &mut common.meta, errors);
    }
    common
}

/// The lines of a doc comment: literals, or macro calls such as `include_str!`.
pub(super) fn doc(attrs: &[Attribute]) -> Vec<Expr> {
    let line = |attr: &Attribute| match &attr.meta {
        syn::Meta::NameValue(pair) if pair.path.is_ident("doc") => Some(pair.value.clone()),
        _ => None,
    };
    attrs.iter().filter_map(line).collect()
}

fn hooks(entry: &Entry, kind: Option<Kind>, errors: &mut Errors) -> Vec<Hook> {
    let Some(tokens) = errors.keep(entry.list()) else { return Vec::new() };
    let given = Options::parse(tokens, "`hooks`", HOOKS, errors).rest();
    given.filter_map(|entry| errors.keep(hook(&entry, kind))).collect()
}

fn hook(entry: &Entry, kind: Option<Kind>) -> syn::Result<Hook> {
    let phase = entry.name();
    let message = match (phase, kind) {
        ("on_connect" | "on_disconnect", Some(_)) => {
            format!("`{phase}` is about a connection, not a call; move it to `#[unit(hooks(..))]`")
        }
        ("on_subscribe" | "on_unsubscribe", Some(kind)) if kind != Kind::Subscription => {
            format!("`{phase}` would never run for this {kind}; move it to a `#[subscription]` or to the unit")
        }
        _ => return Ok(Hook { phase: entry.key.clone(), function: entry.function()? }),
    };
    Err(syn::Error::new(entry.span(), message))
}

fn meta(entry: &Entry, pairs: &mut Vec<(String, Meta)>, errors: &mut Errors) {
    let Some(tokens) = errors.keep(entry.list()) else { return };
    for pair in Options::free(tokens, r#"tier = "gold""#, errors).rest() {
        let name = pair.name();
        if pairs.iter().any(|(earlier, _)| earlier == name) {
            errors.at(pair.span(), format!("`{name}` is given twice; keep one"));
            continue;
        }
        let value = match pair.expr() {
            Ok(value) => meta_value(value),
            Err(_) if pair.is_flag() => Meta::Value(parse_quote!(true)),
            Err(_) => {
                let mut inner = Vec::new();
                meta(&pair, &mut inner, errors);
                Meta::Map(inner)
            }
        };
        pairs.push((name.to_owned(), value));
    }
}

fn meta_value(expr: &Expr) -> Meta {
    match bare_expr(expr) {
        Expr::Array(list) => Meta::List(list.elems.iter().map(meta_value).collect()),
        value => Meta::Value(value.clone()),
    }
}
