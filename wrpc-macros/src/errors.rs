//! Collects mistakes, so that one build reports them all.

use std::fmt::Display;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};

#[derive(Default)]
pub(crate) struct Errors(Vec<TokenStream>);

impl Errors {
    pub(crate) fn at(&mut self, span: Span, message: impl Display) {
        self.push(syn::Error::new(span, message));
    }

    /// Underlines all of `tokens`, where a span would cover only the first.
    pub(crate) fn on(&mut self, tokens: impl ToTokens, message: impl Display) {
        self.push(syn::Error::new_spanned(tokens, message));
    }

    /// A mistake only in builds where all of these `#[cfg]` attributes hold.
    pub(crate) fn when(&mut self, cfgs: impl ToTokens, span: Span, message: impl Display) {
        let error = syn::Error::new(span, message).into_compile_error();
        self.0.push(quote!(#cfgs #error));
    }

    pub(crate) fn push(&mut self, error: syn::Error) {
        self.0.push(error.into_compile_error());
    }

    /// The value, or `None` with the error recorded.
    pub(crate) fn keep<T>(&mut self, result: syn::Result<T>) -> Option<T> {
        result.map_err(|error| self.push(error)).ok()
    }

    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }
}

impl ToTokens for Errors {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(self.0.iter().cloned());
    }
}

/// The candidate that `word` is most likely a slip for.
pub(crate) fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|(distance, candidate)| *distance <= (word.len().max(candidate.len()) / 3).max(1))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// Says what to write for `word`: the nearest candidate, or else all of them. Each is shown between two `quote`s.
pub(crate) fn suggest(word: &str, candidates: &[&str], quote: char) -> String {
    if let Some(nearest) = nearest(word, candidates.iter().copied()) {
        return format!("did you mean {quote}{nearest}{quote}?");
    }
    let quoted: Vec<_> = candidates.iter().map(|candidate| format!("{quote}{candidate}{quote}")).collect();
    match quoted.as_slice() {
        [] => "remove it".to_owned(),
        [only] => format!("expected {only}"),
        [others @ .., last] => format!("expected {} or {last}", others.join(", ")),
    }
}
