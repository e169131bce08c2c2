//! Writes the code of a unit. It reaches wrpc only through `__wrpc`, an alias of the hidden module.

/// As `quote!`, with the macro's own hygiene.
macro_rules! code {
    ($($code:tt)*) => {
        quote::quote_spanned!(proc_macro2::Span::mixed_site()=> $($code)*)
    };
}

/// As `code!`, for code whose errors the compiler should report at a span of the user's.
macro_rules! code_at {
    ($span:expr => $($code:tt)*) => {
        quote::quote_spanned!(proc_macro2::Span::mixed_site().located_at($span)=> $($code)*)
    };
}

mod api_error;
mod args;
mod assertions;
mod client;
mod contract;
mod descriptor;
mod guards;
mod handler;
mod policy;
mod queue;
mod schema;
mod validation;

use std::time::Duration;

use proc_macro2::{Ident, Literal, Span, TokenStream};
use quote::ToTokens;
use syn::{Generics, LitStr, Visibility, parse_quote};

pub(crate) use self::api_error::api_error;
use crate::model::{Emitted, Form, Number, Policy, Unit};

pub(crate) fn unit(unit: &Unit) -> TokenStream {
    if let Form::Contract { attrs, visibility } = &unit.form {
        return contract::declare(unit, attrs, visibility);
    }
    let Unit { wrpc, ty, .. } = unit;
    let descriptor = descriptor::unit(unit);
    let members = unit.callable_members().map(|(member, signature)| {
        let (cfgs, descriptor) = (&member.cfgs, descriptor::member(unit, member, signature));
        code!(#cfgs #descriptor)
    });
    let handlers = unit.callable_members().map(|(member, signature)| handler::handler(unit, member, signature));
    let table = unit.callable_members().map(|(member, _)| {
        let (cfgs, handler) = (&member.cfgs, handler::name(member));
        code!(#cfgs Self::#handler)
    });
    let events = events(unit);
    let queues = unit.callable_members().filter_map(|(member, signature)| queue::handle(unit, member, signature));
    let client = client::client(unit);
    let schema = schema::schema(unit);
    let describe = schema.is_some().then(|| code!(.with_schema(__wrpc::describe::<Self>)));
    let assertions = assertions::unit(unit);
    let implementation = unit.contract().map(|contract| contract::implement(unit, contract));
    let generic_assertions = assertions::generic_implementation(unit);

    let generics = shareable(&unit.generics);
    let (params, _, bounds) = generics.split_for_impl();
    code! {
        const _: () = {
            use #wrpc::__private as __wrpc;

            #[automatically_derived]
            impl #params __wrpc::Unit for #ty #bounds {
                const DESCRIPTOR: &'static __wrpc::UnitDescriptor =
                    &#descriptor #describe.with_members(&[#(#members),*]);

                fn dispatch<'__call>(
                    __unit: &'__call __wrpc::Arc<Self>,
                    __index: ::core::primitive::usize,
                    __call: __wrpc::Call<'__call>,
                ) -> __wrpc::Handling<'__call> {
                    #generic_assertions
                    let __handlers: &[__wrpc::Handler<Self>] = &[#(#table),*];
                    __handlers[__index](__unit, __call)
                }
            }

            impl #params #ty #bounds {
                #(#handlers)*
            }

            #implementation
            #events
            #(#queues)*
            #schema
            #assertions
        };

        #client
    }
}

/// The value of `policy!`. After a mistake it is a stand-in, so that the uses of the constant add no errors.
pub(crate) fn shared_policy(wrpc: &TokenStream, policy: Option<&Policy>) -> TokenStream {
    let value = match policy {
        Some(policy) => {
            let value = policy::declared(policy);
            let assertion = assertions::policy(policy, &code!(__policy));
            code!(const { let __policy = #value; #assertion __policy })
        }
        None => code!(__wrpc::limit::Policy::new(1, __wrpc::Duration::from_secs(1))),
    };
    code! {
        use #wrpc::__private as __wrpc;
        #value
    }
}

/// Adds the bounds that a router asks of a unit, so that a generic unit need not spell them out.
fn shareable(generics: &Generics) -> Generics {
    let mut bounded = generics.clone();
    let predicates = &mut bounded.make_where_clause().predicates;
    for param in generics.type_params().map(|param| &param.ident) {
        predicates.push(parse_quote!(#param: ::core::marker::Send + ::core::marker::Sync + 'static));
    }
    for lifetime in generics.lifetimes().map(|param| &param.lifetime) {
        predicates.push(parse_quote!(#lifetime: 'static));
    }
    bounded
}

fn events(unit: &Unit) -> Option<TokenStream> {
    (!unit.emits.is_empty()).then(|| {
        let (ty, (params, _, bounds), public) = (&unit.ty, unit.generics.split_for_impl(), parse_quote!(pub));
        let constants = event_constants(unit, &public);
        code!(impl #params #ty #bounds { #(#constants)* })
    })
}

fn event_constants(unit: &Unit, visibility: &Visibility) -> impl Iterator<Item = TokenStream> {
    let is_first = |(index, event): &(usize, &Emitted)| {
        unit.emits[..*index].iter().all(|earlier| earlier.constant != event.constant)
    };
    unit.emits.iter().enumerate().filter(is_first).map(move |(_, event)| {
        let Emitted { constant, docs, data, answer, .. } = event;
        let name = format!("{}/{}", unit.key, event.name);
        let fallback_doc = docs.is_empty().then(|| format!("The event `{name}`.")).into_iter();
        let lossy = event.lossy.then(|| code!(.lossy()));
        code! {
            #(#docs)*
            #(#[doc = #fallback_doc])*
            #visibility const #constant: __wrpc::Event<#data, #answer> = __wrpc::Event::new(#name) #lossy;
        }
    })
}

fn duration(duration: Duration) -> TokenStream {
    let (seconds, nanoseconds) = (duration.as_secs(), duration.subsec_nanos());
    code!(__wrpc::Duration::new(#seconds, #nanoseconds))
}

fn number(number: &Number) -> TokenStream {
    match number.literal {
        Some(literal) => Literal::u64_unsuffixed(literal).into_token_stream(),
        None => number.expr.to_token_stream(),
    }
}

/// As [`number`], as a `u64` whichever unsigned type its constants have.
fn amount(amount: &Number) -> TokenStream {
    fn has_name(tokens: TokenStream) -> bool {
        tokens.into_iter().any(|token| match token {
            proc_macro2::TokenTree::Group(group) => has_name(group.stream()),
            token => matches!(token, proc_macro2::TokenTree::Ident(_)),
        })
    }
    let tokens = number(amount);
    if has_name(tokens.clone()) { code!(__wrpc::unsigned(#tokens) as ::core::primitive::u64) } else { tokens }
}

fn optional(value: Option<impl ToTokens>, span: Span) -> TokenStream {
    match value {
        Some(value) => code_at!(span => ::core::option::Option::Some(#value)),
        None => code_at!(span => ::core::option::Option::None),
    }
}

/// An identifier with the macro's own hygiene.
fn ident(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

/// As [`ident`], located at `span`.
fn ident_at(name: &str, span: Span) -> Ident {
    Ident::new(name, Span::mixed_site().located_at(span))
}

/// A string literal located at `span`.
fn text_at(text: &str, span: Span) -> LitStr {
    LitStr::new(text, Span::mixed_site().located_at(span))
}
