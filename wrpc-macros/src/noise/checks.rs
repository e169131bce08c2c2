//! What must hold for any input. The property tests and the fuzzer share it.

use proc_macro2::TokenStream;
use quote::quote;

use crate::{check, errors::Errors, expand, parse};

/// Expands a unit with one method, given without its body, and tells whether it has no mistake.
pub(crate) fn gives_code(options: TokenStream, method: &str) -> bool {
    // The compiler hands a macro only what parses.
    let Ok(item) = syn::parse_str::<syn::ItemImpl>(&format!("impl Shop {{ {method} {{ 1 }} }}")) else { return false };
    let mut errors = Errors::default();
    let (item, unit) = parse::unit(options, quote!(#item), &mut errors);
    let generated = unit.map(|unit| {
        check::unit(&unit, &mut errors);
        expand::unit(&unit)
    });
    let code = quote!(#errors #item #generated);
    assert!(syn::parse2::<syn::File>(code.clone()).is_ok(), "this is not Rust: {code}");
    errors.count() == 0
}

pub(crate) fn takes_only_a_sound_route(path: &str) {
    let method = format!("#[procedure(http = {:?})] fn find(&self, id: String) -> u8", format!("GET {path}"));
    if gives_code(TokenStream::new(), &method) {
        let is_plain = |letter: char| letter.is_ascii_graphic() && !r#"{}*?%#"<>\^`|[]"#.contains(letter);
        let is_sound =
            |segment: &str| ["{id}", ":id", "{*id}", ":*id", "*id"].contains(&segment) || segment.chars().all(is_plain);
        assert!(path.trim().starts_with('/') && !path.contains("//") && path.trim().split('/').all(is_sound));
    }
}
