//! Reads the input of `#[derive(ApiError)]`.

use heck::ToSnakeCase;
use proc_macro2::{Ident, TokenStream};
use syn::{
    Attribute, Data, DeriveInput, Fields, LitInt, Token,
    ext::IdentExt,
    parse::{ParseStream, Parser},
    parse_quote,
};

use super::{
    common, crate_path,
    names::{self, Case},
    options::{Options, Usage},
};
use crate::{
    error_model::{ApiError, Detail, ErrorKind, ErrorVariant},
    errors::Errors,
    tokens,
};

const TYPE_OPTIONS: &[Usage] = &[r#"rename_all = "camelCase""#, "crate = my_wrpc"];
const STATUS_OPTIONS: &[Usage] = &[r#"reason = "not_found""#];
const FIELD_OPTIONS: &[Usage] = &[r#"rename = "issueId""#, "skip"];

const STATUS_USAGE: &str = "`status` takes a number from 400 to 599, as in `#[status(404)]`, or `transparent`";

/// The reasons with which the server or a client can fail a call to any member. Clients act on some of them, as by
/// reopening a subscription after `draining`, and would take the others for the variant.
const RESERVED_REASONS: &str = "answer_dropped ask_failed ask_timeout banned batch_size broken_body cancelled \
    cannot_resume closed concurrency_limited cost_too_high disconnected draining duplicate_id interrupted \
    invalid_arguments invalid_attachments invalid_packet invalid_stream limit_store_unavailable \
    malformed_binary malformed_json misconfigured missing_role missing_upload needs_connection needs_download \
    needs_http no_session not_implemented overflow overloaded queue_full queue_timeout rate_limited room_name \
    session_expired sessions_unavailable timeout too_deep too_large too_many_calls too_many_connections too_many_rooms \
    too_many_subscriptions unexpected_part unexpected_value unknown_method unknown_packet unreachable wrong_kind \
    wrong_size";

/// What `#[status(..)]` begins with.
enum Status {
    Code(u16),
    Transparent,
}

pub(crate) fn api_error(input: DeriveInput, errors: &mut Errors) -> Option<ApiError> {
    let mut options = options_of(&input.attrs, "api_error", "`#[api_error]`", TYPE_OPTIONS, errors);
    let wrpc = options.read("crate", errors, crate_path).unwrap_or_else(|| parse_quote!(::wrpc));
    let case = options.read("rename_all", errors, Case::parse).unwrap_or_default();

    let name = &input.ident;
    let variants = match &input.data {
        Data::Enum(data) => {
            for attr in named(&input.attrs, "status") {
                errors.on(attr, "each variant has its own status; move this to the variants");
            }
            let read = |it: &syn::Variant| {
                let ident = &it.ident;
                for attr in named(&it.attrs, "api_error") {
                    errors.on(attr, "`#[api_error]` goes on the enum; a variant takes `#[status(..)]`");
                }
                let kind = kind(ident, &it.attrs, &it.fields, case, errors);
                ErrorVariant { path: parse_quote!(#name::#ident), doc: common::doc(&it.attrs), kind }
            };
            data.variants.iter().map(read).collect()
        }
        Data::Struct(data) => {
            let kind = kind(name, &input.attrs, &data.fields, case, errors);
            vec![ErrorVariant { path: parse_quote!(#name), doc: common::doc(&input.attrs), kind }]
        }
        Data::Union(data) => {
            errors.on(data.union_token, "a union cannot be an `ApiError`; write an enum");
            return None;
        }
    };
    check_reasons(&variants, errors);
    Some(ApiError { wrpc, name: input.ident, generics: input.generics, variants })
}

/// A variant whose status cannot be read becomes a 500, so that the code which uses the type still compiles.
fn kind(name: &Ident, attrs: &[Attribute], fields: &Fields, case: Case, errors: &mut Errors) -> ErrorKind {
    const STAND_IN: ErrorKind = ErrorKind::Masked { code: 500 };

    for attr in fields.iter().flat_map(|field| named(&field.attrs, "status").chain(named(&field.attrs, "api_error"))) {
        errors.on(attr, r#"a field takes only `#[serde(skip)]` or `#[serde(rename = "..")]`; remove this"#);
    }
    let mut given = named(attrs, "status");
    let Some(attr) = given.next() else {
        let advice = "add `#[status(404)]` or another 4xx to tell the caller, `#[status(500)]` to mask it, or \
                      `#[status(transparent)]` to pass on the error that it holds";
        errors.on(name, format!("`{name}` has no status; {advice}"));
        return STAND_IN;
    };
    given.for_each(|again| errors.on(again, "`#[status]` is given twice; keep one"));
    let Some((status, options)) = errors.keep(status(attr)) else { return STAND_IN };
    let reason = Options::parse(options, "`#[status]`", STATUS_OPTIONS, errors).read("reason", errors, names::explicit);

    let kind = match status {
        Status::Code(code @ ..500) => {
            let reason = reason.map_or_else(|| name.unraw().to_string().to_snake_case(), |reason| reason.value);
            let details = details(attrs, fields, case, errors);
            let borrows = details.iter().any(|it| tokens::find(&it.ty, &|token| token.to_string() == "&").is_some());
            let can_be_rebuilt = details.len() == fields.len() && !borrows;
            return ErrorKind::Public { code, reason, details, can_be_rebuilt };
        }
        Status::Code(code) => ErrorKind::Masked { code },
        Status::Transparent => match (fields.members().next(), fields.iter().next()) {
            (Some(member), Some(field)) if fields.len() == 1 => {
                ErrorKind::Transparent { member, ty: Box::new(field.ty.clone()) }
            }
            _ => {
                let advice = format!("give it exactly one field, as in `{name}(wrpc::Error)`");
                errors.on(name, format!("a transparent variant passes on the error that it holds; {advice}"));
                STAND_IN
            }
        },
    };
    if let Some(reason) = reason {
        errors.at(reason.span, "only a 4xx variant sends a reason of its own; remove `reason`");
    }
    kind
}

/// Returns the status, and the options that follow it.
fn status(attr: &Attribute) -> syn::Result<(Status, TokenStream)> {
    let read = |input: ParseStream<'_>| {
        let status = match input.parse::<Option<LitInt>>()? {
            Some(code) => code.base10_parse().ok().filter(|code| (400..600).contains(code)).map(Status::Code),
            None => (input.parse::<Ident>()? == "transparent").then_some(Status::Transparent),
        };
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
        Ok((status, input.parse()?))
    };
    match attr.meta.require_list().and_then(|list| read.parse2(list.tokens.clone())) {
        Ok((Some(status), options)) => Ok((status, options)),
        _ => Err(syn::Error::new_spanned(&attr.meta, STATUS_USAGE)),
    }
}

/// Returns the fields that the caller receives.
fn details(attrs: &[Attribute], fields: &Fields, case: Case, errors: &mut Errors) -> Vec<Detail> {
    // This is thiserror's attribute, with which the only field is the underlying error.
    let is_wrapper = named(attrs, "error").any(|attr| attr.parse_args::<Ident>().is_ok_and(|it| it == "transparent"));
    let mut details = Vec::<Detail>::new();
    for (field, member) in fields.iter().zip(fields.members()) {
        let is_marked = named(&field.attrs, "source").chain(named(&field.attrs, "from")).next().is_some();
        let is_source = is_wrapper || is_marked || field.ident.as_ref().is_some_and(|name| name == "source");
        let mut options = options_of(&field.attrs, "serde", "`#[serde]` on an error's field", FIELD_OPTIONS, errors);
        let renamed = options.read("rename", errors, |entry| entry.text()).map(|name| name.value);
        if options.flag("skip", errors) || is_source {
            continue;
        }
        let Some(key) = renamed.or_else(|| field.ident.as_ref().map(|name| case.apply(name))) else {
            let advice = "name it, as in `{ id: u64 }`, or keep it from the caller with `#[serde(skip)]`";
            errors.on(&field.ty, format!("this field needs a name to be sent in `details`; {advice}"));
            continue;
        };
        if key == "reason" || details.iter().any(|earlier| earlier.key == key) {
            let advice = r#"rename this field, or add `#[serde(rename = "..")]`"#;
            errors.on(&member, format!("`details.{key}` is already taken; {advice}"));
            continue;
        }
        details.push(Detail { member, ty: field.ty.clone(), key, doc: common::doc(&field.attrs) });
    }
    details
}

fn check_reasons(variants: &[ErrorVariant], errors: &mut Errors) {
    let mut taken = Vec::new();
    for variant in variants {
        let ErrorKind::Public { reason, .. } = &variant.kind else { continue };
        let (name, advice) = (variant.path.segments.last(), r#"choose another with `#[status(.., reason = "..")]`"#);
        if RESERVED_REASONS.split(' ').any(|reserved| reserved == reason) {
            errors.on(name, format!("wrpc's own errors have the reason `{reason}`; {advice}"));
        } else if taken.contains(&reason) {
            errors.on(name, format!("an earlier variant has the reason `{reason}`; {advice}"));
        }
        taken.push(reason);
    }
}

fn named<'a>(attrs: &'a [Attribute], name: &'a str) -> impl Iterator<Item = &'a Attribute> {
    attrs.iter().filter(move |attr| attr.path().is_ident(name))
}

/// Reads the options of all attributes with this name as one list.
fn options_of(attrs: &[Attribute], name: &str, owner: &str, known: &[Usage], errors: &mut Errors) -> Options {
    let mut tokens = TokenStream::new();
    for list in named(attrs, name).filter_map(|attr| errors.keep(attr.meta.require_list())) {
        let last = tokens.clone().into_iter().last();
        tokens.extend(last.filter(|last| last.to_string() != ",").map(|_| quote::quote!(,)));
        tokens.extend(list.tokens.clone());
    }
    Options::parse(tokens, owner, known, errors)
}
