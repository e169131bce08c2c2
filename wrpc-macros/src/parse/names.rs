//! How Rust names become names on the wire.

use heck::{ToKebabCase, ToLowerCamelCase, ToShoutySnakeCase, ToUpperCamelCase};
use proc_macro2::Ident;
use syn::ext::IdentExt;

use super::options::Entry;
use crate::model::Spanned;

/// The value of `rename_all`.
#[derive(Clone, Copy, Default)]
pub(super) enum Case {
    #[default]
    AsWritten,
    Camel,
    Pascal,
    Kebab,
    ScreamingSnake,
}

impl Case {
    pub(super) fn parse(entry: &Entry) -> syn::Result<Self> {
        entry.choice(&[
            ("camelCase", Self::Camel),
            ("PascalCase", Self::Pascal),
            ("snake_case", Self::AsWritten),
            ("kebab-case", Self::Kebab),
            ("SCREAMING_SNAKE_CASE", Self::ScreamingSnake),
        ])
    }

    /// The wire name of `ident`. Neither `r#` nor the underscores that quiet the unused lint are part of it.
    pub(super) fn apply(self, ident: &Ident) -> String {
        let written = ident.unraw().to_string();
        let name = Some(written.trim_start_matches('_')).filter(|name| !name.is_empty()).unwrap_or(&written);
        match self {
            Self::AsWritten => name.to_owned(),
            Self::Camel => name.to_lower_camel_case(),
            Self::Pascal => name.to_upper_camel_case(),
            Self::Kebab => name.to_kebab_case(),
            Self::ScreamingSnake => name.to_shouty_snake_case(),
        }
    }
}

/// The value of `name`. It has to survive as one part of `unit.v1/member`, in a packet and in a URL.
pub(super) fn explicit(entry: &Entry) -> syn::Result<Spanned<String>> {
    let name = entry.text()?;
    match name.value.chars().find(|c| !c.is_alphanumeric() && !"_-".contains(*c)) {
        Some(stray) => Err(entry.wrong(&format!("cannot hold {stray:?}; use letters, digits, `_` and `-`"))),
        None if name.value.is_empty() => Err(entry.wrong("cannot be empty")),
        None => Ok(name),
    }
}
