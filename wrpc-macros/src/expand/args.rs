//! Decodes a member's arguments into locals, and passes them on.

use proc_macro2::{Ident, Span, TokenStream};
use quote::ToTokens;
use syn::spanned::Spanned;

use super::{ident_at, text_at};
use crate::model::{Holder, Layout, Param, Place, Signature, names_function};

/// Binds a local for each parameter, and `__seed` to what decodes them all. With `owned`, none of them borrows from the packet.
pub(super) fn decode(signature: &Signature, owned: bool) -> TokenStream {
    let (bodies, decoded): (Vec<_>, Vec<_>) =
        signature.params.iter().zip(locals(signature)).partition(|(param, _)| param.layout == Layout::Body);
    let (params, locals): (Vec<_>, Vec<_>) = decoded.into_iter().unzip();
    let decoded = deserialize(&params, &locals, owned, signature.span);
    let bodies = bodies.into_iter().map(|(param, local)| {
        let (ty, key) = (decoded_type(param, owned), &param.name);
        code_at!(param.written.span() => let #local = __wrpc::body(::core::marker::PhantomData::<#ty>, &__call, #key)?;)
    });
    code_at!(signature.span => #decoded #(#bodies)*)
}

fn deserialize(params: &[&Param], locals: &[Ident], owned: bool, span: Span) -> TokenStream {
    if let [param @ Param { layout: Layout::Whole, .. }] = params {
        let field = field(param, owned);
        return code_at!(span => let __seed = #field; let #(#locals)* = __call.decode(__wrpc::Whole(__seed))?;);
    }
    if params.iter().any(|param| !param.serde.is_empty()) {
        return derived(params, locals, owned, span);
    }
    let (pattern, fields) = (nested(locals.iter(), span), nested(params.iter().map(|param| field(param, owned)), span));
    code_at!(span => let __seed = __wrpc::Object(#fields); let #pattern = __call.decode(__seed)?;)
}

/// The parameter at `index`, as the method takes it.
fn pass(signature: &Signature, index: usize) -> TokenStream {
    let param = &signature.params[index];
    let (span, local) = (param.written.span(), local(index, param.written.span()));
    match (&param.passing.holder, param.passing.optional) {
        (Holder::Owned(_), _) => code_at!(span => #local),
        (Holder::Text | Holder::Slice(_), false) => code_at!(span => &*#local),
        (Holder::Text | Holder::Slice(_), true) => code_at!(span => #local.as_deref()),
        (Holder::Borrowed(_), false) => code_at!(span => &#local),
        (Holder::Borrowed(_), true) => code_at!(span => #local.as_ref()),
    }
}

/// All that the method takes after `self`, in its order.
pub(super) fn inputs(signature: &Signature, context: &TokenStream) -> Vec<TokenStream> {
    let mut sent = (0..signature.params.len()).map(|index| pass(signature, index));
    let input = |position| match signature.extractors.iter().position(|extractor| extractor.position == position) {
        Some(index) => Some(extracted(index, signature.span).into_token_stream()),
        None if signature.context == Some(position) => Some(context.clone()),
        None => sent.next(),
    };
    (0..signature.input_count()).filter_map(input).collect()
}

/// A reference to the parameter at `index`, for rules, keys and costs.
pub(super) fn view(signature: &Signature, index: usize, span: Span) -> TokenStream {
    let value = match signature.params[index].passing.holder {
        Holder::Text => pass(signature, index),
        _ => {
            let local = local(index, span);
            code_at!(span => #local)
        }
    };
    code_at!(span => &#value)
}

/// A reference to what a guard or a limit names, which may be an extractor. `None` if the member has no such parameter.
pub(super) fn lend(signature: &Signature, Place { param, fields }: &Place) -> Option<TokenStream> {
    let span = param.span();
    let value = match signature.extractor(param) {
        Some((index, Place { fields, .. })) => {
            let local = extracted(index, span);
            code_at!(span => &#local #(.#fields)*)
        }
        None => view(signature, signature.position_of(param)?, span),
    };
    Some(if fields.is_empty() { value } else { code_at!(span => &(#value) #(.#fields)*) })
}

/// The locals that hold the decoded arguments.
pub(super) fn locals(signature: &Signature) -> Vec<Ident> {
    signature.params.iter().enumerate().map(|(index, param)| local(index, param.ident.span())).collect()
}

/// The local that holds the value of the extractor at `index`.
pub(super) fn extracted(index: usize, span: Span) -> Ident {
    ident_at(&format!("__extracted{index}"), span)
}

fn local(index: usize, span: Span) -> Ident {
    ident_at(&format!("__arg{index}"), span)
}

fn nested(items: impl DoubleEndedIterator<Item = impl ToTokens>, span: Span) -> TokenStream {
    items.rfold(code_at!(span => ()), |rest, item| code_at!(span => (#item, #rest)))
}

fn field(param: &Param, owned: bool) -> TokenStream {
    let (name, ty) = (text_at(&param.name, param.ident.span()), decoded_type(param, owned));
    code_at!(param.written.span() => __wrpc::param::<#ty>().wrpc_field(#name))
}

pub(super) fn decoded_type(param: &Param, owned: bool) -> TokenStream {
    let span = param.written.span();
    let held = match &param.passing.holder {
        Holder::Owned(ty) | Holder::Borrowed(ty) => ty.clone(),
        Holder::Text if owned => code_at!(span => __wrpc::String),
        Holder::Text => code_at!(span => __wrpc::Text<'_>),
        Holder::Slice(item) => code_at!(span => __wrpc::Vec<#item>),
    };
    if param.passing.optional { code_at!(span => ::core::option::Option<#held>) } else { held }
}

/// Leaves `#[serde(..)]` to serde, at the price of a derive.
///
/// The struct cannot see the unit's generics or the packet's lifetime, so its fields' types are its own parameters,
/// except where a function of the user's has to fit them.
fn derived(params: &[&Param], locals: &[Ident], owned: bool, span: Span) -> TokenStream {
    let (mut generics, mut types, mut fields) = (Vec::new(), Vec::new(), Vec::new());
    for (index, (param, local)) in params.iter().zip(locals).enumerate() {
        let mut ty = decoded_type(param, owned);
        if !param.serde.iter().any(names_function) {
            let generic = ident_at(&format!("__T{index}"), span);
            types.push(std::mem::replace(&mut ty, code_at!(span => #generic)));
            generics.push(generic);
        }
        let (name, options) = (text_at(&param.name, span), &param.serde);
        let rename = (param.layout == Layout::Field).then(|| code_at!(span => rename = #name,));
        fields.push(code_at!(span => #[serde(#rename #(#options),*)] #local: #ty));
    }
    let keys = params.iter().filter(|param| param.layout == Layout::Field).map(|param| text_at(&param.name, span));
    let keys = code_at!(span => &[#(#keys),*]);
    let options = params.iter().zip(locals).filter(|(param, _)| param.is_flattened_option()).map(|(_, local)| local);
    code_at! { span =>
        #[derive(__wrpc::serde::Deserialize)]
        #[serde(crate = "__wrpc::serde")]
        struct __Arguments<#(#generics),*> { #(#fields),* }

        let __seed = __wrpc::param::<__Arguments<#(#types),*>>().wrpc_field("");
        let __Arguments { #(#locals),* } = __call.decode(__wrpc::Whole(__seed))?;
        #(let #options = __wrpc::flattened_option(#options, &__call, #keys)?;)*
    }
}
