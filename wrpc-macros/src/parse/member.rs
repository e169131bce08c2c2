//! `#[procedure]`, `#[subscription]`, `#[event]` and `#[consumer]`.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{Attribute, FnArg, Meta};

use super::{
    block::Method,
    client, common, consumer, contract,
    names::{self, Case},
    options::{Entry, Options, Usage, name_of, spanned},
    route, schema,
    signature::{self, ARGUMENT_HELPERS},
};
use crate::{
    errors::Errors,
    model::{Form, Kind, Member, Queue},
    tokens,
};

/// The options beside the common ones, and the kinds of member that take each.
const OPTIONS: &[(Usage, &[Kind])] = &[
    (r#"name = "login""#, &Kind::ALL),
    (r#"http = "POST /login""#, &[Kind::Procedure, Kind::Subscription]),
    ("status = 201", &[Kind::Procedure]),
    (r#"max_upload = "1GiB""#, &[Kind::Procedure]),
    ("cross_site_session", &[Kind::Procedure]),
    ("cross_site_form", &[Kind::Procedure]),
    (r#"timeout = "5s""#, &[Kind::Procedure, Kind::Event, Kind::Consumer]),
    ("queue(concurrency = 4)", &[Kind::Procedure, Kind::Event]),
    ("blocking", &[Kind::Procedure, Kind::Event, Kind::Consumer]),
    ("abort_on_cancel", &[Kind::Procedure]),
    ("schema(skip)", schema::KINDS),
    ("max_open = 3", &[Kind::Subscription]),
    (consumer::QUEUE, &[Kind::Consumer]),
    ("concurrency = 16", &[Kind::Consumer]),
    ("prefetch = 16", &[Kind::Consumer]),
    ("attempts = 5", &[Kind::Consumer]),
    (r#"backoff = "1s""#, &[Kind::Consumer]),
    (r#"max_backoff = "60s""#, &[Kind::Consumer]),
    ("client(skip)", &[Kind::Procedure, Kind::Subscription, Kind::Event]),
];

/// Reads a method and removes its helper attributes. `None` for an ordinary method.
pub(super) fn member(method: &mut Method, case: Case, form: &Form, errors: &mut Errors) -> Option<Member> {
    let member = marker(method, errors).map(|(kind, options)| read(kind, options, method, case, form, errors));
    if member.is_none() {
        contract::refuse_plain_method(method, form, errors);
    }
    strip(method);
    member
}

/// Removes the attributes that the compiler would not know.
pub(super) fn strip(method: &mut Method) {
    method.attrs.retain(|attr| !is_helper(attr));
    for input in &mut method.signature.inputs {
        if let FnArg::Typed(input) = input {
            input.attrs.retain(|attr| !is_param_helper(attr));
        }
    }
}

/// As [`strip`], for any item.
pub(crate) fn without_helpers(item: TokenStream) -> TokenStream {
    let Ok(mut method) = syn::parse2::<Method>(item.clone()) else { return item };
    strip(&mut method);
    method.into_token_stream()
}

/// Finds the attribute that makes `method` a member, and gives its options.
fn marker(method: &Method, errors: &mut Errors) -> Option<(Kind, TokenStream)> {
    let before = errors.count();
    for attr in &method.attrs {
        if let Some(name) = stray_limit(attr) {
            errors.on(attr.path(), format!("`{name}` is an option of the member: write `#[procedure({name}(..))]`"));
        } else if let Some(marker) = conditional_marker(attr) {
            errors.on(&marker, format!("`#[{marker}]` cannot be inside `cfg_attr`; put a `#[cfg]` on the method"));
        }
    }
    let mut markers = method.attrs.iter().filter_map(|attr| Some((kind_of(attr)?, attr)));
    let Some((kind, attr)) = markers.next() else {
        let typed = method.signature.inputs.iter().filter_map(|input| match input {
            FnArg::Typed(input) => Some(input),
            FnArg::Receiver(_) => None,
        });
        let helper = typed.flat_map(|input| &input.attrs).find(|attr| is_param_helper(attr));
        if let Some(helper) = helper.filter(|_| errors.count() == before) {
            errors.on(helper, "this applies to a member's arguments; mark the method `#[procedure]`, or remove it");
        }
        return None;
    };
    for (_, extra) in markers {
        errors.on(
            extra.path(),
            format!("this method is already marked `#[{kind}]`; put all its options in that attribute"),
        );
    }
    let options = match &attr.meta {
        Meta::Path(_) => TokenStream::new(),
        Meta::List(list) => list.tokens.clone(),
        Meta::NameValue(pair) => {
            errors.on(pair, format!(r#"options go in parentheses, as in `#[{kind}(name = "login")]`"#));
            TokenStream::new()
        }
    };
    Some((kind, options))
}

fn read(kind: Kind, options: TokenStream, method: &Method, case: Case, form: &Form, errors: &mut Errors) -> Member {
    let mut options = options_of(kind, options, errors);
    contract::refuse_options(&mut options, form, Some(kind), errors);
    let ident = &method.signature.ident;
    let name = options.read("name", errors, names::explicit).unwrap_or_else(|| spanned(case.apply(ident), ident));
    let common = common::common(&mut options, Some(kind), errors);
    let route = route::route(&mut options, errors);
    let timeout = options.read("timeout", errors, Entry::duration);
    let (queue, consumer) = match kind {
        Kind::Consumer => (None, consumer::consumer(&mut options, ident, errors)),
        _ => (options.take("queue", errors).and_then(|entry| queue(&entry, errors)), None),
    };
    let max_open = options.read("max_open", errors, Entry::positive_number);
    let max_upload = options.read("max_upload", errors, Entry::size);
    let in_schema = schema::includes(kind, &mut options, errors);
    let mut blocking = options.read("blocking", errors, |entry| entry.flag().map(|()| entry.span()));
    let abort_on_cancel = options.read("abort_on_cancel", errors, |entry| entry.flag().map(|()| entry.span()));
    let client = client::returns(&mut options, kind, &method.signature, errors);
    let signature = signature::signature(kind, &method.signature, case, errors);

    if let Some(blocking) = blocking.take_if(|_| signature.as_ref().is_some_and(|signature| signature.is_async)) {
        errors.at(blocking, "`blocking` runs a plain `fn` on a thread of its own; remove either it or `async`");
    }
    if let Some(abort) = abort_on_cancel.filter(|_| blocking.is_some()) {
        errors.at(abort, "a `blocking` method cannot be stopped midway; remove this, and check `cx.is_cancelled()`");
    }

    let cfgs = method.attrs.iter().filter(|attr| attr.path().is_ident("cfg"));
    Member {
        kind,
        method: ident.clone(),
        name,
        doc: common::doc(&method.attrs),
        cfgs: quote!(#(#cfgs)*),
        deprecated: method.attrs.iter().any(|attr| attr.path().is_ident("deprecated")),
        in_schema,
        extent: (method.attrs.first().map_or(ident.span(), |attr| attr.pound_token.span), method.body.span()),
        common,
        route,
        timeout,
        queue,
        consumer,
        max_open,
        max_upload,
        blocking: blocking.is_some(),
        abort_on_cancel: abort_on_cancel.is_some(),
        client,
        signature,
        declaration: contract::declaration(kind, method, form, errors),
    }
}

fn options_of(kind: Kind, tokens: TokenStream, errors: &mut Errors) -> Options {
    let mut options = Options::free(tokens, common::OPTIONS[0], errors);
    let mut known = common::OPTIONS.to_vec();
    known.extend(OPTIONS.iter().filter(|(_, kinds)| kinds.contains(&kind)).map(|(usage, _)| usage));
    if kind == Kind::Consumer {
        consumer::refuse_access(&mut options, &mut known, errors);
    }
    // `queue` means one thing to a consumer and another to the rest.
    for (usage, kinds) in OPTIONS.iter().filter(|(usage, _)| known.iter().all(|own| name_of(own) != name_of(usage))) {
        for entry in options.take_all(name_of(usage)) {
            let message = match entry.name() {
                "http" => "a route answers a request, so it needs a `#[procedure]` or a `#[subscription]`".to_owned(),
                name => format!("`{name}` is an option of `#[{}]`, not of `#[{kind}]`", kinds[0]),
            };
            errors.at(entry.span(), format!("{message}; remove it"));
        }
    }
    for entry in ["limit", "window"].into_iter().flat_map(|name| options.take_all(name)) {
        errors.at(entry.span(), format!("`{}` goes inside `{}`", entry.name(), common::OPTIONS[2]));
    }
    options.restrict(&format!("`#[{kind}]`"), &known, errors)
}

fn queue(entry: &Entry, errors: &mut Errors) -> Option<Queue> {
    let known = ["concurrency = 4", "size = 100", r#"timeout = "5s""#];
    let mut options = Options::parse(errors.keep(entry.list())?, "`queue`", &known, errors);
    if options.lacks("concurrency") {
        errors.push(entry.wrong("must say how many calls may run at once"));
    }
    let concurrency = options.read("concurrency", errors, Entry::positive_number);
    let size = options.read("size", errors, Entry::number);
    let timeout = options.read("timeout", errors, Entry::duration);
    Some(Queue { concurrency: concurrency?, size, timeout })
}

/// Recognises `#[procedure]` and `#[wrpc::procedure]` alike.
fn kind_of(attr: &Attribute) -> Option<Kind> {
    kind_named(&attr.path().segments.last()?.ident)
}

fn kind_named(name: &Ident) -> Option<Kind> {
    Kind::ALL.into_iter().find(|kind| name == kind.attribute())
}

/// The `procedure` of `#[cfg_attr(.., procedure)]`, which the compiler would expand only after `#[unit]` has run.
fn conditional_marker(attr: &Attribute) -> Option<TokenTree> {
    let is_marker = |token: &TokenTree| matches!(token, TokenTree::Ident(name) if kind_named(name).is_some());
    let list = attr.meta.require_list().ok().filter(|list| list.path.is_ident("cfg_attr"))?;
    let outermost = list.tokens.clone().into_iter().filter(|token| !matches!(token, TokenTree::Group(_)));
    tokens::find(outermost.skip(1).collect::<TokenStream>(), &is_marker)
}

/// Whether an attribute of a method is for this macro.
pub(super) fn is_helper(attr: &Attribute) -> bool {
    kind_of(attr).is_some() || stray_limit(attr).is_some() || conditional_marker(attr).is_some()
}

fn stray_limit(attr: &Attribute) -> Option<&'static str> {
    ["rate_limit", "concurrency_limit"].into_iter().find(|name| attr.path().is_ident(name))
}

fn is_param_helper(attr: &Attribute) -> bool {
    attr.path().is_ident("extract") || ARGUMENT_HELPERS.iter().any(|helper| attr.path().is_ident(helper))
}
