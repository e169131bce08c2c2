//! A limit as a constant, and the values that it needs from a call's arguments.

use std::collections::BTreeMap;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::spanned::Spanned;

use super::{amount, args, duration, guards, ident, number, text_at};
use crate::model::{ArgKey, Cost, Count, Function, Input, Key, Limit, Member, Place, Policy, Signature, Unit};

pub(super) fn limit(limit: &Limit) -> TokenStream {
    match limit {
        Limit::Declared(policy) => declared(policy),
        Limit::Constant(constant) => constant.to_token_stream(),
    }
}

pub(super) fn declared(policy: &Policy) -> TokenStream {
    let limit = amount(&policy.limit);
    let new = policy.window.map(duration).map_or_else(|| code!(concurrency(#limit)), |it| code!(new(#limit, #it)));
    let keys = policy.keys.iter().map(|it| key(&it.value));
    let setters = [
        policy.name.as_ref().map(|name| &name.value).map(|name| code!(.name(#name))),
        policy.algorithm.map(ident).map(|algorithm| code!(.#algorithm())),
        policy.time_zone.as_ref().map(|zone| code!(.time_zone(#zone))),
        policy.burst.as_ref().map(amount).map(|burst| code!(.burst(#burst))),
        policy.cost.as_ref().map(cost),
        policy.limit_with.as_ref().map(|it| function(it, "limit_with", "limit_with_from")).map(|it| code!(.#it)),
        policy.exempt.as_ref().map(|it| function(it, "exempt", "exempt_from")).map(|it| code!(.#it)),
        policy.count.as_ref().map(count),
        policy.on_store_error.map(ident).map(|rule| code!(.on_store_error(__wrpc::limit::OnStoreError::#rule))),
        policy.ban.as_ref().map(number).map(|after| code!(.ban(#after))),
        policy.ban_for.map(duration).map(|length| code!(.ban_for(#length))),
        policy.penalty.map(ident).map(|penalty| code!(.penalty(__wrpc::limit::Penalty::#penalty))),
        policy.wait.map(duration).map(|wait| code!(.wait(#wait))),
        policy.shadow.then(|| code!(.shadow())),
        policy.trust_key.then(|| code!(.trust_key())),
    ];
    code!(__wrpc::limit::Policy::#new #(.key(__wrpc::limit::KeyBy::#keys))* #(#setters)*)
}

fn key(key: &Key) -> TokenStream {
    match key {
        Key::Plain(variant) => ident(variant).into_token_stream(),
        Key::Header(name) => code!(Header(#name)),
        Key::With(with) => function(with, "With", "WithArgs"),
        Key::Arg(key) => {
            let label = key_label(key);
            code!(Arg(#label))
        }
    }
}

fn cost(cost: &Cost) -> TokenStream {
    let label = match cost {
        Cost::Fixed(cost) => {
            let cost = amount(cost);
            return code!(.cost(#cost));
        }
        Cost::Bytes(_) => return code!(.cost_bytes()),
        Cost::Function(function) => label(function),
        Cost::Closure { closure, .. } => label(closure),
    };
    code!(.cost_from(#label))
}

fn count(count: &Count) -> TokenStream {
    let variant = match count {
        Count::Plain(variant) => ident(variant).into_token_stream(),
        Count::When(function) => code!(When(#function)),
    };
    code!(.count(__wrpc::limit::Count::#variant))
}

/// Passes `function` to `by_pointer` or, if it takes parameters and only the handler can call it, its label to `by_label`.
fn function(function: &Function, by_pointer: &str, by_label: &str) -> TokenStream {
    let span = function.callee.span();
    let (name, value) = match guards::call_with(function, &code_at!(span => __cx), |_| None) {
        Some(output) => (ident(by_pointer), code_at!(span => |__cx| __wrpc::limit::resolve(#output))),
        None => (ident(by_label), function_label(function).into_token_stream()),
    };
    code!(#name(#value))
}

/// The calls on `ArgValues` that add the keys and costs which the limits of `member` take from its arguments.
pub(super) fn arg_values(unit: &Unit, member: &Member, signature: &Signature) -> TokenStream {
    let (mut keys, mut costs) = (BTreeMap::new(), BTreeMap::new());
    for policy in unit.limits_of(member).filter_map(Limit::declared) {
        keys.extend(policy.arg_keys().filter_map(|key| Some((key_label(key), key_value(key, signature)?))));
        costs.extend(policy.cost.as_ref().and_then(|cost| cost_value(cost, signature)));
    }
    let (keys, cost_labels, costs) =
        (keys.values(), costs.keys().map(|label| text_at(label, signature.span)), costs.values());
    code_at!(signature.span => #(#keys)* #(.cost(#cost_labels, #costs))*)
}

/// Adds to `__values` the answers of the functions that take parameters. An exempt call asks no further function.
pub(super) fn answers(unit: &Unit, member: &Member, signature: &Signature) -> TokenStream {
    let answer = |function: &Function, setter: &str| {
        let output = guards::call(function, signature).filter(|_| function.takes_params())?;
        let (span, setter) = (function.callee.span(), ident(setter));
        let label = text_at(&function_label(function), span);
        Some(code_at!(span => .#setter(#label, __wrpc::limit::resolve(#output).await)))
    };
    let of_policy = |policy: &Policy| {
        let quota = policy.limit_with.iter().filter_map(|function| answer(function, "quota"));
        let rest: TokenStream =
            quota.chain(policy.key_functions().filter_map(|it| answer(it, "function_key"))).collect();
        let exempt = policy.exempt.as_ref().and_then(|it| Some((function_label(it), answer(it, "exempt")?)));
        match exempt {
            None if rest.is_empty() => None,
            None => Some(code_at!(signature.span => let __values = __values #rest;)),
            Some((_, exempt)) if rest.is_empty() => Some(code_at!(signature.span => let __values = __values #exempt;)),
            Some((label, exempt)) => Some(code_at! { signature.span =>
                let __values = __values #exempt;
                let __values = if __values.is_counted(#label) { __values #rest } else { __values };
            }),
        }
    };
    unit.limits_of(member).filter_map(Limit::declared).filter_map(of_policy).collect()
}

fn key_value(key: &ArgKey, signature: &Signature) -> Option<TokenStream> {
    let span = key.place.param.span();
    if signature.extractor(&key.place.param).is_some() {
        return None;
    }
    let (label, value) = (text_at(&key_label(key), span), args::lend(signature, &key.place)?);
    Some(match &key.with {
        Some(function) => code_at!(function.span() => .exact_key(#label, &(#function)(#value))),
        None => code_at!(span => .key(#label, #value)),
    })
}

fn cost_value(cost: &Cost, signature: &Signature) -> Option<(String, TokenStream)> {
    match cost {
        Cost::Fixed(_) | Cost::Bytes(_) => None,
        Cost::Function(function) => {
            let all = (0..signature.params.len()).map(|index| args::view(signature, index, function.span()));
            Some((label(function), code_at!(function.span() => #function(#(#all),*))))
        }
        // Bound with `let`, where a closure's parameters would need their types written out.
        Cost::Closure { params, closure } => {
            let view = |param| Some(args::view(signature, signature.position_of(param)?, closure.span()));
            let values = params.iter().map(view).collect::<Option<Vec<_>>>()?;
            let (patterns, output, body) = (closure.inputs.iter(), &closure.output, &closure.body);
            Some((label(closure), code_at!(body.span() => (|| #output { #(let #patterns = #values;)* #body })())))
        }
    }
}

fn function_label(Function { callee, inputs }: &Function) -> String {
    let inputs = inputs.iter().map(|input| match input {
        Input::Param(Place { param, fields }) => quote!(#param #(.#fields)*),
        Input::Constant(constant) => quote!(#constant),
    });
    label(quote!(#callee(#(#inputs),*)))
}

fn key_label(ArgKey { place: Place { param, fields }, with }: &ArgKey) -> String {
    label(quote!(#param #(.#fields)* #with))
}

/// What ties a policy to a value of the arguments. The same tokens give the same value, so they can be the label.
pub(super) fn label(tokens: impl ToTokens) -> String {
    tokens.into_token_stream().to_string()
}
