//! Questions about raw tokens, and rewrites of them.

use proc_macro2::{Group, Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{Expr, Generics, Type};

/// The expression inside the invisible group that `macro_rules!` puts around a fragment.
pub(crate) fn bare_expr(expr: &Expr) -> &Expr {
    match expr {
        Expr::Group(group) => bare_expr(&group.expr),
        _ => expr,
    }
}

/// As [`bare_expr`], for a type.
pub(crate) fn bare_type(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => bare_type(&group.elem),
        Type::Paren(paren) => bare_type(&paren.elem),
        _ => ty,
    }
}

/// The last segment of a type's path, such as `Vec<u8>` of `std::vec::Vec<u8>`.
pub(crate) fn last_segment(ty: &Type) -> Option<&syn::PathSegment> {
    match bare_type(ty) {
        Type::Path(path) => path.path.segments.last(),
        _ => None,
    }
}

pub(crate) fn is_named(ty: &Type, name: &str) -> bool {
    last_segment(ty).is_some_and(|segment| segment.ident == name)
}

/// The `T` of a type spelled `wrapper<T>`.
pub(crate) fn wrapped_in<'a>(ty: &'a Type, wrapper: &str) -> Option<&'a Type> {
    let segment = last_segment(ty).filter(|segment| segment.ident == wrapper)?;
    let syn::PathArguments::AngleBracketed(generics) = &segment.arguments else { return None };
    match generics.args.first()? {
        syn::GenericArgument::Type(inner) => Some(inner),
        _ => None,
    }
}

/// The first token, at any depth, that `wanted` accepts.
pub(crate) fn find(tokens: impl ToTokens, wanted: &dyn Fn(&TokenTree) -> bool) -> Option<TokenTree> {
    tokens.into_token_stream().into_iter().find_map(|token| match token {
        TokenTree::Group(group) => find(group.stream(), wanted),
        token => wanted(&token).then_some(token),
    })
}

/// Replaces each identifier, at any depth, for which `with` has a replacement. It is told whether the identifier is the
/// name of a lifetime.
pub(crate) fn replace(tokens: impl ToTokens, with: &dyn Fn(&Ident, bool) -> Option<TokenStream>) -> TokenStream {
    let mut in_lifetime = false;
    let rewrite = |token: TokenTree| {
        let is_quote = matches!(&token, TokenTree::Punct(punct) if punct.as_char() == '\'');
        let is_lifetime = std::mem::replace(&mut in_lifetime, is_quote);
        match token {
            TokenTree::Ident(ident) => with(&ident, is_lifetime).unwrap_or_else(|| quote!(#ident)),
            TokenTree::Group(group) => {
                let mut rewritten = Group::new(group.delimiter(), replace(group.stream(), with));
                rewritten.set_span(group.span());
                rewritten.into_token_stream()
            }
            token => token.into(),
        }
    };
    tokens.into_token_stream().into_iter().map(rewrite).collect()
}

/// A type with its lifetimes left to inference, all but `'static`.
pub(crate) fn without_lifetimes(ty: &Type) -> TokenStream {
    replace(ty, &|name, is_lifetime| (is_lifetime && name != "static").then(|| quote!(_)))
}

/// The first token that depends on the unit's type or const parameters.
pub(crate) fn generic_in(ty: TokenStream, generics: &Generics) -> Option<TokenTree> {
    let types = generics.type_params().map(|param| &param.ident);
    let names: Vec<_> = types.chain(generics.const_params().map(|param| &param.ident)).collect();
    let is_generic = |ident: &Ident| names.contains(&ident) || (ident == "Self" && !names.is_empty());
    find(ty, &|token| matches!(token, TokenTree::Ident(ident) if is_generic(ident)))
}
