//! An impl block whose method bodies stay tokens: they cost no parsing, and a half-typed one breaks nothing.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, TokenStreamExt};
use syn::{
    Attribute, Generics, ImplItem, Signature, Token, Type, Visibility,
    parse::{Parse, ParseStream, discouraged::Speculative},
};

pub(super) struct Block {
    pub(super) attrs: Vec<Attribute>,
    impl_token: Token![impl],
    pub(super) generics: Generics,
    /// The `Trait for` of a trait's impl.
    pub(super) of_trait: Option<(Type, Token![for])>,
    pub(super) ty: Type,
    brace: syn::token::Brace,
    inner_attrs: Vec<Attribute>,
    items: Vec<Item>,
}

enum Item {
    Method(Box<Method>),
    Other(Box<ImplItem>),
}

pub(super) struct Method {
    pub(super) attrs: Vec<Attribute>,
    visibility: Visibility,
    pub(super) signature: Signature,
    pub(super) body: TokenTree,
}

impl Block {
    pub(super) fn methods(&mut self) -> impl Iterator<Item = &mut Method> {
        self.items.iter_mut().filter_map(|item| match item {
            Item::Method(method) => Some(&mut **method),
            Item::Other(_) => None,
        })
    }
}

impl Parse for Block {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let attrs = Attribute::parse_outer(input)?;
        if !input.peek(Token![impl]) {
            let message = "`#[unit]` goes on the `impl` block that holds the unit's methods; move it there";
            return Err(syn::Error::new(proc_macro2::Span::call_site(), message));
        }
        let impl_token = input.parse()?;
        let mut generics: Generics = input.parse()?;
        let first = input.parse()?;
        let (of_trait, ty) = match input.parse()? {
            Some(for_token) => (Some((first, for_token)), input.parse()?),
            None => (None, first),
        };
        generics.where_clause = input.parse()?;

        let content;
        let brace = syn::braced!(content in input);
        let inner_attrs = Attribute::parse_inner(&content)?;
        let mut items = Vec::new();
        while !content.is_empty() {
            let ahead = content.fork();
            items.push(match ahead.parse() {
                Ok(method) => {
                    content.advance_to(&ahead);
                    Item::Method(method)
                }
                Err(_) => Item::Other(content.parse()?),
            });
        }
        Ok(Self { attrs, impl_token, generics, of_trait, ty, brace, inner_attrs, items })
    }
}

impl Parse for Method {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let attrs = Attribute::parse_outer(input)?;
        Ok(Self { attrs, visibility: input.parse()?, signature: input.parse()?, body: input.parse()? })
    }
}

impl ToTokens for Block {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.append_all(&self.attrs);
        self.impl_token.to_tokens(tokens);
        self.generics.to_tokens(tokens);
        if let Some((name, for_token)) = &self.of_trait {
            name.to_tokens(tokens);
            for_token.to_tokens(tokens);
        }
        self.ty.to_tokens(tokens);
        self.generics.where_clause.to_tokens(tokens);
        self.brace.surround(tokens, |tokens| {
            tokens.append_all(&self.inner_attrs);
            for item in &self.items {
                match item {
                    Item::Method(method) => method.to_tokens(tokens),
                    Item::Other(other) => other.to_tokens(tokens),
                }
            }
        });
    }
}

impl ToTokens for Method {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.append_all(&self.attrs);
        self.visibility.to_tokens(tokens);
        self.signature.to_tokens(tokens);
        self.body.to_tokens(tokens);
    }
}
