//! `emits(message = Message, cursor(lossy) = Cursor, confirm(answer = bool) = Question)`.

use heck::ToShoutySnakeCase;
use proc_macro2::Ident;
use syn::{
    Attribute, Token,
    ext::IdentExt,
    parse::{ParseStream, Parser},
};

use super::{names::Case, options::Entry};
use crate::{
    errors::{Errors, suggest},
    model::Emitted,
};

pub(super) fn emits(entry: &Entry, case: Case, errors: &mut Errors) -> Vec<Emitted> {
    let mut events = Vec::new();
    let read = |input: ParseStream<'_>| {
        while !input.is_empty() {
            events.push(event(input, case, errors)?);
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(())
    };
    let read = entry.list().and_then(|tokens| read.parse2(tokens));
    errors.keep(read);
    events
}

fn event(input: ParseStream<'_>, case: Case, errors: &mut Errors) -> syn::Result<Emitted> {
    let docs = Attribute::parse_outer(input)?;
    let ident = Ident::parse_any(input)?;
    let (mut lossy, mut answer) = (None, None);
    if input.peek(syn::token::Paren) {
        let options;
        syn::parenthesized!(options in input);
        while !options.is_empty() {
            let option = Ident::parse_any(&options)?;
            match option.to_string().as_str() {
                "lossy" => lossy = Some(option),
                "answer" => answer = Some(options.parse::<Token![=]>().and_then(|_| options.parse())?),
                other => {
                    let advice = suggest(other, &["lossy", "answer"], '`');
                    errors.on(&option, format!("an emitted event has no option `{other}`; {advice}"));
                    options.parse::<proc_macro2::TokenStream>()?;
                }
            }
            options.parse::<Option<Token![,]>>()?;
        }
    }
    if let Some(lossy) = lossy.take_if(|_| answer.is_some()) {
        errors
            .on(lossy, "an event that waits for an `answer` must arrive, so it cannot be `lossy`; keep one of the two");
    }
    if input.parse::<Option<Token![=]>>()?.is_none() {
        let message =
            format!("give the type of this event's data, as in `{ident} = String`, or `{ident} = ()` for none");
        return Err(syn::Error::new(ident.span(), message));
    }

    let constant = format!("{}", ident.unraw()).to_shouty_snake_case();
    let constant = syn::parse_str::<Ident>(&constant)
        .map_err(|_| syn::Error::new(ident.span(), "an event's name starts with a letter"))?;
    let constant = Ident::new(&constant.to_string(), ident.span());
    Ok(Emitted { constant, name: case.apply(&ident), docs, data: input.parse()?, answer, lossy: lossy.is_some() })
}
