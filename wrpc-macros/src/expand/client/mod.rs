//! The typed client of a unit.

mod types;

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::spanned::Spanned;

use super::ident;
use crate::{
    model::{Emitted, Holder, Kind, Layout, Member, Param, Signature, Unit},
    tokens::{generic_in, is_named, wrapped_in},
};

pub(super) fn client(unit: &Unit) -> Option<TokenStream> {
    let (name, wrpc) = (unit.client.as_ref()?, &unit.wrpc);
    let doc = format!("Calls the unit `{}` with its own types.", unit.key);
    let members = unit.members.iter().filter_map(|member| method(unit, member));
    let is_first = |(index, event): &(usize, &Emitted)| {
        unit.emits[..*index].iter().all(|earlier| earlier.constant != event.constant)
    };
    let listeners = unit.emits.iter().enumerate().filter(is_first).filter_map(|(_, event)| listener(unit, event));
    Some(code! {
        #[doc = #doc]
        #[derive(::core::clone::Clone, ::core::fmt::Debug)]
        #[allow(dead_code, non_camel_case_types, unreachable_pub)]
        pub struct #name(#wrpc::Client);

        // The client is as public as may be, whatever the types of the unit are.
        #[allow(dead_code, private_interfaces, unreachable_pub, unused_imports, clippy::too_many_arguments)]
        const _: () = {
            use #wrpc::__private::{self as __wrpc, client::Otherwise as _};

            impl #name {
                /// Calls through `client`, with its timeout and meta.
                pub fn new(client: &__wrpc::client::Client) -> Self {
                    Self(::core::clone::Clone::clone(client))
                }

                #(#members)*
                #(#listeners)*
            }
        };
    })
}

fn method(unit: &Unit, member: &Member) -> Option<TokenStream> {
    let (returns, signature) = (member.client.as_ref()?, member.signature.as_ref()?);
    let Member { method, cfgs, doc, .. } = member;
    let name = format!("{}/{}", unit.key, member.name.value);
    let fallback_doc = doc.is_empty().then(|| format!("The {} `{name}`.", member.kind)).into_iter();
    let deprecated = member.deprecated.then(|| code!(#[deprecated]));
    let (inputs, args) = (inputs(unit, signature), arguments(unit, signature));
    let has_three_parts = unit.three_part_args && member.route.is_some();
    let types::Decoded { shown, exact, span } = types::decoded(unit, returns);
    let (output, body) = match member.kind {
        Kind::Event => (code!(()), code!(self.0.emit(#name, #args).await)),
        Kind::Subscription => (
            code!(__wrpc::client::Subscription<#shown>),
            code_at!(span => __wrpc::client::subscribe::<#exact>(&self.0, #name, #args).await),
        ),
        _ if has_three_parts || signature.body().is_some() => {
            let upload = match signature.body() {
                Some(Param { ident, name, .. }) => code!(__wrpc::client::Body::upload(#ident, #name)),
                None => code!(::core::option::Option::None),
            };
            let inputs = code!(&self.0, #name, #args, #upload, #has_three_parts);
            (shown, code_at!(span => __wrpc::client::call_with::<#exact>(#inputs).await))
        }
        _ => (shown, code_at!(span => __wrpc::client::call::<#exact>(&self.0, #name, #args).await)),
    };
    Some(code! {
        #cfgs
        #(#[doc = #doc])*
        #(#[doc = #fallback_doc])*
        #deprecated
        pub async fn #method(&self, #inputs) -> __wrpc::client::Result<#output> {
            #body
        }
    })
}

fn listener(unit: &Unit, event: &Emitted) -> Option<TokenStream> {
    let Emitted { docs, data, answer, .. } = event;
    if generic_in(code!(#data #answer), &unit.generics).is_some() {
        return None;
    }
    let (method, name) = (event.listener(), format!("{}/{}", unit.key, event.name));
    let (span, data) = (data.span(), types::concrete(unit, types::owned(data)));
    let (summary, rest) = match answer.as_ref().map(|answer| types::concrete(unit, answer)) {
        None => (
            format!("The server's events `{name}` from now on."),
            code_at! { span =>
                (&self) -> __wrpc::client::Events<#data> { __wrpc::client::on::<#data>(&self.0, #name) }
            },
        ),
        Some(answer) => (
            format!("Answers the server's asks `{name}` from now on."),
            code_at! { span =>
                <__Answering>(
                    &self,
                    respond: impl ::core::ops::Fn(#data) -> __Answering + ::core::marker::Send + ::core::marker::Sync + 'static,
                ) where
                    __Answering: ::core::future::Future<Output = __wrpc::client::Result<#answer>> + ::core::marker::Send + 'static,
                {
                    __wrpc::client::answer::<#data, #answer, _>(&self.0, #name, respond);
                }
            },
        ),
    };
    Some(code!(#[doc = #summary] #[doc = ""] #(#docs)* pub fn #method #rest))
}

fn has_option(param: &Param, names: &[&str]) -> bool {
    param.serde.iter().any(|option| names.iter().any(|name| option.path().is_ident(name)))
}

/// Whether a function of the user's writes it, and so fixes its type.
pub(super) fn has_writer(param: &Param) -> bool {
    has_option(param, &["with", "serialize_with", "skip_serializing_if"])
}

/// The parameters that a caller supplies.
pub(super) fn sent(signature: &Signature) -> impl Iterator<Item = &Param> {
    signature.params.iter().filter(|param| !has_option(param, &["skip", "skip_deserializing"]))
}

/// The parameters of a method that sends these arguments.
fn inputs(unit: &Unit, signature: &Signature) -> TokenStream {
    let inputs = sent(signature).map(|param| {
        let (ident, ty) = (&param.ident, input_type(unit, param));
        code!(#ident: #ty)
    });
    code!(#(#inputs),*)
}

pub(super) fn input_type(unit: &Unit, param: &Param) -> TokenStream {
    let (span, written) = (param.written.span(), &param.written);
    let text = code_at!(span => &::core::primitive::str);
    let optional = |ty| code_at!(span => ::core::option::Option<#ty>);
    let ty = match &param.passing.holder {
        Holder::Owned(ty) if has_writer(param) => ty.clone(),
        Holder::Owned(_) if is_named(written, "String") => text,
        Holder::Owned(_) if wrapped_in(written, "Option").is_some_and(|ty| is_named(ty, "String")) => optional(text),
        Holder::Owned(ty) => ty.clone(),
        Holder::Text => text,
        Holder::Slice(item) => code_at!(span => &[#item]),
        Holder::Borrowed(ty) => code_at!(span => &#ty),
    };
    types::concrete(unit, if param.passing.optional { optional(ty) } else { ty })
}

/// The value that goes as `args`.
pub(super) fn arguments(unit: &Unit, signature: &Signature) -> TokenStream {
    let params: Vec<_> = sent(signature).filter(|param| param.layout != Layout::Body).collect();
    if let [whole @ Param { layout: Layout::Whole, .. }] = params[..] {
        return checked(whole);
    }
    if params.iter().any(|param| param.layout == Layout::Flattened || has_writer(param)) {
        return derived(unit, &params);
    }
    let entries = params.iter().rfold(code!(()), |rest, param| {
        let (name, value) = (&param.name, checked(param));
        code!(((#name, #value), #rest))
    });
    code!(__wrpc::client::Object(#entries))
}

fn checked(param: &Param) -> TokenStream {
    let (ident, span) = (&param.ident, param.written.span());
    code_at!(span => __wrpc::client::sent(#ident))
}

/// Leaves `#[serde(..)]` to serde, at the price of a derive.
fn derived(unit: &Unit, params: &[&Param]) -> TokenStream {
    let (mut generics, mut fields, mut values) = (Vec::new(), Vec::new(), Vec::new());
    for (index, param) in params.iter().enumerate() {
        let (ty, value) = if has_writer(param) {
            (input_type(unit, param), param.ident.to_token_stream())
        } else {
            generics.push(ident(&format!("__T{index}")));
            (generics.last().to_token_stream(), checked(param))
        };
        let (field, name) = (ident(&format!("__field{index}")), &param.name);
        let rename = (param.layout == Layout::Field).then(|| code!(rename = #name,));
        let for_writing = ["with", "serialize_with", "skip_serializing_if", "flatten"];
        let options = param.serde.iter().filter(|option| for_writing.iter().any(|name| option.path().is_ident(name)));
        fields.push(code!(#[serde(#rename #(#options),*)] #field: #ty));
        values.push(code!(#field: #value));
    }
    code!({
        #[derive(__wrpc::serde::Serialize)]
        #[serde(crate = "__wrpc::serde")]
        struct __Arguments<#(#generics),*> { #(#fields),* }

        __Arguments { #(#values),* }
    })
}
