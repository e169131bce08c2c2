//! `schema(skip)` on a member, and `#[schemars(..)]` on a parameter.

use syn::{Attribute, LitStr};

use super::options::{Options, Usage};
use crate::{
    errors::Errors,
    model::{Kind, Param},
};

/// The kinds of member that peers can use, and so that a schema describes.
pub(super) const KINDS: &[Kind] = &[Kind::Procedure, Kind::Subscription, Kind::Event];

const PARAM_OPTIONS: &[Usage] = &[r#"with = "String""#, r#"description = "..""#];

/// Whether its unit's schema describes this member.
pub(super) fn includes(kind: Kind, options: &mut Options, errors: &mut Errors) -> bool {
    let skip = options.read("schema", errors, |entry| match syn::parse2::<syn::Ident>(entry.list()?) {
        Ok(option) if option == "skip" => Ok(()),
        _ => Err(entry.wrong("can only leave a member out")),
    });
    skip.is_none() && KINDS.contains(&kind)
}

pub(super) fn param(attr: &Attribute, param: &mut Param, errors: &mut Errors) -> syn::Result<()> {
    let mut options = Options::parse(attr.meta.require_list()?.tokens.clone(), "`schemars`", PARAM_OPTIONS, errors);
    let mut text = |name| options.read(name, errors, |entry| entry.text().map(|it| LitStr::new(&it.value, it.span)));
    let (with, description) = (text("with"), text("description"));
    param.stand_in = with.map(|ty| ty.parse()).transpose()?.or(param.stand_in.take());
    param.description = description.or(param.description.take());
    Ok(())
}
