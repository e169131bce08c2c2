//! Describes a unit's members and events by their types.

use proc_macro2::{Span, TokenStream};
use quote::ToTokens;
use syn::{Expr, ExprLit, ExprPath, Lit, spanned::Spanned};

use super::{args, descriptor, guards, optional, shareable};
use crate::{
    model::{Bounds, Emitted, Form, Kind, Layout, Member, Param, Rule, RuleKind, Signature, Unit},
    tokens::bare_expr,
};

pub(super) fn schema(unit: &Unit) -> Option<TokenStream> {
    let (span, declarations) = declarations(unit)?;
    let (ty, generics) = (&unit.ty, shareable(&unit.generics));
    let (params, _, bounds) = generics.split_for_impl();
    let described = code! {
        #[automatically_derived]
        impl #params __wrpc::schema::Describe for #ty #bounds {
            fn describe(__declared: &mut __wrpc::schema::Declared) {
                #declarations
            }
        }
    };
    // Only wrpc knows whether its feature is on.
    Some(code_at!(span => __wrpc::with_schema! { #described }))
}

/// The span of the option `schema`, and the statements that describe the unit to `__declared`.
pub(super) fn declarations(unit: &Unit) -> Option<(Span, TokenStream)> {
    let span = unit.schema?;
    if let Some(contract) = unit.contract() {
        let describe =
            code_at!(span => __wrpc::schema::ContractSchema::describe(<Self as #contract>::__WRPC_SCHEMA, __declared););
        return Some((span, describe));
    }
    let members = unit.members.iter().filter(|it| it.in_schema).filter_map(|it| member(unit, it));
    Some((span, members.chain(unit.emits.iter().map(|event| emitted(unit, event))).collect()))
}

fn member(unit: &Unit, member: &Member) -> Option<TokenStream> {
    let signature = member.signature.as_ref()?;
    let span = signature.output.span();
    let (returned, item) = (code_at!(span => __returned), code_at!(span => __returned.wrpc_success().item()));
    // A subscription can fail when it opens and with any item. Nobody receives an event's error.
    let (value, fallible) = match member.kind {
        Kind::Subscription => (code_at!(span => #item.wrpc_success().wrpc_untracked()), vec![&returned, &item]),
        Kind::Procedure => (code_at!(span => #returned.wrpc_success()), vec![&returned]),
        _ => (code_at!(span => #returned.wrpc_success()), Vec::new()),
    };
    // A contract's method is never async, and takes a `Declaration` in the place of the context and extractors.
    let (count, is_async) = match unit.form {
        Form::Contract { .. } => (signature.params.len() + 1, false),
        _ => (signature.input_count(), signature.is_async),
    };
    let method = &member.method;
    let inputs = (0..=count).map(|_| code!(__wrpc::schema::absent()));
    let awaited = is_async.then(|| code_at!(span => .awaited()));
    let call = code_at!(span => __wrpc::schema::returned(|| Self::#method(#(#inputs),*)) #awaited);
    let guards = if fallible.is_empty() { Vec::new() } else { guards::error_types(unit, member, signature) };
    let errors = code_at!(span => #(#fallible.wrpc_error().wrpc_variants(),)* #(#guards.wrpc_variants(),)*);
    let types = code_at!(span => #value.wrpc_schema(), &[#errors]);

    let (name, arguments) = (format!("{}/{}", unit.key, member.name.value), arguments(signature));
    let (cfgs, deprecated) = (&member.cfgs, member.deprecated);
    let allowed = deprecated.then(|| code!(#[allow(deprecated)]));
    Some(code!(#cfgs #allowed {
        let #returned = #call;
        __declared.member(#name, #deprecated, |__generator| #arguments, #types);
    }))
}

fn emitted(unit: &Unit, event: &Emitted) -> TokenStream {
    let (name, data) = (format!("{}/{}", unit.key, event.name), schema_fn(&event.data));
    let answer = optional(event.answer.as_ref().map(schema_fn), Span::call_site());
    let docs = event.docs.iter().filter(|attr| attr.path().is_ident("doc"));
    let lines: Vec<_> = docs.filter_map(|attr| Some(attr.meta.require_name_value().ok()?.value.clone())).collect();
    let doc = descriptor::doc(&lines);
    code!(__declared.emitted(#name, #data, #answer) #doc;)
}

fn schema_fn(ty: &impl ToTokens) -> TokenStream {
    code_at!(ty.span() => __wrpc::schema::schema_fn::<#ty>())
}

fn arguments(signature: &Signature) -> TokenStream {
    let sent = signature.params.iter().filter(|it| option(it, "skip").or(option(it, "skip_deserializing")).is_none());
    sent.fold(code!(__wrpc::schema::Arguments::none()), |earlier, param| {
        let (span, decoded, function) = (param.written.span(), args::decoded_type(param, true), function(param));
        // What a function of the user's reads is not known, and rules are about what it makes.
        let (on_wire, rules) = match (&param.stand_in, &function) {
            (Some(stand_in), None) => (stand_in.to_token_stream(), &param.rules[..]),
            (Some(stand_in), Some(_)) => (stand_in.to_token_stream(), &[][..]),
            (None, Some(_)) => (code!(__wrpc::schema::Value), &[][..]),
            (None, None) => (decoded.clone(), &param.rules[..]),
        };
        let rules = rule_list(rules, signature);
        let rules = code!({ let __type = __wrpc::schema::Of::<#decoded>::new(); #rules });
        let may_be_absent = option(param, "default").map(|_| true).or(function.as_ref().map(|_| false));
        let function = function.unwrap_or_else(|| code_at!(span => __wrpc::serde::Deserialize::deserialize));
        let read = code_at!(span => |__probe| ::core::result::Result::<#decoded, _>::err(#function(__probe)));
        let schema_fn = schema_fn(&on_wire);
        match param.layout {
            Layout::Whole => code!(__wrpc::schema::Arguments::whole(__generator, #schema_fn, #read, #rules)),
            Layout::Body => earlier,
            Layout::Flattened => code_at!(span => #earlier.flattened::<#on_wire>(__generator)),
            Layout::Field => {
                let (name, optional, description) =
                    (&param.name, optional(may_be_absent, span), optional(param.description.as_ref(), span));
                code!(#earlier.named(__generator, __wrpc::schema::Parameter {
                    name: #name, schema: #schema_fn, read: #read, optional: #optional, description: #description,
                    rules: #rules,
                }))
            }
        }
    })
}

fn option<'a>(param: &'a Param, name: &str) -> Option<&'a syn::Meta> {
    param.serde.iter().find(|option| option.path().is_ident(name))
}

/// The function that `#[serde(with)]` or `#[serde(deserialize_with)]` names.
fn function(param: &Param) -> Option<TokenStream> {
    let path = |name| match bare_expr(&option(param, name)?.require_name_value().ok()?.value) {
        Expr::Lit(ExprLit { lit: Lit::Str(path), .. }) => path.parse::<ExprPath>().ok(),
        _ => None,
    };
    path("deserialize_with").map(|path| code!(#path)).or_else(|| path("with").map(|path| code!(#path::deserialize)))
}

/// The rules for a value whose type is in `__type`.
fn rule_list(rules: &[Rule], signature: &Signature) -> TokenStream {
    let rules = rules.iter().filter_map(|it| rule(it, signature));
    code!(::core::convert::From::from([#(#rules),*]))
}

fn rule(rule: &Rule, signature: &Signature) -> Option<TokenStream> {
    let span = rule.span;
    let bounds = |Bounds { min, max }: &Bounds| [min, max].map(|bound| optional(bound.as_ref(), span));
    let variant = match &rule.kind {
        RuleKind::Plain(name) if name == "required" => code!(Required),
        RuleKind::Plain(name) => code!(Plain(::core::stringify!(#name))),
        RuleKind::Ip("V4") => code!(Plain("ipv4")),
        RuleKind::Ip("V6") => code!(Plain("ipv6")),
        RuleKind::Ip(_) => code!(Plain("ip")),
        RuleKind::Length { mode, bounds: of_length } => {
            let [min, max] = bounds(of_length);
            code!(Length(::core::stringify!(#mode), #min, #max))
        }
        RuleKind::Text(name, text) => code!(Text(::core::stringify!(#name), __wrpc::schema::text(&#text))),
        RuleKind::Regex(regex) => code!(Pattern(__wrpc::schema::text(#regex))),
        RuleKind::Matcher(matcher) => {
            code!(Pattern(__wrpc::schema::text(__wrpc::garde::rules::AsStr::as_str(&#matcher))))
        }
        RuleKind::Matches(other) => {
            let name = &signature.params[signature.position_of(other)?].name;
            code!(Matches(#name))
        }
        RuleKind::Range(of_range) => {
            let [min, max] = bounds(of_range);
            return Some(code!(__type.range(#min, #max)));
        }
        RuleKind::Inner(inner) => {
            let inner = rule_list(inner, signature);
            return Some(code!(__type.inner(|__type| #inner)));
        }
        RuleKind::Custom(_) | RuleKind::Dive(_) | RuleKind::If(..) => return None,
    };
    Some(code!(__wrpc::schema::Rule::#variant))
}
