//! The constant table that describes a unit and its members.

use proc_macro2::{Span, TokenStream};
use quote::ToTokens;
use syn::{Expr, Lit, spanned::Spanned};

use super::{args, contract, duration, guards, ident, number, optional, policy};
use crate::{
    model::{Common, Consumer, Hook, Kind, Member, Meta, Queue, Route, Segment, Signature, Unit},
    tokens::bare_expr,
};

/// How many calls wait in a `queue(..)` that gives no `size`.
const QUEUE_SIZE: usize = 1000;
/// The `max_upload` of a procedure that gives none.
const MAX_UPLOAD: u64 = 10 << 20;

/// The unit's descriptor, without its members.
pub(super) fn unit(unit: &Unit) -> TokenStream {
    if unit.contract().is_some() {
        let declared = code!(__WRPC_CONTRACT);
        let common = common(&unit.common, Some(&declared));
        return code!(#declared #common);
    }
    let (key, location) = (&unit.key, location(unit.ty.span()));
    let (doc, common) = (doc(&unit.doc), common(&unit.common, None));
    let three_part_args = unit.three_part_args.then(|| code!(.with_three_part_args()));
    let emits = (!unit.emits.is_empty()).then(|| code!(.with_emits()));
    code!(__wrpc::UnitDescriptor::new(#key, #location, &[]) #doc #common #three_part_args #emits)
}

/// In an implementation, this adds to the descriptor that the contract declares.
pub(super) fn member(unit: &Unit, member: &Member, signature: &Signature) -> TokenStream {
    let (method, location) = (format!("{}/{}", unit.key, member.name.value), location(member.method.span()));
    let kind = ident(match member.kind {
        Kind::Procedure => "Procedure",
        Kind::Subscription => "Subscription",
        Kind::Event => "Event",
        Kind::Consumer => "Consumer",
    });
    // A message has no session to check.
    let is_public = unit.is_public(member) || member.kind == Kind::Consumer;
    let role = member.common.role.as_ref().or(unit.common.role.as_ref()).filter(|_| !is_public).map(|role| &role.value);
    let inherits_off = unit.common.limits_off.is_some() && member.common.limits.is_empty();

    let declared = contract::declared(unit, member).map(|it| code!(#it.descriptor));
    let setters = [
        doc(&member.doc).filter(|_| declared.is_none()),
        Some(common(&member.common, declared.as_ref())),
        guards::describe(unit, member, signature),
        is_public.then(|| code!(.with_access(__wrpc::Access::Public))),
        role.map(|role| code!(.with_role(#role))),
        (member.common.limits_off.is_some() || inherits_off).then(|| code!(.with_limits_off())),
        member.route.as_ref().map(|it| route(it, signature)),
        body(member, signature).filter(|_| declared.is_none()),
        member.timeout.map(duration).map(|timeout| code!(.with_timeout(#timeout))),
        member.queue.as_ref().map(queue),
        member.consumer.as_ref().map(consumer).map(|consumer| code!(.with_consumer(#consumer))),
        member.abort_on_cancel.then(|| code!(.with_abort_on_cancel())),
        member.max_open.as_ref().map(number).map(|max| code!(.with_max_open(#max))),
        meta(&unit.common.meta, &member.common.meta),
    ];
    let base = declared.unwrap_or_else(|| code!(__wrpc::Descriptor::new(#method, __wrpc::Kind::#kind, #location)));
    code!(#base #(#setters)*)
}

/// The setters that both kinds of descriptor have. The limits follow those of the `declared` descriptor.
fn common(common: &Common, declared: Option<&TokenStream>) -> TokenStream {
    let limits = common.all_limits().map(policy::limit);
    let limits = common.all_limits().next().is_some().then(|| match declared {
        Some(declared) => {
            code!(.with_limits(__wrpc::Limits::as_slice(const { &__wrpc::Limits::join(#declared.limits(), &[#(#limits),*]) })))
        }
        None => code!(.with_limits(&[#(#limits),*])),
    });
    let hooks = common.hooks.iter().map(|Hook { phase, function }| code!(.#phase(#function)));
    let hooks = (!common.hooks.is_empty()).then(|| code!(.with_hooks(|| __wrpc::Hooks::new() #(#hooks)*)));
    code!(#limits #hooks)
}

fn location(span: Span) -> String {
    // Unit tests run outside the compiler, where a span has no place.
    if !proc_macro::is_available() {
        return String::new();
    }
    let span = span.unwrap();
    format!("{}:{}", span.file(), span.line())
}

/// A doc comment as its reader sees it, without the space after each `///`.
pub(super) fn doc(lines: &[Expr]) -> Option<TokenStream> {
    let literal = |line: &Expr| match bare_expr(line) {
        Expr::Lit(syn::ExprLit { lit: Lit::Str(line), .. }) => {
            let line = line.value();
            Some(line.strip_prefix(' ').unwrap_or(&line).to_owned())
        }
        _ => None,
    };
    let text = match lines.iter().map(literal).collect::<Option<Vec<_>>>() {
        Some(lines) if lines.is_empty() => return None,
        Some(lines) => lines.join("\n").trim().to_token_stream(),
        None => {
            let lines = lines.iter().map(|line| literal(line).map_or_else(|| code!(#line), |line| code!(#line)));
            code!(::core::concat!(#(#lines, "\n"),*).trim_ascii())
        }
    };
    Some(code!(.with_doc(#text)))
}

fn route(route: &Route, signature: &Signature) -> TokenStream {
    let key = |name: &String| signature.position(name).map_or(name, |index| &signature.params[index].name).clone();
    let segment = |segment: &Segment| match segment {
        Segment::Literal(text) => text.clone(),
        Segment::Param(name) => format!("{{{}}}", key(name)),
        Segment::Rest(name) => format!("{{*{}}}", key(name)),
    };
    let path = format!("/{}", route.segments.iter().map(segment).collect::<Vec<_>>().join("/"));
    let (verb, status) = (route.verb, route.status.unwrap_or(200));
    let session = route.cross_site_session.map(|_| code!(.with_cross_site_session()));
    let form = route.cross_site_form.map(|_| code!(.with_cross_site_form()));
    code!(.with_route(__wrpc::Route::new(#verb, #path, #status) #session #form))
}

fn body(member: &Member, signature: &Signature) -> Option<TokenStream> {
    let param = signature.body()?;
    let (key, ty) = (&param.name, args::decoded_type(param, true));
    let kind = code_at!(param.written.span() => <#ty as __wrpc::FromUpload>::KIND);
    let max_size = member.max_upload.as_ref().map_or(MAX_UPLOAD, |max| max.value);
    Some(code!(.with_body(__wrpc::BodyParam::new(#key, #kind, #max_size))))
}

pub(super) fn consumer(consumer: &Consumer) -> TokenStream {
    let numbers = consumer.numbers.iter().map(|(name, value)| (name, number(value)));
    let waits = consumer.waits.iter().map(|(name, wait, _)| (name, duration(*wait)));
    let (setters, values): (Vec<_>, Vec<_>) =
        numbers.chain(waits).map(|(name, value)| (ident(&format!("with_{name}")), value)).unzip();
    let queue = &consumer.queue.value;
    code!(__wrpc::Consumer::new(#queue) #(.#setters(#values))*)
}

fn queue(queue: &Queue) -> TokenStream {
    let concurrency = number(&queue.concurrency);
    let size = queue.size.as_ref().map_or_else(|| code!(#QUEUE_SIZE), number);
    let timeout = optional(queue.timeout.map(duration), Span::call_site());
    code!(.with_queue(__wrpc::QueueLimits { concurrency: #concurrency, size: #size, timeout: #timeout }))
}

/// The member's own keys, and those of the unit that it does not replace.
fn meta(of_unit: &[(String, Meta)], own: &[(String, Meta)]) -> Option<TokenStream> {
    let inherited = of_unit.iter().filter(|(key, _)| own.iter().all(|(own, _)| own != key));
    let entries = meta_entries(inherited.chain(own));
    (!of_unit.is_empty() || !own.is_empty()).then(|| code!(.with_meta(#entries)))
}

fn meta_entries<'a>(entries: impl Iterator<Item = &'a (String, Meta)>) -> TokenStream {
    let (keys, values): (Vec<_>, Vec<_>) = entries.map(|(key, value)| (key, meta_value(value))).unzip();
    code!(&[#((#keys, #values)),*])
}

fn meta_value(meta: &Meta) -> TokenStream {
    match meta {
        Meta::Value(value) => match unsigned_literal(value) {
            Some(Lit::Int(int)) if int.suffix().is_empty() => code!(__wrpc::Meta::Int(#value)),
            Some(Lit::Float(float)) if float.suffix().is_empty() => code!(__wrpc::Meta::Float(#value)),
            _ => code_at!(value.span() => __wrpc::MetaValue(#value).into_meta()),
        },
        Meta::List(values) => {
            let values = values.iter().map(meta_value);
            code!(__wrpc::Meta::List(&[#(#values),*]))
        }
        Meta::Map(entries) => {
            let entries = meta_entries(entries.iter());
            code!(__wrpc::Meta::Map(#entries))
        }
    }
}

/// The literal of `1` and of `-1`.
fn unsigned_literal(expr: &Expr) -> Option<&Lit> {
    match bare_expr(expr) {
        Expr::Lit(literal) => Some(&literal.lit),
        Expr::Unary(signed) => unsigned_literal(&signed.expr),
        _ => None,
    }
}
