//! Has the compiler check the constants whose values the macro cannot see.
//!
//! They are free `const _` items, since `cargo check` evaluates nothing inside a generic impl.

use proc_macro2::{Span, TokenStream, TokenTree};
use syn::{GenericParam, spanned::Spanned};

use super::{contract, policy::limit as value_of};
use crate::{
    model::{Common, Cost, Key, Kind, Limit, Member, Policy, Unit},
    tokens,
};

pub(super) fn unit(unit: &Unit) -> TokenStream {
    let of_unit = limits(&unit.common).filter_map(|assertion| item(unit, &assertion));
    let of_members = unit.members.iter().flat_map(|member| {
        let assertions = limits(&member.common).chain(public(unit, member)).chain(sizes(member));
        let assertions = assertions.chain(consumer(unit, member)).chain(against_contract(unit, member));
        let cfgs = &member.cfgs;
        assertions.filter_map(|assertion| item(unit, &assertion)).map(move |item| code!(#cfgs #item))
    });
    of_unit.chain(of_members).collect()
}

/// Compares a generic implementation with its contract. This goes in a function, which is checked when it is used.
pub(super) fn generic_implementation(unit: &Unit) -> TokenStream {
    let members = unit.members.iter().filter(|_| !unit.generics.params.is_empty());
    let checked = members.flat_map(|member| {
        let cfgs = &member.cfgs;
        against_contract(unit, member).into_iter().map(move |assertion| code!(#cfgs let () = const { #assertion };))
    });
    checked.collect()
}

/// The checks of a member that only its contract can make.
fn against_contract(unit: &Unit, member: &Member) -> Vec<TokenStream> {
    let (Some(declared), Some(signature)) = (contract::declared(unit, member), &member.signature) else {
        return Vec::new();
    };
    let outline = contract::outline(member, signature);
    let added: Vec<_> = unit.limits_of(member).map(value_of).collect();
    let limits = (!added.is_empty()).then(|| code!(#declared.mistake_in_limits(&__WRPC_CONTRACT, &[#(#added),*])));
    let mistakes = [code!(#declared.mistake_in_outline(#outline))].into_iter().chain(limits);
    mistakes.map(|mistake| refuse(member.method.span(), &mistake)).collect()
}

/// Checks `value`, which is `policy` as an expression, unless parsing has already judged all of it.
pub(super) fn policy(policy: &Policy, value: &TokenStream) -> Option<TokenStream> {
    let cost = policy.cost.as_ref().and_then(|cost| if let Cost::Fixed(cost) = cost { Some(cost) } else { None });
    let numbers = [cost, Some(&policy.limit), policy.burst.as_ref(), policy.ban.as_ref()];
    let constant = numbers.into_iter().flatten().find(|number| number.literal.is_none());
    let header = policy.keys.iter().find(|key| matches!(key.value, Key::Header(_)));
    let span = constant
        .map(|number| number.expr.span())
        .or(header.or(policy.keys.iter().skip(1).next_back()).map(|key| key.span))
        .or(policy.name.as_ref().map(|name| name.span))?;
    Some(refuse(span, &code!(#value.mistake())))
}

fn limits(common: &Common) -> impl Iterator<Item = TokenStream> {
    let check = |limit: &Limit, is_concurrency: bool| match limit {
        Limit::Declared(declared) => policy(declared, &value_of(limit)),
        Limit::Constant(it) => {
            Some(refuse(it.span(), &code!(__wrpc::limit::Policy::mistake_as(&#it, #is_concurrency))))
        }
    };
    let rates = common.limits.iter().filter_map(move |limit| check(limit, false));
    rates.chain(common.concurrency_limits.iter().filter_map(move |limit| check(limit, true)))
}

/// The checks of a public member, for the shared policies among its limits.
fn public(unit: &Unit, member: &Member) -> Vec<TokenStream> {
    let shared = unit.limits_of(member).filter_map(|limit| match limit {
        Limit::Constant(constant) if unit.is_public(member) => Some(constant),
        _ => None,
    });
    let shared: Vec<_> = shared.collect();
    let Some(last) = shared.last() else { return Vec::new() };

    let each = shared.iter().map(|it| refuse(it.span(), &code!(__wrpc::limit::Policy::mistake_if_public(&#it))));
    let stack = (!unit.common.limits_incomplete && !member.common.limits_incomplete).then(|| {
        let all = unit.limits_of(member).map(value_of);
        refuse(last.span(), &code!(__wrpc::limit::Policy::mistake_in_public_stack(&[#(#all),*])))
    });
    each.chain(stack).collect()
}

/// The checks of a consumer's options, and of the shared policies among its limits.
fn consumer(unit: &Unit, member: &Member) -> Vec<TokenStream> {
    let options = member.consumer.iter().flat_map(|consumer| {
        let (queue, all) = (&consumer.queue.value, super::descriptor::consumer(consumer));
        let constant = consumer.numbers.iter().find(|(_, number)| number.literal.is_none());
        let span = constant.map(|(_, number)| number.expr.span()).or(consumer.waits.first().map(|(.., span)| *span));
        let name = refuse(consumer.queue.span, &code!(__wrpc::Consumer::mistake_in_name(#queue)));
        span.map(|span| refuse(span, &code!(#all.mistake_in_numbers()))).into_iter().chain([name])
    });
    let shared = unit.limits_of(member).filter_map(|limit| match limit {
        Limit::Constant(constant) if member.kind == Kind::Consumer => {
            Some(refuse(constant.span(), &code!(__wrpc::Consumer::mistake_in_limit(&#constant))))
        }
        _ => None,
    });
    options.chain(shared).collect()
}

/// Numbers with which no call could ever run, if they were zero.
fn sizes(member: &Member) -> impl Iterator<Item = TokenStream> {
    let concurrency = member.queue.as_ref().map(|queue| &queue.concurrency);
    [("concurrency", concurrency), ("max_open", member.max_open.as_ref())].into_iter().filter_map(|(name, number)| {
        let value = &number.filter(|number| number.literal.is_none())?.expr;
        let message = format!("`{name}` must be at least 1");
        Some(code_at!(value.span() => ::core::assert!(0 < (#value), #message);))
    })
}

/// Fails the build at `span` if `mistake` is `Some`.
fn refuse(span: Span, mistake: &TokenStream) -> TokenStream {
    code_at!(span => if let ::core::option::Option::Some(__mistake) = #mistake { ::core::panic!("{}", __mistake) })
}

/// Makes an assertion an item. One that depends on a generic unit's parameters is left to `RouterBuilder::build`.
fn item(unit: &Unit, assertion: &TokenStream) -> Option<TokenStream> {
    let assertion = tokens::replace(assertion, &|ident, _| {
        let ty = &unit.ty;
        (ident == "Self").then(|| code_at!(ident.span() => <#ty>))
    });
    let is_generic = |token: &TokenTree| {
        let TokenTree::Ident(ident) = token else { return false };
        unit.generics.params.iter().any(|param| match param {
            GenericParam::Type(param) => param.ident == *ident,
            GenericParam::Const(param) => param.ident == *ident,
            GenericParam::Lifetime(param) => param.lifetime.ident == *ident,
        })
    };
    tokens::find(&assertion, &is_generic).is_none().then(|| code!(const _: () = { #assertion };))
}
