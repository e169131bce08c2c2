//! Names the type that a client decodes, given the one that a method returns.

use proc_macro2::{Span, TokenStream};
use quote::ToTokens;
use syn::{GenericArgument, PathArguments, Type, parse_quote, spanned::Spanned};

use crate::{
    model::{Returns, Unit},
    tokens::{self, bare_type, generic_in, is_named, last_segment, wrapped_in},
};

/// Types that nobody takes as the name of an alias for a `Result`.
const FAMILIAR: [&str; 20] = [
    "bool", "char", "f32", "f64", "i8", "i16", "i32", "i64", "isize", "u8", "u16", "u32", "u64", "usize", "String",
    "Vec", "Option", "HashMap", "BTreeMap", "Value",
];

/// Two names of one type. The body uses the one and the signature the other, so the compiler checks that they agree.
pub(super) struct Decoded {
    /// Goes by spelling where it can, so that documentation and editors show a plain type.
    pub(super) shown: TokenStream,
    /// Goes by type alone.
    pub(super) exact: TokenStream,
    pub(super) span: Span,
}

pub(super) fn decoded(unit: &Unit, returns: &Returns) -> Decoded {
    let (Returns::Value(written) | Returns::Item(written) | Returns::Stream(written) | Returns::Declared(written)) =
        returns;
    let span = written.span();
    // An error type that depends on the unit's generics cannot be named here, and need not be.
    let ty = match (wrapped_in(written, "Result"), generic_in(written.to_token_stream(), &unit.generics)) {
        (Some(value), Some(_)) => owned(&parse_quote!(__wrpc::client::Result<#value>)),
        _ => owned(written),
    };
    let name = |inside: fn(Type, &str, Span) -> Type| {
        let item = |ty| inside(inside(ty, "Result", span), "Tracked", span);
        let named = match returns {
            Returns::Declared(declared) => declared.clone(),
            Returns::Value(_) => inside(ty.clone(), "Result", span),
            Returns::Item(_) => item(ty.clone()),
            Returns::Stream(_) => {
                let stream = inside(ty.clone(), "Result", span);
                item(Type::Verbatim(code_at!(span => <#stream as __wrpc::client::Stream>::Item)))
            }
        };
        let named = tokens::replace(named, &|_, is_lifetime| is_lifetime.then(|| code!(static)));
        concrete(unit, named)
    };
    Decoded { shown: name(by_spelling), exact: name(by_type), span }
}

/// What is inside `ty` if it is a `wrapper`, and otherwise `ty`.
fn by_type(ty: Type, wrapper: &str, span: Span) -> Type {
    let wraps = if wrapper == "Result" { code_at!(span => IS_RESULT) } else { code_at!(span => IS_TRACKED) };
    Type::Verbatim(code_at!(span => <#ty as __wrpc::client::Inside<{ __wrpc::client::Probe::<#ty>::#wraps }>>::Value))
}

fn by_spelling(ty: Type, wrapper: &str, span: Span) -> Type {
    let is_familiar = last_segment(&ty).is_some_and(|last| FAMILIAR.iter().any(|name| last.ident == name));
    match wrapped_in(&ty, wrapper) {
        Some(inner) => inner.clone(),
        None if is_familiar || matches!(bare_type(&ty), Type::Tuple(_) | Type::Array(_)) => ty,
        None if wrapper == "Result" && wrapped_in(&ty, "Tracked").is_some() => ty,
        None => by_type(ty, wrapper, span),
    }
}

/// The type that decodes what `ty` encodes, without borrowing.
pub(super) fn owned(ty: &Type) -> Type {
    let span = ty.span();
    let spelled = |tokens| syn::parse2(tokens).unwrap_or_else(|_| ty.clone());
    match bare_type(ty) {
        Type::Reference(reference) => owned(&reference.elem),
        Type::ImplTrait(_) => spelled(code_at!(span => __wrpc::client::Value)),
        text if is_named(text, "str") => spelled(code_at!(span => __wrpc::String)),
        Type::Slice(slice) => {
            let item = owned(&slice.elem);
            spelled(code_at!(span => __wrpc::Vec<#item>))
        }
        other => {
            let mut other = other.clone();
            parts(&mut other).into_iter().for_each(|part| *part = owned(part));
            other
        }
    }
}

/// The types that `ty` is made of. `Box<str>` and `Cow<[T]>` own theirs already.
fn parts(ty: &mut Type) -> Vec<&mut Type> {
    match ty {
        Type::Tuple(tuple) => tuple.elems.iter_mut().collect(),
        Type::Array(array) => vec![&mut *array.elem],
        Type::Path(path) => {
            let arguments = path.path.segments.iter_mut().filter_map(|segment| match &mut segment.arguments {
                PathArguments::AngleBracketed(generics) => Some(&mut generics.args),
                _ => None,
            });
            let types = arguments.flatten().filter_map(|argument| match argument {
                GenericArgument::Type(ty) if !is_named(ty, "str") && !matches!(ty, Type::Slice(_)) => Some(ty),
                _ => None,
            });
            types.collect()
        }
        _ => Vec::new(),
    }
}

/// `ty` as it is written outside the unit's impl block.
pub(super) fn concrete(unit: &Unit, ty: impl ToTokens) -> TokenStream {
    tokens::replace(ty, &|ident, _| (ident == "Self").then(|| unit.ty.to_token_stream()))
}
